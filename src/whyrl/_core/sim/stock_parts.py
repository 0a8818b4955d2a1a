"""Reward parts of known environments, for many lanes at once, from what each step shows."""

from collections.abc import Callable
from typing import NamedTuple

import gymnasium as gym
import numpy as np

from whyrl._core.sim import cliffworld
from whyrl._core.sim.rng import layers
from whyrl._core.sim.simulator import Outcome


class Steps(NamedTuple):
    before: np.ndarray
    actions: np.ndarray
    outcome: Outcome
    after: np.ndarray


Columns = dict[str, np.ndarray]


def _pendulum(steps: Steps) -> Columns:
    cos, sin, spin = steps.before[:, :3].T.astype(np.float64)
    torque = steps.actions[:, 0].clip(-2, 2).astype(np.float64)
    return {"angle": -(np.arctan2(sin, cos) ** 2), "speed": -0.1 * spin**2, "torque": -0.001 * torque**2}


def _lunar_lander(steps: Steps) -> Columns:
    """In flight it pays for progress and charges for fuel. Its last step pays ±100 instead."""

    def evaluation(observations: np.ndarray) -> np.ndarray:
        x, y, vx, vy, tilt, _, left, right = observations[:, :8].T.astype(np.float64)
        return np.array([-100 * np.hypot(x, y), -100 * np.hypot(vx, vy), -100 * np.abs(tilt), 10 * (left + right)])

    if steps.actions.ndim == 1:
        main, side = steps.actions == 2, steps.actions % 2 == 1
    else:
        up, sideways = steps.actions.clip(-1, 1).T.astype(np.float64)
        main, side = (up > 0) * (up + 1) / 2, (np.abs(sideways) > 0.5) * np.abs(sideways)
    ended, rewards = steps.outcome.terminated, steps.outcome.rewards
    flight = np.where(ended, 0, [*(evaluation(steps.after) - evaluation(steps.before)), -0.3 * main - 0.03 * side])
    endings = {"crash": np.where(ended & (rewards < 0), -100.0, 0), "landing": 100.0 * (ended & (rewards > 0))}
    return dict(zip(("distance", "speed", "tilt", "legs", "fuel"), flight, strict=True)) | endings


_BY_CLASS: dict[str, Callable[[Steps], Columns]] = {
    "gymnasium.envs.classic_control.pendulum.PendulumEnv": _pendulum,
    "gymnasium.envs.box2d.lunar_lander.LunarLander": _lunar_lander,
    f"{cliffworld.__name__}.CliffWorld": lambda steps: cliffworld.reward_parts(steps.after.T),
}
_LEAVE_STEPS_AS_THEY_ARE = {
    *("TimeLimit", "OrderEnforcing", "PassiveEnvChecker", "RecordEpisodeStatistics", "Monitor"),
    *("ClipAction", "TimeFeatureWrapper"),
}


def stock_parts(env: gym.Env) -> Callable[[Steps], Columns] | None:
    *wrappers, core = layers(env)
    if any(type(wrapper).__name__ not in _LEAVE_STEPS_AS_THEY_ARE for wrapper in wrappers):
        return None
    return _BY_CLASS.get(f"{type(core).__module__}.{type(core).__name__}")
