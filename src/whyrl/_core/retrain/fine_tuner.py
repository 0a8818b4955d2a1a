"""The protocol of whatever learns in a repair."""

from typing import Protocol

import torch

from whyrl._core.agents.agent import Agent
from whyrl._core.retrain.restart_env import TrainingPhase

Weights = dict[str, torch.Tensor]


class FineTuner(Protocol):
    """It works on a copy: the user's own agent never changes."""

    @property
    def agent(self) -> Agent:
        """As it plays now."""

    def learn(self, phase: TrainingPhase) -> None:
        """Within the budget's allowance."""

    def weights(self) -> Weights:
        """A copy."""

    def load(self, weights: Weights) -> None: ...


def copied(module: torch.nn.Module) -> Weights:
    return {name: tensor.detach().clone().contiguous() for name, tensor in module.state_dict().items()}
