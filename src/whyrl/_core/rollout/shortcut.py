"""Short rollouts that end on the agent's own value. They guide the search, and never confirm anything."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from whyrl._core.records import EffectSettings
from whyrl._core.rollout.task import Task
from whyrl._core.rollout.task_settings import USUAL_HORIZON

Value = Callable[[np.ndarray], np.ndarray]
_FEWEST_STEPS_BEFORE = 8
_STEPS_AFTER = 16


@dataclass(frozen=True)
class Shortened(EffectSettings):
    value: Value


def own_value(task: Task) -> Value | None:
    """In reward units, if the agent has a critic that needs no memory."""
    agent = task.agent
    unit = task.reward_unit
    if not ((insight := agent.insight) and agent.offers("value")) or agent.memory_size:
        return None
    return lambda observations: unit * insight.value(observations, agent.blank_memory(len(observations)))


def shortened(task: Task, settings: EffectSettings) -> EffectSettings:
    """Only for a long game that is won or lost, where a whole rollout takes hundreds of steps to tell one bit."""
    horizon = max(settings.span, _FEWEST_STEPS_BEFORE) + _STEPS_AFTER
    is_long = settings.horizon > max(horizon, USUAL_HORIZON)
    if not (task.settings.bootstraps and is_long and (value := own_value(task))):
        return settings
    return Shortened(settings.gamma, horizon, settings.span, settings.exclude_own, value, perturb=settings.perturb)
