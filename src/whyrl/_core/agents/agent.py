"""The agent protocol."""

import math
from abc import ABC, abstractmethod
from typing import Any, Protocol

import numpy as np

from whyrl._core.agents.normalizer import Normalizer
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
    normalizer = Normalizer({}, math.inf)  # What its observations pass through. This one changes nothing.
    amendment: Any = None  # The override that a repair has put on it.
    robust_model: Any = None  # The adversary and the critics of each reward part, if it was trained with them.
    batches_as_alone = False  # Whether `act_as_alone` pays `call_seconds` once, rather than for each lane.
    call_seconds = 0.0  # Nominal time of `act` for a batch, apart from its rows.
    row_seconds = 0.0

    @abstractmethod
    def act(
        self, observations: np.ndarray, memory: np.ndarray, legal: np.ndarray | None, keys: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Actions and next memory for each lane. An agent that samples draws from its lane's key."""

    def act_as_alone(
        self, observations: np.ndarray, memory: np.ndarray, legal: np.ndarray | None, keys: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """As `act`, but each lane gets exactly what it would get in a batch of one, however a larger batch rounds.

        An opponent is part of the simulator, whose episodes must not depend on how many are played side by side.
        """
        masks = [None] * len(keys) if legal is None else legal[:, None]
        answers = map(self.act, observations[:, None], memory[:, None], masks, keys[:, None])
        actions, memories = zip(*answers, strict=True)
        return np.concatenate(actions), np.concatenate(memories)

    def unclipped_actions(self, observations: np.ndarray, memory: np.ndarray, keys: np.ndarray) -> np.ndarray | None:
        """What `act` clips to the bounds, if noise on its actions is to be added before that."""
        return None

    @property
    def quick(self) -> "Agent":
        """The agent for bulk work. It may round differently, as a change of batch size does anyway."""
        return self

    def review(self) -> None:  # noqa: B027
        """Called after a batch of rollouts. Raises StartAgain if its answers in them depended on their order."""

    @property
    def restored_variables(self) -> list[str]:
        """The names of those in the user's own code that its memory holds."""
        return []

    @property
    def unamended(self) -> "Agent":
        return self

    def sampling(self) -> "Agent":
        raise InputError("This agent has no action distribution to sample. Drop --stochastic.")

    def offers(self, reading: str) -> bool:
        return self.insight is not None and reading in self.insight.offers

    def _with_close_calls_alone(
        self,
        actions: np.ndarray,
        close: np.ndarray,
        observations: np.ndarray,
        legal: np.ndarray | None,
        keys: np.ndarray,
    ) -> np.ndarray:
        """For `act_as_alone` without a memory: asks again in the lanes where rounding may have decided."""
        for row in np.flatnonzero(close)[:, None] if len(keys) > 1 else ():
            mask = None if legal is None else legal[row]
            actions[row] = self.act(observations[row], self.blank_memory(1), mask, keys[row])[0]
        return actions

    def blank_memory(self, lanes: int) -> np.ndarray:
        return np.zeros((lanes, self.memory_size), np.float32)
