"""Finds the best alternative to the agent's action in one state."""

import numpy as np

from whyrl._core.contrast.question import Alternative, first_actions
from whyrl._core.errors import InputError
from whyrl._core.rollout.comparison import Comparison
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.rollout.recording import Snapshot
from whyrl._core.rollout.trials import holding
from whyrl._core.rollout.worker import Measure

_CORNERS = 8
_SPREAD = 9
_MOST_REPEATS = 256


def best_alternative(manager: RolloutManager, snapshot: Snapshot, span: int, measure: Measure) -> np.ndarray:
    """By mean return, within the allowance. The caller measures it afresh, or it would profit from its own luck."""
    actions = manager.task.actions
    [own], _, _ = first_actions(manager.task, [snapshot], Alternative(np.full(actions.layout.shape, np.nan)))
    candidates = np.unique(np.concatenate([actions.extremes(_CORNERS), actions.candidates(_SPREAD)]), axis=0)
    is_other = (candidates != own).reshape(len(candidates), -1).any(axis=1) | (span > 1)
    candidates = candidates[is_other & actions.allowed_among(candidates, [snapshot.legal])[0]]
    if not len(candidates):
        raise InputError("The agent's action is the only legal one there. Ask about another step.")
    trials = Comparison(manager, [snapshot], [holding(action, span) for action in candidates], measure, "best")
    trials.sample(1)
    trials.sample_within((_MOST_REPEATS - 1) * manager.is_stochastic)
    return candidates[trials.returns[:, :, 0].mean(axis=0).argmax()].astype(float)
