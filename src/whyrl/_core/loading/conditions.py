"""Puts a task under the conditions of one cell of a sweep."""

import copy
import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import gymnasium as gym

from whyrl._core.errors import InputError, brief, require_int, require_number
from whyrl._core.rollout.manager import running
from whyrl._core.rollout.noise import usual_spread
from whyrl._core.rollout.task import Task
from whyrl._core.schedule.budget import Limits
from whyrl._core.schedule.clock import Clock
from whyrl._core.seeds import seeded_globals
from whyrl._core.sim.conditions import ActionNoise, Delay, ObservationNoise, ResetOptions, Spread, can_blur
from whyrl._core.sim.physics import FACTORS, require_factor

MAX_DELAY = 1000
_MOST_NOISE = {"action_noise": 1, "observation_noise": 100}


@dataclass(frozen=True)
class Conditions:
    mass: float = 1.0
    friction: float = 1.0
    axes: Mapping[str, Any] | None = None
    delay: int = 0
    action_noise: float = 0.0
    observation_noise: float = 0.0
    reset_options: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        for name in FACTORS:
            require_factor(name, getattr(self, name))
        for name in ("delay", *_MOST_NOISE):
            require_level(name, getattr(self, name))
        for name, example in (("axes", '{"g": 12}'), ("reset_options", '{"low": -0.2, "high": 0.2}')):
            if not isinstance(value := getattr(self, name), Mapping | None):
                raise InputError(f"{name} maps names to values, such as {example}, not {value!r}.")

    @property
    def given(self) -> dict[str, Any]:
        """Those that change anything, as plain data."""
        usual = asdict(Conditions())
        changed = {name: value for name, value in vars(self).items() if value != usual[name] and value != {}}
        return json.loads(json.dumps(changed, default=lambda value: getattr(value, "tolist", value.__repr__)()))


def require_level(name: str, level: Any) -> None:
    if name == "delay":
        require_int(name, level, 0, MAX_DELAY)
    else:
        require_number(name, level, 0, _MOST_NOISE[name])


def unsuited(task: Task, name: str) -> str | None:
    """Why the task cannot have this kind of disturbance, if it cannot."""
    if name == "observation_noise" and not can_blur(task.layout, task.world.start.probes[0].observations):
        return f"Observation noise needs real-valued observations, not {task.layout}. Leave it out."
    if name == "delay" and task.settings.whole_moves:
        return "A move in a turn-based game cannot arrive late. Leave --delay out."
    return None


def disturbance(name: str, level: Any, spread: Spread) -> Callable[[gym.Env], gym.Env]:
    if name == "observation_noise":
        return partial(ObservationNoise, level=float(level), spread=spread)
    return partial(Delay, steps=int(level)) if name == "delay" else partial(ActionNoise, level=float(level))


def under(task: Task, conditions: Conditions) -> Task:
    """`task` is newly made, and is used up."""
    if not conditions.given:
        return task
    if conditions.reset_options:
        _reset_with(task, dict(conditions.reset_options))
    levels = {name: level for name in ("delay", *_MOST_NOISE) if (level := getattr(conditions, name))}
    for name in levels:
        if reason := unsuited(task, name):
            raise InputError(reason)
    spread: Spread = {}
    if conditions.observation_noise:
        with running(task, 0, Limits(clock=Clock())) as manager:  # With a clock, it leaves out the deeper self-check.
            spread = usual_spread(task.layout, manager.play_reported)
    factors = {name: factor for name in FACTORS if (factor := getattr(conditions, name)) != 1}
    changed = copy.copy(task)
    if factors or conditions.axes:
        changed.env_factory = task.varied_factory(factors, dict(conditions.axes or {}))
    for name, level in levels.items():
        changed.env_factory.wrap(disturbance(name, level, spread))
    vars(changed).pop("world", None)
    changed.conditions = conditions.given
    changed.origin = replace(task.origin, training=replace(task.origin.training, returns=()))  # They no longer compare.
    return changed


def _reset_with(task: Task, options: dict[str, Any]) -> None:
    task.env_factory.wrap(partial(ResetOptions, options=options))
    try:
        with seeded_globals("load"):
            task.env_factory.first.reset(seed=0)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"The environment's reset refuses these --reset-options ({brief(error)}).") from error
