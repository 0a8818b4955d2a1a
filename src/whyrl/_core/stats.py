"""Intervals, and sums of discounted rewards."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import betaincinv, ndtr, stdtr, stdtrit

from whyrl._core.records import Interval
from whyrl._core.seeds import generator

_RESAMPLES = 1000


@dataclass(frozen=True)
class Means:
    """Of the samples at each of some states. A mean is 0 where there are none."""

    count: np.ndarray
    mean: np.ndarray
    squared_deviations: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, states: np.ndarray, size: int) -> "Means":
        count = np.bincount(states, minlength=size)
        mean = np.bincount(states, values, size) / np.maximum(count, 1)
        return cls(count, mean, np.bincount(states, (values - mean[states]) ** 2, size))

    def __getitem__(self, states: np.ndarray) -> "Means":
        return Means(self.count[states], self.mean[states], self.squared_deviations[states])

    @property
    def variance(self) -> np.ndarray:
        """Of each mean."""
        return self.squared_deviations / np.maximum(self.count * (self.count - 1), 1)

    def spreads(self, surprise: float) -> np.ndarray:
        """Of one sample, as `mean_interval` counts it."""
        return np.sqrt((self.squared_deviations + 2 * surprise**2) / np.maximum(self.count - 1, 1))

    def half_widths(self, surprise: float) -> np.ndarray:
        """Of each state's `mean_interval`, and infinite below two samples."""
        count = np.maximum(self.count, 2)
        return np.where(self.count > 1, stdtrit(count - 1, 0.975) * self.spreads(surprise) / np.sqrt(count), np.inf)


def mean_interval(samples: np.ndarray, surprise: float = 0.0) -> Interval:
    """Student's 95% interval, from two samples or more.

    `surprise` is how far off an outcome could lie that has not been sampled yet. The variance counts one such
    outcome on each side, so n identical samples give about ±3·surprise/n, as the rule of three asks, and never ±0.
    """
    count = len(samples)
    mean = float(np.mean(samples))
    variance = (np.sum((samples - mean) ** 2) + 2 * surprise**2) / (count - 1)
    half_width = float(stdtrit(count - 1, 0.975) * np.sqrt(variance / count))
    return Interval(mean, mean - half_width, mean + half_width)


def p_value(interval: Interval, count: int) -> float:
    """Two-sided, against a mean of 0, from the `mean_interval` of so many samples."""
    error = (interval.high - interval.mean) / stdtrit(count - 1, 0.975)
    return float(2 * stdtr(count - 1, -abs(interval.mean) / error)) if error else float(not interval.mean)


def holm(p_values: np.ndarray, level: float) -> np.ndarray:
    """Which tests pass, so that the probability of any false one is at most `level`."""
    order = np.argsort(p_values, kind="stable")
    passes = np.zeros(len(order), bool)
    passes[order] = np.logical_and.accumulate(p_values[order] <= level / np.arange(len(order), 0, -1))
    return passes


def benjamini_hochberg(p_values: np.ndarray, level: float) -> np.ndarray:
    """Which tests pass, so that the expected share of false ones among them is at most `level`."""
    ascending = np.sort(p_values)
    within = ascending[ascending <= level * np.arange(1, len(ascending) + 1) / len(ascending)]
    return p_values <= within.max(initial=-1)


def share_interval(hits: int, count: int) -> Interval:
    """Clopper and Pearson's exact 95% interval."""
    low = betaincinv(hits, count - hits + 1, 0.025) if hits else 0.0
    high = betaincinv(hits + 1, count - hits, 0.975) if hits < count else 1.0
    return Interval(hits / count, float(low), float(high))


def share_change(before: np.ndarray, after: np.ndarray) -> Interval:
    """Of paired verdicts, with Bonett and Price's 95% interval: Wald's, after one more pair that changed each way."""
    count = len(before)
    up = (int((after & ~before).sum()) + 1) / (count + 2)
    down = (int((before & ~after).sum()) + 1) / (count + 2)
    half_width = 1.96 * ((up + down - (up - down) ** 2) / (count + 2)) ** 0.5
    mean = (int(after.sum()) - int(before.sum())) / count
    return Interval(mean, max(-1.0, up - down - half_width), min(1.0, up - down + half_width))


def resampled(
    statistic: Callable[[np.ndarray], Any], episodes: int, seed: int, confidence: float = 0.95
) -> Interval | None:
    """A percentile bootstrap over whole episodes. `statistic` takes their indices. None where it is undefined.

    Calls with one seed draw the same episodes, so their intervals are comparable.
    """
    if episodes < 2 or not np.isfinite(whole := statistic(np.arange(episodes))):
        return None
    draws = generator(seed, "bootstrap").integers(episodes, size=(_RESAMPLES, episodes))
    # A percentile bootstrap of few episodes is too narrow. Widening it to Student's quantile makes up for that.
    tail = ndtr(np.sqrt(episodes / (episodes - 1)) * stdtrit(episodes - 1, (1 - confidence) / 2))
    low, high = np.nanquantile([statistic(drawn) for drawn in draws], (tail, 1 - tail))
    return Interval(float(whole), float(low), float(high))


def systematic_counts(weights: np.ndarray, draws: float, rng: np.random.Generator) -> np.ndarray:
    """How often each entry is drawn. One is drawn twice only if its weight calls for it."""
    return np.diff(np.floor(np.cumsum(weights) / weights.sum() * draws + rng.random()), prepend=0).astype(int)


def rank_correlation(a: np.ndarray, b: np.ndarray) -> float:
    """Spearman's. NaN if either side is constant."""
    from scipy.stats import rankdata  # Slow to import, and `explain` does without it.

    return float(np.corrcoef(rankdata(a), rankdata(b))[0, 1]) if np.ptp(a) and np.ptp(b) else np.nan


def telling(differences: np.ndarray, effect: float) -> int:
    """The rollout that best shows where an effect comes from.

    Half of the effect is due to rollouts beyond it. The median rollout would hide a rare disaster.
    """
    sizes = differences if effect >= 0 else -differences
    order = np.argsort(sizes, kind="stable")
    mass = np.cumsum(sizes[order].clip(0))
    return int(order[np.searchsorted(mass, mass[-1] / 2) if mass[-1] else -1])


def discounted(rewards: np.ndarray, gamma: float) -> float:
    return float(np.sum(rewards * gamma ** np.arange(len(rewards))))


def return_scale(agent: float, random: float) -> float:
    """The size against which a change in return is judged. It stays meaningful for a return near zero."""
    return max(abs(agent), abs(agent - random)) or 1.0
