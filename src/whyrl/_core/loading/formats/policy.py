"""A `torch.nn.Module`, or a `whyrl.Policy` around a module or a function."""

from dataclasses import dataclass

import torch

from whyrl._core.agents.foreign import Network, Policy, from_policy
from whyrl._core.layout import Layout
from whyrl._core.loading.formats.base import AgentFormat, Given
from whyrl._core.loading.formats.foreign import ForeignFormat


@dataclass(frozen=True, eq=False)
class ModuleOrPolicy(ForeignFormat):
    policy: Policy

    @classmethod
    def recognizes(cls, given: Given) -> bool:
        return isinstance(given.agent, torch.nn.Module | Policy)

    @classmethod
    def read(cls, given: Given) -> AgentFormat:
        policy = given.agent if isinstance(given.agent, Policy) else Policy(given.agent)
        return cls(policy, view="bare" if isinstance(policy.function, torch.nn.Module) else "own")

    def network(self, layout: Layout) -> Network:
        return from_policy(self.policy)
