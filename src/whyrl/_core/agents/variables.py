"""The variables that an agent's own code can reach: which have changed since loading, and how to put them back."""

import copy
import itertools
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.vec_env import VecEnv

from whyrl._core.generators import is_generator, position_of
from whyrl._core.references import ABSENT, NUMBERS_AND_TEXT, Entries, assign, data_and_code_in, look_up, walk

Path = tuple[Any, ...]

_COLLECTIONS = (list, tuple, deque, set, dict)
_LARGEST = 20_000  # In `_size`. Anything larger is taken for weights or a table, and never copied.
_NUMBERS_PER_SIZE = 100  # An array is so much quicker to compare than a list.
_SAMPLED = 8  # Entries of a collection, to tell whether it holds plain data.


class Variables:
    def __init__(self, root: Any) -> None:
        self._root = root
        self._holders: dict[Path, Any] = {(0,): root}
        self._loaded: dict[Path, Any] = {}  # A copy of plain data, and anything else itself.
        self._positions: dict[Path, Any] = {}  # Of the generators.
        self.size = 0  # In proportion to the time that `changed` takes.
        entered = {id(root)}
        for path, _, value in walk([root], _entries):
            size = _size(value) if _is_plain(value) else 1
            self.size += size if size <= _LARGEST else 1
            self._loaded[path] = copy.deepcopy(value) if _is_plain(value) and size <= _LARGEST else value
            if is_generator(value):
                self._positions[path] = position_of(value)
            elif not _is_plain(value) and id(value) not in entered:
                entered.add(id(value))
                self._holders[path] = value

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process has its own modules, so it looks again."""
        return Variables, (self._root,)

    def changed(self) -> set[Path]:
        found = set()
        for place, holder in self._holders.items():
            for key, value in () if isinstance(holder, tuple) else _entries(holder):
                path = (*place, key)
                if path in self._positions and is_generator(value):
                    is_same = position_of(value) == self._positions[path]
                else:
                    is_same = _same(value, self._loaded.get(path, ABSENT))
                if not is_same:
                    found.add(path)
        return found

    def knows(self, path: Path) -> bool:
        return path[:-1] in self._holders

    def holder(self, path: Path) -> Any:
        return self._holders[path[:-1]]

    def value(self, path: Path) -> Any:
        return look_up(self.holder(path), path[-1])

    def as_loaded(self, paths: Collection[Path]) -> dict[Path, Any]:
        return {path: self._loaded.get(path, ABSENT) for path in paths}

    @contextmanager
    def set_to(self, values: Mapping[Path, Any]) -> Iterator[None]:
        """To copies of these values, for a while."""
        before = {path: self.value(path) for path in values}
        copies: dict[int, Any] = {}
        try:
            for path, value in values.items():
                own = value if isinstance(value, NUMBERS_AND_TEXT) else copy.deepcopy(value, copies)
                assign(self.holder(path), path[-1], own)
            yield
        finally:
            for path, value in before.items():
                assign(self.holder(path), path[-1], value)


def _entries(holder: Any) -> Entries:
    if isinstance(holder, gym.Env | VecEnv):  # Its state is not the agent's, but an agent may sample its actions.
        return [("action_space", holder.action_space)]
    if _is_plain(holder) or is_generator(holder):
        return ()
    entries = data_and_code_in(holder)
    if isinstance(holder, torch.nn.Module):
        return [(name, value) for name, value in entries if "_hook" not in name and name != "_parameters"]
    return entries


def _is_plain(value: Any) -> bool:
    if isinstance(value, _COLLECTIONS):
        return all(map(_is_plain, itertools.islice(_values(value), _SAMPLED)))
    if isinstance(value, torch.Tensor):
        return value.is_leaf
    return isinstance(value, (*NUMBERS_AND_TEXT, np.ndarray))


def _values(collection: Any) -> Any:
    return collection.values() if isinstance(collection, dict) else collection


def _size(value: Any) -> int:
    if isinstance(value, _COLLECTIONS):
        return 1 + (len(value) if len(value) > _LARGEST else sum(map(_size, _values(value))))
    return 1 + int(np.prod(getattr(value, "shape", ()))) // _NUMBERS_PER_SIZE


def _same(now: Any, loaded: Any) -> bool:
    if now is loaded:
        return True
    if type(now) is not type(loaded):
        return False
    if isinstance(now, torch.Tensor):
        return torch.equal(now, loaded)
    if isinstance(now, np.ndarray):
        return now.shape == loaded.shape and (now.dtype == object or now.tobytes() == loaded.tobytes())
    if isinstance(now, dict):
        return now.keys() == loaded.keys() and all(_same(own, loaded[key]) for key, own in now.items())
    if isinstance(now, list | tuple | deque):
        return len(now) == len(loaded) and all(map(_same, now, loaded))
    return isinstance(now, (*NUMBERS_AND_TEXT, set)) and bool(now == loaded)
