"""StateMask's objective and its multiplier λ, which both ways of training a mask share."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from whyrl._core.importance.return_gap import Gap, blinded_share
from whyrl._core.rollout.recording import Trajectory

CLIP = 0.2


class MaskSettings(NamedTuple):
    w: float | None  # None adapts it to the tolerance.
    tolerance: float  # Of the gap in return, over its scale.
    lambda_rate: float  # β times the number of rounds.


def log_prob(logits: torch.Tensor, blinded: torch.Tensor) -> torch.Tensor:
    return functional.logsigmoid(torch.where(blinded, logits, -logits))


def objective(
    logits: torch.Tensor,
    old_log_prob: torch.Tensor,
    blinded: torch.Tensor,
    advantage: torch.Tensor,
    sign: float,
    w: float,
    barrier_weight: float,
) -> torch.Tensor:
    """`sign·min(ρA, clip(ρ)A) + w·P(blind)` and a barrier, averaged. All tensors are `[steps]`.

    The sign goes on the advantage, inside the minimum, so that the clip limits a step in both directions.
    The barrier keeps P(blind) off 0 and 1, where learning would stop and the logits would no longer rank states.
    """
    ratio = (log_prob(logits, blinded) - old_log_prob).exp()
    advantage = sign * advantage
    surrogate = torch.minimum(ratio * advantage, ratio.clamp(1 - CLIP, 1 + CLIP) * advantage)
    p_blind = logits.sigmoid()
    barrier = functional.logsigmoid(logits) + functional.logsigmoid(-logits)
    return (surrogate + w * p_blind + barrier_weight * barrier).mean()


def best_logits(gains: np.ndarray, barrier_weight: float) -> np.ndarray:
    """Where `objective` has no gradient, given each state's gain from blinding: `sign·(Q(blind) − Q(own)) + w`."""
    return np.arcsinh(gains / (2 * barrier_weight))


def next_lambda(lam: float, gap: float, expected_gain: float, rate: float) -> float:
    """`max(0, λ − β(2η̄ − 2η_old − S))`, where `gap` is η_old − η̄ and both it and S are over the return's scale."""
    return max(0.0, lam + rate * (2 * gap + expected_gain))


class Curves(dict[str, list[float]]):
    """A row for each round of training."""

    def __init__(self, spent_before: float) -> None:
        self._spent_before = spent_before

    def add(self, spent: float, episodes: Sequence[Trajectory], gap: Gap, w: float, lam: float) -> None:
        row = {
            "steps": spent - self._spent_before,
            "gap": gap.discounted,
            "undiscounted_gap": gap.undiscounted,
            "blinded": blinded_share(episodes),
            "w": w,
            "lambda": lam,
        }
        for name, value in row.items():
            self.setdefault(name, []).append(float(value))
