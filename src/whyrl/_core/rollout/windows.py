"""Randomises a window of a played episode, lets the agent finish, and takes the change in return."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from whyrl._core.records import Episode
from whyrl._core.rollout.comparison import AGENT, Arm, Comparison
from whyrl._core.rollout.interventions import blind_window
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.rollout.recording import Snapshot
from whyrl._core.rollout.worker import Measure

EQUAL_SHARE = 0.05


class Window(NamedTuple):
    start: int
    length: int


def equal_window(importance: np.ndarray, rng: np.random.Generator) -> Window:
    """5% of the episode, where mean importance is highest. Ties go at random, or a flat score would always go first."""
    length = max(1, round(EQUAL_SHARE * len(importance)))
    sums = np.convolve(importance, np.ones(length), "valid")
    return Window(int(rng.choice(np.flatnonzero(sums >= sums.max() - 1e-12 * np.abs(sums).max()))), length)


def longest_top_run(importance: np.ndarray, share: float, rng: np.random.Generator) -> Window:
    """The paper's window: the longest run of consecutive steps among the top `share`."""
    top = np.zeros(len(importance) + 2, int)
    top[1 + np.lexsort((rng.random(len(importance)), -importance))[: max(1, round(share * len(importance)))]] = 1
    starts, ends = np.flatnonzero(np.diff(top)).reshape(-1, 2).T
    run = rng.choice(np.flatnonzero(ends - starts == (ends - starts).max()))
    return Window(int(starts[run]), int(ends[run] - starts[run]))


def window_changes(
    manager: RolloutManager,
    episodes: Sequence[Episode],
    snapshots: Sequence[Snapshot],
    windows: Sequence[Window],
    repeats: int,
    exclude_own: bool,
) -> np.ndarray:
    """`[windows, repeats]`, undiscounted. The arguments are parallel lists. Raises OutOfBudget.

    Each rollout keeps its episode's own randomness, so the episode itself is the other arm, unless the agent samples.
    Windows of one episode share their random actions.
    """
    asked = [(snapshot.seed, *window) for snapshot, window in zip(snapshots, windows, strict=True)]
    _, firsts, inverse = np.unique(asked, axis=0, return_index=True, return_inverse=True)
    inverse = inverse.ravel()  # NumPy 2.0.0 keeps the other axis.
    lengths = np.array([windows[i].length for i in firsts])
    blinding = Arm(lambda states, _: blind_window(0, lengths[states], exclude_own))
    measure = Measure(manager.longest, 1.0, reseed=False)
    trials = Comparison(manager, [snapshots[i] for i in firsts], [AGENT, blinding], measure, "windows")
    if manager.task.agent.repeatable:
        trials.recall(np.arange(len(firsts)), [episodes[i].rewards[windows[i].start :].sum() for i in firsts])
    trials.sample(repeats)
    changes = trials.returns[:, 1, 0] - trials.returns[:, 0, 0]
    return changes.reshape(-1, repeats)[inverse]
