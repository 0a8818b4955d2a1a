"""Scores logged episodes that no simulator stands behind."""

from collections.abc import Iterator

import numpy as np

from whyrl._core.errors import InputError
from whyrl._core.importance.explainer import Explainer
from whyrl._core.importance.methods import METHODS, fit_to_episodes, require_known
from whyrl._core.judge.moments import pick_moments, unchecked
from whyrl._core.logs.conforming import conformed
from whyrl._core.logs.replay import Replayed, not_replayed
from whyrl._core.logs.selection import Selection
from whyrl._core.records import EffectSettings, ExplainedEpisode
from whyrl._core.rollout.recording import Trajectory
from whyrl._core.rollout.task import Task

_MOST_FITTED_EPISODES = 2000
_MOST_FITTED_STEPS = 100_000
_MOST_FITTED_BYTES = 2**28


def default_method(task: Task) -> str:
    return "lazy" if task.agent.offers("action_values") else "value"


def fitted_to_log(
    name: str, selection: Selection, task: Task, settings: EffectSettings, seed: int, why: str
) -> Explainer:
    """`why` says why the simulator is of no use."""
    first = selection.read(selection.indices[0])
    episodes = selection.log.count if first.rewards is not None else 0
    if lack := require_known(name)._lacks_in_log(task, episodes):
        working = [other for other, kind in METHODS.items() if not kind._lacks_in_log(task, episodes)]
        raise InputError(
            f"{why} On the log alone, {name} {lack}. These methods work: {', '.join(working)}, a saved explainer's "
            "folder, or your own module:function."
        )
    return fit_to_episodes(name, task, settings, seed, _trajectories(selection, task))


def scored(explainer: Explainer, replayed: Replayed, span: int) -> ExplainedEpisode:
    episode = replayed.recorded
    assert episode
    importance = explainer.score(episode)
    picks = pick_moments(importance, span, explainer._in_reward_units, episode.seed)
    moments = unchecked(picks, span, episode.length).moments
    return ExplainedEpisode(**vars(episode), importance=importance, moments=moments, outlook=None, frames=None)


def _trajectories(selection: Selection, task: Task) -> Iterator[Trajectory]:
    """The chosen episodes first, and then the log's others. They are read only as a method asks for them."""
    log = selection.log
    others = range(min(log.count, _MOST_FITTED_EPISODES))
    steps = 0
    size = 0
    for done, index in enumerate(dict.fromkeys([*selection.indices, *others])):
        if done >= 2 and (steps > _MOST_FITTED_STEPS or size > _MOST_FITTED_BYTES):
            return
        own = not_replayed(task, conformed(log, log.read(index), task), "")
        assert own.recorded and own.last_observation is not None
        overridden = np.isin(np.arange(own.entry.length), own.entry.overrides or [])
        yield Trajectory(
            **vars(own.recorded),
            ended=bool(own.entry.complete),
            overridden=overridden & (overridden.mean() <= 0.5),  # Otherwise the value is that of the logged play.
            last_observation=own.last_observation,
            snapshots=[],
        )
        steps += own.entry.length
        size += own.recorded.observations.nbytes
