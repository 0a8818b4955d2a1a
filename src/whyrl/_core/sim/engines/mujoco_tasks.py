"""Gymnasium's v5 MuJoCo tasks, with the observations and rewards of all lanes computed as arrays.

Sums keep Gymnasium's order and precision, so the results are the same to the last bit.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from whyrl._core.sim.batch_step import SteppedArrays
from whyrl._core.sim.patches import is_patched

_PACKAGE = "gymnasium.envs.mujoco."
_FASTEST = 10  # Where some tasks clip the velocities that they show.


class _Physics:
    """The lanes' `MjData`. Any of its arrays can be read as an attribute, with a row for each lane."""

    def __init__(self, cores: Sequence[Any], actions: np.ndarray) -> None:
        self.task = cores[0]  # Lanes are copies of one instance, and a stock task never changes its settings.
        self.actions = actions
        self._data = [core.data for core in cores]

    def __getattr__(self, name: str) -> np.ndarray:
        return np.array([getattr(data, name) for data in self._data])

    def advance(self, contact_forces: bool = False) -> None:
        import mujoco

        model = self.task.model
        frames = self.task.frame_skip
        for data, action in zip(self._data, self.actions.astype(np.float64), strict=True):
            data.ctrl[:] = action
            mujoco.mj_step(model, data, frames)
            if contact_forces:
                mujoco.mj_rnePostConstraint(model, data)

    def positions_of(self, *bodies: int | str) -> list[np.ndarray]:
        positions = self.xpos
        return [positions[:, self.task.model.body(body).id] for body in bodies]

    def shown(self, qpos: np.ndarray, hidden: int) -> np.ndarray:
        return qpos[:, hidden:] if self.task._exclude_current_positions_from_observation else qpos


class _Results(NamedTuple):
    observations: list[np.ndarray]  # Their parts, in order.
    rewards: np.ndarray
    terminated: np.ndarray | bool
    info: dict[str, np.ndarray]


def _flat(values: np.ndarray) -> np.ndarray:
    return values.reshape(len(values), -1)


def _squares(values: np.ndarray) -> np.ndarray:
    return np.square(_flat(values)).sum(axis=1)


def _lengths(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.vecdot(vectors, vectors))


def _between(values: np.ndarray, bounds: Sequence[float]) -> np.ndarray:
    return (bounds[0] < values) & (values < bounds[1])


def _walker(physics: _Physics) -> _Results:
    """Walker2d, and Hopper, which also limits its whole state."""
    task = physics.task
    before = physics.qpos[:, 0]
    physics.advance()
    qpos = physics.qpos
    qvel = physics.qvel
    speed = (qpos[:, 0] - before) / task.dt
    healthy = _between(qpos[:, 1], task._healthy_z_range) & _between(qpos[:, 2], task._healthy_angle_range)
    if hasattr(task, "_healthy_state_range"):
        healthy &= _between(np.hstack([qpos[:, 2:], qvel]), task._healthy_state_range).all(axis=1)
    forward = task._forward_reward_weight * speed
    survive = healthy * task._healthy_reward
    control = task._ctrl_cost_weight * _squares(physics.actions)
    info = {
        "x_position": qpos[:, 0],
        "z_distance_from_origin": qpos[:, 1] - task.init_qpos[1],
        "x_velocity": speed,
        "reward_forward": forward,
        "reward_ctrl": -control,
        "reward_survive": survive,
    }
    observations = [physics.shown(qpos, 1), qvel.clip(-_FASTEST, _FASTEST)]
    return _Results(observations, forward + survive - control, ~healthy & task._terminate_when_unhealthy, info)


def _half_cheetah(physics: _Physics) -> _Results:
    task = physics.task
    before = physics.qpos[:, 0]
    physics.advance()
    qpos = physics.qpos
    speed = (qpos[:, 0] - before) / task.dt
    forward = task._forward_reward_weight * speed
    control = task._ctrl_cost_weight * _squares(physics.actions)
    info = {"x_position": qpos[:, 0], "x_velocity": speed, "reward_forward": forward, "reward_ctrl": -control}
    return _Results([physics.shown(qpos, 1), physics.qvel], forward - control, False, info)


