"""Agents that are made for their seat at a game, and the bundled ones among them."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from whyrl._core.agents.agent import Agent
from whyrl._core.agents.origin import EnvRecord
from whyrl._core.catalog.agent_specs import AgentSpec
from whyrl._core.errors import InputError
from whyrl._core.loading.formats.base import AgentFormat, BuildOptions, Built, Given
from whyrl._core.retrain.files import NETWORK_FILE, Description, load_weights, weights_file
from whyrl._core.retrain.repairable import IN_CATALOG, Export, FineTuning
from whyrl._core.retrain.tuning import TunedNetwork
from whyrl._core.rollout.task import Task
from whyrl._core.sim.env_factory import EnvFactory


class GameAgentFormat(AgentFormat):
    @abstractmethod
    def take_seat(self, game: Any) -> Agent:
        """`game` is the environment without its wrappers."""

    def build(self, env_factory: EnvFactory, options: BuildOptions) -> Built:
        options.refuse("normalization", "stochastic")
        if options.normalization:
            raise InputError("This agent takes the game's own observations. Drop --normalization.")
        agent = self.take_seat(env_factory.first.unwrapped)
        return Built(agent.sampling() if options.stochastic and agent.repeatable else agent)


@dataclass(frozen=True, eq=False)
class BundledGameAgent(GameAgentFormat):
    spec: AgentSpec

    @classmethod
    def recognizes(cls, given: Given) -> bool:
        return isinstance(given.agent, AgentSpec)

    @classmethod
    def read(cls, given: Given) -> AgentFormat:
        return (GameNetwork if given.agent.trainable else BundledGameAgent).of(given.agent)

    @classmethod
    def of(cls, spec: AgentSpec) -> AgentFormat:
        return cls(spec, environment=EnvRecord(env_id=spec.game), samples=spec.samples)

    def take_seat(self, game: Any) -> Agent:
        return self.spec.take_seat(game)


@dataclass(frozen=True, eq=False)
class GameNetwork(BundledGameAgent):
    """Its agent has a `network` that gives logits and a value, so it can be fine-tuned."""

    repaired_weights: Path | None = None

    def take_seat(self, game: Any) -> Agent:
        agent: Any = self.spec.take_seat(game)
        if self.repaired_weights:
            load_weights(agent.network, self.repaired_weights)
        return agent

    @classmethod
    def fine_tuning(cls, agent: Any) -> FineTuning:
        return FineTuning(TunedNetwork, off_policy=False)

    @classmethod
    def export(cls, task: Task, agent: Any, returns: list[float]) -> Export:
        return Export(cls.stored_as or IN_CATALOG, {NETWORK_FILE: weights_file(agent.network)})

    def with_repaired_weights(self, folder: Path, description: Description) -> AgentFormat:
        return replace(self, repaired_weights=folder / NETWORK_FILE) if NETWORK_FILE in description.files else self
