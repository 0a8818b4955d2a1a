"""A reported episode, with saved states at the steps that may be measured."""

import math
from dataclasses import dataclass

import numpy as np

from whyrl._core.records import Episode
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.rollout.recording import Snapshot
from whyrl._core.seeds import generator

_MOST_STEPS = 10_000  # Of all the episodes together.


@dataclass(frozen=True, eq=False)
class Revisited:
    episode: Episode
    scores: np.ndarray | None  # Of an explainer that is fitted already.
    grid: np.ndarray  # Every step, or one of every few in a long episode.
    snapshots: dict[int, Snapshot]  # By step: at least the first, and those of the grid.


def grid_of(manager: RolloutManager, episode: Episode, episodes: int, most: float = math.inf) -> np.ndarray:
    """So many steps that `episodes` of such grids can be held at once.

    Each is drawn from its own stretch, since evenly spaced ones could all miss the same phase of a periodic task.
    """
    count = min(most, min(_MOST_STEPS, manager.world.most_states) / episodes)
    stride = math.ceil(episode.length / max(count, 1))
    starts = np.arange(0, episode.length, stride)
    steps = starts + generator(manager.seed, "grid", episode.seed).integers(stride, size=len(starts))
    return steps[steps < episode.length]


def revisited(
    manager: RolloutManager, episode: Episode, scores: np.ndarray | None, grid: np.ndarray, further: list[int]
) -> Revisited:
    steps = sorted({0, *grid.tolist(), *further})
    return Revisited(episode, scores, grid, dict(zip(steps, manager.revisit(episode, steps), strict=True)))
