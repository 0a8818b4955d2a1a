"""Predicts what blinding a step costs, from paired branches whose noise is far larger than their mean."""

import copy
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from whyrl._core.networks import EarlyStopping, Scorer, minimize

_FOLDS = 5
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

    def __init__(self, blank: Scorer, episodes: Sequence[Branched], updates: int, members: int) -> None:
        """Each member holds other episodes out."""
        _, counts, costs, sizes = zip(*episodes, strict=True)
        count, cost, size = (np.array([own.sum() for own in column]) for column in (counts, costs, sizes))
        self._unit = size.sum() / count.sum()
        self._members = [(blank, blank)]
        self._doubt = 0.0
        if not self._unit:
            return
        mean = cost.sum() / size.sum()
        self._doubt = float(np.linalg.norm(cost - mean * size) / size.sum())
        usual_direction = 2 * np.arctanh(np.clip(mean, -0.99, 0.99))
        by_size = [
            Labelled(own.observations, _ratio(own.sizes, own.counts) / self._unit, own.counts) for own in episodes
        ]
        by_direction = [
            Labelled(own.observations, (1 + _ratio(own.costs, own.sizes)) / 2, own.sizes) for own in episodes
        ]
        self._members = []
        for fold in range(members):
            size_network, _ = _fitted(blank, 0.0, by_size, fold, _poisson_deviance, updates)
            direction, helps = _fitted(size_network, usual_direction, by_direction, fold, _cross_entropy, updates // 2)
            if not helps:  # A direction that is only noise would pass steps with much at stake as free.
                direction.start_at(usual_direction)
            self._members.append((size_network, direction))

    @property
    def start(self) -> Scorer:
        """A network whose layers already tell steps apart by what they put at stake."""
        return self._members[0][0]

    def costs(self, observations: np.ndarray, lengths: Sequence[int], sign: float) -> np.ndarray:
        """Times `sign`, and two standard errors higher: where the direction is unknown, the size alone ranks steps."""
        sizes, directions = np.array(
            [[network.predict(observations, lengths) for network in member] for member in self._members]
        ).swapaxes(0, 1)
        direction = sign * np.tanh(directions / 2).mean(axis=0) + 2 * self._doubt
        return self._unit * np.exp(sizes).mean(axis=0) * direction


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return above / np.where(below, below, 1)


def _poisson_deviance(outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    return outputs.exp() - targets * outputs


def _cross_entropy(outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    return functional.binary_cross_entropy_with_logits(outputs, targets, reduction="none")


def _fitted(
    trunk: Scorer, constant: float, episodes: list[Labelled], fold: int, loss: Loss, updates: int
) -> tuple[Scorer, bool]:
    """A copy of `trunk` that starts at `constant`, and whether it ends clearly better on the held-out episodes."""
    scorer = copy.deepcopy(trunk)
    scorer.start_at(constant)
    weighted = [(i % _FOLDS == fold, episode) for i, episode in enumerate(episodes) if episode.weights.any()]
    every = [episode for _, episode in weighted]
    held_out = _Rows(scorer, [episode for is_held, episode in weighted if is_held] or every)
    before = held_out.errors(loss)
    stopping = EarlyStopping(lambda: held_out.errors(loss).sum(), max(1, updates // _CHECKS), updates // 2)
    fit(scorer, [episode for is_held, episode in weighted if not is_held] or every, loss, updates, stopping)
    gains = before - held_out.errors(loss)
    return scorer, bool(gains.sum() > 2 * np.linalg.norm(gains - gains.mean()))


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

    def errors(self, loss: Loss) -> np.ndarray:
        """By episode."""
        rows = slice(None) if self._scorer.lstm else self._weighted
        outputs = torch.from_numpy(self._scorer.predict(self._observations[rows], self._lengths.tolist())).float()
        owners = np.repeat(np.arange(len(self._lengths)), self._lengths)[rows]
        return np.bincount(owners, (self._weights[rows] * loss(outputs, self._targets[rows])).numpy())
