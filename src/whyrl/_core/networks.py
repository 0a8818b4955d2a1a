"""The small network that explainers fit to observations, and the loop that fits it."""

import copy
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from torch import nn
from torch.nn import functional

from whyrl._core.encoders import Encoder
from whyrl._core.layout import Layout
from whyrl._core.optimizer import Adam

WIDTH = 64
_FREQUENCIES = [2 / 2**i for i in range(10)]  # Radians a step.
_FEATURES_PER_CHUNK = 2**22
_MOST_ROWS_PER_CHUNK = 2048
_BATCH_SIZE = 256
_CONVOLUTION_BATCH_SIZE = 64
_ONE_HOT_WEIGHT_STD = 0.6  # Gives one active input the size that a standardised vector would have.
_LEARNING_RATE = 5e-3
_WEIGHT_DECAY = 0.01
_thread_pools = functools.cache(ThreadpoolController)


class Scorer(nn.Module):
    """Observations in, one number each out, or a row of `outputs`. Starts at zero everywhere.

    A `recurrent` one has an LSTM, and takes whole episodes end to end, with their `lengths`.
    """

    def __init__(self, layout: Layout, outputs: int = 1, recurrent: bool = False) -> None:
        super().__init__()
        self.layout = layout
        self.encoder = Encoder(layout)
        self.head = nn.Linear(WIDTH, outputs)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)
        self.first = nn.Linear(self.encoder.width, WIDTH)
        if layout.kind == "discrete":
            nn.init.normal_(self.first.weight, std=_ONE_HOT_WEIGHT_STD)
        self.second = nn.Linear(WIDTH, WIDTH)
        self.lstm = nn.LSTM(WIDTH, WIDTH) if recurrent else None
        # An LSTM is slow to learn counting.
        self.clock = nn.Linear(2 * len(_FREQUENCIES), WIDTH) if recurrent else None
        self.memory_size = (1 + 2 * WIDTH) * recurrent
        self.batch_size = _CONVOLUTION_BATCH_SIZE if self.encoder.convolves else _BATCH_SIZE

    def standardize_to(self, observations: np.ndarray) -> None:
        self.encoder.standardize_to(observations)

    @torch.no_grad()
    def start_at(self, constant: float) -> None:
        """Gives this everywhere, and keeps what the hidden layers have learned."""
        self.head.weight.zero_()
        self.head.bias.fill_(constant)

    @torch.no_grad()
    def rescale(self, factor: float, offset: float) -> None:
        """Of its outputs."""
        self.head.weight.mul_(factor)
        self.head.bias.mul_(factor).add_(offset)

    def features(self, observations: np.ndarray) -> torch.Tensor:
        return self.encoder.features(observations)

    def forward(self, features: torch.Tensor, lengths: Sequence[int] = ()) -> torch.Tensor:
        return self._finish(self._embed(features), lengths)

    @torch.no_grad()
    def predict(self, observations: np.ndarray, lengths: Sequence[int] = ()) -> np.ndarray:
        if self.layout.kind == "discrete" and len(observations) > self.layout.feature_count and not self.lstm:
            distinct, inverse = np.unique(observations, return_inverse=True)
            return self.predict(distinct)[inverse]
        rows = int(np.clip(_FEATURES_PER_CHUNK // self.layout.feature_count, 1, _MOST_ROWS_PER_CHUNK))
        chunks = (self._embed(self.features(observations[i : i + rows])) for i in range(0, len(observations), rows))
        scores = [self._finish(chunk, lengths) for chunk in ([torch.cat(list(chunks))] if self.lstm else chunks)]
        return torch.cat(scores).double().numpy() if scores else np.zeros(0)

    @torch.no_grad()
    def step(self, observations: np.ndarray, memory: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Scores and next memory for lanes that run side by side. Memory starts as `memory_size` zeros."""
        if not self.lstm:
            return self.predict(observations), memory
        steps, *state = torch.from_numpy(memory).float()[None].split([1, WIDTH, WIDTH], dim=2)
        timed = self._embed(self.features(observations)) + self._time(steps.flatten())
        recalled, state = self.lstm(timed[None], state)
        return self._score(timed + recalled[0]).double().numpy(), torch.cat([steps + 1, *state], dim=2)[0].numpy()

    def _embed(self, features: torch.Tensor) -> torch.Tensor:
        return functional.silu(self.first(self.encoder(features)))

    def _finish(self, embedded: torch.Tensor, lengths: Sequence[int]) -> torch.Tensor:
        if self.lstm:
            episodes, steps = (torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]).nonzero().T
            timed = embedded + self._time(steps)
            recalled, _ = self.lstm(nn.utils.rnn.pad_sequence(list(timed.split(list(lengths)))))
            embedded = timed + recalled[steps, episodes]
        return self._score(embedded)

    def _time(self, steps: torch.Tensor) -> torch.Tensor:
        assert self.clock
        angles = steps[:, None] * torch.tensor(_FREQUENCIES)
        return self.clock(torch.cat([angles.sin(), angles.cos()], dim=1))

    def _score(self, embedded: torch.Tensor) -> torch.Tensor:
        return self.head(functional.silu(self.second(embedded))).squeeze(-1)


class FittedArray(nn.Module):
    """Fitted numbers whose shape is not known beforehand."""

    values: torch.Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("values", torch.zeros(0, dtype=torch.float64))
        self.register_load_state_dict_pre_hook(FittedArray._take_shape)

    @staticmethod
    def _take_shape(array: "FittedArray", weights: dict[str, torch.Tensor], prefix: str, *_: object) -> None:
        array.values = torch.empty_like(weights[f"{prefix}values"])

    def set(self, values: np.ndarray) -> None:
        self.values = torch.tensor(values, dtype=torch.float64)

    def get(self) -> np.ndarray:
        return self.values.numpy()


@dataclass(frozen=True)
class EarlyStopping:
    """Training ends once `error` has not improved for `patience` updates, and the best weights are kept."""

    error: Callable[[], float]  # Of the present weights, on held-out rows.
    check_every: int
    patience: int


def minimize(
    scorer: Scorer,
    loss: Callable[[np.ndarray], torch.Tensor],
    row_count: int,
    updates: int,
    rate: float,
    weight_decay: float,
    early_stopping: EarlyStopping | None = None,
) -> None:
    """The regression loop: AdamW from the present weights, at a `rate` that falls linearly to zero.

    `loss` takes the row numbers of a random minibatch, or all `row_count` of them if they fit into one.
    """
    optimizer = Adam(scorer.parameters(), weight_decay)
    best_error = math.inf
    best_update = 0
    best_weights = None
    for update in range(1, updates + 1):
        if row_count > scorer.batch_size:
            rows = torch.randint(row_count, (scorer.batch_size,)).numpy()
        else:
            rows = np.arange(row_count)
        loss(rows).backward()
        optimizer.step(rate * (1 - (update - 1) / updates))
        if early_stopping and (update % early_stopping.check_every == 0 or update == updates):
            with torch.no_grad():
                error = early_stopping.error()
            if error < best_error:
                best_error = error
                best_update = update
                best_weights = copy.deepcopy(scorer.state_dict())
            elif update > best_update + early_stopping.patience:
                break
    if best_weights is not None:
        scorer.load_state_dict(best_weights)


def regress(
    scorer: Scorer, observations: np.ndarray, targets: np.ndarray, updates: int, rate: float = _LEARNING_RATE
) -> None:
    """Least squares from the present weights. Targets should be of about unit size, or NaN to leave one out."""

    def squared_error(rows: np.ndarray) -> torch.Tensor:
        errors = scorer(scorer.features(observations[rows])) - torch.from_numpy(targets[rows]).float()
        return errors[errors.isfinite()].square().mean()

    minimize(scorer, squared_error, len(targets), updates, rate, _WEIGHT_DECAY)


@contextmanager
def one_thread() -> Iterator[None]:
    """The number of threads changes rounding, and the same seed must give the same numbers."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with _thread_pools().limit(limits=1, user_api="blas"):
            yield
    finally:
        torch.set_num_threads(threads)
