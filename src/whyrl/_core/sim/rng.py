"""Finds an environment's random generators, so that they can be reseeded."""

import random
import types
from collections import deque
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from whyrl._core.seeds import derive

Generator = np.random.Generator | np.random.RandomState | random.Random

_SEARCH_DEPTH = 4
_SEARCH_WIDTH = 32  # Longer collections are data, such as a transition table.
_NO_GENERATOR_INSIDE = (
    *(int, float, str, bytes, type(None), np.ndarray, np.generic, type, types.ModuleType, types.FunctionType),
    *(gym.envs.registration.EnvSpec, random.SystemRandom),
)


def layers(env: gym.Env) -> list[Any]:
    """The outermost wrapper first, the bare environment last."""
    return [env, *layers(env.env)] if isinstance(env, gym.Wrapper) else [env]


def generators(env: gym.Env) -> list[Generator]:
    found: list[Generator] = []
    queue = deque((layer, 0) for layer in layers(env))
    seen = {id(layer) for layer, _ in queue}
    while queue:
        holder, depth = queue.popleft()
        for value in _contents(holder):
            if isinstance(value, _NO_GENERATOR_INSIDE) or id(value) in seen:
                continue
            seen.add(id(value))
            if isinstance(value, Generator):
                found.append(value)
            elif depth + 1 < _SEARCH_DEPTH:
                queue.append((value, depth + 1))
    return found


def _contents(holder: Any) -> Any:
    if isinstance(holder, dict | list | tuple):
        values = holder.values() if isinstance(holder, dict) else holder
        return values if len(holder) <= _SEARCH_WIDTH else ()
    if isinstance(holder, types.MethodType | types.BuiltinMethodType):  # Such as `self.draw = rng.normal`.
        return (holder.__self__,)
    return getattr(holder, "__dict__", {}).values()


def reseed(env: gym.Env, key: int) -> list[Any]:
    """In place, since other objects may hold the same generators. The main one is seeded by `key`.

    Returns the new `fingerprint`.
    """
    main = getattr(env.unwrapped, "_np_random", None)
    for position, generator in enumerate(found := generators(env)):
        seed = key if generator is main else int(derive(key, position)[0])
        if isinstance(generator, np.random.Generator):
            generator.bit_generator.state = type(generator.bit_generator)(seed).state
        else:
            generator.seed(seed % 2**32)
    return list(map(_position, found))


def fingerprint(env: gym.Env) -> list[Any]:
    """Changes whenever the environment draws a random number."""
    return [_position(generator) for generator in generators(env)]


def global_fingerprint() -> tuple[Any, ...]:
    return _position(np.random), _position(random)


def _position(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return str(generator.bit_generator.state)
    if hasattr(generator, "getstate"):
        return generator.getstate()
    _, key, *rest = generator.get_state()
    return key.tobytes(), *rest


class PrivateGlobals(gym.Wrapper):
    """For an environment that draws from `random` or `np.random` directly: gives it copies of its own."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self._numpy = np.random.RandomState(0)
        self._python = random.Random(0)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self._numpy.seed(seed)
        self._python.seed(seed)
        return self._privately(lambda: self.env.reset(seed=seed))

    def step(self, action: Any) -> Any:
        return self._privately(lambda: self.env.step(action))

    def _privately(self, work: Callable[[], Any]) -> Any:
        numpy_state = np.random.get_state()
        python_state = random.getstate()
        np.random.set_state(self._numpy.get_state())
        random.setstate(self._python.getstate())
        try:
            return work()
        finally:
            self._numpy.set_state(np.random.get_state())
            self._python.setstate(random.getstate())
            np.random.set_state(numpy_state)
            random.setstate(python_state)


class SeedEverything(gym.Wrapper):
    """For an environment with a generator that `reset(seed)` leaves alone."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        # Gymnasium makes its generator on first use, and the others are told apart by their order.
        self.env.unwrapped.np_random = np.random.default_rng(seed)
        reseed(self.env, int(derive("reset", seed or 0)[0]))
        return self.env.reset(seed=seed)
