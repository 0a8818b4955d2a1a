"""How the values of a Gymnasium space are held in a batch.

A batch is always one NumPy array with a row for each lane. Dict and Tuple spaces use a structured dtype,
so that indexing, stacking and storing work alike for every space.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np
from gymnasium import spaces
from numpy.lib.recfunctions import unstructured_to_structured

from whyrl._core.errors import InputError


@dataclass(frozen=True)
class Layout:
    kind: Literal["box", "discrete", "multi-discrete", "multi-binary", "dict", "tuple"]
    shape: tuple[int, ...] = ()
    dtype: str = field(default="int64", compare=False)
    sizes: tuple[int, ...] = ()  # Categories of each entry, in the discrete kinds.
    starts: tuple[int, ...] = ()
    parts: dict[str, "Layout"] = field(default_factory=dict)

    @classmethod
    def of(cls, space: spaces.Space) -> Self:
        if isinstance(space, spaces.Box):
            return cls("box", space.shape, str(space.dtype))
        if isinstance(space, spaces.Discrete):
            return cls("discrete", sizes=(int(space.n),), starts=(int(space.start),))
        if isinstance(space, spaces.MultiDiscrete):
            sizes = space.nvec.ravel().tolist()
            starts = space.start.ravel().tolist()
            return cls("multi-discrete", space.shape, sizes=tuple(sizes), starts=tuple(starts))
        if isinstance(space, spaces.MultiBinary):
            return cls("multi-binary", space.shape, "int8")
        if isinstance(space, spaces.Dict):
            if others := [key for key in space if not isinstance(key, str)]:
                raise InputError(f"The keys of a Dict space must be text, not {others[0]!r}. Rename them in a wrapper.")
            return cls("dict", parts={key: cls.of(part) for key, part in space.items()})
        if isinstance(space, spaces.Tuple):
            return cls("tuple", parts={str(i): cls.of(part) for i, part in enumerate(space)})
        raise InputError(
            f"{type(space).__name__} spaces are not supported. Wrap the environment so that it uses Gymnasium's "
            "Box, Discrete, MultiDiscrete or MultiBinary, or a Dict or Tuple of those."
        )

    def __str__(self) -> str:
        if self.parts:
            return f"{self.kind.title()}({', '.join(f'{key}: {part}' for key, part in self.parts.items())})"
        name = self.kind.title().replace("-", "")
        return f"{name}({', '.join(map(str, self.sizes))})" if self.sizes else f"{name}(shape {self.shape})"

    def stack(self, values: Sequence[Any] | np.ndarray, as_declared: bool = False) -> np.ndarray:
        """A new batch from single values. Raises ValueError, KeyError or TypeError if they do not fit.

        With `as_declared`, whole numbers in a Box of floats become floats.
        """
        if not self.parts:
            batch = np.array(values)
            if batch.shape[1:] != self.shape or batch.dtype.kind not in "biuf":
                raise ValueError(f"got shape {batch.shape[1:]} and dtype {batch.dtype}")
            return batch.astype(self.dtype) if as_declared and batch.dtype.kind != "f" else batch
        columns = {
            key: part.stack([value[key if self.kind == "dict" else i] for value in values], as_declared)
            for i, (key, part) in enumerate(self.parts.items())
        }
        batch = np.empty(len(values), [(key, column.dtype, column.shape[1:]) for key, column in columns.items()])
        for key, column in columns.items():
            batch[key] = column
        return batch

    def unstack(self, batch: np.ndarray) -> list[Any]:
        """Single values as an environment would give them, sharing no memory with the batch."""
        if self.parts:
            rows = zip(*(part.unstack(batch[key]) for key, part in self.parts.items()), strict=True)
            return [dict(zip(self.parts, row, strict=True)) if self.kind == "dict" else row for row in rows]
        return batch.tolist() if self.kind == "discrete" else list(batch.copy())

    def leaves(self, batch: np.ndarray, name: str = "") -> Iterator[tuple[str, "Layout", np.ndarray]]:
        if not self.parts:
            yield name, self, batch
        for key, part in self.parts.items():
            yield from part.leaves(batch[key], f"{name}.{key}" if name else key)

    def is_finite(self, batch: np.ndarray) -> bool:
        return all(leaf.dtype.kind != "f" or np.isfinite(leaf).all() for _, _, leaf in self.leaves(batch))

    def numbers(self, batch: np.ndarray) -> np.ndarray:
        """`[n, entries]`: every entry as it is, categories included."""
        return np.hstack([leaf.reshape(len(batch), -1) for _, _, leaf in self.leaves(batch)], dtype=np.float64)

    def from_numbers(self, rows: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """The inverse of `numbers`, for a batch of this dtype."""
        return unstructured_to_structured(rows, dtype) if self.parts else rows.reshape(-1, *self.shape).astype(dtype)

    @property
    def feature_count(self) -> int:
        if self.parts:
            return sum(part.feature_count for part in self.parts.values())
        return sum(self.sizes) if self.sizes else math.prod(self.shape)

    def features(self, batch: np.ndarray) -> np.ndarray:
        """`[n, feature_count]` float32 for a network, with categories one-hot."""
        if self.parts:
            return np.hstack([part.features(batch[key]) for key, part in self.parts.items()])
        flat = batch.reshape(len(batch), math.prod(self.shape))
        if not self.sizes:
            return flat.astype(np.float32)
        categories = flat.astype(np.int64) - self.starts
        if ((categories < 0) | (categories >= self.sizes)).any():
            raise InputError(f"An observation lies outside its space, {self}. Correct the space or the observation.")
        one_hot = np.zeros((len(batch), self.feature_count), np.float32)
        np.put_along_axis(one_hot, categories + np.cumsum((0, *self.sizes[:-1])), 1, axis=1)
        return one_hot


def distinct(observations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first row of each distinct observation, and which of those each row equals."""
    rows = np.ascontiguousarray(observations).reshape(len(observations), -1).view(np.uint8)
    _, firsts, groups = np.unique(rows.view(f"V{rows.shape[1]}").ravel(), return_index=True, return_inverse=True)
    return firsts, groups
