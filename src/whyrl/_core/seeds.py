"""Random streams that are pure functions of their labels, so that no result depends on the order of work."""

import random
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import ArrayLike

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def _mix(x: np.ndarray) -> np.ndarray:
    """The SplitMix64 finaliser."""
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


def derive(*labels: str | ArrayLike) -> np.ndarray:
    """64-bit keys, at least one-dimensional, from words, whole numbers and arrays that broadcast together."""
    keys = np.zeros(1, np.uint64)
    for label in labels:
        number = zlib.crc32(label.encode()) if isinstance(label, str) else label
        keys = _mix((keys + _GOLDEN) ^ np.asarray(number).astype(np.uint64))
    return keys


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
    python_state, numpy_state, torch_state = random.getstate(), np.random.get_state(), torch.get_rng_state()
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        torch.set_rng_state(torch_state)
