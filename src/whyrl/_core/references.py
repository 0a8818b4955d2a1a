"""Follows what the user's objects and functions refer to, to find where they keep their state."""

import functools
import sys
import types
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

NUMBERS_AND_TEXT = (int, float, complex, str, bytes, type(None), np.generic)
ABSENT = ...  # The value of a reference that does not exist at present.

_LEAVES = (*NUMBERS_AND_TEXT, np.ndarray)
_CODE = (type, types.FunctionType, types.ModuleType)
_LIBRARIES = sys.stdlib_module_names - {"__main__"} | {
    *("whyrl", "gymnasium", "stable_baselines3", "sb3_contrib", "pettingzoo", "mujoco", "Box2D", "highway_env"),
    *("numpy", "scipy", "pandas", "torch", "jax", "sklearn", "matplotlib", "pygame"),
}
_LONGEST_MIXED = 32  # A longer collection that starts with numbers is data, such as a transition table.
_MOST_OBJECTS = 2000

Entries = Iterable[tuple[Any, Any]]


class Reference(NamedTuple):
    """`holder` has `value` under `key`. `path` holds the keys that lead there from the root."""

    path: tuple[Any, ...]
    holder: Any
    value: Any

    @property
    def key(self) -> Any:
        return self.path[-1]


def walk(roots: Iterable[Any], entries: Callable[[Any], Entries]) -> Iterator[Reference]:
    """The nearest first. Each object is entered once, and the first key of a path is the root's position."""
    queue: deque[tuple[tuple[Any, ...], Any]] = deque(((position,), root) for position, root in enumerate(roots))
    seen = {id(root): root for _, root in queue}
    while queue:
        path, holder = queue.popleft()
        for key, value in entries(holder):
            if not isinstance(value, _LEAVES) and id(value) not in seen and len(seen) < _MOST_OBJECTS:
                seen[id(value)] = value
                queue.append(((*path, key), value))
            yield Reference((*path, key), holder, value)


def data_in(holder: Any) -> Entries:
    """What a copy of `holder` would copy too."""
    if isinstance(holder, dict):
        return holder.items() if _may_hold_objects(holder.values()) else ()
    if isinstance(holder, list | tuple | deque):
        return enumerate(holder) if _may_hold_objects(holder) else ()
    if isinstance(holder, types.MethodType | types.BuiltinMethodType):  # Such as `self.draw = rng.normal`.
        return [("__self__", holder.__self__)]
    if isinstance(holder, functools.partial):
        return [("func", holder.func), ("args", holder.args), ("keywords", holder.keywords)]
    if isinstance(holder, types.GeneratorType):
        return holder.gi_frame.f_locals.items() if holder.gi_frame else ()
    if isinstance(holder, _CODE):
        return ()
    fields = getattr(holder, "__dict__", {}).items()
    slots = _slots(type(holder))  # type: ignore[arg-type]
    return [*fields, *((name, getattr(holder, name)) for name in slots if hasattr(holder, name))] if slots else fields


def data_and_code_in(holder: Any) -> Entries:
    """Also what all copies share: the user's classes and modules, and the variables that their functions name."""
    if isinstance(holder, _CODE):
        return _in_code(holder) if is_users(holder) else ()
    if isinstance(holder, types.MethodType | staticmethod | classmethod):
        return [*data_in(holder), ("__func__", holder.__func__)]
    if isinstance(holder, property):
        return [("fget", holder.fget)]
    return [*data_in(holder), ("__class__", type(holder))] if is_users(type(holder)) else data_in(holder)


def is_users(code: Any) -> bool:
    """Of a class, a function or a module: whether it comes from outside the libraries that whyrl knows."""
    module = code.__name__ if isinstance(code, types.ModuleType) else getattr(code, "__module__", "builtins")
    return str(module).partition(".")[0] not in _LIBRARIES


@functools.cache
def names_in(code: types.CodeType) -> tuple[str, ...]:
    """The globals, attributes and enclosed variables that it mentions."""
    inner = (name for own in code.co_consts if isinstance(own, types.CodeType) for name in names_in(own))
    return tuple(dict.fromkeys([*code.co_names, *code.co_freevars, *inner]))


def look_up(holder: Any, key: Any) -> Any:
    """What `data_and_code_in` gives under that key, or ABSENT."""
    try:
        if isinstance(holder, types.FunctionType):
            return _variables(holder, key)[key] if (cell := _cell(holder, key)) is None else cell.cell_contents
        if isinstance(holder, dict | list | tuple | deque):
            return holder[key] if not isinstance(holder, dict) or key in holder else ABSENT
        fields = getattr(holder, "__dict__", {})
        is_inherited = key not in fields and not hasattr(getattr(type(holder), key, None), "__set__")
        return ABSENT if is_inherited else fields[key] if key in fields else getattr(holder, key)
    except (LookupError, AttributeError, ValueError):
        return ABSENT


def assign(holder: Any, key: Any, value: Any) -> None:
    """The opposite of `look_up`. It bypasses an object's own `__setattr__`."""
    if isinstance(holder, types.FunctionType) and (cell := _cell(holder, key)) is not None:
        holder = cell
        key = "cell_contents"
    elif isinstance(holder, functools.partial):
        parts = dict(data_in(holder)) | {key: value}
        holder.__setstate__((*parts.values(), vars(holder)))  # type: ignore[attr-defined]
        return
    elif isinstance(holder, types.FunctionType) and not key.startswith("__"):
        holder = _variables(holder, key)
    elif not isinstance(holder, dict | list | deque | type | types.FunctionType) and key not in _slots(type(holder)):  # type: ignore[arg-type]
        holder = vars(holder)
    is_collection = isinstance(holder, dict | list | deque)
    if value is ABSENT:
        with suppress(LookupError, AttributeError):
            holder.__delitem__(key) if is_collection else delattr(holder, key)
    elif is_collection:
        holder[key] = value
    else:
        setattr(holder, key, value)


def _in_code(code: Any) -> Entries:
    if isinstance(code, types.FunctionType):
        named = dict.fromkeys([*names_in(code.__code__), "__defaults__", "__kwdefaults__"])
        found = [(name, look_up(code, name)) for name in named]
        return [("__dict__", vars(code)), *((name, value) for name, value in found if value is not ABSENT)]
    own = [(name, value) for name, value in vars(code).items() if callable(value) or not name.startswith("__")]
    return [*own, ("__bases__", code.__bases__)] if isinstance(code, type) else own


def _cell(function: types.FunctionType, name: str) -> types.CellType | None:
    enclosed = function.__code__.co_freevars
    return function.__closure__[enclosed.index(name)] if function.__closure__ and name in enclosed else None


def _variables(function: types.FunctionType, name: str) -> dict[str, Any]:
    if name in ("__defaults__", "__kwdefaults__", "__dict__"):
        return {name: getattr(function, name)}
    return function.__globals__


def _may_hold_objects(values: Any) -> bool:
    if len(values) <= _LONGEST_MIXED:
        return True
    return not isinstance(next(iter(values)), (*_LEAVES, dict, list, tuple))


@functools.cache
def _slots(kind: type) -> list[str]:
    fields = (pair for base in kind.__mro__ if is_users(base) for pair in vars(base).items())
    return [name for name, value in fields if isinstance(value, types.MemberDescriptorType)]
