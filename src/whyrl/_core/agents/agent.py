"""The agent protocol, and what a saved agent says about itself."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from gymnasium import spaces

from whyrl._core.errors import InputError


class Insight(Protocol):
    """What an agent's own networks say of a batch of observations, given its memory."""

    offers: frozenset[str]  # Which of the methods below work.

    def value(self, observations: np.ndarray, memory: np.ndarray) -> np.ndarray: ...

    def action_values(self, observations: np.ndarray, memory: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """`[lanes, actions]`: of every Discrete action, or else of the agent's own action and then the candidates."""

    def entropy(self, observations: np.ndarray, memory: np.ndarray, legal: np.ndarray | None) -> np.ndarray: ...


class Agent(ABC):
    """Holds no state of its own: memory is passed in and out, so that it can be saved with a simulator state."""

    repeatable = True  # Known to give the same action for the same observation and memory.
    opaque = False  # The user's own code, which may read the environment or keep a memory of its own.
    memory_size = 0
    insight: Insight | None = None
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

    def sampling(self) -> "Agent":
        raise InputError("This agent has no action distribution to sample. Drop --stochastic.")

    def offers(self, reading: str) -> bool:
        return self.insight is not None and reading in self.insight.offers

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
    parts: list[str] = field(default_factory=list)  # Keys of `info` that split the reward.
    env_name: str | None = None  # As it was typed for training. It may name code, so it is only ever compared.
    frame_stack: int = 1
    gamma: float | None = None
    recorded_returns: list[float] = field(default_factory=list)
    normalization: str | None = None  # Where the statistics came from.
    reward_unit: float = 1.0  # Of the critic, which under VecNormalize learns scaled rewards.
    trained_normalized: bool = False
    trained_steps: int = 0
    catalog_name: str | None = None
    onnx_files: list[Path] = field(default_factory=list)  # The model, and any weights that it keeps beside it.
    seat: str | None = None
    opponent: str | None = None
    substitutions: list[str] = field(default_factory=list)
