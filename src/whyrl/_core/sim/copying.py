"""Deep copies of an environment, and what they cost or lose."""

import copy
import tracemalloc
import types
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from whyrl._core.errors import InputError
from whyrl._core.references import Entries, data_and_code_in, data_in, walk
from whyrl._core.sim import rng


def deep_copy(env: gym.Env) -> gym.Env:
    # Specs are descriptions, and slow to copy.
    specs = [vars(layer).get(name) for layer in rng.layers(env) for name in ("spec", "_cached_spec")]
    return copy.deepcopy(env, {id(spec): spec for spec in specs})


def reads_itself(env: gym.Env) -> str | None:
    """The name under which one of its functions refers to the environment itself, or to one of its generators.

    A function is never copied, so a reward lambda that reads `env.unwrapped` reads the original in every copy.
    """
    stack = rng.layers(env)
    own = set(map(id, [*stack, *rng.generators(env).values()]))

    def entries(holder: Any) -> Entries:
        is_spec = isinstance(holder, gym.envs.registration.EnvSpec)
        return () if is_spec else data_in(holder)

    functions = [found.value for found in walk(stack, entries) if isinstance(found.value, types.FunctionType)]
    reached = walk(functions, lambda holder: () if isinstance(holder, type) else data_and_code_in(holder))
    return next((str(found.path[1]) for found in reached if id(found.value) in own), None)


def handle_in(env: gym.Env) -> str | None:
    """The class of a handle, such as PyBullet's client, whose copy closes the original when it is collected."""

    def is_rebuilt(value: Any) -> bool:
        return hasattr(type(value), "__deepcopy__") or hasattr(type(value), "__setstate__")

    def entries(holder: Any) -> Entries:
        return () if is_rebuilt(holder) or isinstance(holder, gym.envs.registration.EnvSpec) else data_in(holder)

    stack = rng.layers(env)
    for value in (*stack, *(found.value for found in walk(stack, entries))):
        if isinstance(getattr(type(value), "__del__", None), types.FunctionType) and not is_rebuilt(value):
            return type(value).__name__
    return None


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


def cloner(env: gym.Env) -> Callable[[], gym.Env]:
    """Many environments copy by calling their constructor again, which would undo a parameter set since."""
    if handle := handle_in(env):
        raise InputError(f"A copy of the environment would close its {handle}. Pass env as an id or a factory.")
    plain = int | float | str | np.ndarray | np.generic
    kept = [
        {name: value for name, value in vars(layer).items() if isinstance(value, plain)} for layer in rng.layers(env)
    ]
    return partial(_copy_with, env, kept)


def _copy_with(env: gym.Env, kept: list[dict[str, Any]]) -> gym.Env:
    twin = deep_copy(env)
    for layer, own in zip(rng.layers(twin), kept, strict=True):
        vars(layer).update(copy.deepcopy(own))
    return twin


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
