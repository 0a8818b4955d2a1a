"""Random streams that are pure functions of their labels, so that no result depends on the order of work."""

import random
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

_GOLDEN = 0x9E3779B97F4A7C15
_MASK = 2**64 - 1
_FIRST = 0xBF58476D1CE4E5B9
_SECOND = 0x94D049BB133111EB


def _mix(x: Any) -> Any:
    """The SplitMix64 finaliser, of an unsigned array that it may overwrite or of a Python integer."""
    for shift, factor in ((30, _FIRST), (27, _SECOND)):
        x ^= x >> shift
        x *= factor
        if isinstance(x, int):
            x &= _MASK
    return x ^ (x >> 31)


def derive(*labels: str | ArrayLike) -> np.ndarray:
    """64-bit keys, at least one-dimensional, from words, whole numbers and arrays that broadcast together."""
    keys: Any = 0  # A Python integer while there is one key: NumPy takes several times as long over it.
    for label in labels:
        number: Any = zlib.crc32(label.encode()) if isinstance(label, str) else label
        if not isinstance(number, int):
            number = np.asarray(number).astype(np.uint64)
            number = number.item() if number.ndim <= 1 and number.size == 1 else number
        keys = keys + _GOLDEN & _MASK if isinstance(keys, int) else keys + _GOLDEN
        keys = _mix(keys ^ (number & _MASK if isinstance(number, int) else number))
    return np.array([keys], np.uint64) if isinstance(keys, int) else keys


def uniforms(keys: np.ndarray, width: int) -> np.ndarray:
    """`[len(keys), width]` numbers strictly between 0 and 1."""
    bits = _mix(keys[:, None] + np.arange(1, width + 1, dtype=np.uint64) * _GOLDEN)
    return ((bits >> np.uint64(12)) + 0.5) / 2.0**52


def generator(*labels: str | int) -> np.random.Generator:
    return np.random.default_rng(int(derive(*labels)[0]))


def private_episode_seeds(seed: int, purpose: str, count: int) -> list[int]:
    """Seeds for fitting and calibration: above any seed that a report may use, yet within a signed 32-bit integer."""
    keys = derive(seed, purpose, np.arange(count))
    return (keys % np.uint64(FIRST_PRIVATE_SEED) + np.uint64(FIRST_PRIVATE_SEED)).tolist()


FIRST_PRIVATE_SEED = 2**30


@contextmanager
def seeded_globals(*labels: str | int) -> Iterator[None]:
    """Seed the process-wide generators for a while, then hand the caller's states back."""
    import torch

    seed = int(derive(*labels)[0] % np.uint64(2**32))
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    torch_state = torch.get_rng_state()
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        torch.set_rng_state(torch_state)
