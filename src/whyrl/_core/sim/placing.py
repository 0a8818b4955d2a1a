"""Puts an environment into the state that an observation shows, where a trial proves that this works."""

from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from whyrl._core.errors import brief
from whyrl._core.layout import Layout
from whyrl._core.records import Episode
from whyrl._core.sim import mujoco_state, rng
from whyrl._core.sim.simulator import StepCounter

_TRIALS, _STEPS_A_TRIAL, _LATEST_TRIAL = 6, 3, 30
_TOLERANCE = 1e-3  # An observation is rounded, and lacks a contact solver's warm start.
_ANGLES = {"PendulumEnv": 1, "AcrobotEnv": 2}  # Shown first, each as its cosine and sine.


@dataclass(frozen=True, eq=False)
class Place:
    observation: Any

    def apply(self, env: gym.Env) -> Any:
        """Returns the observation."""
        core: Any = env.unwrapped
        values = np.array(self.observation)
        if mujoco_state.is_mujoco(env):
            position, hidden = core.data.qpos.copy(), core.model.nq + core.model.nv - len(values)
            position[hidden:] = values[: -core.model.nv]
            core.set_state(position, values[-core.model.nv :])
        elif hasattr(core, "set_state"):
            core.set_state(values)
        elif isinstance(core.observation_space, gym.spaces.Discrete) and hasattr(core, "s"):
            core.s = int(values)
        else:
            pairs = 2 * _ANGLES.get(type(core).__name__, 0)
            state = np.append(np.arctan2(values[1:pairs:2], values[:pairs:2]), values[pairs:]) if pairs else values
            core.state = state.astype(np.asarray(core.state).dtype).reshape(np.shape(core.state))
        return self.observation


def placing_fault(env: gym.Env, probes: list[Episode], step_counter: StepCounter) -> str | None:
    """Why `Place` cannot be trusted here. A placed state must go on as it did where an episode reached it."""
    layout, actions = Layout.of(env.observation_space), Layout.of(env.action_space)

    def future(seed: int, start: Place | list[Any], played: list[Any]) -> np.ndarray:
        env.reset(seed=seed)
        if isinstance(start, Place):
            start.apply(env)
        else:
            for action in start:
                env.step(action)
            step_counter.steps += len(start)
        rng.reseed(env, 0)
        shown, rewards, *_ = zip(*map(env.step, played), strict=True)
        step_counter.steps += len(played)
        return np.append(layout.numbers(layout.stack(shown)), [np.sum(reward) for reward in rewards])

    for trial in range(_TRIALS):
        probe = probes[trial % len(probes)]
        step = min(probe.length - 1, _LATEST_TRIAL) * (trial + 1) // _TRIALS
        moves = actions.unstack(probe.actions[: step + _STEPS_A_TRIAL])
        try:
            placed = future(probe.seed + 1, Place(layout.unstack(probe.observations[[step]])[0]), moves[step:])
        except Exception as error:
            return f"it has no set_state(observation) method, and no attribute `state` that takes one ({brief(error)})"
        if not np.allclose(placed, future(probe.seed, moves[:step], moves[step:]), _TOLERANCE, _TOLERANCE):
            return "put into a state that an episode had reached, it went on differently"
    return None
