"""Finds the steps at which the logged action is not the agent's."""

from typing import NamedTuple

import numpy as np
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy

from whyrl._core.actions import ActionSet
from whyrl._core.log_records import runs
from whyrl._core.logs.log import LoggedEpisode
from whyrl._core.logs.matching import rounding
from whyrl._core.rollout.task import Task
from whyrl._core.seeds import derive, seeded_globals

_ROUNDING = 1e-3  # Of an action's range: above what another batch size or device changes.
_ROWS_PER_CALL = 256
_MOST_RUNS = 12  # An operator seldom steps in more often in one episode,
_MOST_SHARE = 0.5  # or for longer.

_SAMPLES = "The agent samples its actions, so a logged action that differs from its own is not taken for an override."
_UNKNOWN = "The agent acts on more than the logged observations show, so overrides cannot be told from its own actions."
_MANY = (
    "The logged actions differ from the agent's so often that they may not be overrides. If the log was recorded with "
    "sampled actions, give --stochastic. Otherwise check that it is this checkpoint's, with this normalisation."
)
_NORMALIZED = "The logged observations fit the agent's actions only as normalised ones, so they were scaled back."
_SHIFTED = (
    "Each logged observation fits the agent's action at the next step, so it was taken to follow its step's action. "
    "The first one stands in for that of the reset."
)


class Overrides(NamedTuple):
    steps: list[int] | None  # None where they cannot be told.
    notes: list[str]


def tolerance(logged: np.ndarray, actions: ActionSet) -> np.ndarray:
    return (_ROUNDING * (actions.high - actions.low) + rounding(logged)) * actions.continuous


def differ(logged: np.ndarray, own: np.ndarray, actions: ActionSet, allowed: np.ndarray) -> np.ndarray:
    return np.asarray((_gaps(logged, own, actions) > allowed).any(axis=1))


def in_replay(task: Task, logged: np.ndarray, own: np.ndarray, seen: np.ndarray, legal: np.ndarray | None) -> Overrides:
    """`own` are the actions that the agent chose along the replay."""
    if task.world.start.agent_keeps_state:
        return Overrides(None, [_UNKNOWN])
    if not task.world.start.agent_reads_env and _samples(task, seen, legal):
        return Overrides(None, [_SAMPLES])
    return _found(differ(logged[: len(own)], own, task.actions, tolerance(logged, task.actions)), [])


def in_record(task: Task, logged: LoggedEpisode) -> tuple[np.ndarray, Overrides]:
    """Also the observations as the environment gave them, by the reading that best fits the agent's actions."""
    seen = logged.observations
    if _needs_more_than_observations(task):
        return seen, Overrides(None, [_UNKNOWN])
    readings: list[tuple[np.ndarray, list[str]]] = [(seen, [])]
    if task.agent.normalizer.moments:
        readings.append((_scaled_back(task, seen), [_NORMALIZED]))
    if len(seen) == logged.length > 1:
        readings += [(np.concatenate([own[:1], own]), [*notes, _SHIFTED]) for own, notes in readings]
    chosen = [_actions_at(task, own[: logged.length], None, 0) for own, _ in readings]
    misfits = [_gaps(logged.actions, own, task.actions)[1:].sum() for own in chosen]
    best = int(np.argmin(misfits)) if _is_far_better(misfits, logged, chosen[0], task.actions) else 0
    seen, notes = readings[best]
    if _samples(task, seen[: logged.length], None):
        return seen, Overrides(None, [*notes, _SAMPLES])
    differs = differ(logged.actions, chosen[best], task.actions, tolerance(logged.actions, task.actions))
    differs[0] &= _SHIFTED not in notes
    return seen, _found(differs, notes)


def _found(differs: np.ndarray, notes: list[str]) -> Overrides:
    steps = np.flatnonzero(differs).tolist()
    is_many = len(runs(steps)) > _MOST_RUNS or differs.mean() > _MOST_SHARE
    return Overrides(steps, [*notes, _MANY] if is_many else notes)


def _is_far_better(misfits: list[float], logged: LoggedEpisode, own: np.ndarray, actions: ActionSet) -> bool:
    """A few real overrides must not be explained away by another reading."""
    differing = differ(logged.actions, own, actions, tolerance(logged.actions, actions)).sum()
    return bool(differing > _MOST_RUNS and 2 * min(misfits) < misfits[0])


def _gaps(logged: np.ndarray, own: np.ndarray, actions: ActionSet) -> np.ndarray:
    first, second = (values.reshape(len(own), -1).astype(float) for values in (logged, own))
    if not actions.continuous:
        return (first != second).astype(float)
    return np.abs(first.clip(actions.low, actions.high) - second.clip(actions.low, actions.high))


def _samples(task: Task, seen: np.ndarray, legal: np.ndarray | None) -> bool:
    """The user's own code is not known to be repeatable, and mostly is."""
    agent = task.agent
    if agent.repeatable or not agent.opaque:
        return not agent.repeatable
    return not np.array_equal(_actions_at(task, seen, legal, 1), _actions_at(task, seen, legal, 2))


def _actions_at(task: Task, seen: np.ndarray, legal: np.ndarray | None, draw: int) -> np.ndarray:
    agent = task.agent
    width = 1 if agent.memory_size or agent.opaque else _ROWS_PER_CALL
    memory = agent.blank_memory(1)
    chosen = []
    with seeded_globals("logged actions", draw):
        for first in range(0, len(seen), width):
            rows = np.arange(first, min(first + width, len(seen)))
            memory = memory if agent.memory_size else agent.blank_memory(len(rows))
            actions, memory = agent.act(seen[rows], memory, None if legal is None else legal[rows], derive(draw, rows))
            chosen.append(np.array(actions).reshape(len(rows), -1))
    return np.concatenate(chosen)


def _needs_more_than_observations(task: Task) -> bool:
    """No log holds the legal actions."""
    if not task.has_simulator:
        return isinstance(getattr(task.agent, "policy", None), MaskableActorCriticPolicy)
    start = task.world.start
    return start.agent_reads_env or start.agent_keeps_state or start.probes[0].legal is not None


def _scaled_back(task: Task, seen: np.ndarray) -> np.ndarray:
    raw = seen.copy()
    moments = task.agent.normalizer.moments
    for name, _, leaf in task.layout.leaves(raw):
        if name in moments and leaf.dtype.kind == "f" and moments[name][0].shape == leaf.shape[1:]:
            mean, spread = moments[name]
            leaf[:] = leaf * spread + mean
    return raw
