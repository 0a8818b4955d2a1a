"""`value`: the state's value, as the agent's critic or a fitted one has it."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from whyrl._core.importance.agent_reader import AgentReader
from whyrl._core.importance.explainer import Options, Scored
from whyrl._core.importance.value_network import ValueNetwork
from whyrl._core.perturbation import Perturbation
from whyrl._core.records import Training
from whyrl._core.rollout.interventions import blind_window
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.rollout.recording import Trajectory
from whyrl._core.rollout.task import Task
from whyrl._core.rollout.windows import equal_window
from whyrl._core.schedule import phases
from whyrl._core.seeds import generator, private_episode_seeds

_MOST_JUDGED_EPISODES = 300


class Value(AgentReader):
    _reading = "value"
    _network: ValueNetwork

    def _build(self) -> ValueNetwork:
        return ValueNetwork(self._description.observations)

    def _read(self, insight: Any, observations: np.ndarray, memory: np.ndarray, legal: np.ndarray | None) -> np.ndarray:
        return insight.value(observations, memory)

    def _estimate(self, observations: np.ndarray) -> np.ndarray:
        return self._network.predict(observations)

    def _step(self, observations: np.ndarray, memory: np.ndarray, legal: np.ndarray | None) -> Scored:
        values, memory = super()._step(observations, memory, legal)
        return np.abs(values) if self.training.figures.get("absolute") else values, memory

    def _fit(self, manager: RolloutManager, options: Options) -> Training:
        if not self._reads_agent:
            with manager.budget.phase(phases.VALUE_FIT):
                self._network.fit(manager, self._description.settings.gamma)
        return Training(figures={"reads_agent": self._reads_agent, "absolute": self._absolute_is_better(manager)})

    @classmethod
    def _lacks_in_log(cls, task: Task, episodes: int) -> str | None:
        return None if episodes or task.agent.offers("value") else "needs the agent's critic or the log's rewards"

    def _fit_to_log(self, episodes: Iterable[Trajectory], seed: int) -> Training:
        if self._reads_agent:
            return Training(figures={"reads_agent": True})
        self._network.fit_to(logged := list(episodes), self._description.settings.gamma)
        return Training(figures={"reads_agent": False, "episodes": len(logged)})

    def _absolute_is_better(self, manager: RolloutManager) -> bool:
        """The paper takes |V|, which reverses the order where returns are negative. Equal-length fidelity decides."""
        count = manager.episodes_within(
            manager.budget.share(phases.VALUE_SIGN_ARM), 0, min(_MOST_JUDGED_EPISODES, manager.most_held)
        )
        plain = manager.play(private_episode_seeds(manager.seed, "value", count), "value")
        values = [self.score(episode) for episode in plain]
        if not any((scores < 0).any() for scores in values):
            return False
        damage = []
        for form in (np.positive, np.abs):
            rng = generator(manager.seed, "value windows")
            starts, lengths = np.array([equal_window(form(scores), rng) for scores in values]).T
            blinding = blind_window(starts, lengths, Perturbation.of(self._description.settings))
            blinded = manager.play([episode.seed for episode in plain], "value", blinding, observations=False)
            damage.append([a.return_ - b.return_ for a, b in zip(plain, blinded, strict=False)])
        return sum(absolute - signed for signed, absolute in zip(*damage, strict=False)) > 0
