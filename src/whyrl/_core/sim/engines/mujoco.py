"""MuJoCo. It is saved and restored through the engine's own state, and its wrappers through their fields."""

import copy
import functools
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np

from whyrl._core.failure import Termination
from whyrl._core.sim import fields
from whyrl._core.sim.batch_step import BatchStep
from whyrl._core.sim.engines.base import Engine, NoPicture, Preparation
from whyrl._core.sim.engines.mujoco_tasks import is_stock_task, step_stock_tasks
from whyrl._core.sim.engines.mujoco_versions import EarlierObservations, earlier_layout
from whyrl._core.sim.gym_lanes import Lane
from whyrl._core.sim.rng import layers

if TYPE_CHECKING:
    from whyrl._core.sim.env_factory import EnvFactory
    from whyrl._core.sim.ways import Way, WayMaker

# Results of the last step that an environment may read before the next: Ant's first reward needs `xpos`.
_DERIVED = (
    *("xpos", "xipos", "xquat", "xmat", "site_xpos", "site_xmat", "geom_xpos", "subtree_com"),
    *("cinert", "cvel", "cfrc_ext", "qfrc_actuator", "sensordata"),
)
_SECONDS_PER_DEGREE_OF_FREEDOM = 1.1e-6  # Of one evaluation of the dynamics.
_ARRAY_SECONDS = 15e-6  # Of a stock task's step, beside its physics.
_GL_TRIAL = "import mujoco as m; r = m.Renderer(m.MjModel.from_xml_string('<mujoco/>'), 8, 8); r.render(); r.close()"


class BuiltOnMujoco(Engine):
    """A task that holds a model without being a MujocoEnv, as in Gymnasium-Robotics. Only its rendering is known."""

    renders_slowly = True

    def recognises(self, env: gym.Env) -> bool:
        module = sys.modules.get("mujoco")
        return module is not None and isinstance(getattr(env.unwrapped, "model", None), module.MjModel)

    def offscreen_variables(self) -> dict[str, str]:
        return {} if "MUJOCO_GL" in os.environ else {"MUJOCO_GL": _working_gl()}


