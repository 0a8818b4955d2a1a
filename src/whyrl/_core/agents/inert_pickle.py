"""Reads a pickle as plain data. No name in the file is imported, and nothing in it is called."""

import io
import itertools
import pickle
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, ClassVar

import numpy as np

_MOST_VALUES = 1_000_000


class Inert:
    """Stands in for any object, and remembers how the pickle would have built it."""

    path: ClassVar[str] = ""
    arguments: tuple[Any, ...]
    state: Any
    items: list[Any]

    def __new__(cls, *arguments: Any, **_: Any) -> "Inert":
        self = super().__new__(cls)
        self.arguments = arguments
        self.state = {}
        self.items = []
        return self

    def __call__(self, *arguments: Any) -> "Inert":
        return Inert(*arguments)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.items.append((key, value))

    def extend(self, values: list[Any]) -> None:
        self.items.extend(values)


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return lambda pairs=(): OrderedDict(pairs)
        return type("Inert", (Inert,), {"path": f"{module}.{name}"})


def loads(data: bytes) -> Any:
    return _Unpickler(io.BytesIO(data)).load()


def path_of(value: Any) -> str:
    """The dotted name of a pickled class, or of a pickled object's class; empty for plain data."""
    return getattr(value, "path", "")


def to_dtype(value: Inert) -> np.dtype:
    dtype = np.dtype(str(value.arguments[0]))
    if dtype.kind not in "biuf":
        raise ValueError(f"an array of {dtype} is not numeric")
    return dtype.newbyteorder(value.state[1])


def to_array(value: Any) -> np.ndarray:
    """A pickled NumPy array or scalar, rebuilt from its bytes; or a plain number."""
    constructor = path_of(value).rpartition(".")[2]
    if constructor == "_reconstruct":
        _, shape, dtype, fortran, data = value.state
        return np.frombuffer(data, to_dtype(dtype)).reshape(shape, order="F" if fortran else "C").copy()
    if constructor == "_frombuffer":
        data, dtype, shape, order, *axes = value.arguments
        if order == "K":  # A transposed array is stored in the order of its memory.
            return np.frombuffer(data, to_dtype(dtype)).reshape(shape).transpose(*axes).copy()
        return np.frombuffer(data, to_dtype(dtype)).reshape(shape, order=order).copy()
    if constructor == "scalar":
        dtype, data = value.arguments
        return np.frombuffer(data, to_dtype(dtype)).reshape(())
    if isinstance(value, int | float | np.ndarray):
        return np.array(value)
    raise ValueError(f"expected numbers, found {path_of(value) or type(value).__name__}")


def plain(value: Any) -> Any:
    """With Python's own numbers, text and lists in the place of NumPy's, at any depth. Other objects stay inert."""
    return _plain(value, itertools.count())


def _plain(value: Any, visits: Iterator[int]) -> Any:
    if next(visits) > _MOST_VALUES:  # A small file can refer to one list many times over.
        raise ValueError(f"a setting holds over {_MOST_VALUES:,} values")
    if isinstance(value, dict):
        return {key: _plain(part, visits) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_plain(part, visits) for part in value)
    if not path_of(value).startswith("numpy.") or isinstance(value, type):
        return value
    if path_of(value).endswith(".scalar") and str(value.arguments[0].arguments[0]).startswith("U"):
        return value.arguments[1].decode("utf-32-le")
    try:
        return to_array(value).tolist()
    except ValueError:
        return value


def by_key(observations: Any) -> dict[str, np.ndarray]:
    """A pickled batch of observations. The key of a plain one is "", and what is not numeric is left out."""
    arrays = {}
    for key, value in observations.items() if isinstance(observations, dict) else [("", observations)]:
        with suppress(ValueError):
            if (array := to_array(value)).size and array.ndim:
                arrays[key] = array
    return arrays
