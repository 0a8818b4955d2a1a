"""An AlphaZero-style network for board games, which plays without search."""

import math
from typing import Any

import numpy as np
import torch
from torch import nn

from whyrl._core.actions import pick
from whyrl._core.agents.agent import Agent
from whyrl._core.costs import convolution_products, network_seconds
from whyrl._core.encoders import residual_tower
from whyrl._core.seeds import derive, uniforms

_CHANNELS = 32
_BLOCKS = 3


class BoardNet(nn.Module):
    """Planes of a board and the seat to move in; a logit for each action and that seat's expected result out."""

    def __init__(self, shape: tuple[int, ...], actions: int) -> None:
        super().__init__()
        self.shape = shape
        cells = math.prod(shape[1:])
        self.tower = residual_tower(shape[0] + 1, _CHANNELS, _BLOCKS)
        self._by_cell = actions % cells == 0  # OpenSpiel then numbers the actions cell by cell.
        self.policy = nn.Conv2d(_CHANNELS, actions // cells if self._by_cell else 4, 1)
        self.mixing = nn.Identity() if self._by_cell else nn.Linear(4 * cells, actions)
        self.value = nn.Sequential(
            nn.Conv2d(_CHANNELS, 4, 1), nn.Flatten(), nn.Linear(4 * cells, 64), nn.ReLU(), nn.Linear(64, 1), nn.Tanh()
        )

    def forward(self, boards: torch.Tensor, seats: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        sides = 1 - 2 * seats.float()
        planes = torch.cat([boards, sides.view(-1, 1, 1, 1).expand(-1, 1, *self.shape[1:])], dim=1)
        features = self.tower(planes.contiguous(memory_format=torch.channels_last))
        logits = self.mixing(self.policy(features).permute(0, 2, 3, 1).flatten(1))
        return logits, sides * self.value(features).squeeze(1)


class BoardAgent(Agent):
    call_seconds = 750e-6

    def __init__(self, network: BoardNet, seat: int, stochastic: bool) -> None:
        self.network = network
        self.seat = seat
        self.repeatable = not stochastic
        self.insight: Any = _Readings(self)
        blank = np.zeros((1, *network.shape), np.float32)
        self.row_seconds = network_seconds(convolution_products(network, lambda: self.outputs(blank, None)))

    def sampling(self) -> Agent:
        return BoardAgent(self.network, self.seat, stochastic=True)

    def with_network(self, network: BoardNet) -> "BoardAgent":
        return BoardAgent(network, self.seat, not self.repeatable)

    def outputs(self, observations: np.ndarray, legal: np.ndarray | None) -> tuple[torch.Tensor, torch.Tensor]:
        logits, values = self.network(
            torch.from_numpy(observations).float(), torch.full((len(observations),), self.seat)
        )
        return logits if legal is None else logits.masked_fill(torch.from_numpy(~legal), -1e9), values

    @torch.no_grad()
    def act(
        self, observations: np.ndarray, memory: np.ndarray, legal: np.ndarray | None, keys: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        logits, _ = self.outputs(observations, legal)
        if self.repeatable:
            return logits.argmax(dim=1).numpy(), memory
        return pick(logits.softmax(dim=1).numpy(), uniforms(derive(keys, "sample"), 1)[:, 0]), memory


class _Readings:
    offers = frozenset({"value", "entropy"})

    def __init__(self, agent: BoardAgent) -> None:
        self._outputs = torch.no_grad()(agent.outputs)

    def value(self, observations: np.ndarray, memory: np.ndarray) -> np.ndarray:
        return self._outputs(observations, None)[1].double().numpy()

    def entropy(self, observations: np.ndarray, memory: np.ndarray, legal: np.ndarray | None) -> np.ndarray:
        return torch.distributions.Categorical(logits=self._outputs(observations, legal)[0]).entropy().double().numpy()
