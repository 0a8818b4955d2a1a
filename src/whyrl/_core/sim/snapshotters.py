"""Two ways to restore any Gymnasium environment: copy it, or replay it from its seed."""

from typing import Any

import gymnasium as gym
import numpy as np

from whyrl._core.errors import InputError
from whyrl._core.layout import Layout
from whyrl._core.sim.copying import deep_copy
from whyrl._core.sim.gym_lanes import Lane
from whyrl._core.sim.traces import Diverged, Trace


class Copy:
    replays = False

    def save(self, lane: Lane) -> gym.Env:
        return deep_copy(lane.env)

    def load(self, saved: gym.Env, lane: Lane, observation: np.ndarray) -> int:
        lane.env = deep_copy(saved)
        return 0


class Replay:
    replays = True

    def __init__(self, layout: Layout) -> None:
        self._layout = layout

    def save(self, lane: Lane) -> tuple[int, list[Any], int]:
        # The list only grows, so all the states of an episode share it.
        return lane.seed, lane.events, len(lane.events)

    def load(self, saved: tuple[int, list[Any], int], lane: Lane, observation: np.ndarray) -> int:
        lane.seed, events, count = saved
        lane.events = events[:count]
        trace = Trace(lane.seed, events[:count])
        steps = 0
        for shown in trace.play(lane.env):
            steps += shown.reward is not None
        if not np.array_equal(self._layout.stack([shown.observation]), observation):
            raise Diverged(trace, f"a replay had diverged by step {steps}")
        return steps


class Refusal:
    """Where no way is exact. A deeper check or an audit may find that after a method has been told otherwise."""

    replays = False

    def __init__(self, reason: str) -> None:
        self._message = (
            f"This must restore earlier states, and the environment cannot be restored exactly ({reason}). "
            "Make reset(seed) repeat its episodes, give it a clone_state and a restore_state that hold all its state, "
            "or use explain with the method statemask, which needs no restores."
        )

    def save(self, lane: Lane) -> Any:
        raise InputError(self._message)

    def load(self, saved: Any, lane: Lane, observation: np.ndarray) -> int:
        raise InputError(self._message)
