"""Shifts all of a mask's logits, which keeps their ranking, until it blinds as much as the tolerance allows."""

from collections.abc import Callable

import numpy as np
from scipy.special import expit

from whyrl._core.importance.return_gap import Reference
from whyrl._core.networks import Scorer
from whyrl._core.rollout.recording import Trajectory

_AIM = 0.75  # Of the tolerance, which leaves room for noise.
_SHIFTS = np.linspace(-60, 60, 481)
_MOST_LOGITS = 4096
_MOST_GROWTH = 3  # Of the share, in a step. A jump to one half would use up the batches on the way back.


def find_shift(
    mask: Scorer, reference: Reference, tolerance: float, batches: int, play: Callable[[float], list[Trajectory]]
) -> float:
    """A bisection on the share blinded, which moves on only when the gap is clearly above its aim or below it.

    `play` gives a batch of masked episodes at a shift. Where they are too noisy to tell, the mask stays as it is.
    """
    logits = mask.predict(reference.observations, reference.lengths)
    shares = expit(logits[:: -(-len(logits) // _MOST_LOGITS)] + _SHIFTS[:, None]).mean(axis=1)
    low = 0.0
    high = 1.0
    share = float(np.interp(0, _SHIFTS, shares))
    shift = 0.0
    episodes: list[Trajectory] = []
    for _ in range(batches):
        episodes += play(shift)
        if len(episodes) < 2:
            continue
        gap = reference.gap(episodes)
        excess = reference.loss(gap) - _AIM * tolerance
        if abs(excess) > 2 * gap.standard_error:
            low, high = (low, share) if excess > 0 else (share, high)
            share = min((low + high) / 2, _MOST_GROWTH * share)
            shift = float(np.interp(share, shares, _SHIFTS))
            episodes = []
    if len(episodes) < 2:
        return float(np.interp(low, shares, _SHIFTS)) if low else shift
    gap = reference.gap(episodes)
    if low:  # A lower level is known to pass, so this one gets no benefit of the doubt.
        loss, allowed = reference.loss(gap) + gap.standard_error, tolerance
    else:
        loss, allowed = reference.loss(gap), max(tolerance, gap.standard_error)
    if loss <= allowed:
        return shift
    return float(np.interp(low + (share - low) * allowed / loss, shares, _SHIFTS))
