"""The simulator protocol."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

VECTOR_REWARD = "vector_reward"  # Where `info` holds a reward that came as a vector, as in MO-Gymnasium.

State = Any  # Opaque: only the simulators of the world that saved it can restore it.


class Outcome(NamedTuple):
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    infos: Sequence[dict[str, Any]]  # Empty ones from an array version.


class StepCounter:
    """Counts every step of a world's simulators, replayed ones included."""

    steps = 0


class Simulator(Protocol):
    """Lanes of one environment that step together. A lane that has ended is dropped with `keep`, never reset."""

    max_lanes: int
    observations: np.ndarray  # A new array after every step, so callers may hold on to it.
    legal: np.ndarray | None  # [lanes, actions], where the environment rules some out.

    def reset(self, seeds: Sequence[int]) -> None:
        """Start a lane for each seed, as `env.reset(seed=seed)` does."""

    def save(self, lane: int) -> State: ...

    def restore(self, states: Sequence[State], picks: np.ndarray) -> None:
        """Start lane i from `states[picks[i]]`, exactly: its random generators too."""

    def reseed(self, keys: np.ndarray) -> None:
        """Reseed each lane's generators, and redraw what it can of its hidden state. Equal keys give equal draws."""

    def drew(self) -> np.ndarray:
        """Whether each lane, dropped ones included, has drawn a random number since `reseed`."""

    def step(self, actions: np.ndarray) -> Outcome: ...

    def keep(self, lanes: np.ndarray) -> None:
        """Drop the lanes where this boolean array is false."""
