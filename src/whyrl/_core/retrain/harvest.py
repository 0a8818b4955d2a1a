"""Plays the agent as it is now, and keeps states along its episodes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from whyrl._core.failure import FailureRule
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.rollout.recording import Snapshot, Trajectory

_SAVED_STATES = 64  # Of a typical episode, or more where the gaps would be wider than the next.
_WIDEST_GAP = 4  # Steps.


class Situations(NamedTuple):
    """All that an agent's actions depend on, with a row for each step."""

    observations: np.ndarray
    memory: np.ndarray
    legal: np.ndarray | None

    @classmethod
    def at(cls, snapshots: Sequence[Snapshot]) -> "Situations":
        legal = [own.legal for own in snapshots if own.legal is not None]
        observations = np.concatenate([own.observation for own in snapshots])
        return cls(observations, np.stack([own.memory for own in snapshots]), np.stack(legal) if legal else None)

    @classmethod
    def joined(cls, parts: Sequence["Situations"]) -> "Situations":
        legal = [own.legal for own in parts if own.legal is not None]
        observations = np.concatenate([own.observations for own in parts])
        return cls(
            observations, np.concatenate([own.memory for own in parts]), np.concatenate(legal) if legal else None
        )

    def rows(self, rows: np.ndarray) -> "Situations":
        return Situations(self.observations[rows], self.memory[rows], None if self.legal is None else self.legal[rows])


class Harvest(NamedTuple):
    failures: list[Trajectory]
    successes: list[Trajectory]

    @property
    def episodes(self) -> list[Trajectory]:
        return self.failures + self.successes


def harvest(manager: RolloutManager, seeds: Sequence[int], rule: FailureRule, purpose: str) -> Harvest:
    """Where the budget runs out, the later seeds are left out."""
    length = manager.typical_length
    gap = 1 if manager.task.settings.whole_moves else int(np.clip(length / _SAVED_STATES, 1, _WIDEST_GAP))
    gap = max(gap, math.ceil(len(seeds) * length / manager.world.most_states))
    played = manager.play(
        seeds,
        purpose,
        save=lambda batch: np.full(len(batch.lanes), batch.step % gap == 0),
        observations=rule.needs_observations,
    )
    found = Harvest([], [])
    for episode in played:
        (found.failures if rule.failed(episode) else found.successes).append(episode)
    return found
