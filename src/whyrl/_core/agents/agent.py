"""The agent protocol, and what a saved agent says about itself."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium import spaces


class Agent(ABC):
    """Holds no state of its own: memory is passed in and out, so that it can be saved with a simulator state."""

    repeatable = True  # Known to give the same action for the same observation and memory.
    memory_size = 0
    call_seconds = 0.0  # Nominal time of `act` for a batch, apart from its rows.
    row_seconds = 0.0

    @abstractmethod
    def act(
        self, observations: np.ndarray, memory: np.ndarray, legal: np.ndarray | None, keys: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Actions and next memory for each lane. An agent that samples draws from its lane's key."""

    @property
    def quick(self) -> "Agent":
        """The agent for bulk work. It may round differently, as a change of batch size does anyway."""
        return self

    def blank_memory(self, lanes: int) -> np.ndarray:
        return np.zeros((lanes, self.memory_size), np.float32)


@dataclass
class Origin:
    """What is known of an agent's training. Everything here may come from an untrusted file."""

    observation_space: spaces.Space | None = None
    action_space: spaces.Space | None = None
    env_id: str | None = None
    env_kwargs: dict[str, Any] = field(default_factory=dict)
    wrappers: list[tuple[str, dict[str, Any]]] = field(default_factory=list)
    frame_stack: int = 1
    gamma: float | None = None
    recorded_returns: list[float] = field(default_factory=list)
    normalization: str | None = None  # Where the statistics came from.
    trained_normalized: bool = False
    substitutions: list[str] = field(default_factory=list)
