"""Short rollouts that end on the agent's own value. They guide the search, and never confirm anything."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from whyrl._core.records import EffectSettings
from whyrl._core.rollout.task import Task

Value = Callable[[np.ndarray], np.ndarray]
_STEPS_AFTER = 16


@dataclass(frozen=True)
class Shortened(EffectSettings):
    value: Value


def own_value(task: Task) -> Value | None:
    """In reward units, if the agent has a critic that needs no memory."""
    agent, unit = task.agent, task.origin.reward_unit
    if not ((insight := agent.insight) and agent.offers("value")) or agent.memory_size:
        return None
    return lambda observations: unit * insight.value(observations, agent.blank_memory(len(observations)))


def shortened(task: Task, settings: EffectSettings) -> EffectSettings:
    """Only for a long game that is won or lost, where a whole rollout takes hundreds of steps to tell one bit."""
    horizon, traits = max(settings.span, 8) + _STEPS_AFTER, task.traits
    if not (traits.stakes and not traits.turn_based and horizon < settings.horizon and (value := own_value(task))):
        return settings
    return Shortened(settings.gamma, horizon, settings.span, settings.exclude_own, value)
