"""Fits a network to noisy effects that span orders of magnitude."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from whyrl._core.layout import Layout, distinct
from whyrl._core.networks import EarlyStopping, Scorer, minimize

MEMBERS = 3
_FOLDS = 5
_LEARNING_RATE = 6e-3
_WEIGHT_DECAY = 0.05
_RELATIVE = 0.2  # 0 fits absolute errors, and 1 relative ones.
_CONVOLUTION_RATE_DIVISOR = 3
_BLOCKS_PER_FOLD = 10  # Of neighbouring rows, which are too alike to be held out one by one.
_FEWEST_UPDATES_PER_CHECK = 20
_CHECKS = 30  # In a long fit.
_LEAST_PATIENCE = 300  # Updates.
_MOST_COMPRESSED = 10


class EffectModel(nn.Module):
    """The mean of a few networks, each of which predicts `sign(x)·log(1 + |x|/unit)`."""

    unit: torch.Tensor
    trained: torch.Tensor

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self._layout = layout
        self.members = nn.ModuleList(Scorer(layout) for _ in range(MEMBERS))
        self.register_buffer("unit", torch.zeros((), dtype=torch.float64))
        self.register_buffer("trained", torch.ones((), dtype=torch.int64))

    def predict(self, observations: np.ndarray) -> np.ndarray:
        members: Any = self.members[: int(self.trained)]
        compressed = torch.from_numpy(np.array([member.predict(observations) for member in members]))
        return float(self.unit) * _expanded(compressed).mean(dim=0).numpy()

    def fit(
        self,
        observations: np.ndarray,
        means: np.ndarray,
        counts: np.ndarray,
        updates: int,
        members: int = MEMBERS,
        exact: bool = False,
    ) -> None:
        """From scratch. `means[i]` averages `counts[i]` samples, and neighbouring rows come from the same episode.

        Each member holds other rows out and stops where it does best on them, or it would learn the noise.
        With `exact` targets there is no noise to learn.
        """
        self.unit.fill_(np.abs(means).mean() / 2)
        self.trained.fill_(members)
        if not self.unit:
            return
        folds = np.arange(len(means)) // max(1, len(means) // (_BLOCKS_PER_FOLD * _FOLDS)) % _FOLDS
        for i in range(members):
            self.members[i] = scorer = Scorer(self._layout)
            scorer.standardize_to(observations)
            held_out = folds == i
            splits = (
                (folds >= 0, folds >= 0) if exact or held_out.all() or not held_out.any() else (~held_out, held_out)
            )
            training, validation = (
                _pooled(scorer, observations[rows], means[rows] / float(self.unit), counts[rows]) for rows in splits
            )
            _fit_member(scorer, training, validation, updates)


class _Rows(NamedTuple):
    features: torch.Tensor
    targets: torch.Tensor
    weights: torch.Tensor


def _fit_member(scorer: Scorer, training: _Rows, validation: _Rows, updates: int) -> None:
    def surrogate_loss(rows: np.ndarray) -> torch.Tensor:
        features, targets, weights = (column.index_select(0, torch.from_numpy(rows)) for column in training)
        compressed = scorer(features)
        # Compressing noisy targets would shrink rare disasters. This gradient vanishes at the true mean instead.
        # It is written out, since autograd's gradient of `_deviance` is 0 at 0, where a scorer starts.
        predicted = _expanded(compressed.detach())
        gradient = weights * (predicted - targets) / (1 + predicted.abs()) ** _RELATIVE
        return compressed @ (gradient / len(rows))

    def validation_error() -> float:
        return float(validation.weights @ _deviance(scorer(validation.features), validation.targets))

    early_stopping = EarlyStopping(
        validation_error,
        check_every=max(_FEWEST_UPDATES_PER_CHECK, updates // _CHECKS),
        patience=max(_LEAST_PATIENCE, updates // 2),
    )
    rate = _LEARNING_RATE / (_CONVOLUTION_RATE_DIVISOR if scorer.encoder.convolves else 1)
    minimize(scorer, surrogate_loss, len(training.targets), updates, rate, _WEIGHT_DECAY, early_stopping)


def _deviance(compressed: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """The loss whose gradient `_fit_member` follows, up to a constant."""
    size = compressed.abs().clamp(max=_MOST_COMPRESSED)
    up = 1 - _RELATIVE
    down = -_RELATIVE
    return (up * size).expm1() / up - (1 + targets * compressed.sign()) * (down * size).expm1() / down


def _expanded(compressed: torch.Tensor) -> torch.Tensor:
    return compressed.sign() * compressed.abs().clamp(max=_MOST_COMPRESSED).expm1()


def _pooled(scorer: Scorer, observations: np.ndarray, means: np.ndarray, counts: np.ndarray) -> _Rows:
    firsts, groups = distinct(observations)
    totals = np.bincount(groups, counts)
    targets = np.bincount(groups, means * counts) / totals
    weights = np.sqrt(totals) / np.sqrt(totals).mean()
    return _Rows(
        scorer.features(observations[firsts]), torch.from_numpy(targets).float(), torch.from_numpy(weights).float()
    )
