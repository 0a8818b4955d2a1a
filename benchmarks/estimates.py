"""Means with 95% intervals, pooled over seeds, and the verdicts that follow from comparing them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from common import results
from scipy import stats

HOLDS, FAILS, UNCLEAR, UNMEASURED = "holds", "does not hold", "inconclusive", "not measured"


class Estimate(NamedTuple):
    mean: float
    half: float  # Of the interval.

    def __format__(self, spec: str) -> str:
        if np.isnan(self.mean):
            return "undefined"
        sign, digits = "+" * spec.startswith("+"), spec.lstrip("+")
        return f"{self.mean:{sign}z{digits}} ± {self.half:{digits}}"

    def above(self, other: "Estimate") -> bool:
        return bool(self.mean - other.mean > np.hypot(self.half, other.half))


def over_seeds(values: Sequence[float]) -> Estimate:
    half = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values) if len(values) > 1 else 0
    return Estimate(float(np.mean(values)), float(half))


def pooled(intervals: Iterable[Sequence[float]]) -> Estimate:
    """Of each seed's mean, low and high: the wider of the interval over episodes and that over seeds."""
    means, lows, highs = np.array([interval[:3] for interval in intervals]).T
    within, between = np.linalg.norm(np.maximum(highs - means, means - lows)) / len(means), over_seeds(means)
    return Estimate(between.mean, max(within, between.half))


def pooled_ratio(ours: Sequence[Sequence[float]], theirs: Sequence[Sequence[float]]) -> tuple[float, float, float]:
    """The geometric mean over tasks of our mean over theirs, with its interval from a stratified bootstrap.

    Each side holds the seeds' scores by task. Seeds are resampled within their task and side (Agarwal et al., 2021).
    """

    def ratio(*scores: np.ndarray, axis: int = -1) -> np.ndarray:
        logs = np.log([np.mean(own, axis=axis) for own in scores])
        return np.exp(logs[: len(ours)].mean(axis=0) - logs[len(ours) :].mean(axis=0))

    scores = [np.array(own, float) for own in (*ours, *theirs)]
    interval = stats.bootstrap(scores, ratio, n_resamples=50_000, rng=np.random.default_rng(0)).confidence_interval
    return float(ratio(*scores)), float(interval.low), float(interval.high)


def beats(ours: Estimate, opponents: Sequence[Estimate]) -> str:
    if any(opponent.above(ours) for opponent in opponents):
        return FAILS
    return HOLDS if all(ours.above(opponent) for opponent in opponents) else UNCLEAR


def overall(verdicts: dict[str, str]) -> list[str]:
    """A claim about every case, and the cases under each verdict."""
    found = [kind for kind in (FAILS, UNCLEAR, UNMEASURED, HOLDS) if kind in verdicts.values()]
    verdict = UNCLEAR if found[0] == UNMEASURED and HOLDS in found else found[0]
    groups = (f"{kind.capitalize()}: {', '.join(c for c, own in verdicts.items() if own == kind)}." for kind in found)
    return [f"**{verdict}**", " ".join(groups)]


def by_seed(benchmark: str, *prefix: object) -> list:
    """The stored cases named by `prefix` and then a seed."""
    return [row for case, row in results(benchmark).items() if case.rpartition("/")[0] == "/".join(map(str, prefix))]
