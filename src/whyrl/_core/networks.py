"""The small network that explainers fit to observations."""

import functools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from torch import nn

from whyrl._core.layout import Layout

WIDTH = 64
_MOST_FEATURES_AT_TWO_SCALES = 512
_FEATURES_PER_CHUNK = 2**22
_thread_pools = functools.cache(ThreadpoolController)


class Scorer(nn.Module):
    """Observations in, one number each out, or a row of `outputs`. Starts at zero everywhere."""

    center: torch.Tensor
    spread: torch.Tensor
    fine: torch.Tensor

    def __init__(self, layout: Layout, outputs: int = 1) -> None:
        super().__init__()
        self.layout = layout
        self.register_buffer("center", torch.zeros(layout.feature_count))
        self.register_buffer("spread", torch.ones(layout.feature_count))
        self.register_buffer("fine", torch.ones(layout.feature_count))
        self._two_scales = layout.kind != "discrete" and layout.feature_count <= _MOST_FEATURES_AT_TWO_SCALES
        head = nn.Linear(WIDTH, outputs)
        nn.init.zeros_(head.weight)
        nn.init.zeros_(head.bias)
        first = nn.Linear(layout.feature_count * (1 + self._two_scales), WIDTH)
        if layout.kind == "discrete":  # One active input: give it the size that a standardised vector would have.
            nn.init.normal_(first.weight, std=0.6)
        self.layers = nn.Sequential(first, nn.SiLU(), nn.Linear(WIDTH, WIDTH), nn.SiLU(), head)

    def standardize_to(self, observations: np.ndarray) -> None:
        sample = observations[:: -(-len(observations) * self.layout.feature_count // (4 * _FEATURES_PER_CHUNK))]
        features = self.features(sample)
        spread = features.std(dim=0, correction=0)
        # Flags and one-hot entries are on a good scale already, and a rare one would be blown up.
        keep = ((features == 0) | (features == 1)).all(dim=0)
        center = features.median(dim=0).values
        self.center.copy_(torch.where(keep, 0, center))
        self.spread.copy_(torch.where(keep | (spread < 1e-8), 1, spread))
        self.fine.copy_(
            torch.where(keep, 1, ((features - center).abs().median(dim=0).values / self.spread).clamp(min=0.03))
        )

    def features(self, observations: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(self.layout.features(observations))

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        x = ((features - self.center) / self.spread).clamp(-10, 10)
        if self._two_scales:  # A controller spends most steps near one state, where small differences decide.
            x = torch.cat([x, 2 * x / (x.abs() + 2 * self.fine)], dim=-1)
        return self.layers(x).squeeze(-1)

    @torch.no_grad()
    def predict(self, observations: np.ndarray) -> np.ndarray:
        if self.layout.kind == "discrete" and len(observations) > self.layout.feature_count:
            distinct, inverse = np.unique(observations, return_inverse=True)
            return self.predict(distinct)[inverse]
        rows = int(np.clip(_FEATURES_PER_CHUNK // self.layout.feature_count, 1, 2048))
        chunks = [self(self.features(observations[i : i + rows])) for i in range(0, len(observations), rows)]
        return torch.cat(chunks).double().numpy() if chunks else np.zeros(0)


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
    """Least squares from the present weights. Targets should be of about unit size."""
    optimizer, wanted = Adam(scorer.parameters(), weight_decay=0.01), torch.from_numpy(targets).float()
    for update in range(updates):
        rows = torch.randint(len(wanted), (256,))
        (scorer(scorer.features(observations[rows.numpy()])) - wanted[rows]).square().mean().backward()
        optimizer.step(rate * (1 - update / updates))


class Adam:
    """AdamW on one flat copy of the parameters, which it gathers in place.

    On networks this small, `torch.optim` spends longer on bookkeeping than on arithmetic, and seconds on imports.
    """

    def __init__(self, parameters: Iterable[torch.Tensor], weight_decay: float = 0.0) -> None:
        parameters = list(parameters)
        self.weights = nn.utils.parameters_to_vector(parameters).detach()
        self._gradient, self._mean, self._square = (torch.zeros_like(self.weights) for _ in range(3))
        self._decay, self._steps = weight_decay, torch.zeros((), dtype=torch.int64)
        sizes = [parameter.numel() for parameter in parameters]
        for parameter, weights, gradient in zip(
            parameters, self.weights.split(sizes), self._gradient.split(sizes), strict=True
        ):
            parameter.data, parameter.grad = weights.view_as(parameter), gradient.view_as(parameter)

    def step(self, rate: float) -> None:
        """Applies the gradients, and clears them."""
        steps = int(self._steps.add_(1))
        self._mean.lerp_(self._gradient, 0.1)
        self._square.lerp_(self._gradient.square(), 0.001)
        spread = (self._square / (1 - 0.999**steps)).sqrt_().add_(1e-8)
        self.weights.mul_(1 - rate * self._decay).addcdiv_(self._mean, spread, value=-rate / (1 - 0.9**steps))
        self._gradient.zero_()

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
