"""Lets PPO train an ARS policy, which has neither a critic nor any noise of its own."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from sb3_contrib.ars.policies import ARSPolicy

from whyrl._core.agents.sb3_preferences import unsquashed

_NOISE = 0.1  # Of the actions' range, to begin with.


class ArsActor(torch.nn.Module):
    """Stands in for the last layer of an actor that has no others. It shares its weights with the ARS policy."""

    def __init__(self, policy: ARSPolicy) -> None:
        super().__init__()
        self.network = policy.action_net
        self._box: Any = policy.action_space if policy.squash_output else None

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        outputs = self.network(features)
        return outputs if self._box is None else unsquashed(self._box, outputs)


def actor_critic_arguments(actions: spaces.Space) -> dict[str, Any]:
    arguments: dict[str, Any] = {"net_arch": {"pi": [], "vf": [64, 64]}}
    if isinstance(actions, spaces.Box):
        arguments["log_std_init"] = float(np.log(_NOISE * np.mean(actions.high - actions.low)))
    return arguments
