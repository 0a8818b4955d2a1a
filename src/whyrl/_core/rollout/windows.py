"""Perturbs a window of a played episode, lets the agent finish, and takes the return with it and without."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from whyrl._core.perturbation import Perturbation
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


def window_returns(
    manager: RolloutManager,
    episodes: Sequence[Episode],
    snapshots: Sequence[Snapshot],
    windows: Sequence[Window],
    repeats: int,
    how: Perturbation,
    reseed: bool,
) -> np.ndarray:
    """`[windows, repeats, 2]`: of the whole episode, unperturbed and perturbed. Raises OutOfBudget.

    The sequences are parallel. With `reseed`, both arms share new randomness. Otherwise each rollout keeps its
    episode's own, so the episode itself is the first arm unless the agent samples, and its windows share their noise.
    """
    asked = [(snapshot.seed, *window) for snapshot, window in zip(snapshots, windows, strict=True)]
    _, firsts, inverse = np.unique(asked, axis=0, return_index=True, return_inverse=True)
    inverse = inverse.ravel()  # NumPy 2.0.0 keeps the other axis.
    lengths = np.array([windows[i].length for i in firsts])
    blinding = Arm(lambda states, _: blind_window(0, lengths[states], how))
    measure = Measure(manager.longest, 1.0, reseed)
    trials = Comparison(manager, [snapshots[i] for i in firsts], [AGENT, blinding], measure, "windows")
    if manager.task.agent.repeatable and not reseed:
        trials.recall(np.arange(len(firsts)), [episodes[i].rewards[windows[i].start :].sum() for i in firsts])
    trials.sample(repeats)
    before = np.array([episodes[i].rewards[: windows[i].start].sum() for i in firsts])
    return (before[:, None, None] + trials.returns.reshape(-1, repeats, 2))[inverse]
