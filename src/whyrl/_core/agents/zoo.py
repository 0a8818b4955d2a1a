"""Reads RL Zoo's `args.yml` and `config.yml` as data."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import yaml

from whyrl._core.agents.inert_pickle import Inert, path_of, plain
from whyrl._core.agents.origin import EnvRecord, Wrappers
from whyrl._core.storage import read_limited, reading

MAX_SETTINGS_BYTES = 2**20
_USED = ("env", "env_kwargs", "env_wrapper", "vec_env_wrapper", "frame_stack", "normalize")
_RECORDERS = {"Monitor", "VecMonitor", "VecCheckNan", "VecVideoRecorder", "RecordEpisodeStatistics", "RecordVideo"}


@dataclass(frozen=True)
class ZooSettings:
    environment: EnvRecord = field(default_factory=EnvRecord)
    normalized: bool | None = None  # Whether observations were, if the folder says,
    scaled_rewards: bool | None = None  # and whether rewards were.
    warnings: tuple[str, ...] = ()


class _Loader(yaml.SafeLoader):
    """Reads Python's tags as data: a class becomes its name, and any other object is inert."""


def _ordered_dict(loader: _Loader, node: Any) -> dict[str, Any]:
    arguments = loader.construct_sequence(node, deep=True)
    return dict(arguments[0]) if arguments else {}


def _tuple(loader: _Loader, node: Any) -> tuple[Any, ...]:
    return tuple(loader.construct_sequence(node, deep=True))


def _inert(loader: _Loader, tag: str, node: Any) -> Inert:
    """As the pickle that it stands for would be read, so that NumPy's values can be rebuilt."""
    made = type("Inert", (Inert,), {"path": tag.partition(":")[2]})()
    if isinstance(node, yaml.SequenceNode):
        made.arguments = tuple(loader.construct_sequence(node, deep=True))
    elif isinstance(node, yaml.MappingNode) and tag.startswith("object/"):
        fields = loader.construct_mapping(node, deep=True)
        made.arguments = tuple(fields.get("args", ()))
        made.state = fields.get("state")
    return made


_Loader.add_constructor("tag:yaml.org,2002:python/object/apply:collections.OrderedDict", _ordered_dict)
_Loader.add_constructor("tag:yaml.org,2002:python/tuple", _tuple)
_Loader.add_multi_constructor("tag:yaml.org,2002:python/name:", lambda loader, name, node: _Name(name))
_Loader.add_multi_constructor("tag:yaml.org,2002:python/", _inert)


class _Name(str):
    """Of a class or a function."""


def read_settings(folder: Path) -> ZooSettings:
    found = ZooSettings()
    if (path := folder / "config.yml").is_file():
        with reading(path, "an RL Zoo settings file"):
            config = _mapping(path)
            wrappers = _wrappers(config.get("env_wrapper")) + _wrappers(config.get("vec_env_wrapper"))
            stacks = [arguments["n_stack"] for name, arguments in wrappers if name.endswith(".VecFrameStack")]
            environment = EnvRecord(
                wrappers=tuple(own for own in wrappers if not own[0].endswith(".VecFrameStack")),
                frame_stack=max(int(config.get("frame_stack") or 1), *stacks, 1),
                env_kwargs=dict(config.get("env_kwargs") or {}),
            )
            normalize = config.get("normalize")
            found = ZooSettings(environment, _normalizes("norm_obs", normalize), _normalizes("norm_reward", normalize))
    if (path := folder / "args.yml").is_file():
        with reading(path, "an RL Zoo settings file"):
            arguments = _mapping(path)
            env_kwargs = found.environment.env_kwargs | dict(arguments.get("env_kwargs") or {})
            environment = replace(found.environment, env_id=arguments["env"].strip(), env_kwargs=env_kwargs)
            found = replace(found, environment=environment)
    return _without_code(found)


def _without_code(settings: ZooSettings) -> ZooSettings:
    recorded = settings.environment.env_kwargs
    kept = {name: value for name, value in recorded.items() if not _holds_code(value)}
    warnings = tuple(
        f"The recorded environment argument {name!r} is a Python object, which whyrl never builds from a file, so it "
        "was left out. Set it in a function of your own, and pass that as --env module:factory."
        for name in recorded
        if name not in kept
    )
    return replace(settings, environment=replace(settings.environment, env_kwargs=kept), warnings=warnings)


def _holds_code(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        return any(map(_holds_code, value.values() if isinstance(value, dict) else value))
    return isinstance(value, Inert | _Name)


def _mapping(path: Path) -> dict[str, Any]:
    settings = dict(yaml.load(read_limited(path, MAX_SETTINGS_BYTES), _Loader))
    return {key: plain(settings[key]) for key in _USED if key in settings}


def _wrappers(setting: Any) -> Wrappers:
    """The setting is a name, `{name: arguments}`, or a list of those. Those that only record are left out."""
    wrappers = []
    for entry in setting if isinstance(setting, list | tuple) else [setting] if setting else []:
        [(name, arguments)] = entry.items() if isinstance(entry, dict) else [(entry, None)]
        name = str(path_of(name) or name).strip()
        if name.rpartition(".")[2] not in _RECORDERS:
            wrappers.append((name, dict(arguments or {})))
    return tuple(wrappers)


def _normalizes(flag: str, setting: Any) -> bool:
    if isinstance(setting, str):  # A Python expression, such as "dict(norm_obs=False)".
        return not re.search(rf"{flag}\W+False|^False$", setting)
    return bool(setting.get(flag, True) if isinstance(setting, dict) else setting)
