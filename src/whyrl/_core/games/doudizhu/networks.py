"""Networks that value each legal move: DouZero's, and the catalog's smaller one."""

import itertools
import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from whyrl._core.actions import is_close_argmax
from whyrl._core.agents.agent import Agent
from whyrl._core.agents.torch_file import read_weights
from whyrl._core.costs import network_seconds
from whyrl._core.errors import InputError
from whyrl._core.games.doudizhu.rules import HISTORY_SHAPE, MOST_MOVES, SEATS, STATE_SIZES, as_flags, moves_seen
from whyrl._core.storage import read_limited, reading

_WIDTH = 192
_USUAL_MOVES = 8
_TEMPERATURE = 0.05
_MAX_CHECKPOINT_BYTES = 2**27


class SmallNet(nn.Module):
    """Both networks take a row of `x` and of `z` for each state, and a move for each of `owners`, which picks one."""

    def __init__(self, seat: int) -> None:
        super().__init__()
        self.state = nn.Linear(STATE_SIZES[seat], _WIDTH)
        self.move = nn.Linear(2 * 54, _WIDTH)
        self.layers = nn.Sequential(
            *(nn.ReLU(), nn.Linear(_WIDTH, _WIDTH), nn.ReLU(), nn.Linear(_WIDTH, _WIDTH // 2)),
            *(nn.ReLU(), nn.Linear(_WIDTH // 2, 1)),
        )

    def forward(self, x: torch.Tensor, z: torch.Tensor, moves: torch.Tensor, owners: torch.Tensor) -> torch.Tensor:
        counts = [cards[:, :52].unflatten(1, (13, 4)).sum(dim=2, keepdim=True) for cards in (x[owners], moves)]
        kept = torch.cat(
            [(counts[0] - counts[1] > torch.arange(4)).flatten(1), x[owners, 52:54] - moves[:, 52:]], dim=1
        )
        return self.layers(self.state(x)[owners] + 3 * self.move(torch.cat([moves, kept], dim=1))).squeeze(1)


class DouZeroNet(nn.Module):
    def __init__(self, seat: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(HISTORY_SHAPE[1], 128, batch_first=True)
        for i, inputs in enumerate([128 + STATE_SIZES[seat] + 54, *[512] * 5], 1):
            self.add_module(f"dense{i}", nn.Linear(inputs, 512 if i < 6 else 1))

    def forward(self, x: torch.Tensor, z: torch.Tensor, moves: torch.Tensor, owners: torch.Tensor) -> torch.Tensor:
        _, *hidden, last = self.children()
        values = torch.cat([self.lstm(z)[0][owners, -1], x[owners], moves], dim=1)
        for layer in hidden:
            values = layer(values).relu()
        return last(values).squeeze(1)


def holds_checkpoint(path: Path) -> bool:
    return (path.is_file() and path.suffix == ".ckpt") or any((path / f"{seat}.ckpt").is_file() for seat in SEATS)


def read_checkpoint(path: Path, seat: int) -> DouZeroNet:
    """From one of DouZero's `.ckpt` files, or from a folder with one for each seat."""
    path = path / f"{SEATS[seat]}.ckpt" if path.is_dir() else path
    network = DouZeroNet(seat)
    with reading(path, "a DouZero checkpoint"):
        weights = read_weights(path.name, read_limited(path, _MAX_CHECKPOINT_BYTES), _MAX_CHECKPOINT_BYTES)
        other_farmer = seat > 0 and path.name.startswith(SEATS[3 - seat])  # The two farmers' shapes are the same.
        if other_farmer or weights["dense1.weight"].shape != network.get_parameter("dense1.weight").shape:
            raise InputError(
                f"{path} is not a checkpoint for the seat {SEATS[seat]}. Check --seat, or give a folder with "
                f"{', '.join(f'{name}.ckpt' for name in SEATS)}."
            )
        network.load_state_dict(weights)
    return network


class CardAgent(Agent):
    """Plays the move of the highest value."""

    call_seconds = 400e-6
    batches_as_alone = True

    def __init__(self, network: nn.Module) -> None:
        self.network = network
        self.insight: Any = _Readings(self)
        self.row_seconds = 60e-6 + _USUAL_MOVES * network_seconds(sum(map(torch.numel, network.parameters())))

    def with_network(self, network: nn.Module) -> "CardAgent":
        return CardAgent(network)

    def outputs(self, observations: Any, legal: np.ndarray | None) -> tuple[torch.Tensor, torch.Tensor]:
        """As a policy and a value, for fine-tuning."""
        values = self.values(observations).clamp(min=-1e4)
        return values / _TEMPERATURE, (values.amax(dim=1) + 1) / 2

    def values(self, observations: Any) -> torch.Tensor:
        """`[lanes, actions]`, with minus infinity for the illegal ones."""
        moves = moves_seen(observations["x"])
        legal = torch.arange(MOST_MOVES) < torch.tensor([len(own) for own in moves])[:, None]
        x, z, cards = (
            torch.from_numpy(part.astype(np.float32))
            for part in (observations["x"], observations["z"], as_flags(itertools.chain(*moves)))
        )
        values = self.network(x, z, cards, legal.nonzero()[:, 0])
        return torch.full(legal.shape, -math.inf).masked_scatter(legal, values)

    def act(
        self, observations: np.ndarray, memory: np.ndarray, legal: np.ndarray | None, keys: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return self._choices(observations, legal)[0], memory

    def act_as_alone(
        self, observations: np.ndarray, memory: np.ndarray, legal: np.ndarray | None, keys: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        actions, close = self._choices(observations, legal)
        return self._with_close_calls_alone(actions, close, observations, legal, keys), memory

    @torch.inference_mode()
    def _choices(self, observations: np.ndarray, legal: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """And whether each was a close call."""
        actions = np.zeros(len(observations), int)
        close = np.zeros(len(observations), bool)
        choosing = ~close if legal is None else legal[:, 1]  # Often all that a player can do is pass.
        if choosing.any():
            values = self.values(observations[choosing]).numpy()
            actions[choosing] = values.argmax(axis=1)
            close[choosing] = is_close_argmax(values)
        return actions, close


class _Readings:
    offers = frozenset({"value", "action_values"})

    def __init__(self, agent: CardAgent) -> None:
        self._values = torch.no_grad()(agent.values)

    def value(self, observations: np.ndarray, memory: np.ndarray) -> np.ndarray:
        return self.action_values(observations, memory, np.zeros(0)).max(axis=1)

    def action_values(self, observations: np.ndarray, memory: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        # DouZero values a loss at -1 and a win at 1, where the game pays 0 and 1.
        return (self._values(observations).double().numpy() + 1) / 2
