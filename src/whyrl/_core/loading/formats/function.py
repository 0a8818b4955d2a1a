"""A plain function from one observation to one action."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from whyrl._core.actions import ActionSet
from whyrl._core.agents.function import FunctionAgent
from whyrl._core.agents.origin import Setup
from whyrl._core.agents.outputs import require_action_scale
from whyrl._core.agents.stateful import StatefulAgent
from whyrl._core.loading.formats.base import AgentFormat, BuildOptions, Built, Given, first_observation, scale_variants
from whyrl._core.sim.env_factory import EnvFactory


@dataclass(frozen=True, eq=False)
class Function(AgentFormat):
    function: Callable[[Any], Any]

    @classmethod
    def recognizes(cls, given: Given) -> bool:
        return callable(given.agent)

    @classmethod
    def read(cls, given: Given) -> AgentFormat:
        return cls(given.agent)

    def build(self, env_factory: EnvFactory, options: BuildOptions) -> Built:
        options.refuse("action_scale")
        actions = ActionSet(env_factory.first.action_space)
        require_action_scale(options.action_scale, actions)
        observation, _ = first_observation(env_factory)
        build = partial(FunctionAgent, self.function, env_factory.layout, observation, actions, options.action_scale)
        return Built(StatefulAgent(self.function, build), Setup(variants=tuple(scale_variants(options, actions))))
