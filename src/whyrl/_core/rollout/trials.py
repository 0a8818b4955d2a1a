"""Tries each of some actions at saved states."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from whyrl._core.rollout.interventions import hold
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.rollout.recording import Snapshot
from whyrl._core.seeds import derive


def try_each(
    manager: RolloutManager,
    snapshots: Sequence[Snapshot],
    actions: np.ndarray,
    purpose: str,
    repeats: int,
    span: int,
    **rollout: Any,
) -> np.ndarray:
    """`[points, actions]`: the mean return after holding each action. NaN where it is illegal.

    A point's actions share their chance. If the budget runs out among them, its whole row is NaN.
    """
    allowed = manager.task.actions.allowed_among(actions, (snapshot.legal for snapshot in snapshots))
    picks, turns, tried = np.repeat(allowed[:, None], repeats, axis=1).nonzero()
    keys, values = derive(manager.seed, purpose, picks, turns), np.zeros((len(snapshots), len(actions)))
    returns = manager.branch(snapshots, picks, keys, hold(actions[tried], span), partly=True, **rollout).returns
    np.add.at(values, (picks, tried), returns / repeats)
    return np.where(allowed.reshape(values.shape) & np.isfinite(values).all(axis=1, keepdims=True), values, np.nan)


def usual_choices(manager: RolloutManager, actions: np.ndarray) -> float:
    """How many of these actions are legal in a typical state."""
    masks = manager.world.start.probes[0].legal
    allowed = manager.task.actions.allowed_among(actions, [None] if masks is None else masks)
    return max(1.0, float(allowed.sum(axis=1).mean()))
