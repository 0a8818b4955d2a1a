"""Two ways to restore any Gymnasium environment: copy it, or replay it from its seed."""

from typing import Any

import gymnasium as gym
import numpy as np

from whyrl._core.errors import InputError
from whyrl._core.layout import Layout
from whyrl._core.sim.copying import deep_copy
from whyrl._core.sim.gym_lanes import Lane, Reseed
from whyrl._core.sim.placing import Place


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
        shown = lane.env.reset(seed=lane.seed)[0]
        steps = 0
        for event in lane.events:
            if isinstance(event, Reseed):
                event.apply(lane.env)
            elif isinstance(event, Place):
                shown = event.apply(lane.env)
            else:
                shown = lane.env.step(event.copy() if isinstance(event, np.ndarray) else event)[0]
                steps += 1
        if not np.array_equal(self._layout.stack([shown]), observation):
            raise Diverged(lane.seed, steps)
        return steps


class Refusal:
    """Where no way is exact. A deeper check or an audit may find that after a method has been told otherwise."""

    replays = False

    def __init__(self, reason: str) -> None:
        self._message = (
            f"This must restore earlier states, and the environment cannot be restored exactly ({reason}). "
            "Make reset(seed) repeat its episodes, or use explain with the method statemask, which only steps forward."
        )

    def save(self, lane: Lane) -> Any:
        raise InputError(self._message)

    def load(self, saved: Any, lane: Lane, observation: np.ndarray) -> int:
        raise InputError(self._message)


class Diverged(InputError):
    def __init__(self, seed: int, step: int) -> None:
        super().__init__(
            f"A replay of the episode with seed {seed} had diverged by step {step}, though the self-check passed. "
            "The environment has rare randomness or state that reset(seed) does not set: draw it from self.np_random."
        )
