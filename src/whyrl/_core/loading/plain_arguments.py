"""The arguments of `load` as plain data, from which a page can write a command line."""

import json
import os
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from whyrl._core.loading.conditions import Conditions

_RECORDED_ELSEWHERE = {"log", *(field.name for field in fields(Conditions))}


def plain_arguments(arguments: Mapping[str, Any]) -> dict[str, Any] | None:
    """Those that were given. None if any is an object that no flag can name."""
    given = {
        name: os.fspath(value) if isinstance(value, os.PathLike) else value
        for name, value in arguments.items()
        if name not in _RECORDED_ELSEWHERE and value is not None and value is not False
    }
    return given if all(_has_flag(name, value) for name, value in given.items()) else None


def _has_flag(name: str, value: Any) -> bool:
    if name == "env_kwargs":
        try:
            return bool(json.loads(json.dumps(value, allow_nan=False)) == value)
        except (TypeError, ValueError):
            return False
    if name in ("parts", "signals") and isinstance(value, list):
        return all(isinstance(key, str) and "," not in key for key in value)
    return isinstance(value, str | int)
