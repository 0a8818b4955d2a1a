"""Predicts what blinding a step costs, from paired branches whose noise is far larger than their mean."""

import copy
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from whyrl._core.networks import EarlyStopping, Scorer, minimize

_HELD_OUT_ONE_IN = 6  # Episodes.
_LEARNING_RATE = 3e-3
_WEIGHT_DECAY = 0.05
_CHECKS = 20
_STEPS_OF_A_RECURRENT_BATCH = 1024

Loss = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]  # Of each row, from its output and its target.


class Labelled(NamedTuple):
    """One episode's observations, with a target and a weight for each. A recurrent network needs all its steps."""

    observations: np.ndarray
    targets: np.ndarray
    weights: np.ndarray


class Branched(NamedTuple):
    """One episode's observations, with the sums over each one's samples of the cost."""

    observations: np.ndarray
    counts: np.ndarray
    costs: np.ndarray
    sizes: np.ndarray  # Of the costs without their signs.


class CostModel:
    """`E[cost] = E|cost| · direction`, where the direction lies between −1 and 1.

    Whether a step can change the outcome at all shows in a few samples, and in which direction only in very many. So
    each factor has its own network, which stops learning where it would learn noise.
    """

    def __init__(self, blank: Scorer, episodes: Sequence[Branched], updates: int) -> None:
        counts, costs, sizes = (np.concatenate(column) for column in list(zip(*episodes, strict=True))[1:])
        self._unit = sizes.sum() / counts.sum()
        self._size = self._direction = blank
        self._doubt = 0.0
        if not self._unit:
            return
        by_size = [Labelled(seen, _ratio(size, count) / self._unit, count) for seen, count, _, size in episodes]
        self._size = _fitted(blank, 0.0, by_size, _poisson_deviance, updates)
        by_direction = [Labelled(seen, (1 + _ratio(cost, size)) / 2, size) for seen, _, cost, size in episodes]
        mean = costs.sum() / sizes.sum()
        self._doubt = float(np.linalg.norm(costs - mean * sizes) / sizes.sum())
        start = 2 * np.arctanh(np.clip(mean, -0.99, 0.99))
        self._direction = _fitted(self._size, start, by_direction, _cross_entropy, updates // 2)

    @property
    def start(self) -> Scorer:
        """A network whose layers already tell steps apart by what they put at stake."""
        return self._size

    def costs(self, observations: np.ndarray, lengths: Sequence[int], sign: float) -> np.ndarray:
        """Times `sign`, and two standard errors higher: where the direction is unknown, the size alone ranks steps."""
        direction = np.tanh(self._direction.predict(observations, lengths) / 2)
        return self._unit * np.exp(self._size.predict(observations, lengths)) * (sign * direction + 2 * self._doubt)


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return above / np.where(below, below, 1)


def _poisson_deviance(outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    return outputs.exp() - targets * outputs


def _cross_entropy(outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    return functional.binary_cross_entropy_with_logits(outputs, targets, reduction="none")


def _fitted(trunk: Scorer, constant: float, episodes: list[Labelled], loss: Loss, updates: int) -> Scorer:
    """A copy of `trunk` that starts at `constant`, and stays there unless learning helps on held-out episodes."""
    scorer = copy.deepcopy(trunk)
    scorer.start_at(constant)
    episodes = [episode for episode in episodes if episode.weights.any()]
    training = [episode for i, episode in enumerate(episodes, 1) if i % _HELD_OUT_ONE_IN]
    held_out = _Rows(scorer, episodes[_HELD_OUT_ONE_IN - 1 :: _HELD_OUT_ONE_IN] or episodes)
    stopping = EarlyStopping(lambda: held_out.error(loss), max(1, updates // _CHECKS), updates // 2, from_start=True)
    fit(scorer, training, loss, updates, stopping)
    return scorer


def fit(
    scorer: Scorer, episodes: Sequence[Labelled], loss: Loss, updates: int, stopping: EarlyStopping | None = None
) -> None:
    rows = _Rows(scorer, episodes)
    minimize(scorer, lambda picks: rows.loss(loss, picks), rows.count, updates, _LEARNING_RATE, _WEIGHT_DECAY, stopping)


class _Rows:
    """What a minibatch is drawn from: weighted steps, or for a recurrent network whole episodes."""

    def __init__(self, scorer: Scorer, episodes: Sequence[Labelled]) -> None:
        self._scorer = scorer
        self._lengths = np.array([len(episode.weights) for episode in episodes])
        self._observations, targets, weights = map(np.concatenate, zip(*episodes, strict=True))
        self._targets = torch.from_numpy(targets).float()
        self._weights = torch.from_numpy(weights / weights[weights > 0].mean()).float()
        self._weighted = np.flatnonzero(weights)
        self._spans = np.split(np.arange(len(weights)), np.cumsum(self._lengths)[:-1])
        self.count = len(episodes) if scorer.lstm else len(self._weighted)

    def loss(self, loss: Loss, picks: np.ndarray) -> torch.Tensor:
        scorer = self._scorer
        if scorer.lstm:
            picks = picks[torch.randperm(len(picks)).numpy()]
            picks = picks[: int(np.ceil(_STEPS_OF_A_RECURRENT_BATCH / self._lengths.mean()))]
        rows = np.concatenate([self._spans[i] for i in picks]) if scorer.lstm else self._weighted[picks]
        lengths = self._lengths[picks].tolist() if scorer.lstm else []
        outputs = scorer(scorer.features(self._observations[rows]), lengths)
        weights = self._weights[rows]
        return weights @ loss(outputs, self._targets[rows]) / weights.count_nonzero().clamp(min=1)

    def error(self, loss: Loss) -> float:
        rows = slice(None) if self._scorer.lstm else self._weighted
        outputs = torch.from_numpy(self._scorer.predict(self._observations[rows], self._lengths.tolist())).float()
        return float(self._weights[rows] @ loss(outputs, self._targets[rows]))
