"""A reported episode, with saved states at the steps that may be measured."""

import math
from dataclasses import dataclass

import numpy as np

from whyrl._core.records import Episode
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.rollout.recording import Snapshot

_MOST_STEPS = 10_000  # Of all the episodes together.


@dataclass(frozen=True, eq=False)
class Revisited:
    episode: Episode
    scores: np.ndarray | None  # Of an explainer that is fitted already.
    grid: np.ndarray  # Every step, or every few of a long episode.
    snapshots: dict[int, Snapshot]  # By step: at least those of the grid.


def grid_of(manager: RolloutManager, episode: Episode, episodes: int, most: float = math.inf) -> np.ndarray:
    """Evenly spaced steps, so many that `episodes` of such grids can be held at once."""
    count = min(most, min(_MOST_STEPS, manager.world.most_states) / episodes)
    return np.arange(0, episode.length, math.ceil(episode.length / max(count, 1)))


def revisited(
    manager: RolloutManager, episode: Episode, scores: np.ndarray | None, grid: np.ndarray, further: list[int]
) -> Revisited:
    steps = sorted({*grid.tolist(), *further})
    return Revisited(episode, scores, grid, dict(zip(steps, manager.revisit(episode, steps), strict=True)))
