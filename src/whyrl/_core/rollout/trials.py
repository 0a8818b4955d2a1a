"""Tries each of some actions at saved states."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from whyrl._core.rollout.interventions import hold
from whyrl._core.rollout.recording import Point
from whyrl._core.rollout.runner import Runner
from whyrl._core.seeds import derive


def try_each(
    runner: Runner, points: Sequence[Point], actions: np.ndarray, purpose: str, repeats: int, span: int, **rollout: Any
) -> np.ndarray:
    """`[points, actions]`: the mean return after holding each action. NaN where it is illegal.

    A point's actions share their chance. If the budget runs out among them, its whole row is NaN.
    """
    allowed = runner.task.actions.allowed_among(actions, (point.legal for point in points))
    picks, turns, tried = np.repeat(allowed[:, None], repeats, axis=1).nonzero()
    keys, values = derive(runner.seed, purpose, picks, turns), np.zeros((len(points), len(actions)))
    returns = runner.branch(points, picks, keys, hold(actions[tried], span), partly=True, **rollout).returns
    np.add.at(values, (picks, tried), returns / repeats)
    return np.where(allowed.reshape(values.shape) & np.isfinite(values).all(axis=1, keepdims=True), values, np.nan)


def usual_choices(runner: Runner, actions: np.ndarray) -> float:
    """How many of these actions are legal in a typical state."""
    masks = runner.world.start.probes[0].legal
    allowed = runner.task.actions.allowed_among(actions, [None] if masks is None else masks)
    return max(1.0, float(allowed.sum(axis=1).mean()))
