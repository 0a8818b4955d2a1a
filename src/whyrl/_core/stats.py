"""Intervals, and sums of discounted rewards."""

import numpy as np
from scipy.special import stdtrit

from whyrl._core.records import Interval


def mean_interval(samples: np.ndarray, surprise: float = 0.0) -> Interval:
    """Student's 95% interval, from two samples or more.

    `surprise` is how far off an outcome could lie that has not been sampled yet. The variance counts one such
    outcome on each side, so n identical samples give about ±3·surprise/n, as the rule of three asks, and never ±0.
    """
    count, mean = len(samples), float(np.mean(samples))
    variance = (np.sum((samples - mean) ** 2) + 2 * surprise**2) / (count - 1)
    half_width = float(stdtrit(count - 1, 0.975) * np.sqrt(variance / count))
    return Interval(mean, mean - half_width, mean + half_width)


def discounted(rewards: np.ndarray, gamma: float) -> float:
    return float(np.sum(rewards * gamma ** np.arange(len(rewards))))


def return_scale(agent: float, random: float) -> float:
    """The size against which a change in return is judged. It stays meaningful for a return near zero."""
    return max(abs(agent), abs(agent - random)) or 1.0
