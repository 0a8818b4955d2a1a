"""The small network that explainers fit to observations."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from torch import nn
from torch.nn import functional

from whyrl._core.encoders import Encoder
from whyrl._core.layout import Layout

WIDTH = 64
_FREQUENCIES = [2 / 2**i for i in range(10)]  # Radians a step.
_FEATURES_PER_CHUNK = 2**22
_VECTOR = 64
_thread_pools = functools.cache(ThreadpoolController)


class Scorer(nn.Module):
    """Observations in, one number each out, or a row of `outputs`. Starts at zero everywhere.

    A `recurrent` one has an LSTM, and takes whole episodes end to end, with their `lengths`.
    """

    def __init__(self, layout: Layout, outputs: int = 1, recurrent: bool = False) -> None:
        super().__init__()
        self.layout, self.encoder = layout, Encoder(layout)
        self.head = nn.Linear(WIDTH, outputs)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)
        self.first = nn.Linear(self.encoder.width, WIDTH)
        if layout.kind == "discrete":  # One active input: give it the size that a standardised vector would have.
            nn.init.normal_(self.first.weight, std=0.6)
        self.second = nn.Linear(WIDTH, WIDTH)
        self.lstm = nn.LSTM(WIDTH, WIDTH) if recurrent else None
        # An LSTM is slow to learn counting.
        self.clock = nn.Linear(2 * len(_FREQUENCIES), WIDTH) if recurrent else None
        self.memory_size = (1 + 2 * WIDTH) * recurrent
        self.batch_size = 64 if self.encoder.convolves else 256

    def standardize_to(self, observations: np.ndarray) -> None:
        self.encoder.standardize_to(observations)

    def features(self, observations: np.ndarray) -> torch.Tensor:
        return self.encoder.features(observations)

    def forward(self, features: torch.Tensor, lengths: Sequence[int] = ()) -> torch.Tensor:
        return self._finish(self._embed(features), lengths)

    @torch.no_grad()
    def predict(self, observations: np.ndarray, lengths: Sequence[int] = ()) -> np.ndarray:
        if self.layout.kind == "discrete" and len(observations) > self.layout.feature_count and not self.lstm:
            distinct, inverse = np.unique(observations, return_inverse=True)
            return self.predict(distinct)[inverse]
        rows = int(np.clip(_FEATURES_PER_CHUNK // self.layout.feature_count, 1, 2048))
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


class Table(nn.Module):
    """Fitted numbers whose shape is not known beforehand."""

    values: torch.Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("values", torch.zeros(0, dtype=torch.float64))
        self.register_load_state_dict_pre_hook(Table._take_shape)

    @staticmethod
    def _take_shape(table: "Table", weights: dict[str, torch.Tensor], prefix: str, *_: object) -> None:
        table.values = torch.empty_like(weights[f"{prefix}values"])

    def set(self, values: np.ndarray) -> None:
        self.values = torch.tensor(values, dtype=torch.float64)

    def get(self) -> np.ndarray:
        return self.values.numpy()


def regress(scorer: Scorer, observations: np.ndarray, targets: np.ndarray, updates: int, rate: float = 5e-3) -> None:
    """Least squares from the present weights. Targets should be of about unit size, or NaN to leave one out."""
    optimizer, wanted = Adam(scorer.parameters(), weight_decay=0.01), torch.from_numpy(targets).float()
    for update in range(updates):
        rows = torch.randint(len(wanted), (scorer.batch_size,))
        misses = scorer(scorer.features(observations[rows.numpy()])) - wanted[rows]
        misses[misses.isfinite()].square().mean().backward()
        optimizer.step(rate * (1 - update / updates))


class Adam:
    """AdamW on one flat copy of the parameters, which it gathers in place.

    On networks this small, `torch.optim` spends longer on bookkeeping than on arithmetic, and seconds on imports.
    """

    def __init__(self, parameters: Iterable[torch.Tensor], weight_decay: float = 0.0) -> None:
        parameters = list(parameters)
        sizes = [parameter.numel() for parameter in parameters]
        flat = nn.utils.parameters_to_vector(parameters).detach()
        # The kernel rounds an incomplete last vector differently, and a weight's place must not matter.
        self._padded = flat.new_zeros(4, len(flat) + -len(flat) % _VECTOR)
        self.weights, self._gradient, self._mean, self._square = self._padded[:, : len(flat)]
        self.weights.copy_(flat)
        self._decay, self._steps = weight_decay, flat.new_zeros((), dtype=torch.int64)
        for parameter, weights, gradient in zip(
            parameters, self.weights.split(sizes), self._gradient.split(sizes), strict=True
        ):
            parameter.data, parameter.grad = weights.view_as(parameter), gradient.view_as(parameter)

    def step(self, rate: float | torch.Tensor) -> None:
        """Applies the gradients, and clears them for autograd's next sum."""
        self.apply(rate)
        self._gradient.zero_()

    def apply(self, rate: float | torch.Tensor) -> None:
        """By the kernel of `torch.optim.AdamW(fused=True)`. With a tensor for `rate` nothing leaves the device."""
        weights, gradient, mean, square = self._padded
        torch._fused_adamw_(
            [weights],
            [gradient],
            [mean],
            [square],
            [],
            [self._steps.add_(1).float()],
            lr=rate,
            beta1=0.9,
            beta2=0.999,
            weight_decay=self._decay,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )

    def state(self) -> dict[str, torch.Tensor]:
        """Views, so that copying into them restores it."""
        return {"weights": self.weights, "mean": self._mean, "square": self._square, "steps": self._steps}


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
