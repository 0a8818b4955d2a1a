"""What a critic says of two actions, and when it had better say nothing."""

from typing import Protocol

import numpy as np

from whyrl._core.contrast.reading import read
from whyrl._core.robust import familiarity
from whyrl._core.rollout.task import Task
from whyrl._core.seeds import generator
from whyrl._core.sim.parts import WHOLE
from whyrl._core.why_records import Reading

CRITIC_TIE = 0.05  # Of the larger of the two values. Wider than a measurement's, since a critic is less exact.


class Critic(Protocol):
    @property
    def parts(self) -> list[str]: ...

    def values(self, observations: np.ndarray, actions: np.ndarray, memory: np.ndarray) -> np.ndarray:
        """`[rows, members, parts]`."""

    def is_familiar(self, observations: np.ndarray) -> np.ndarray: ...


class OwnCritic:
    """A Stable-Baselines3 agent's Q-network. Its training states are lost, so its own episodes stand in for them."""

    def __init__(self, task: Task, visited: np.ndarray) -> None:
        self.parts = [WHOLE]
        self._task = task
        self._visited = task.layout.features(visited)

    def values(self, observations: np.ndarray, actions: np.ndarray, memory: np.ndarray) -> np.ndarray:
        insight = self._task.agent.insight
        layout = self._task.actions.layout
        assert insight is not None
        rows = [insight.action_values(observations[[i]], memory[[i]], actions[[i]])[0] for i in range(len(actions))]
        columns = actions - layout.starts[0] if layout.kind == "discrete" else 1
        return self._task.reward_unit * np.array(rows)[np.arange(len(rows)), columns][:, None, None]

    def is_familiar(self, observations: np.ndarray) -> np.ndarray:
        spread = np.where((spread := self._visited.std(axis=0)) > 0, spread, 1)
        bank, reach = familiarity.remember(self._visited / spread, generator("familiar"))
        seen = self._task.layout.features(observations)
        return (familiarity.distances(seen / spread, bank) <= reach) | (familiarity.distances(seen, self._visited) == 0)


def estimate(parts: list[str], values: np.ndarray, familiar: bool) -> tuple[dict[str, float], Reading]:
    """From `[the two actions, members, parts]`."""

    def reading(pair: np.ndarray) -> tuple[dict[str, float], Reading]:
        difference = dict(zip(parts, (pair[0] - pair[1]).tolist(), strict=True))
        return difference, read(difference, CRITIC_TIE * np.abs(pair.sum(axis=1)).max())

    difference, together = reading(values.mean(axis=1))
    members = [reading(values[:, member])[1] for member in range(values.shape[1])]
    # A member that sees a tie has not contradicted the others.
    disagree = len({(one.status, one.dominant) for one in (together, *members) if not one.tie}) > 1
    if disagree or not familiar:
        return difference, Reading("unsupported", [], [], None, together.total, together.tie)
    return difference, together
