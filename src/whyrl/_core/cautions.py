"""Warnings about a task that bear on any result."""

from collections.abc import Sequence

import numpy as np

from whyrl._core.judge.shortfall import falls_far_short
from whyrl._core.records import Episode
from whyrl._core.report.words import estimate, number
from whyrl._core.rollout.late_effects import LateEffect
from whyrl._core.rollout.task import Task
from whyrl._core.sim.porting import BoundedActions
from whyrl._core.sim.rng import layers
from whyrl._core.sim.ways import OWN_STATE


def recorded_return(task: Task) -> float | None:
    return float(np.mean(task.origin.recorded_returns)) if task.origin.recorded_returns else None


def task_warnings(task: Task, returns: Sequence[float]) -> list[str]:
    warnings = list(task.warnings)
    recorded = recorded_return(task)
    if recorded is not None and falls_far_short(task.origin.recorded_returns, returns):
        causes = ["its normalisation statistics may be missing"] if task.origin.normalization is None else []
        causes += [] if task.subject.stochastic else ["it may need --stochastic"]
        causes.append("the environment's version, arguments or wrappers may differ")
        warnings.append(
            f"The agent scores {number(np.mean(returns))} here, far below the {number(recorded)} recorded in training: "
            f"{', or '.join(causes)}. whyrl check tries the usual causes."
        )
    restore = task.world.restore
    faults = [reason for reason in restore.rejected if reason.startswith(OWN_STATE)]
    if not task.world.can_restore:
        warnings.append(
            f"This environment cannot be restored exactly ({restore.rejected[-1]}). Only explainers that need no "
            "restores work on it, their answers cannot be checked, and the same seed may give other numbers. "
            "A clone_state and a restore_state that hold all its state would allow checked answers."
        )
    elif faults and restore.method != "own":
        warnings.append(
            f"The environment's clone_state and restore_state were rejected ({faults[-1]}), so whyrl uses "
            f"{restore.description}. A state must hold all that a step depends on, and share nothing that "
            "later steps change."
        )
    if task.world.start.saves_starts:
        warnings.append(
            "The environment's reset(seed) does not repeat. The answers hold for this run's episodes, but in another "
            "run, or in your own script, the same seeds give other episodes."
        )
    own = task.world.start.probes[0].actions
    actions = task.actions
    off_centre = np.abs(2 * own.reshape(len(own), -1) - actions.low - actions.high)
    is_clipped = any(isinstance(layer, BoundedActions) for layer in layers(task.env_factory.first))
    if actions.continuous and not is_clipped and (off_centre > 1.001 * (actions.high - actions.low)).any():
        warnings.append(
            "The agent's actions go beyond the bounds, and are played as they are. "
            "If you usually clip them, give --action-scale clip."
        )
    if task.world.start.agent_keeps_state:
        warnings.append(
            "The agent gave different actions for the same observation, and the cause was not found among its "
            "variables. If it keeps memory between calls, pass that memory through whyrl.Policy. If it samples its "
            "actions, draw from np.random. Until then rollouts are unreliable, so no result is checked."
        )
    if task.world.start.recording.has_vector_reward:
        warnings.append(
            "The environment's reward is a vector, and every return here is the plain sum of its entries. "
            "To weigh them, wrap it in gymnasium.wrappers.TransformReward."
        )
    return warnings


def late_warning(choice: str, late: LateEffect, asked: int, used: int, longest: int) -> str:
    """`asked` and `used` are horizons. `choice` names the first of the two arms."""
    whole = late.whole
    worth = number(whole.mean) if whole.low == whole.high else estimate(whole.mean, whole.low, whole.high)
    changes = "change" if late.proven else "may change"
    finding = (
        f"Rewards beyond the horizon of {asked:,} steps {changes} the answer: to the episode's end, "
        f"{choice} is worth {worth}."
    )
    if used > asked:
        return f"{finding} So the horizon was lengthened, and all figures here count the rest of the episode."
    return f"{finding} The figures here leave that out, so try --gamma 1 --horizon {longest}."


def horizon_warnings(task: Task, episodes: Sequence[Episode], gamma: float, horizon: int) -> list[str]:
    longest = max(episode.length for episode in episodes)
    remedy = f"Try --gamma 1 --horizon {task.time_limit or longest}."
    reach = min(horizon, 1 / (1 - gamma) if gamma < 1 else np.inf)
    if longest > horizon and not any(episode.rewards[:-1].any() for episode in episodes):
        return [f"Reward comes only at an episode's end, which lies beyond the horizon for the early steps. {remedy}"]
    trained = task.origin.gamma
    if trained and longest > reach and (1 - trained) * reach < 0.3:
        return [
            f"The agent was trained with γ = {trained:g}, to look much further ahead than the {reach:.0f} steps over "
            f"which effects are measured, so slow consequences are missed. {remedy}"
        ]
    return []