def _motion_in_plane(qpos: np.ndarray, velocity: np.ndarray) -> dict[str, np.ndarray]:
    return {
        "x_position": qpos[:, 0],
        "y_position": qpos[:, 1],
        "distance_from_origin": _lengths(qpos[:, :2]),
        "x_velocity": velocity[:, 0],
        "y_velocity": velocity[:, 1],
    }


def _swimmer(physics: _Physics) -> _Results:
    task = physics.task
    before = physics.qpos[:, :2]
    physics.advance()
    qpos = physics.qpos
    velocity = (qpos[:, :2] - before) / task.dt
    forward = task._forward_reward_weight * velocity[:, 0]
    control = task._ctrl_cost_weight * _squares(physics.actions)
    info = _motion_in_plane(qpos, velocity) | {"reward_forward": forward, "reward_ctrl": -control}
    return _Results([physics.shown(qpos, 2), physics.qvel], forward - control, False, info)


def _on_legs(
    task: Any,
    observations: list[np.ndarray],
    info: dict[str, np.ndarray],
    healthy: np.ndarray,
    control: np.ndarray,
    contact: np.ndarray,
) -> _Results:
    """What Ant and Humanoid share: pay for speed and for staying up, less the costs of control and contact."""
    forward = task._forward_reward_weight * info["x_velocity"]
    survive = healthy * task._healthy_reward
    parts = {"reward_forward": forward, "reward_ctrl": -control, "reward_contact": -contact, "reward_survive": survive}
    fell = ~healthy & task._terminate_when_unhealthy
    return _Results(observations, forward + survive - (control + contact), fell, info | parts)


def _ant(physics: _Physics) -> _Results:
    task = physics.task
    [before] = physics.positions_of(task._main_body)
    physics.advance(contact_forces=True)
    [after] = physics.positions_of(task._main_body)
    qpos = physics.qpos
    qvel = physics.qvel
    forces = physics.cfrc_ext.clip(*task._contact_force_range)
    lowest, highest = task._healthy_z_range
    healthy = np.isfinite(np.hstack([qpos, qvel])).all(axis=1) & (lowest <= qpos[:, 2]) & (qpos[:, 2] <= highest)
    observations = [physics.shown(qpos, 2), qvel]
    if task._include_cfrc_ext_in_observation:
        observations.append(_flat(forces[:, 1:]))
    control = task._ctrl_cost_weight * _squares(physics.actions)
    contact = task._contact_cost_weight * _squares(forces)
    return _on_legs(task, observations, _motion_in_plane(qpos, (after - before) / task.dt), healthy, control, contact)


def _humanoid_observations(physics: _Physics, qpos: np.ndarray) -> list[np.ndarray]:
    observations = [physics.shown(qpos, 2), physics.qvel]
    for name, first in (("cinert", 1), ("cvel", 1), ("qfrc_actuator", 6), ("cfrc_ext", 1)):
        if getattr(physics.task, f"_include_{name}_in_observation") is True:
            observations.append(_flat(getattr(physics, name)[:, first:]))
    return observations


def _tendons(physics: _Physics) -> dict[str, np.ndarray]:
    return {"tendon_length": physics.ten_length, "tendon_velocity": physics.ten_velocity}


def _humanoid(physics: _Physics) -> _Results:
    task = physics.task
    masses = task.model.body_mass
    before = np.einsum("b,nbj->nj", masses, physics.xipos) / masses.sum()
    physics.advance(contact_forces=True)
    after = np.einsum("b,nbj->nj", masses, physics.xipos) / masses.sum()
    qpos = physics.qpos
    info = _motion_in_plane(qpos, (after - before) / task.dt) | _tendons(physics)
    healthy = _between(qpos[:, 2], task._healthy_z_range)
    control = task._ctrl_cost_weight * _squares(physics.ctrl)
    contact = (task._contact_cost_weight * _squares(physics.cfrc_ext)).clip(*task._contact_cost_range)
    return _on_legs(task, _humanoid_observations(physics, qpos), info, healthy, control, contact)