class Mujoco(BuiltOnMujoco):
    stock_packages = ("gymnasium.envs.mujoco",)
    extras = {"gymnasium.envs.mujoco": "mujoco"}  # noqa: RUF012
    scaled_factors = ("mass", "friction")

    def recognises(self, env: gym.Env) -> bool:
        module = sys.modules.get("gymnasium.envs.mujoco.mujoco_env")
        return module is not None and isinstance(env.unwrapped, module.MujocoEnv)

    def prepare(self, env_factory: "EnvFactory", agent_sees: tuple[int, ...]) -> Preparation:
        if not (runs := earlier_layout(env_factory.first, agent_sees)):
            return Preparation()
        env_factory.wrap(partial(EarlierObservations, runs=runs))
        return Preparation(
            [f"The observation has the {agent_sees[0]} entries of an earlier version, without contact forces."]
        )

    def ways(self, maker: "WayMaker") -> Iterator["Way"]:
        yield maker.by_snapshot("mujoco", "MuJoCo's own state", MujocoState())
        yield from super().ways(maker)

    def batch_step(self, env: gym.Env) -> BatchStep | None:
        if is_stock_task(env.unwrapped):
            return BatchStep(step_stock_tasks, self.step_seconds(env) + _ARRAY_SECONDS)
        own = super().batch_step(env)
        return own and own._replace(seconds=own.seconds + self.step_seconds(env))

    def cloner(self, env: gym.Env) -> Callable[[], gym.Env]:
        """Keeps an edited model. A deep copy or a pickle would rebuild it from its file."""
        model, _, renderer = handles = _handles(env)
        blueprint = fields.blueprint(env, handles)
        renderer = copy.copy(renderer)
        vars(renderer).update(model=None, data=None, viewer=None, _viewers={})
        return partial(_assemble, blueprint, model, renderer)

    def step_seconds(self, env: gym.Env) -> float:
        core: Any = env.unwrapped
        evaluations = 4 if core.model.opt.integrator == 1 else 1  # Runge-Kutta
        return core.frame_skip * (evaluations + 0.5) * core.model.nv * _SECONDS_PER_DEGREE_OF_FREEDOM

    def scaled_attributes(self, env: gym.Env, factor: str) -> tuple[str, ...]:
        return ()

    def scale(self, env: gym.Env, factors: Mapping[str, float]) -> None:
        import mujoco

        model = _handles(env)[0]
        mass = factors.get("mass", 1)
        friction = factors.get("friction", 1)
        model.body_mass[:] *= mass
        model.body_inertia[:] *= mass
        # A contact takes the larger of its geoms' values, so all are scaled. A swimmer's friction is its fluid's.
        model.geom_friction[:] *= friction
        model.pair_friction[:] *= friction
        model.opt.viscosity *= friction
        model.opt.density *= friction
        mujoco.mj_setConst(model, mujoco.MjData(model))  # It overwrites the data that it is given.

    def scaled_values(self, env: gym.Env, factor: str) -> np.ndarray:
        model = _handles(env)[0]
        return np.array(model.body_mass if factor == "mass" else model.geom_friction)

    def observation_names(self, env: gym.Env) -> list[str]:
        core: Any = env.unwrapped
        if not type(core).__module__.startswith(self.stock_packages):
            return []
        structure = getattr(core, "observation_structure", {})
        if structure.keys() != {"skipped_qpos", "qpos", "qvel"} or core.model.nq != core.model.njnt:
            return []
        joints = [core.model.joint(i).name for i in range(core.model.njnt)]
        return joints[structure["skipped_qpos"] :] + [f"{joint} velocity" for joint in joints]

    def action_names(self, env: gym.Env) -> list[str]:
        """The joints that the motors turn."""
        core: Any = env.unwrapped
        drives_joints = not core.model.actuator_trntype.any()  # The type 0 is a joint.
        if not (type(core).__module__.startswith(self.stock_packages) and drives_joints):
            return []
        names = [core.model.joint(joint).name.removesuffix("_joint") for joint in core.model.actuator_trnid[:, 0]]
        return names if all(names) else []

    def termination(self, env: gym.Env) -> Termination | None:
        kind = type(env.unwrapped)
        if not (kind.__module__.startswith(self.stock_packages) and hasattr(kind, "is_healthy")):
            return None
        return Termination("left its healthy height range" if kind.__name__ == "AntEnv" else "fell")  # It can jump out.

    def place(self, env: gym.Env, observation: np.ndarray) -> None:
        core: Any = env.unwrapped
        hidden = core.model.nq + core.model.nv - len(observation)
        position = core.data.qpos.copy()
        position[hidden:] = observation[: -core.model.nv]
        core.set_state(position, observation[-core.model.nv :])

    def set_up_rendering(self, env: gym.Env, size: tuple[int, int]) -> None:
        """Small and plain, as software rendering is slow; and following the body, which soon leaves a fixed view."""
        model, _, renderer = _handles(env)
        renderer.width, renderer.height = size
        model.vis.quality.shadowsize = model.vis.quality.offsamples = 0
        model.mat_reflectance[:] = 0
        if renderer.camera_id == -1:
            renderer.camera_id = next((i for i in range(model.ncam) if model.camera(i).name == "track"), -1)


@functools.cache
def _working_gl() -> str:
    """Tried in another process, since a missing driver can abort the one that asks for it."""
    for backend in ("egl", "osmesa"):
        trial = subprocess.run(
            [sys.executable, "-c", _GL_TRIAL], env=os.environ | {"MUJOCO_GL": backend}, capture_output=True
        )
        if trial.returncode == 0:
            return backend
    raise NoPicture("MuJoCo found neither EGL nor OSMesa (on Debian or Ubuntu: apt install libegl1 libgl1-mesa-dri)")


def _handles(env: gym.Env) -> list[Any]:
    core: Any = env.unwrapped
    return [core.model, core.data, core.mujoco_renderer]


def _assemble(blueprint: tuple[list[type], fields.Fields], model: Any, renderer: Any) -> gym.Env:
    import mujoco

    model = copy.copy(model)
    renderer = copy.copy(renderer)
    vars(renderer).update(model=model, data=(data := mujoco.MjData(model)), _viewers={})
    return fields.twin(*blueprint, [model, data, renderer])


class MujocoState:
    replays = False

    def __init__(self) -> None:
        import mujoco

        self._mujoco = mujoco
        self._part = mujoco.mjtState.mjSTATE_INTEGRATION

    def save(self, lane: Lane) -> tuple[Any, ...]:
        model, data, _ = handles = _handles(lane.env)
        physics = np.empty(self._mujoco.mj_stateSize(model, self._part))
        self._mujoco.mj_getState(model, data, physics, self._part)
        derived = [getattr(data, name).copy() for name in _DERIVED]
        return physics, derived, fields.Fields.of(lane.env, handles)

    def load(self, saved: tuple[Any, ...], lane: Lane, observation: np.ndarray) -> int:
        physics, derived, own = saved
        model, data, _ = handles = _handles(lane.env)
        self._mujoco.mj_setState(model, data, physics, self._part)
        for name, values in zip(_DERIVED, derived, strict=True):
            getattr(data, name)[:] = values
        own.put(layers(lane.env), handles)
        return 0
