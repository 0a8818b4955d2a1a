"""How an agent fares on the test episodes."""

import numpy as np
from scipy.stats import binomtest

from whyrl._core.records import Interval
from whyrl._core.repair_records import Evaluation
from whyrl._core.stats import failing_loss, mean_interval, resampled


def failure_bar(returns: np.ndarray, random_returns: list[float]) -> float:
    """An episode below it has failed. A good return is one that a tenth of the episodes reach."""
    good = float(np.quantile(returns, 0.9, method="higher"))
    return good - failing_loss(good, random_returns)


def evaluation(returns: np.ndarray, failing_below: float, seed: int) -> Evaluation:
    failed, tenth = int((returns < failing_below).sum()), max(1, len(returns) // 10)
    rate = binomtest(failed, len(returns)).proportion_ci()
    worst = resampled(lambda rows: np.sort(returns[rows])[:tenth].mean(), len(returns), seed)
    assert worst
    return Evaluation(
        **vars(mean_interval(returns)),
        failure_rate=Interval(failed / len(returns), float(rate.low), float(rate.high)),
        worst_tenth=worst,
        returns=returns.tolist(),
    )


def gain(before: np.ndarray, after: np.ndarray) -> Interval:
    """Over the same seeds. A few like changes do not rule out one as large the other way."""
    return mean_interval(after - before, surprise=float(np.abs(after - before).max()))
