"""An agent in an environment whose observations have further entries, such as the time that is left."""

import numpy as np

from whyrl._core.agents.agent import Agent


class Narrowed(Agent):
    """Sees the first `width` entries. It only acts: it offers none of the inner agent's networks."""

    def __init__(self, inner: Agent, width: int) -> None:
        self._inner = inner
        self._width = width
        self.opaque = inner.opaque
        self.call_seconds = inner.call_seconds
        self.row_seconds = inner.row_seconds

    # The inner agent may yet turn out to have a memory or a generator.
    @property
    def repeatable(self) -> bool:  # type: ignore[override]
        return self._inner.repeatable

    @property
    def memory_size(self) -> int:  # type: ignore[override]
        return self._inner.memory_size

    @property
    def quick(self) -> Agent:
        return Narrowed(self._inner.quick, self._width)

    def act(
        self, observations: np.ndarray, memory: np.ndarray, legal: np.ndarray | None, keys: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return self._inner.act(observations[:, : self._width], memory, legal, keys)

    def review(self) -> None:
        self._inner.review()

    def blank_memory(self, lanes: int) -> np.ndarray:
        return self._inner.blank_memory(lanes)
