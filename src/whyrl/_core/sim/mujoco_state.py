"""Saves and restores a MuJoCo environment through the engine's own state, and its wrappers through their fields."""

import copy
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from whyrl._core.sim import fields
from whyrl._core.sim.gym_lanes import Lane
from whyrl._core.sim.rng import layers

# Results of the last step that an environment may read before the next: Ant's first reward needs `xpos`.
_DERIVED = (
    *("xpos", "xipos", "xquat", "xmat", "site_xpos", "site_xmat", "geom_xpos", "subtree_com"),
    *("cinert", "cvel", "cfrc_ext", "qfrc_actuator", "sensordata"),
)


def is_mujoco(env: gym.Env) -> bool:
    module = sys.modules.get("gymnasium.envs.mujoco.mujoco_env")
    return module is not None and isinstance(env.unwrapped, module.MujocoEnv)


def _engine(env: gym.Env) -> list[Any]:
    core: Any = env.unwrapped
    return [core.model, core.data, core.mujoco_renderer]


def cloner(env: gym.Env) -> Callable[[], gym.Env]:
    """Makes instances with the same, possibly edited, model. A deep copy or a pickle would rebuild it from its file."""
    model, _, renderer = engine = _engine(env)
    blueprint, renderer = fields.blueprint(env, engine), copy.copy(renderer)
    vars(renderer).update(model=None, data=None, viewer=None, _viewers={})
    return partial(_assemble, blueprint, model, renderer)


def _assemble(blueprint: tuple[list[type], fields.Fields], model: Any, renderer: Any) -> gym.Env:
    import mujoco

    model, renderer = copy.copy(model), copy.copy(renderer)
    vars(renderer).update(model=model, data=(data := mujoco.MjData(model)), _viewers={})
    return fields.twin(*blueprint, [model, data, renderer])


class MujocoState:
    replays = False

    def __init__(self) -> None:
        import mujoco

        self._mujoco = mujoco
        self._part = mujoco.mjtState.mjSTATE_INTEGRATION

    def save(self, lane: Lane) -> tuple[Any, ...]:
        model, data, _ = engine = _engine(lane.env)
        physics = np.empty(self._mujoco.mj_stateSize(model, self._part))
        self._mujoco.mj_getState(model, data, physics, self._part)
        derived = [getattr(data, name).copy() for name in _DERIVED]
        return physics, derived, fields.Fields.of(lane.env, engine)

    def load(self, saved: tuple[Any, ...], lane: Lane, observation: np.ndarray) -> int:
        physics, derived, own = saved
        model, data, _ = engine = _engine(lane.env)
        self._mujoco.mj_setState(model, data, physics, self._part)
        for name, values in zip(_DERIVED, derived, strict=True):
            getattr(data, name)[:] = values
        own.put(layers(lane.env), engine)
        return 0
