"""Puts an environment into the state that an observation shows, where a trial proves that this works."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from whyrl._core.errors import brief
from whyrl._core.layout import Layout
from whyrl._core.records import Episode
from whyrl._core.sim import rng
from whyrl._core.sim.engines import engine_of
from whyrl._core.sim.simulator import StepCounter

_TRIALS = 6
_STEPS_A_TRIAL = 3
_LATEST_TRIAL = 30
_TOLERANCE = 1e-3  # An observation is rounded, and lacks a contact solver's warm start.


@dataclass(frozen=True, eq=False)
class Place:
    observation: Any

    def apply(self, env: gym.Env) -> Any:
        """Returns the observation."""
        engine_of(env).place(env, np.array(self.observation))
        return self.observation


def placing_fault(env: gym.Env, probes: Sequence[Episode], step_counter: StepCounter) -> str | None:
    """Why `Place` cannot be trusted here. A placed state must go on as it did where an episode reached it."""
    layout = Layout.of(env.observation_space)
    actions = Layout.of(env.action_space)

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
            return "put into a state that an episode had reached, it continued differently"
    return None
