"""The base of the explainers that read the agent's own networks where it has them."""

from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np

from whyrl._core.errors import InputError
from whyrl._core.importance.explainer import Explainer, Scored
from whyrl._core.records import Training
from whyrl._core.rollout.recording import Trajectory
from whyrl._core.rollout.task import Task

_ROWS_PER_CALL = 1024


class AgentReader(Explainer):
    """Its memory is the agent's. The agent is not saved with it."""

    _reading: ClassVar[str]

    @property
    def _reads_agent(self) -> bool:
        """Fixed by the fit, so that a saved explainer never turns into another."""
        figures = self.training.figures
        return bool(figures["reads_agent"]) if figures else self._bound_task.agent.offers(self._reading)

    @property
    def _bound_task(self) -> Task:
        if self._task is None:
            raise InputError(
                f"This {self.method} explainer reads the agent's own networks. "
                "Open it with whyrl.load_explainer(folder, task)."
            )
        if self.training.figures and not self._task.agent.offers(self._reading):
            raise InputError(f"This {self.method} explainer reads a network that this agent lacks. Fit a new one.")
        return self._task

    @property
    def _needs_history(self) -> bool:  # type: ignore[override]
        return self._reads_agent and self._bound_task.agent.memory_size > 0

    @classmethod
    def _lacks_in_log(cls, task: Task, episodes: int) -> str | None:
        return None if task.agent.offers(cls._reading) else "needs a network that this agent lacks"

    def _fit_to_log(self, episodes: Iterable[Trajectory], seed: int) -> Training:
        return Training(figures={"reads_agent": True})

    def _blank_memory(self, keys: np.ndarray) -> np.ndarray:
        return self._bound_task.agent.blank_memory(len(keys)) if self._reads_agent else super()._blank_memory(keys)

    def _step(self, observations: np.ndarray, memory: np.ndarray, legal: np.ndarray | None) -> Scored:
        if not self._reads_agent:
            return self._estimate(observations), memory
        agent = self._bound_task.agent
        scores = np.zeros(len(observations))
        for first in range(0, len(observations), _ROWS_PER_CALL):
            rows = slice(first, first + _ROWS_PER_CALL)
            scores[rows] = self._read(
                agent.insight, observations[rows], memory[rows], None if legal is None else legal[rows]
            )
        if agent.memory_size:
            _, memory = agent.act(observations, memory, legal, np.zeros(len(memory), np.uint64))
        return scores, memory

    def _read(self, insight: Any, observations: np.ndarray, memory: np.ndarray, legal: np.ndarray | None) -> np.ndarray:
        raise NotImplementedError

    def _estimate(self, observations: np.ndarray) -> np.ndarray:
        """From the explainer's own network, for an agent that has none to read."""
        raise NotImplementedError
