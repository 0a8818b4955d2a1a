"""Two ways to restore any Gymnasium environment: copy it, or replay it from its seed."""

import copy
import tracemalloc
import types
from collections import deque
from typing import Any

import gymnasium as gym
import numpy as np

from whyrl._core.errors import InputError
from whyrl._core.layout import Layout
from whyrl._core.sim import rng
from whyrl._core.sim.gym_lanes import Lane, Reseed
from whyrl._core.sim.placing import Place


def deep_copy(env: gym.Env) -> gym.Env:
    # Specs are descriptions, and slow to copy.
    specs = [vars(layer).get(name) for layer in rng.layers(env) for name in ("spec", "_cached_spec")]
    return copy.deepcopy(env, {id(spec): spec for spec in specs})


def sized_copy(env: gym.Env) -> tuple[gym.Env, int]:
    """A deep copy, and the bytes that it takes."""
    deep_copy(env)  # The first one also fills caches.
    traced = tracemalloc.is_tracing()
    tracemalloc.start()
    try:
        before, _ = tracemalloc.get_traced_memory()
        return deep_copy(env), tracemalloc.get_traced_memory()[0] - before
    finally:
        if not traced:
            tracemalloc.stop()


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
        shown, steps = lane.env.reset(seed=lane.seed)[0], 0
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


class Diverged(InputError):
    def __init__(self, seed: int, step: int) -> None:
        super().__init__(
            f"A replay of the episode with seed {seed} had diverged by step {step}, though the self-check passed. "
            "The environment has rare randomness or state that reset(seed) does not set: draw it from self.np_random."
        )


def lost_field(original: Any, duplicate: Any, depth: int = 4) -> str | None:
    """The name of a field that a copy has dropped or changed. This finds state that matters too rarely to show."""
    for name, value in vars(original).items():
        if name not in vars(duplicate) or not _same(value, vars(duplicate)[name], depth):
            return name
    return None


def _same(a: Any, b: Any, depth: int) -> bool:
    if a is b or depth == 0:
        return True
    if type(a) is not type(b):
        return False
    if isinstance(a, int | float | str | bytes | np.ndarray | np.generic | set):
        values = np.asarray(a)
        return np.array_equal(values, b, equal_nan=values.dtype.kind == "f")
    if isinstance(a, dict):
        return _same(list(a.values()), list(b.values()), depth)
    if isinstance(a, list | tuple | deque):
        return len(a) == len(b) and all(_same(x, y, depth - 1) for x, y in zip(a, b, strict=True))
    if isinstance(a, gym.Env | types.MethodType) or not hasattr(a, "__dict__"):
        return True
    return lost_field(a, b, depth - 1) is None
