"""The replay buffer of several seeds, and the scales that it gives observations and rewards."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
import torch
from torch.nn import functional

from whyrl._core.returns import lambda_returns
from whyrl._core.robust.learner import Batch

MAX_BYTES = 2**31
_CLIP = 10
_SMOOTHING = 0.2
_MOST_SMOOTHING = 0.5


Array = TypeVar("Array", np.ndarray, torch.Tensor)


def standardized(features: Array, center: Array, spread: Array) -> Array:
    return ((features - center) / spread).clip(-_CLIP, _CLIP)


class ReplayBuffer:
    """A row holds features, the executed action, the reward's parts with their remainder, whether the episode went
    on, and the next features. For a frozen agent it also holds that agent's action at both states.
    """

    def __init__(
        self, seeds: int, capacity: int, features: int, actions: int, parts: int, frozen: bool = False
    ) -> None:
        self._widths = [features, actions, parts, 1, features, *[actions] * (2 * frozen)]
        capacity = max(1, min(capacity, MAX_BYTES // (4 * seeds * sum(self._widths))))
        self.rows = np.zeros((seeds, capacity, sum(self._widths)), np.float32)
        self.added = np.zeros((), np.int64)
        self.center = np.zeros((seeds, 1, features), np.float32)
        self.spread = np.ones((seeds, 1, features), np.float32)
        self.unit = np.ones((seeds, 1, 1), np.float32)  # Of reward, so that values are of about unit size.
        self._moments = np.zeros((seeds, 2, 1, features))

    @property
    def filled(self) -> np.ndarray:
        return self.rows[:, : self.added]

    @property
    def features(self) -> np.ndarray:
        return self.filled[..., : self._widths[0]]

    @property
    def rewards(self) -> np.ndarray:
        return self._columns(self.filled)[2]

    def add(self, rows: np.ndarray, rescale: bool) -> None:
        """`rows` is `[seeds, steps, entries]`. With `rescale`, the observations' scale follows all rows so far."""
        self.rows[:, (self.added + np.arange(rows.shape[1])) % self.rows.shape[1]] = rows
        self.added += rows.shape[1]
        features = rows[..., : self._widths[0]].astype(np.float64)
        self._moments += np.stack([features, features**2], axis=1).sum(axis=2, keepdims=True)
        if rescale:
            mean, square = self._moments.swapaxes(0, 1) / self.added
            spread = np.sqrt(np.maximum(square - mean**2, 0))
            self.center[:] = mean
            self.spread[:] = np.where(spread > 1e-6 * (1 + np.abs(mean)), spread, 1)

    def settle_unit(self, gamma: float) -> None:
        """The size of the returns in the rows so far, which must be in the order played."""
        _, _, rewards, going, *_ = self._columns(self.filled)
        for seed in range(len(rewards)):
            totals = rewards[seed].sum(axis=1)
            returns = lambda_returns(totals, gamma * going[seed, :, 0], np.zeros(len(totals)), lambdas=1.0)
            self.unit[seed] = np.sqrt(np.mean(returns**2)) or 1

    def batches(
        self,
        count: int,
        size: int,
        gamma: float,
        parts: int,
        generators: Sequence[np.random.Generator],
        n_step: int = 1,
        rows: torch.Tensor | None = None,
    ) -> Batch:
        """`count` of them, along a first axis, from the buffer's own `rows` or from a copy of them on a device.

        Only the first `parts` of the reward are given. A row takes in up to `n_step` steps of its episode.
        """
        rows = torch.from_numpy(self.rows) if rows is None else rows
        (seeds, capacity, _) = self.rows.shape
        picks = np.stack([rng.integers(self.filled.shape[1], size=(count, size)) for rng in generators], axis=1)

        def columns(ahead: int) -> tuple[torch.Tensor, ...]:
            places = torch.from_numpy((picks + ahead) % capacity + capacity * np.arange(seeds)[:, None]).to(rows.device)
            return functional.embedding(places, rows.flatten(0, 1)).split(self._widths, dim=3)

        seen, actions, rewards, going, after, *own = columns(0)
        discounts = gamma * going
        joined = going > 0
        for ahead in range(1, n_step):
            later, _, more, going, last = columns(ahead)
            joined &= (later == after).all(dim=3, keepdim=True)
            rewards = rewards + joined * discounts * more
            after = torch.where(joined, last, after)
            discounts = torch.where(joined, discounts * gamma * going, discounts)
            joined = joined & (going > 0)
        noise = np.stack([rng.standard_normal((count, size, actions.shape[3]), np.float32) for rng in generators], 1)
        center, spread, unit, drawn = (
            torch.from_numpy(a).to(rows.device) for a in (self.center, self.spread, self.unit, noise)
        )
        seen, after = (standardized(features, center, spread) for features in (seen, after))
        smoothing = (_SMOOTHING * drawn).clip(-_MOST_SMOOTHING, _MOST_SMOOTHING)
        return Batch(seen, actions, rewards[..., :parts] / unit, discounts, after, smoothing, *own)

    def state(self) -> dict[str, np.ndarray]:
        """Views, so that copying into them restores it."""
        return {
            "added": self.added,
            "center": self.center,
            "spread": self.spread,
            "unit": self.unit,
            "moments": self._moments,
        }

    def _columns(self, rows: np.ndarray) -> list[np.ndarray]:
        return np.split(rows, np.cumsum(self._widths)[:-1], axis=-1)
