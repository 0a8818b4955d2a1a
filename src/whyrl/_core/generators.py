"""One way to read, set and seed the random generators of NumPy, PyTorch and Python."""

import functools
import random
from typing import Any

import numpy as np
import torch

Generator = np.random.Generator | np.random.RandomState | random.Random | torch.Generator

# The two modules have the methods of their own generators.
GLOBAL_GENERATORS: dict[str, Any] = {"numpy": np.random, "python": random, "torch": torch.default_generator}


def is_generator(value: Any) -> bool:
    return _is_generator_class(type(value))  # type: ignore[arg-type]


@functools.lru_cache(1024)
def _is_generator_class(kind: type) -> bool:
    """Cached, since every rollout asks about each field of its environment."""
    return issubclass(kind, Generator) and not issubclass(kind, random.SystemRandom)


def state_of(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.getstate() if hasattr(generator, "getstate") else generator.get_state()


def set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif hasattr(generator, "setstate"):
        generator.setstate(state)
    else:
        generator.set_state(state)


def seed_generator(generator: Any, seed: int) -> None:
    """In place, since other objects may hold it too."""
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(seed).state
    elif isinstance(generator, torch.Generator):
        generator.manual_seed(seed % 2**32)
    else:
        generator.seed(seed % 2**32)


def position_of(generator: Any) -> Any:
    """It can be compared, and changes with every draw."""
    state = state_of(generator)
    if isinstance(state, torch.Tensor):
        return state.numpy().tobytes()
    if isinstance(state, dict):
        return str(state)
    return state if hasattr(generator, "getstate") else (state[1].tobytes(), *state[2:])


def global_positions() -> list[Any]:
    return [position_of(generator) for generator in GLOBAL_GENERATORS.values()]
