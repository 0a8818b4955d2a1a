"""Actions and states as users type them: numbers with commas, or in Python a sequence."""

import os
from typing import Any

import numpy as np

from whyrl._core.actions import ActionSet
from whyrl._core.errors import InputError
from whyrl._core.report.words import vector
from whyrl._core.rollout.task import Task
from whyrl._core.sim.engines import engine_of

KEEP = "_"


def entries(given: Any) -> list[float | None] | None:
    """None for `_`. The result is None if this is not a list of numbers at all."""
    if isinstance(given, str):
        given = given.strip(" []()").replace("−", "-").replace(",", " ").split()
    try:
        return [None if entry in (None, KEEP) else float(entry) for entry in np.array(given, object).ravel()]
    except (TypeError, ValueError):
        return None


def action(given: Any, actions: ActionSet) -> np.ndarray | None:
    """With NaN where the agent's own value stays. None if it names an agent."""
    example = ",".join(["0"] * min(actions.width, 8))
    if given is None:
        raise InputError(f"Give the alternative as --instead-of, such as --instead-of={example}, or as another agent.")
    if (values := entries(given)) is None:
        if isinstance(given, list | tuple) or (isinstance(given, str) and "," in given and not os.path.lexists(given)):
            raise InputError(f"The alternative {given!r} is not all numbers. Write it like {example}; _ keeps a value.")
        return None
    if len(values) != actions.width:
        raise InputError(
            f"The alternative has the wrong shape: {len(values)} values, where an action of {actions.layout} has "
            f"{actions.width}. Write it like --instead-of={example}; _ keeps the agent's value."
        )
    for value, low, high in zip(values, actions.low, actions.high, strict=True):
        room = 1e-6 * (high - low) * actions.continuous  # A bound such as 0.4 is stored in single precision.
        if value is not None and not (
            low - room <= value <= high + room and (actions.continuous or value.is_integer())
        ):
            kind = "number" if actions.continuous else "whole number"
            raise InputError(
                f"The alternative's value {value:g} is out of bounds. Give a {kind} from {low:g} to {high:g}."
            )
    return np.array(values, float).reshape(actions.layout.shape)


def state(given: Any, task: Task) -> np.ndarray:
    """A batch of one observation."""
    layout = task.layout
    values = entries(given)
    if layout.parts:
        raise InputError(f"A state of {layout} cannot be given as numbers. Use --step.")
    size = int(np.prod(layout.shape))
    if values is None or len(values) != size or not np.isfinite(array := np.array(values, float)).all():
        raise InputError(f"A state is the environment's observation: {size} finite numbers with commas, not {given!r}.")
    if np.dtype(layout.dtype).kind != "f" and (array != array.round()).any():
        raise InputError(f"A state of {layout} holds whole numbers, not {given!r}.")
    return array.reshape(1, *layout.shape).astype(layout.dtype)


def require_possible(states: np.ndarray, task: Task) -> None:
    space = task.env_factory.first.observation_space
    for observation in task.layout.unstack(states):
        if observation not in space:
            raise InputError(
                f"The state {vector(observation)} lies outside the observation space, {space}. Correct it."
            )
        if fault := engine_of(task.env_factory.first).impossible(task.env_factory.first, np.array(observation)):
            raise InputError(f"The state {vector(observation)} cannot occur: {fault}. Correct it.")
