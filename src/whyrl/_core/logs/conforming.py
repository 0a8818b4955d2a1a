"""Puts a logged episode into the shapes of a task's spaces, or refuses it as that of another environment."""

from dataclasses import replace
from typing import Any

import numpy as np

from whyrl._core.actions import ActionSet
from whyrl._core.errors import InputError
from whyrl._core.layout import Layout
from whyrl._core.logs.log import MAX_EPISODE_STEPS, Log, LoggedEpisode, refuse_above
from whyrl._core.rollout.task import Task


class _Misfit(Exception):
    pass


def conformed(log: Log, episode: LoggedEpisode, task: Task) -> LoggedEpisode:
    """Values keep their dtype, which tells how they were rounded."""
    which = f"Episode {episode.index} of {log.path}"
    refuse_above(which, episode.length, MAX_EPISODE_STEPS, "steps", "Save a shorter part of it.")
    try:
        if log.spaces and (logged := Layout.of(log.spaces[1])) != task.actions.layout:
            raise _Misfit(f"its actions are {logged}, not {task.actions.layout}")
        actions = _actions(episode.actions, task.actions)
        observations = (
            None if episode.observations is None else _batch(episode.observations, task.layout, "observations")
        )
    except _Misfit as misfit:
        raise another_environment(log, task, str(misfit)) from None
    rewards = episode.rewards
    if (rewards is not None and len(rewards) != len(actions)) or (
        observations is not None and len(observations) - len(actions) not in (0, 1)
    ):
        raise InputError(f"{which} is truncated: its arrays differ in length. Copy or record it again.")
    if rewards is not None and rewards.ndim > 1:
        rewards = rewards.reshape(len(rewards), -1).sum(axis=1)
    for name, is_finite in (
        ("actions", np.isfinite(actions).all()),
        ("rewards", rewards is None or np.isfinite(rewards).all()),
        ("observations", observations is None or task.layout.is_finite(observations)),
    ):
        if not is_finite:
            raise InputError(f"{which} has NaN or infinity in its {name}. Save only the steps before those.")
    return replace(episode, actions=actions, observations=observations, rewards=rewards)


def conformed_observations(observations: Any, layout: Layout) -> np.ndarray | None:
    """None if they do not fit."""
    try:
        return None if observations is None else _batch(observations, layout, "observations")
    except _Misfit:
        return None


def another_environment(log: Log, task: Task, evidence: str) -> InputError:
    recorded = f" It was recorded in {log.env_id}." if log.env_id else ""
    return InputError(
        f"The log {log.path} is of another environment than {task.names[1]}: {evidence}.{recorded} Check --log and "
        "--env, and log what the environment itself takes and gives, before any normalising or stacking."
    )


def _actions(logged: np.ndarray, actions: ActionSet) -> np.ndarray:
    """Continuous ones may lie beyond the bounds, as an agent's own do before they are clipped."""
    batch = _batch(logged, actions.layout, "actions")
    flat = batch.reshape(len(batch), -1)
    if not (actions.continuous and batch.dtype.kind == "f"):
        invalid = ((flat < actions.low) | (flat > actions.high) | (flat != np.floor(flat))).any(axis=1)
        if invalid.any():
            step = int(invalid.argmax())
            raise _Misfit(f"its action {batch[step]} at step {step} is not in {actions.space}")
    return batch


def _batch(values: Any, layout: Layout, name: str) -> np.ndarray:
    if layout.parts:
        parts = _parts(values)
        if missing := [key for key in layout.parts if key not in parts]:
            raise _Misfit(f"its {name} lack the key {missing[0]} of {layout}")
        columns = {key: _batch(parts[key], part, f"{name}/{key}") for key, part in layout.parts.items()}
        if len(lengths := {len(column) for column in columns.values()}) > 1:
            raise _Misfit(f"the keys of its {name} differ in length")
        batch = np.empty(lengths.pop(), [(key, own.dtype, own.shape[1:]) for key, own in columns.items()])
        for key, column in columns.items():
            batch[key] = column
        return batch
    if parts := _parts(values):
        raise _Misfit(f"its {name} have the keys {', '.join(parts)}, and are not {layout}")
    array = np.asarray(values)
    if array.dtype.kind not in "biuf" or _squeezed(array.shape[1:]) != _squeezed(layout.shape):
        raise _Misfit(f"each of its {name} has the shape {array.shape[1:]}, which is not {layout}")
    return array.reshape(len(array), *layout.shape)


def _parts(values: Any) -> dict[str, Any]:
    """A name such as a/b is the key b within a."""
    if isinstance(values, tuple):
        return {str(i): part for i, part in enumerate(values)}
    if not isinstance(values, dict):
        return {key: values[key] for key in np.asarray(values).dtype.names or ()}
    parts = dict(values)
    for name, part in values.items():
        key, _, inner = name.partition("/")
        if inner and key not in values:
            parts.setdefault(key, {})[inner] = part
    return parts


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    """A vector environment of one adds an axis of that size."""
    return [size for size in shape if size != 1]
