"""Saves and restores a MuJoCo environment through the engine's own state, and its wrappers through their fields."""

import copy
import sys
from typing import Any

import gymnasium as gym
import numpy as np

from whyrl._core.sim.chance import layers
from whyrl._core.sim.gym_lanes import Lane

# Results of the last step that an environment may read before the next: Ant's first reward needs `xpos`.
_DERIVED = (
    *("xpos", "xipos", "xquat", "xmat", "site_xpos", "site_xmat", "geom_xpos", "subtree_com"),
    *("cinert", "cvel", "cfrc_ext", "qfrc_actuator", "sensordata"),
)
_NOT_STATE = {"spec", "_cached_spec", "_saved_kwargs", "_ezpickle_args", "_ezpickle_kwargs", "metadata"}


def is_mujoco(env: gym.Env) -> bool:
    module = sys.modules.get("gymnasium.envs.mujoco.mujoco_env")
    return module is not None and isinstance(env.unwrapped, module.MujocoEnv)


def _anchors(env: gym.Env) -> list[Any]:
    """The objects that are one lane's own, and that its fields refer to."""
    core: Any = env.unwrapped
    return [core.model, core.data, core.mujoco_renderer, *layers(env)]


def _copy_fields(fields: list[dict[str, Any]], source: list[Any], target: list[Any]) -> list[dict[str, Any]]:
    memo = {id(old): new for old, new in zip(source, target, strict=True)}
    memo |= {id(value): value for layer in fields for name, value in layer.items() if name in _NOT_STATE}
    return copy.deepcopy(fields, memo)


def clone(env: gym.Env) -> gym.Env:
    """A second instance with the same, possibly edited, model. A deep copy would rebuild it from its file."""
    import mujoco

    source = _anchors(env)
    model = copy.copy(source[0])
    data, renderer = mujoco.MjData(model), copy.copy(source[2])
    vars(renderer).update(model=model, data=data, viewer=None, _viewers={})
    twins = [object.__new__(type(layer)) for layer in layers(env)]
    fields = _copy_fields([vars(layer) for layer in layers(env)], source, [model, data, renderer, *twins])
    for twin, own in zip(twins, fields, strict=True):
        vars(twin).update(own)
    return twins[0]


class MujocoState:
    replays = False

    def __init__(self) -> None:
        import mujoco

        self._mujoco = mujoco
        self._part = mujoco.mjtState.mjSTATE_INTEGRATION

    def save(self, lane: Lane) -> tuple[Any, ...]:
        anchors = _anchors(lane.env)
        model, data = anchors[:2]
        physics = np.empty(self._mujoco.mj_stateSize(model, self._part))
        self._mujoco.mj_getState(model, data, physics, self._part)
        derived = [getattr(data, name).copy() for name in _DERIVED]
        return physics, derived, anchors, _copy_fields([vars(layer) for layer in layers(lane.env)], anchors, anchors)

    def load(self, saved: tuple[Any, ...], lane: Lane, observation: np.ndarray) -> int:
        physics, derived, source, fields = saved
        anchors = _anchors(lane.env)
        model, data = anchors[:2]
        self._mujoco.mj_setState(model, data, physics, self._part)
        for name, values in zip(_DERIVED, derived, strict=True):
            getattr(data, name)[:] = values
        for layer, own in zip(layers(lane.env), _copy_fields(fields, source, anchors), strict=True):
            layer.__dict__ = own
        return 0
