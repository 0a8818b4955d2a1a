"""Whether a stock environment, or a wrapper, still runs the code that it came with."""

import inspect
import sys
from pathlib import Path

import gymnasium as gym

from whyrl._core.sim.rng import layers

_KNOWN_PACKAGES = ("gymnasium.", "stable_baselines3.", "sb3_contrib.", "whyrl.")


def is_patched(kind: type) -> bool:
    """Whether a method of the class comes from outside its package. `functools.wraps` copies no code to hide that."""
    package = Path(inspect.getfile(sys.modules[kind.__module__.partition(".")[0]])).parent
    methods = (getattr(value, "fget", value) for base in kind.__mro__[:2] for value in vars(base).values())
    functions = (getattr(method, "__func__", method) for method in methods if callable(method))
    homes = (package, Path(gym.__file__).parent)
    return not all(
        inspect.isfunction(function) and any(map(Path(function.__code__.co_filename).is_relative_to, homes))
        for function in functions
    )


def has_users_step(env: gym.Env) -> bool:
    """Whether a wrapper has a `step` of its own, which may change actions and end episodes in any way."""
    return not all(type(layer).step.__module__.startswith(_KNOWN_PACKAGES) for layer in layers(env)[:-1])
