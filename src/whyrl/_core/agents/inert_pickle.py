"""Reads a pickle as plain data. No name in the file is imported, and nothing in it is called."""

import io
import pickle
from collections import OrderedDict
from typing import Any, ClassVar

import numpy as np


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
        data, dtype, shape, order = value.arguments[:4]
        return np.frombuffer(data, to_dtype(dtype)).reshape(shape, order=order).copy()
    if constructor == "scalar":
        dtype, data = value.arguments
        return np.frombuffer(data, to_dtype(dtype)).reshape(())
    if isinstance(value, int | float):
        return np.array(value)
    raise ValueError(f"expected numbers, found {path_of(value) or type(value).__name__}")
