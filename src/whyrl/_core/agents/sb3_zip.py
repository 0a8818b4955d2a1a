"""Reads a Stable-Baselines3 zip without `gym` and without running anything from it."""

import base64
import json
import math
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy

from whyrl._core.agents import inert_pickle
from whyrl._core.agents.algorithm_settings import AlgorithmSettings, algorithm_settings_of
from whyrl._core.agents.frame_stack import leaves
from whyrl._core.agents.inert_pickle import path_of, plain, to_array
from whyrl._core.agents.normalizer import Observations
from whyrl._core.agents.origin import TrainingRecord
from whyrl._core.agents.sb3_policy import current_arguments, rebuild
from whyrl._core.agents.statistics_search import Traces
from whyrl._core.agents.torch_file import read_weights
from whyrl._core.errors import InputError
from whyrl._core.storage import read_limited, reading, refuse_oversized

_VARIABLES = ("tensors.pth", "pytorch_variables.pth")  # Where SAC keeps its weight of entropy, in old files and now.
MAX_ZIP_BYTES = 2**30
MAX_DATA_BYTES = 128 * 2**20


class Zipped(NamedTuple):
    policy: BasePolicy
    training: TrainingRecord
    algorithm_settings: AlgorithmSettings
    traces: Traces


def read_zip(path: Path, extractor: type | None = None) -> Zipped:
    """`path` may also be the folder into which the zip was unpacked."""
    with reading(path, "a Stable-Baselines3 zip"):
        with _members(path) as read:
            data = json.loads(read("data", MAX_DATA_BYTES) or b"")
            weights = read_weights(f"policy.pth in {path}", read("policy.pth", MAX_ZIP_BYTES) or b"", MAX_ZIP_BYTES)
            variables = {}
            for member in _VARIABLES if "target_entropy" in data else ():
                if content := read(member, MAX_DATA_BYTES):
                    variables = read_weights(f"{member} in {path}", content, MAX_DATA_BYTES)
        data |= {name: plain(_field(data, name)) for name in data if _is_numpy_scalar(data[name])}
        observation_space = _space(_field(data, "observation_space"))
        action_space = _space(_field(data, "action_space"))
        # On-policy algorithms keep this one beside the policy's other arguments.
        arguments = {"use_sde": data.get("use_sde", False), **plain(_field(data, "policy_kwargs") or {})}
        if extractor:
            arguments["features_extractor_class"] = extractor
        policy = rebuild(path_of(_field(data, "policy_class")), observation_space, action_space, arguments, weights)
        traces = _traces(data, observation_space)
        training = TrainingRecord(
            gamma=data["gamma"] if isinstance(data.get("gamma"), float | int) else None,
            steps=traces.steps,
            returns=tuple(_recorded_returns(data)),
            normalized=traces.normalized,
            observation_shape=observation_space.shape or (),
        )
        settings = algorithm_settings_of(policy, current_arguments(arguments), data, variables.get("log_ent_coef"))
        return Zipped(policy, training, settings, traces)


@contextmanager
def _members(path: Path) -> Iterator[Callable[[str, int], bytes | None]]:
    """Gives a function that reads one within a limit. Zipping a folder again puts them into a folder."""
    if path.is_dir():
        yield lambda name, limit: read_limited(path / name, limit) if (path / name).is_file() else None
        return
    refuse_oversized(path, path.stat().st_size, MAX_ZIP_BYTES)
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.startswith("__MACOSX/")]
        folders = [name.removesuffix("policy.pth") for name in names if f"/{name}".endswith("/policy.pth")]
        if not folders and min((member.header_offset for member in archive.infolist()), default=0):
            raise zipfile.BadZipFile("its end is missing")  # What was read is one of the zips inside it.
        if len(folders) != 1:
            inner = [name for name in names if name.endswith(".zip")] + folders
            remedy = "Unzip it, and give one agent's zip or folder" if inner else "Give the zip that model.save wrote"
            raise InputError(f"{path} is a zip, but not that of one Stable-Baselines3 agent. {remedy}.")

        def read(name: str, limit: int) -> bytes | None:
            if (member := folders[0] + name) not in names:
                return None
            refuse_oversized(f"{name} in {path}", archive.getinfo(member).file_size, limit)
            return archive.read(member)

        yield read


def _is_numpy_scalar(value: Any) -> bool:
    return (
        isinstance(value, dict)
        and re.match(r"<class 'numpy\.(float|int|uint|bool)", value.get(":type:", "")) is not None
    )


def _field(data: dict[str, Any], name: str) -> Any:
    value = data.get(name)
    if isinstance(value, dict) and ":serialized:" in value:
        return inert_pickle.loads(base64.b64decode(value[":serialized:"]))
    return value


def _space(pickled: Any) -> spaces.Space:
    kind = path_of(pickled).rpartition(".")[2]
    fields = pickled.state
    if kind == "Box":
        low = to_array(fields["low"])
        return spaces.Box(low, to_array(fields["high"]), dtype=low.dtype.type)
    if kind == "Discrete":
        return spaces.Discrete(int(to_array(fields["n"])), start=int(to_array(fields.get("start", 0))))
    if kind == "MultiDiscrete":
        return spaces.MultiDiscrete(to_array(fields["nvec"]), start=plain(fields.get("start")))
    if kind == "MultiBinary":
        return spaces.MultiBinary(plain(fields["n"]))
    if kind == "Dict":
        return spaces.Dict([(key, _space(part)) for key, part in fields["spaces"].items()])
    raise InputError(f"The agent was saved with a {kind} space, which whyrl cannot read. Pass the live model instead.")


def _recorded_returns(data: dict[str, Any]) -> list[float]:
    buffer = _field(data, "ep_info_buffer")
    returns = [float(to_array(episode["r"])) for episode in getattr(buffer, "items", [])]
    return [value for value in returns if math.isfinite(value)]


def _traces(data: dict[str, Any], space: spaces.Space) -> Traces:
    raw, seen = (inert_pickle.by_key(_field(data, name)) for name in ("_last_original_obs", "_last_obs"))
    steps, planned = (int(data.get(name) or 0) for name in ("num_timesteps", "_total_timesteps"))
    off_policy = "buffer_size" in data
    return Traces(steps, planned, seen, raw if off_policy else {}, shows_normalization(raw, seen, space, off_policy))


def shows_normalization(raw: Observations, seen: Observations, space: spaces.Space, off_policy: bool) -> bool:
    """An on-policy model keeps a raw observation only under VecNormalize, and then that of its first reset.

    An off-policy one keeps one in any case, so only an observation outside its space shows normalisation.
    """
    if not off_policy:
        return any(key not in seen or not np.array_equal(raw[key], seen[key]) for key in raw)

    def is_inside(batch: Observations) -> bool:
        boxes = [
            (part, batch[key]) for key, part in leaves(space).items() if isinstance(part, spaces.Box) and key in batch
        ]
        return all(own.shape[1:] != box.shape or ((box.low <= own) & (own <= box.high)).all() for box, own in boxes)

    return bool(raw) and is_inside(raw) and not is_inside(seen)
