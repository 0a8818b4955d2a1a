"""Copies the Python fields of an environment and its wrappers, around an engine that cannot be copied."""

import copy
from collections import deque
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from whyrl._core.sim.rng import layers

_NOT_STATE = {
    *("spec", "_cached_spec", "_saved_kwargs", "_ezpickle_args", "_ezpickle_kwargs", "metadata"),
    *("observation_space", "_observation_space", "observation_names"),
}
_PLAIN = {int, float, bool, str, type(None)}


class _Anchor:
    """Stands for a lane's own engine or one of its layers, so that saved fields can go to another process."""


class Fields(NamedTuple):
    values: list[dict[str, Any]]  # By layer.
    anchors: list[Any]  # What the values refer to.

    @classmethod
    def of(cls, env: gym.Env, engine: list[Any]) -> "Fields":
        return cls.of_layers(layers(env), engine)

    @classmethod
    def of_layers(cls, stack: list[Any], engine: list[Any]) -> "Fields":
        live = cls([vars(layer) for layer in stack], [*engine, *stack])
        anchors = [_Anchor() for _ in live.anchors]
        return cls(live._moved_to(anchors), anchors)

    def put(self, stack: list[Any], engine: list[Any]) -> None:
        """Into these layers, which run on that engine."""
        for layer, own in zip(stack, self._moved_to([*engine, *stack]), strict=True):
            layer.__dict__ = own

    def _moved_to(self, anchors: list[Any]) -> list[dict[str, Any]]:
        memo = {id(old): new for old, new in zip(self.anchors, anchors, strict=True)}
        memo |= {id(value): value for layer in self.values for name, value in layer.items() if name in _NOT_STATE}
        # Most fields are plain numbers, and asking `deepcopy` about each would take most of a restore's time.
        return [
            {name: value if type(value) in _PLAIN else copy.deepcopy(value, memo) for name, value in layer.items()}
            for layer in self.values
        ]


def twin(kinds: list[type], own: Fields, engine: list[Any]) -> gym.Env:
    """A second instance, made without its constructor."""
    stack: list[Any] = [object.__new__(kind) for kind in kinds]
    own.put(stack, engine)
    return stack[0]


def blueprint(env: gym.Env, engine: list[Any]) -> tuple[list[type], Fields]:
    """What `twin` needs beside a new engine."""
    return list(map(type, layers(env))), Fields.of(env, engine)


def array_bytes(env: gym.Env) -> int:
    """Of the arrays among the fields, such as stacked frames, which are most of a saved state."""
    values = [value for layer in layers(env) for value in vars(layer).values()]
    values += [entry for value in values if isinstance(value, list | tuple | deque) for entry in value]
    return sum(value.nbytes for value in values if isinstance(value, np.ndarray))
