"""How an agent fares on the test episodes."""

from collections.abc import Sequence

import numpy as np

from whyrl._core.records import Interval
from whyrl._core.repair_records import Evaluation
from whyrl._core.stats import mean_interval, resampled, share_interval


def evaluation(returns: np.ndarray, failed: Sequence[bool], seed: int) -> Evaluation:
    tenth = max(1, len(returns) // 10)
    worst = resampled(lambda rows: np.sort(returns[rows])[:tenth].mean(), len(returns), seed)
    assert worst
    return Evaluation(
        **vars(mean_interval(returns)),
        failure_rate=share_interval(sum(failed), len(returns)),
        worst_tenth=worst,
        returns=returns.tolist(),
    )


def gain(before: np.ndarray, after: np.ndarray) -> Interval:
    """Over the same seeds. A few like changes do not rule out one as large the other way."""
    return mean_interval(after - before, surprise=float(np.abs(after - before).max()))
