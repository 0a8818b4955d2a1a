"""Checks the axes and the levels that a sweep is asked for, and supplies the usual ones."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from whyrl._core.errors import InputError, brief, require_int
from whyrl._core.loading.conditions import require_level, unsuited
from whyrl._core.rollout.task import Task
from whyrl._core.seeds import seeded_globals
from whyrl._core.sim.physics import FACTORS, require_factor, scalable

MAX_VALUES = 101
_USUAL_FACTORS = [round(0.5 + 0.1 * i, 1) for i in range(11)]
_USUAL_CURVES = {
    "action_noise": [0, 0.1, 0.2, 0.3, 0.5, 0.7],
    "observation_noise": [0, 0.05, 0.1, 0.2, 0.4, 0.8],
    "delay": [0, 1, 2, 3, 5, 8],
}


def grid_axes(
    task: Task, factors: dict[str, Any], axes: Mapping[str, Any]
) -> tuple[dict[str, list[Any]], dict[str, list[Any]]]:
    if not isinstance(axes, Mapping):
        raise InputError(f'axes maps names to lists of values, such as {{"g": [8, 10, 12]}}, not {axes!r}.')
    if not axes and all(factors[name] is None for name in FACTORS):
        return dict.fromkeys(scalable(task.env_factory.first), _USUAL_FACTORS), {}
    factors = {
        name: listed for name, given in factors.items() if given is not None and (listed := _listed(name, given))
    }
    for name, listed in factors.items():
        for factor in listed:
            require_factor(name, factor)
    values = {str(name): _listed(name, given, fewest=1) for name, given in axes.items()}
    if len(factors) + len(values) > 2 or factors.keys() & values.keys():
        raise InputError(
            f"A grid has at most two different axes, not {', '.join([*factors, *values])}. Leave some out."
        )
    for name, listed in values.items():  # Refused now, rather than after the cells before it.
        for value in listed:
            _try_value(task, name, value)
    return factors, values


def _try_value(task: Task, name: str, value: Any) -> None:
    with task.varied_factory({}, {name: value}).first as env, seeded_globals("load"):
        try:
            env.step(task.actions.layout.unstack(task.world.start.probes[0].actions[:1])[0])
        except Exception as error:
            raise InputError(
                f"With {name} set to {value!r}, a step fails ({brief(error)}). Check the value."
            ) from error


def curve_levels(task: Task, asked: dict[str, Any]) -> dict[str, list[Any]]:
    for name, given in asked.items():
        if reason := unsuited(task, name):
            if given is not None and len(given):
                raise InputError(reason)
            asked = asked | {name: []}
    curves = {name: _listed(name, _USUAL_CURVES[name] if given is None else given) for name, given in asked.items()}
    for name, levels in curves.items():
        for level in levels:
            require_level(name, level)
    return {name: sorted(levels) for name, levels in curves.items() if levels}


def _listed(name: str, given: Any, fewest: int = 0) -> list[Any]:
    listed = [value.item() if isinstance(value, np.generic) else value for value in np.array(given, object).ravel()]
    require_int(f"The number of values of {name}", len(listed), fewest, MAX_VALUES)
    if np.ndim(np.array(given, object)) > 1 or not all(
        isinstance(v, str) or (isinstance(v, int | float) and math.isfinite(v)) for v in listed
    ):
        raise InputError(f"The values of {name} must be finite numbers, booleans or words, not {given!r}.")
    return list(dict.fromkeys(listed))
