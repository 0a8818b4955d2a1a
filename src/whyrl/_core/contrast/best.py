"""Finds the best alternative to the agent's action in one state."""

import math

import numpy as np

from whyrl._core.actions import ActionSet
from whyrl._core.contrast.question import Alternative, first_actions
from whyrl._core.errors import InputError
from whyrl._core.rollout.comparison import Comparison
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.rollout.recording import Snapshot
from whyrl._core.rollout.task import Task
from whyrl._core.rollout.trials import holding
from whyrl._core.rollout.worker import Measure

_CORNERS = 8
_SPREAD = 9
_MOST_LISTED = 32  # Combinations of several discrete entries.
_MOST_VALUES = 16  # Of one such entry, where they are varied one at a time.
_MOST_REPEATS = 256


def lists_all(actions: ActionSet) -> bool:
    """Whether `alternatives` gives every legal action."""
    if actions.continuous:
        return False
    return actions.layout.kind == "discrete" or math.prod((actions.high - actions.low + 1).tolist()) <= _MOST_LISTED


def alternatives(task: Task, snapshot: Snapshot, span: int) -> tuple[np.ndarray, np.ndarray]:
    """The agent's action, and the legal ones to try in its place."""
    actions = task.actions
    [own], _, _ = first_actions(task, [snapshot], Alternative(np.full(actions.layout.shape, np.nan)))
    tried = [actions.extremes(_CORNERS), actions.candidates(_SPREAD)]
    if lists_all(actions):
        tried = [actions.every()]
    elif not actions.continuous:
        tried.append(actions.neighbours(own, snapshot.legal, _MOST_VALUES))
    candidates = np.unique(np.concatenate(tried), axis=0)
    is_other = (candidates != own).reshape(len(candidates), -1).any(axis=1) | (span > 1)
    candidates = candidates[is_other & actions.allowed_among(candidates, [snapshot.legal])[0]]
    if not len(candidates):
        raise InputError("The agent's action is the only legal one there. Ask about another step.")
    return own, candidates


def best_of(
    manager: RolloutManager, snapshot: Snapshot, candidates: np.ndarray, span: int, measure: Measure
) -> np.ndarray:
    """By mean return, within the allowance. The caller measures it afresh, or it would profit from its own luck."""
    trials = Comparison(manager, [snapshot], [holding(action, span) for action in candidates], measure, "best")
    trials.sample(1)
    trials.sample_within((_MOST_REPEATS - 1) * manager.is_stochastic)
    return candidates[trials.returns[:, :, 0].mean(axis=0).argmax()].astype(float)
