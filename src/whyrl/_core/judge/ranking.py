"""Which method to use, and which are no better than random."""

import numpy as np

from whyrl._core.records import Scores
from whyrl._core.stats import resampled

# Three tests get a chance to show that a method beats random, so each is held to a third of the usual 5%.
STRICT = 1 - 0.05 / 3


def ahead(ours: np.ndarray, theirs: np.ndarray, seed: int, confidence: float = 0.95) -> bool:
    """Whether the mean of `ours` is significantly higher, on paired episodes."""
    count = min(len(ours), len(theirs))
    lead = ours[:count] - theirs[:count]
    interval = resampled(lambda drawn: lead[drawn].mean(), count, seed, confidence)
    return interval is not None and interval.low > 0


def recommended(methods: dict[str, Scores]) -> str | None:
    """Among those that beat random, the best mean rank over equal-length fidelity, agreement and attack damage."""
    table = np.array(
        [
            [
                scores.fidelity.mean if scores.fidelity else -np.inf,
                scores.agreement.mean if scores.agreement else -np.inf,
                sum(damage.drop for damage in scores.attack.values() if damage),
            ]
            for scores in methods.values()
        ]
    )
    beaten = dict(zip(methods, (table[:, None] > table[None]).sum(axis=(1, 2)).tolist(), strict=True))
    return max((name for name in methods if methods[name].beats_random_at), key=lambda name: beaten[name], default=None)
