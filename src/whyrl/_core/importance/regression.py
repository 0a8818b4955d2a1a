"""Fits a network to noisy effects that span orders of magnitude."""

import numpy as np
import torch
from torch import nn

from whyrl._core.layout import Layout
from whyrl._core.networks import Adam, Scorer

_BATCH = 256
_LEARNING_RATE = 6e-3
_WEIGHT_DECAY = 0.05
_RELATIVE = 0.5  # 0 fits absolute errors, and 1 relative ones.


class EffectModel(nn.Module):
    """The network predicts `sign(x)·log(1 + |x|/unit)`."""

    unit: torch.Tensor

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.scorer = Scorer(layout)
        self.register_buffer("unit", torch.zeros((), dtype=torch.float64))

    def predict(self, observations: np.ndarray) -> np.ndarray:
        return float(self.unit) * _expanded(torch.from_numpy(self.scorer.predict(observations))).numpy()

    def fit(self, observations: np.ndarray, means: np.ndarray, counts: np.ndarray, updates: int) -> None:
        """Goes on from the present weights. `means[i]` averages `counts[i]` samples."""
        observations, means, counts = _pooled(observations, means, counts)
        if not self.unit:
            self.scorer.standardize_to(observations)
            self.unit.fill_(np.abs(means).mean() / 2)
        if not self.unit:
            return
        features, targets = self.scorer.features(observations), torch.from_numpy(means / float(self.unit)).float()
        weights = torch.from_numpy(np.sqrt(counts) / np.sqrt(counts).mean()).float()
        optimizer = Adam(self.parameters(), _WEIGHT_DECAY)
        for update in range(updates):
            rows = torch.randint(len(targets), (_BATCH,)) if len(targets) > _BATCH else slice(None)
            compressed = self.scorer(features[rows])
            # Compressing noisy targets would shrink rare disasters. This gradient vanishes at the true mean instead.
            predicted = _expanded(compressed.detach())
            gradient = weights[rows] * (predicted - targets[rows]) / (1 + predicted.abs()) ** _RELATIVE
            compressed.backward(gradient / len(gradient))
            optimizer.step(_LEARNING_RATE * (1 - update / updates))


def _expanded(compressed: torch.Tensor) -> torch.Tensor:
    return compressed.sign() * compressed.abs().clamp(max=10).expm1()


def distinct(observations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first row of each distinct observation, and which of those each row equals."""
    rows = np.ascontiguousarray(observations).reshape(len(observations), -1).view(np.uint8)
    _, firsts, groups = np.unique(rows.view(f"V{rows.shape[1]}").ravel(), return_index=True, return_inverse=True)
    return firsts, groups


def _pooled(observations: np.ndarray, means: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, ...]:
    firsts, groups = distinct(observations)
    totals = np.bincount(groups, counts)
    return observations[firsts], np.bincount(groups, means * counts) / totals, totals
