"""What a step of an environment costs, and whether it uses chance."""

import time
from dataclasses import dataclass
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from whyrl._core.costs import nominal_seconds
from whyrl._core.layout import Layout
from whyrl._core.records import Episode
from whyrl._core.sim import atari, mujoco_state, rng
from whyrl._core.sim.traits import traits_of

_PRICED_STEPS = 9
_LANE_OVERHEAD_SECONDS = 4e-6


@dataclass(frozen=True)
class Profile:
    nominal_seconds: float
    clocked_seconds: float
    draws: bool


def profile(env: gym.Env, probes: list[Episode], actions: Layout) -> Profile:
    prices, clocked, draws = [], [], False
    for probe in probes:
        env.reset(seed=probe.seed)
        masks = env.get_wrapper_attr("action_masks") if env.has_wrapper_attr("action_masks") else None
        before = rng.fingerprint(env)
        for step, action in enumerate(actions.unstack(probe.actions)):
            if masks and probe.legal is not None and not np.array_equal(np.ravel(masks()), probe.legal[step]):
                break  # An environment that does not repeat has gone another way, and the action may be illegal.
            results: list[Any] = []
            work = partial(_step, env, action, results)
            start = time.perf_counter()
            if step < _PRICED_STEPS:
                prices.append(nominal_seconds(work))
            else:
                work()
            clocked.append(time.perf_counter() - start)
            if any(results[2:4]):
                break
        draws |= rng.fingerprint(env) != before
    nominal = (
        float(np.median(prices or [0])) + _engine_seconds(env) + traits_of(env).unseen_seconds + _LANE_OVERHEAD_SECONDS
    )
    return Profile(nominal, float(np.median(clocked or [0])), draws)


def _engine_seconds(env: gym.Env) -> float:
    """A physics engine's share of a step, which counting Python calls cannot see."""
    core: Any = env.unwrapped
    if atari.is_atari(env):
        return atari.frames_per_step(env) * atari.FRAME_SECONDS
    if mujoco_state.is_mujoco(env):
        evaluations = 4 if core.model.opt.integrator == 1 else 1  # Runge-Kutta
        return core.frame_skip * (evaluations + 0.5) * core.model.nv * 1.1e-6
    box2d_joints = getattr(getattr(core, "world", None), "jointCount", 0)
    return box2d_joints**2 * 10e-6


def _step(env: gym.Env, action: Any, results: list[Any]) -> None:
    results.extend(env.step(action))
