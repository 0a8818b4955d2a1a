"""Reads RL Zoo's `args.yml` and `config.yml` as data."""

import re
from pathlib import Path
from typing import Any

import yaml

from whyrl._core.agents.agent import Origin
from whyrl._core.storage import read_limited, reading

MAX_SETTINGS_BYTES = 2**20


class _Loader(yaml.SafeLoader):
    """Knows the two Python tags that the Zoo needs. Any other reads as None."""


def _ordered_dict(loader: _Loader, node: Any) -> dict[str, Any]:
    arguments = loader.construct_sequence(node, deep=True)
    return dict(arguments[0]) if arguments else {}


def _tuple(loader: _Loader, node: Any) -> tuple[Any, ...]:
    return tuple(loader.construct_sequence(node))


_Loader.add_constructor("tag:yaml.org,2002:python/object/apply:collections.OrderedDict", _ordered_dict)
_Loader.add_constructor("tag:yaml.org,2002:python/tuple", _tuple)
_Loader.add_multi_constructor("tag:yaml.org,2002:python/", lambda *_: None)


def read_settings(folder: Path, origin: Origin) -> None:
    """Add what the folder records to `origin`."""
    if (path := folder / "config.yml").is_file():
        with reading(path, "an RL Zoo settings file"):
            config = _mapping(path)
            origin.wrappers = _wrappers(config.get("env_wrapper")) + _wrappers(config.get("vec_env_wrapper"))
            origin.frame_stack = max(int(config.get("frame_stack") or 1), 1)
            origin.env_kwargs = dict(config.get("env_kwargs") or {})
            origin.trained_normalized = _normalizes_observations(config.get("normalize"))
    if (path := folder / "args.yml").is_file():
        with reading(path, "an RL Zoo settings file"):
            arguments = _mapping(path)
            origin.env_id = arguments["env"].strip()
            origin.env_kwargs |= arguments.get("env_kwargs") or {}


def _mapping(path: Path) -> dict[str, Any]:
    return dict(yaml.load(read_limited(path, MAX_SETTINGS_BYTES), _Loader))


def _wrappers(setting: Any) -> list[tuple[str, dict[str, Any]]]:
    """The setting is a name, `{name: arguments}`, or a list of those."""
    wrappers = []
    for entry in setting if isinstance(setting, list) else [setting] if setting else []:
        [(name, arguments)] = entry.items() if isinstance(entry, dict) else [(entry, None)]
        wrappers.append((name.strip(), dict(arguments or {})))
    return wrappers


def _normalizes_observations(setting: Any) -> bool:
    if isinstance(setting, str):  # A Python expression, such as "dict(norm_obs=False)".
        return not re.search(r"norm_obs\W+False|^False$", setting)
    return bool(setting.get("norm_obs", True) if isinstance(setting, dict) else setting)
