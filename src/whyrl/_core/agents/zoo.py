"""Reads RL Zoo's `args.yml` and `config.yml` as data."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from whyrl._core.agents.origin import EnvRecord, Wrappers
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


def read_settings(folder: Path) -> tuple[EnvRecord, bool | None, bool | None]:
    """The environment, and whether its observations and its rewards were normalised, where the folder says."""
    environment = EnvRecord()
    normalized = None
    scaled_rewards = None
    if (path := folder / "config.yml").is_file():
        with reading(path, "an RL Zoo settings file"):
            config = _mapping(path)
            environment = EnvRecord(
                wrappers=_wrappers(config.get("env_wrapper")) + _wrappers(config.get("vec_env_wrapper")),
                frame_stack=max(int(config.get("frame_stack") or 1), 1),
                env_kwargs=dict(config.get("env_kwargs") or {}),
            )
            normalized = _normalizes("norm_obs", config.get("normalize"))
            scaled_rewards = _normalizes("norm_reward", config.get("normalize"))
    if (path := folder / "args.yml").is_file():
        with reading(path, "an RL Zoo settings file"):
            arguments = _mapping(path)
            env_kwargs = environment.env_kwargs | dict(arguments.get("env_kwargs") or {})
            environment = replace(environment, env_id=arguments["env"].strip(), env_kwargs=env_kwargs)
    return environment, normalized, scaled_rewards


def _mapping(path: Path) -> dict[str, Any]:
    return dict(yaml.load(read_limited(path, MAX_SETTINGS_BYTES), _Loader))


def _wrappers(setting: Any) -> Wrappers:
    """The setting is a name, `{name: arguments}`, or a list of those."""
    wrappers = []
    for entry in setting if isinstance(setting, list) else [setting] if setting else []:
        [(name, arguments)] = entry.items() if isinstance(entry, dict) else [(entry, None)]
        wrappers.append((name.strip(), dict(arguments or {})))
    return tuple(wrappers)


def _normalizes(flag: str, setting: Any) -> bool:
    if isinstance(setting, str):  # A Python expression, such as "dict(norm_obs=False)".
        return not re.search(rf"{flag}\W+False|^False$", setting)
    return bool(setting.get(flag, True) if isinstance(setting, dict) else setting)