def _humanoid_standup(physics: _Physics) -> _Results:
    task = physics.task
    physics.advance(contact_forces=True)
    qpos = physics.qpos
    rising = qpos[:, 2] / task.model.opt.timestep
    control = task._ctrl_cost_weight * _squares(physics.ctrl)
    impact = (task._impact_cost_weight * _squares(physics.cfrc_ext)).clip(*task._impact_cost_range)
    info = {
        "x_position": qpos[:, 0],
        "y_position": qpos[:, 1],
        "z_distance_from_origin": qpos[:, 2] - task.init_qpos[2],
        **_tendons(physics),
        "reward_linup": rising,
        "reward_quadctrl": -control,
        "reward_impact": -impact,
    }
    return _Results(_humanoid_observations(physics, qpos), rising - control - impact + 1, False, info)


def _inverted_pendulum(physics: _Physics) -> _Results:
    physics.advance()
    state = np.hstack([physics.qpos, physics.qvel])
    fell = ~np.isfinite(state).all(axis=1) | (np.abs(state[:, 1]) > 0.2)
    survive = (~fell).astype(int)
    return _Results([state], survive, fell, {"reward_survive": survive})


def _inverted_double_pendulum(physics: _Physics) -> _Results:
    physics.advance()
    qpos = physics.qpos
    qvel = physics.qvel
    x, _, height = physics.site_xpos[:, 0].T
    fell = height <= 1
    # Gymnasium squares single numbers, which goes through C's `pow`. That can round otherwise than a product.
    across, below, first, second = np.float_power([x, height - 2, qvel[:, 1], qvel[:, 2]], 2)
    distance = 0.01 * across + below
    velocity = 1e-3 * first + 5e-3 * second
    survive = physics.task._healthy_reward * ~fell
    limited = np.hstack([qvel, physics.qfrc_constraint[:, :1]]).clip(-_FASTEST, _FASTEST)
    info = {"reward_survive": survive, "distance_penalty": -distance, "velocity_penalty": -velocity}
    observations = [qpos[:, :1], np.sin(qpos[:, 1:]), np.cos(qpos[:, 1:]), limited]
    return _Results(observations, survive - distance - velocity, fell, info)


def _reacher(physics: _Physics) -> _Results:
    task = physics.task
    physics.advance()
    qpos = physics.qpos
    fingertip, target = physics.positions_of("fingertip", "target")
    gap = fingertip - target
    distance = -_lengths(gap) * task._reward_dist_weight
    control = -_squares(physics.actions) * task._reward_control_weight
    observations = [np.cos(qpos[:, :2]), np.sin(qpos[:, :2]), qpos[:, 2:], physics.qvel[:, :2], gap[:, :2]]
    return _Results(observations, distance + control, False, {"reward_dist": distance, "reward_ctrl": control})


def _pusher(physics: _Physics) -> _Results:
    task = physics.task
    physics.advance()
    hand, puck, goal = physics.positions_of("tips_arm", "object", "goal")
    near = -_lengths(puck - hand) * task._reward_near_weight
    distance = -_lengths(puck - goal) * task._reward_dist_weight
    control = -_squares(physics.actions) * task._reward_control_weight
    info = {"reward_dist": distance, "reward_ctrl": control, "reward_near": near}
    observations = [physics.qpos[:, :7], physics.qvel[:, :7], hand, puck, goal]
    return _Results(observations, distance + control + near, False, info)


_BY_MODULE: dict[str, Callable[[_Physics], _Results]] = {
    f"{_PACKAGE}{module}_v5": task
    for module, task in {
        "ant": _ant,
        "half_cheetah": _half_cheetah,
        "hopper": _walker,
        "humanoid": _humanoid,
        "humanoidstandup": _humanoid_standup,
        "inverted_double_pendulum": _inverted_double_pendulum,
        "inverted_pendulum": _inverted_pendulum,
        "pusher": _pusher,
        "reacher": _reacher,
        "swimmer": _swimmer,
        "walker2d": _walker,
    }.items()
}


def is_stock_task(core: Any) -> bool:
    """Only the exact class, with all its own methods."""
    return type(core).__module__ in _BY_MODULE and not is_patched(type(core))


def step_stock_tasks(cores: Sequence[Any], actions: np.ndarray) -> SteppedArrays:
    results = _BY_MODULE[type(cores[0]).__module__](_Physics(cores, actions))
    terminated = np.full(len(cores), results.terminated)
    return SteppedArrays.of(np.hstack(results.observations), results.rewards, terminated, results.info)
