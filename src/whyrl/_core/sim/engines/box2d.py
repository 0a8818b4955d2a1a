"""Box2D. Its worlds can be neither saved nor copied, so the self-check settles on a replay."""

from typing import Any

import gymnasium as gym
import numpy as np

from whyrl._core.failure import Termination
from whyrl._core.sim.batch_step import BatchStep
from whyrl._core.sim.engines.base import Engine
from whyrl._core.sim.engines.lunar_lander import step_landers
from whyrl._core.sim.patches import is_patched
from whyrl._core.sim.stock_parts import Columns, Reader, Steps

_SECONDS_PER_PAIR_OF_JOINTS = 10e-6
_LANDER_SECONDS = 10e-6
_LANDER_NAMES = ("x", "y", "x velocity", "y velocity", "angle", "angular velocity", "left leg down", "right leg down")


class Box2D(Engine):
    extras = {"gymnasium.envs.box2d": "box2d"}  # noqa: RUF012

    def recognises(self, env: gym.Env) -> bool:
        return hasattr(getattr(env.unwrapped, "world", None), "jointCount")

    def batch_step(self, env: gym.Env) -> BatchStep | None:
        core: Any = env.unwrapped
        if _is_lander(env) and not core.enable_wind and core.render_mode is None and not is_patched(type(core)):
            return BatchStep(step_landers, self.step_seconds(env) + _LANDER_SECONDS)
        return super().batch_step(env)

    def step_seconds(self, env: gym.Env) -> float:
        core: Any = env.unwrapped
        return core.world.jointCount**2 * _SECONDS_PER_PAIR_OF_JOINTS

    def observation_names(self, env: gym.Env) -> list[str]:
        return list(_LANDER_NAMES) if _is_lander(env) else []

    def action_names(self, env: gym.Env) -> list[str]:
        if not _is_lander(env):
            return []
        is_discrete = isinstance(env.unwrapped.action_space, gym.spaces.Discrete)
        return ["nothing", "left engine", "main engine", "right engine"] if is_discrete else ["main", "lateral"]

    def termination(self, env: gym.Env) -> Termination | None:
        return Termination("crashed or flew off", last_reward_below=0) if _is_lander(env) else None

    def reward_parts(self, env: gym.Env) -> Reader | None:
        return _lunar_lander if _is_lander(env) else None


def _is_lander(env: gym.Env) -> bool:
    kind = type(env.unwrapped)
    return f"{kind.__module__}.{kind.__name__}" == "gymnasium.envs.box2d.lunar_lander.LunarLander"


def _lunar_lander(steps: Steps) -> Columns:
    """In flight it pays for progress and charges for fuel. Its last step pays ±100 instead."""

    def evaluation(observations: np.ndarray) -> np.ndarray:
        x, y, vx, vy, tilt, _, left, right = observations[:, :8].T.astype(np.float64)
        return np.array([-100 * np.hypot(x, y), -100 * np.hypot(vx, vy), -100 * np.abs(tilt), 10 * (left + right)])

    if steps.actions.ndim == 1:
        main = steps.actions == 2
        side = steps.actions % 2 == 1
    else:
        up, sideways = steps.actions.clip(-1, 1).T.astype(np.float64)
        main = (up > 0) * (up + 1) / 2
        side = (np.abs(sideways) > 0.5) * np.abs(sideways)
    ended = steps.outcome.terminated
    rewards = steps.outcome.rewards
    flight = np.where(ended, 0, [*(evaluation(steps.after) - evaluation(steps.before)), -0.3 * main - 0.03 * side])
    endings = {"crash": np.where(ended & (rewards < 0), -100.0, 0), "landing": 100.0 * (ended & (rewards > 0))}
    return dict(zip(("distance", "speed", "tilt", "legs", "fuel"), flight, strict=True)) | endings
