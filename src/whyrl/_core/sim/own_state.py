"""Restores a simulator through its own `clone_state()` and `restore_state(state)`."""

import copy
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from whyrl._core.errors import InputError, brief
from whyrl._core.generators import set_state, state_of
from whyrl._core.references import is_users
from whyrl._core.sim import rng
from whyrl._core.sim.fields import Fields
from whyrl._core.sim.gym_lanes import Lane

METHODS = ("clone_state", "restore_state")


def missing_methods(env: gym.Env) -> list[str]:
    """Of the layer that has the most of the two."""
    by_layer = ([name for name in METHODS if not callable(getattr(layer, name, None))] for layer in rng.layers(env))
    return min(by_layer, key=len)


class _Layers(NamedTuple):
    owner: Any  # Of the two methods.
    wrappers: list[Any]  # That its methods cannot be expected to know of, such as the time limit.
    others: list[Any]

    @classmethod
    def of(cls, env: gym.Env) -> "_Layers":
        stack = rng.layers(env)
        depth = next(i for i, layer in enumerate(stack) if all(hasattr(layer, name) for name in METHODS))
        wrappers = stack[:depth] + [layer for layer in stack[depth + 1 : -1] if not is_users(type(layer))]
        return cls(stack[depth], wrappers, [layer for layer in stack if layer not in wrappers])


class Saved(NamedTuple):
    """What the simulator gave is never copied, since it may be a handle."""

    state: Any
    wrappers: Fields
    generators: dict[str, Any]  # Their states, which the simulator may have left out.

    @classmethod
    def of(cls, env: gym.Env) -> "Saved":
        layers = _Layers.of(env)
        generators = {path: state_of(generator) for path, generator in rng.generators(env).items()}
        return cls(_call(layers.owner, "clone_state"), Fields.of_layers(layers.wrappers, layers.others), generators)

    def put(self, env: gym.Env) -> None:
        layers = _Layers.of(env)
        self.wrappers.put(layers.wrappers, layers.others)
        _call(layers.owner, "restore_state", self.state)
        for path, generator in rng.generators(env).items():
            if path in self.generators:
                set_state(generator, self.generators[path])


def _call(owner: Any, name: str, *arguments: Any) -> Any:
    try:
        return getattr(owner, name)(*arguments)
    except Exception as error:
        raise InputError(
            f"The environment's {name} failed ({brief(error)}). restore_state must take what clone_state returned, "
            "any number of times and after any other episode."
        ) from error


class OwnState:
    replays = False

    def save(self, lane: Lane) -> Saved:
        return Saved.of(lane.env)

    def load(self, saved: Saved, lane: Lane, observation: np.ndarray) -> int:
        saved.put(lane.env)
        return 0


class _Starts:
    """Slots keep the search for generators out of the saved states."""

    __slots__ = ("by_seed",)

    def __init__(self) -> None:
        self.by_seed: dict[tuple[int | None, str], tuple[Saved, Any]] = {}

    def __deepcopy__(self, memo: dict[int, Any]) -> "_Starts":
        return self


class SavedStarts(gym.Wrapper):
    """For a simulator whose `reset(seed)` does not repeat. A seed's first start is saved, and later ones restore it."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self._starts = _Starts()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        starts = self._starts.by_seed
        key = seed, repr(options)
        if seed is not None and key in starts:
            starts[key][0].put(self.env)
        else:
            observation, info = self.env.reset(seed=seed, **({"options": options} if options else {}))
            starts[key] = Saved.of(self.env), (copy.deepcopy(observation), info)
        observation, info = starts[key][1]
        return copy.deepcopy(observation), copy.copy(info)
