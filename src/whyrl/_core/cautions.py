"""Warnings about a task that bear on any result."""

from collections.abc import Sequence

import numpy as np

from whyrl._core.records import Episode
from whyrl._core.report.words import number
from whyrl._core.rollout.task import Task
from whyrl._core.seeds import derive

_SHORTFALL = 0.4  # Of the way from the recorded return down to random play's.
_TRIED_OBSERVATIONS = 200


def recorded_return(task: Task) -> float | None:
    return float(np.mean(task.origin.recorded_returns)) if task.origin.recorded_returns else None


def known_returns(task: Task, returns: Sequence[float]) -> list[float]:
    """With that of the self-check's episode, unless it was cut short: one unlucky episode alone shows nothing."""
    probe = task.world.start.probes[0]
    return [*returns, probe.return_] if probe.ended else list(returns)


def task_warnings(task: Task, returns: Sequence[float]) -> list[str]:
    warnings = list(task.warnings)
    recorded, random = recorded_return(task), task.world.start.random_return
    best = np.quantile(known_returns(task, returns), 0.75) if len(returns) else np.inf
    if recorded is not None and recorded > random and best < recorded - _SHORTFALL * (recorded - random):
        causes = ["its normalisation statistics may be missing"] if task.origin.normalization is None else []
        causes.append("the environment's version, arguments or wrappers may differ")
        warnings.append(
            f"The agent scores {number(np.mean(returns))} here, far below the {number(recorded)} recorded in training: "
            f"{', or '.join(causes)}."
        )
    if not task.world.can_restore:
        warnings.append(
            f"This environment cannot be restored exactly ({task.world.restore.rejected[-1]}). Only methods that "
            "step forward work on it, their answers cannot be checked, and the same seed may give other numbers."
        )
    own, actions = task.world.start.probes[0].actions, task.actions
    off_centre = np.abs(2 * own.reshape(len(own), -1) - actions.low - actions.high)
    if actions.continuous and (off_centre > 1.001 * (actions.high - actions.low)).any():
        warnings.append(
            "The agent's actions go beyond the bounds, and are played as they are. Clip them if you usually do."
        )
    if _changes_its_mind(task):
        warnings.append(
            "The agent gave different actions for the same observation. If it samples them, draw from np.random, "
            "so that rollouts can share its luck. "
            "If it keeps memory between calls, the effects are wrong: pass that memory through whyrl.Policy."
        )
    return warnings


def _changes_its_mind(task: Task) -> bool:
    if not task.agent.opaque or task.subject.stochastic or task.world.start.agent_reads_env:
        return False
    seen = task.world.start.probes[0].observations[:_TRIED_OBSERVATIONS]
    memory, keys = task.agent.blank_memory(len(seen)), derive(np.arange(len(seen)))
    legal = task.world.start.probes[0].legal
    forward, backward = (
        task.agent.act(seen[::way], memory, None if legal is None else legal[: len(seen)][::way], keys[::way])[0]
        for way in (1, -1)
    )
    return not np.array_equal(forward, backward[::-1])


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
