"""Tries each of some actions at saved states."""

from collections.abc import Sequence

import numpy as np

from whyrl._core.rollout.comparison import AGENT, Arm, Comparison
from whyrl._core.rollout.interventions import hold
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.rollout.recording import Snapshot
from whyrl._core.rollout.worker import Measure


def try_each(
    manager: RolloutManager,
    snapshots: Sequence[Snapshot],
    actions: np.ndarray,
    span: int,
    measure: Measure,
    purpose: str,
    repeats: int = 1,
    against_agent: bool = False,
) -> np.ndarray:
    """`[states, actions]`: the mean return after holding each action, or with `against_agent` its gain over the agent.

    It is NaN where the action is illegal, and at the states that the allowance did not reach.
    """
    allowed = manager.task.actions.allowed_among(actions, (snapshot.legal for snapshot in snapshots))
    allowed = allowed.reshape(len(snapshots), len(actions))
    arms = [holding(action, span, legal) for action, legal in zip(actions, allowed.T, strict=True)]
    trials = Comparison(manager, snapshots, arms + [AGENT] * against_agent, measure, purpose)
    trials.sample_within(repeats)
    returns = trials.returns[:, : len(actions), 0] - (trials.returns[:, -1:, 0] if against_agent else 0)
    means = np.column_stack([trials.means(own).mean for own in returns.T])
    return np.where(allowed & (trials.count > 0)[:, None], means, np.nan)


def holding(action: np.ndarray, span: int, applies: np.ndarray | None = None) -> Arm:
    return Arm(lambda states, repeats: hold(np.repeat([action], len(states), axis=0), span), applies)


def usual_choices(manager: RolloutManager, actions: np.ndarray) -> float:
    """How many of these actions are legal in a typical state."""
    masks = manager.world.start.probes[0].legal
    allowed = manager.task.actions.allowed_among(actions, [None] if masks is None else masks)
    return max(1.0, float(allowed.sum(axis=1).mean()))
