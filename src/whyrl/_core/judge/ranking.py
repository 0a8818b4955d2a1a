"""Which method to use, and which are no better than random."""

import math

import numpy as np

from whyrl._core.records import Scores
from whyrl._core.stats import resampled

_TESTS = 3


def strict_confidence(rivals: int) -> float:
    """Each method has three tests in which to beat random. All of those share a one-sided error of 5%."""
    return 1 - min(0.05, 0.1 / max(rivals, 1)) / _TESTS


def fewest_episodes(confidence: float) -> int:
    """A bootstrap of fewer finds a lead whenever all of them favour one side, which luck alone does too often."""
    return math.ceil(-math.log2((1 - confidence) / 2))


def ahead(ours: np.ndarray, theirs: np.ndarray, seed: int, confidence: float = 0.95) -> bool:
    """Whether the mean of `ours` is significantly higher, on paired episodes."""
    count = min(len(ours), len(theirs))
    lead = ours[:count] - theirs[:count]
    interval = resampled(lambda drawn: lead[drawn].mean(), count, seed, confidence)
    return count >= fewest_episodes(confidence) and interval is not None and interval.low > 0


def recommended(methods: dict[str, Scores]) -> str | None:
    """Among those that beat random, the best mean rank over the signed fidelity, agreement and attack damage."""
    table = np.array(
        [
            [
                scores.fidelity_drop.mean if scores.fidelity_drop else -np.inf,
                scores.agreement.mean if scores.agreement else -np.inf,
                sum(damage.drop for damage in scores.attack.values() if damage),
            ]
            for scores in methods.values()
        ]
    )
    beaten = dict(zip(methods, (table[:, None] > table[None]).sum(axis=(1, 2)).tolist(), strict=True))
    return max((name for name in methods if methods[name].beats_random_at), key=lambda name: beaten[name], default=None)
