"""What changed between two agents that played the same episodes."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from whyrl._core.diff_records import PairedChange
from whyrl._core.records import Interval
from whyrl._core.stats import mean_interval, share_change

_BEYOND = 1.25  # In a long tail, the next extreme lies beyond those seen so far.
_Z_POWER = 0.84  # Four runs in five.


def paired_change(
    seeds: Sequence[int],
    old_returns: ArrayLike,
    new_returns: ArrayLike,
    old_failed: ArrayLike,
    new_failed: ArrayLike,
    surprise: float = 0.0,
) -> PairedChange:
    """From two episodes or more. `surprise` is how much an episode that was not sampled could change the return.

    It counts as no less than the largest change seen. With a surprise of 0 and no change at all, the agents are taken
    to be the same, and both intervals are exactly zero.
    """
    changes = np.asarray(new_returns, float) - np.asarray(old_returns, float)
    before = np.asarray(old_failed, bool)
    after = np.asarray(new_failed, bool)
    surprise = _widened(surprise, changes)
    is_same = not surprise and np.array_equal(before, after)
    return PairedChange(
        change=mean_interval(changes, surprise),
        failure_change=Interval(0.0, 0.0, 0.0) if is_same else share_change(before, after),
        fixed=[int(seeds[i]) for i in np.argsort(-changes, kind="stable") if before[i] and not after[i]],
        broken=[int(seeds[i]) for i in np.argsort(changes, kind="stable") if after[i] and not before[i]],
    )


def episodes_to_tell(changes: np.ndarray, bar: float, surprise: float, most: int) -> int | None:
    """About how many would put the interval on one side of `bar`, if the mean and the spread are as seen so far.

    None if `most` would not.
    """
    surprise = _widened(surprise, changes)
    variance = changes.var(ddof=1)
    round_numbers = np.outer(10 ** np.arange(6), (10, 15, 20, 30, 40, 50, 70)).ravel()
    counts = round_numbers[(round_numbers > len(changes)) & (round_numbers <= most)].astype(float)
    half_widths = stdtrit(counts - 1, 0.975) * np.sqrt((variance + 2 * surprise**2 / counts) / (counts - 1))
    reach = half_widths + _Z_POWER * np.sqrt(variance / counts)
    enough = counts[reach <= abs(changes.mean() - bar)]
    return int(enough[0]) if len(enough) else None


def _widened(surprise: float, changes: np.ndarray) -> float:
    return _BEYOND * max(surprise, float(np.abs(changes).max()))
