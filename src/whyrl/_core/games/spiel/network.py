"""An AlphaZero-style network for board games, which plays without search."""

import math
from typing import Any

import numpy as np
import torch
from torch import nn

from whyrl._core.actions import is_close_argmax, is_close_pick, pick
from whyrl._core.agents.agent import Agent
from whyrl._core.costs import convolution_products, network_seconds
from whyrl._core.encoders import residual_tower
from whyrl._core.layout import distinct
from whyrl._core.seeds import derive, uniforms

_CHANNELS = 32
_BLOCKS = 3
_CACHED_BOARDS = 64  # The activations of so many stay in the processor's cache.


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
        features = self.features(boards, seats)
        return self.logits(features), _sides(seats) * self.value(features).squeeze(1)

    def features(self, boards: torch.Tensor, seats: torch.Tensor) -> torch.Tensor:
        planes = torch.cat([boards, _sides(seats).view(-1, 1, 1, 1).expand(-1, 1, *self.shape[1:])], dim=1)
        return self.tower(planes.contiguous(memory_format=torch.channels_last))

    def logits(self, features: torch.Tensor) -> torch.Tensor:
        return self.mixing(self.policy(features).permute(0, 2, 3, 1).flatten(1))


def _sides(seats: torch.Tensor) -> torch.Tensor:
    return 1 - 2 * seats.float()


class BoardAgent(Agent):
    call_seconds = 600e-6
    batches_as_alone = True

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
        return _masked(logits, legal), values

    def act(
        self, observations: np.ndarray, memory: np.ndarray, legal: np.ndarray | None, keys: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return self._choices(observations, legal, keys)[0], memory

    def act_as_alone(
        self, observations: np.ndarray, memory: np.ndarray, legal: np.ndarray | None, keys: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        actions, close = self._choices(observations, legal, keys)
        return self._with_close_calls_alone(actions, close, observations, legal, keys), memory

    @torch.inference_mode()
    def _choices(
        self, observations: np.ndarray, legal: np.ndarray | None, keys: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """And whether each was a close call. Lanes that branch from one state often show the same board."""
        firsts, boards = distinct(observations)
        network = self.network
        blocks = torch.from_numpy(observations[firsts]).float().split(_CACHED_BOARDS)
        scores = [network.logits(network.features(block, torch.full((len(block),), self.seat))) for block in blocks]
        logits = _masked(torch.cat(scores)[boards], legal)
        if self.repeatable:
            return logits.numpy().argmax(axis=1), is_close_argmax(logits.numpy())
        chances = logits.softmax(dim=1).numpy()
        possible = np.flatnonzero(chances.any(axis=0))
        chances = chances[:, possible]
        draws = uniforms(derive(keys, "sample"), 1)[:, 0]
        return possible[pick(chances, draws)], is_close_pick(chances, draws)


def _masked(logits: torch.Tensor, legal: np.ndarray | None) -> torch.Tensor:
    return logits if legal is None else logits.masked_fill(torch.from_numpy(~legal), -1e9)


class _Readings:
    offers = frozenset({"value", "entropy"})

    def __init__(self, agent: BoardAgent) -> None:
        self._outputs = torch.no_grad()(agent.outputs)

    def value(self, observations: np.ndarray, memory: np.ndarray) -> np.ndarray:
        return self._outputs(observations, None)[1].double().numpy()

    def entropy(self, observations: np.ndarray, memory: np.ndarray, legal: np.ndarray | None) -> np.ndarray:
        return torch.distributions.Categorical(logits=self._outputs(observations, legal)[0]).entropy().double().numpy()
