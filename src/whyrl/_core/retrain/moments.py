"""Finds the moments that each strategy works on, in new episodes of the agent as it plays now."""

import itertools
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from whyrl._core.failure import FailureRule
from whyrl._core.importance.explainer import Explainer
from whyrl._core.records import Episode
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.rollout.recording import Snapshot
from whyrl._core.rollout.windows import equal_window, longest_top_run
from whyrl._core.schedule.budget import OutOfBudget
from whyrl._core.seeds import generator, private_episode_seeds

_TOP_SHARE = 0.1
_CORRECTED_SHARE = 0.25
_CORRECTED_EACH = 4
_CLEAR_GAIN = 0.05  # Of the return.

# From an episode's importance: the steps to work on.
Picker = Callable[[Episode, np.ndarray, np.random.Generator], Sequence[int]]


def _critical_run(episode: Episode, importance: np.ndarray, rng: np.random.Generator) -> list[int]:
    return [longest_top_run(importance, _TOP_SHARE, rng).start]


def _top_step(episode: Episode, importance: np.ndarray, rng: np.random.Generator) -> list[int]:
    return [int(rng.choice(np.flatnonzero(importance == importance.max())))]


def _top_steps(episode: Episode, importance: np.ndarray, rng: np.random.Generator) -> list[int]:
    top = np.lexsort((rng.random(episode.length), -importance))[: int(np.ceil(_CORRECTED_SHARE * episode.length))]
    return rng.permutation(top)[:_CORRECTED_EACH].tolist()


def _top_window(episode: Episode, importance: np.ndarray, rng: np.random.Generator) -> list[int]:
    return [equal_window(importance, rng).start]


def _any_step(episode: Episode, importance: np.ndarray, rng: np.random.Generator) -> list[int]:
    return [int(rng.integers(episode.length))]


def _every_step(episode: Episode, importance: np.ndarray, rng: np.random.Generator) -> list[int]:
    return rng.permutation(episode.length).tolist()


PICKERS: dict[str, Picker] = {
    "patch": _critical_run,
    "rice": _top_step,
    "correct": _top_steps,
    "table": _top_window,
    "random-starts": _any_step,
    "plain": _every_step,
}


class Found(NamedTuple):
    moment: Snapshot
    lost: bool
    needed: float  # The reward from there on that would have saved the episode.


def steps_to_find(manager: RolloutManager) -> int:
    """The moments of one episode, which is played and then revisited."""
    return math.ceil(2 * manager.typical_length)


def find_moments(
    manager: RolloutManager,
    arm: str,
    explainer: Explainer | None,
    purpose: str,
    most: float,
    rule: FailureRule,
    failing_below: float,
) -> tuple[list[Found], np.ndarray]:
    """Within the allowance. Also gives the observations of the steps that the explainer finds ordinary."""
    found: list[Found] = []
    rng = generator(manager.seed, purpose)
    ordinary = [manager.world.start.probes[0].observations[:0]]
    most = min(most, manager.world.most_states / 4)
    with suppress(OutOfBudget):
        for batch in itertools.count():
            if len(found) >= most or manager.budget.allowance < steps_to_find(manager):
                break
            [seed] = private_episode_seeds(manager.seed, f"{purpose} {batch}", 1)
            episode = manager.play_privately(seed)
            importance = np.zeros(episode.length) if explainer is None else explainer.score(episode)
            # A mistake is as critical as a save.
            importance = np.abs(importance) if explainer and explainer._in_reward_units else importance
            if len(ordinary) < manager.most_held:
                ordinary.append(episode.observations[importance < np.quantile(importance, 1 - _CORRECTED_SHARE)])
            lost = rule.failed(episode)
            # An episode can fail with a high return, and then only a clearly higher one is a sign of a rescue.
            enough = failing_below
            if lost and episode.return_ >= failing_below:
                enough = episode.return_ + _CLEAR_GAIN * (abs(episode.return_) or 1)
            if arm != "table" or lost:
                steps = PICKERS[arm](episode, importance, rng)[: int(most) + 1]
                for snapshot in manager.revisit(episode, steps):
                    found.append(Found(snapshot, lost, enough - episode.rewards[: snapshot.step].sum()))
    return found, np.concatenate(ordinary)


def half_lost(found: list[Found]) -> list[Found]:
    """As many from lost episodes as from won ones, by repeating the fewer."""
    groups = [own for lost in (True, False) if (own := [entry for entry in found if entry.lost == lost])]
    return [entry for own in groups for entry in itertools.islice(itertools.cycle(own), max(map(len, groups)))]
