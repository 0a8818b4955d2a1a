"""Finds an environment's random generators, so that they can be reseeded."""

import functools
import types
from typing import Any

import gymnasium as gym
import numpy as np

from whyrl._core.errors import InputError, brief
from whyrl._core.generators import is_generator, position_of, seed_generator
from whyrl._core.references import Entries, data_in, is_users, walk
from whyrl._core.seeds import derive

_PLAIN = {int, float, bool, str, type(None), np.ndarray}  # Most fields are, and every rollout searches them all.
_STOCK_TASKS = ("gymnasium.envs.box2d.", "gymnasium.envs.mujoco.")


def layers(env: gym.Env) -> list[Any]:
    """The outermost wrapper first, the bare environment last."""
    return [env, *layers(env.env)] if isinstance(env, gym.Wrapper) else [env]


def generators(env: gym.Env) -> dict[str, Any]:
    """Those among its fields, by the path to each, which is the same in every instance."""
    paths: dict[int, tuple[str, Any]] = {}
    for reference in walk(layers(env)[::-1], _state_in):
        if is_generator(reference.value):
            paths.setdefault(id(reference.value), (str(reference.path), reference.value))
    return dict(paths.values())


def _state_in(holder: Any) -> Entries:
    if isinstance(holder, gym.envs.registration.EnvSpec):
        return ()
    entries = [entry for entry in data_in(holder) if type(entry[1]) not in _PLAIN]
    if type(holder).__module__.startswith(_STOCK_TASKS):  # They hold many objects of their engines, and none draws.
        return [(name, value) for name, value in entries if _may_draw(value)]
    return entries


def _may_draw(value: Any) -> bool:
    is_callback = isinstance(value, types.MethodType | types.BuiltinMethodType | functools.partial)
    return is_callback or is_generator(value) or isinstance(value, gym.Space) or is_users(type(value))


def reseed(env: gym.Env, key: int) -> list[Any]:
    """The main generator is seeded by `key`. Returns the new `fingerprint`."""
    main = getattr(env.unwrapped, "_np_random", None)
    found = generators(env)
    for path, generator in found.items():
        seed_generator(generator, key if generator is main else int(derive(key, path)[0]))
    return list(map(position_of, found.values()))


def resample_hidden(env: gym.Env, key: int) -> bool:
    """Has every layer that can redraw what the agent cannot know do so. Returns whether any drew."""
    if not (methods := resampling_methods(env)):
        return False
    generator = np.random.default_rng(derive(key, "hidden"))
    before = position_of(generator)
    for method in methods:
        try:
            method(generator)
        except Exception as error:
            raise InputError(
                f"The environment's resample_hidden failed ({brief(error)}). It must take a NumPy generator, "
                "and use it to resample what the agent cannot know."
            ) from error
    return position_of(generator) != before


def resampling_methods(env: gym.Env) -> list[Any]:
    return [method for layer in layers(env) if callable(method := getattr(layer, "resample_hidden", None))]


def redraw(env: gym.Env, key: int) -> list[Any] | None:
    """New randomness and new hidden state. Returns the `fingerprint`, or None if that has drawn already."""
    reseeded = reseed(env, key)
    return None if resample_hidden(env, key) else reseeded


def fingerprint(env: gym.Env) -> list[Any]:
    """Changes whenever the environment draws from one of its own generators."""
    return list(map(position_of, generators(env).values()))
