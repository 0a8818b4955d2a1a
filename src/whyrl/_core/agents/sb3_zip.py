"""Reads a Stable-Baselines3 zip without `gym` and without running anything from it."""

import base64
import json
import math
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy

from whyrl._core.agents import inert_pickle
from whyrl._core.agents.algorithm_settings import AlgorithmSettings, algorithm_settings_of
from whyrl._core.agents.inert_pickle import path_of, to_array
from whyrl._core.agents.origin import TrainingRecord
from whyrl._core.agents.sb3_policy import current_arguments, rebuild
from whyrl._core.agents.torch_file import read_weights
from whyrl._core.errors import InputError
from whyrl._core.storage import reading, refuse_oversized

_VARIABLES = {"pytorch_variables.pth", "tensors.pth"}  # Where SAC keeps its weight of entropy, now and in old files.
MAX_ZIP_BYTES = 2**30
MAX_DATA_BYTES = 128 * 2**20


def read_zip(path: Path, extractor: type | None = None) -> tuple[BasePolicy, TrainingRecord, AlgorithmSettings]:
    with reading(path, "a Stable-Baselines3 zip"):
        refuse_oversized(path, path.stat().st_size, MAX_ZIP_BYTES)
        with zipfile.ZipFile(path) as archive:
            for member, limit in (("data", MAX_DATA_BYTES), ("policy.pth", MAX_ZIP_BYTES)):
                refuse_oversized(f"{member} in {path}", archive.getinfo(member).file_size, limit)
            data = json.loads(archive.read("data"))
            weights = read_weights(f"policy.pth in {path}", archive.read("policy.pth"), MAX_ZIP_BYTES)
            variables = {}
            for member in _VARIABLES.intersection(archive.namelist()) if "target_entropy" in data else ():
                refuse_oversized(f"{member} in {path}", archive.getinfo(member).file_size, MAX_DATA_BYTES)
                variables = read_weights(f"{member} in {path}", archive.read(member), MAX_DATA_BYTES)
        observation_space = _space(_field(data, "observation_space"))
        action_space = _space(_field(data, "action_space"))
        # On-policy algorithms keep this one beside the policy's other arguments.
        arguments = {"use_sde": data.get("use_sde", False), **(_field(data, "policy_kwargs") or {})}
        if extractor:
            arguments["features_extractor_class"] = extractor
        policy = rebuild(path_of(_field(data, "policy_class")), observation_space, action_space, arguments, weights)
        training = TrainingRecord(
            gamma=data["gamma"] if isinstance(data.get("gamma"), float | int) else None,
            steps=int(data.get("num_timesteps") or 0),
            returns=tuple(_recorded_returns(data)),
            normalized=_saw_normalized_observations(data),
            observation_shape=observation_space.shape or (),
        )
        settings = algorithm_settings_of(policy, current_arguments(arguments), data, variables.get("log_ent_coef"))
        return policy, training, settings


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
        return spaces.MultiDiscrete(to_array(fields["nvec"]))
    if kind == "MultiBinary":
        return spaces.MultiBinary(fields["n"] if isinstance(fields["n"], tuple | list) else int(to_array(fields["n"])))
    if kind == "Dict":
        return spaces.Dict([(key, _space(part)) for key, part in fields["spaces"].items()])
    raise InputError(f"The agent was saved with a {kind} space, which whyrl cannot read. Pass the live model instead.")


def _recorded_returns(data: dict[str, Any]) -> list[float]:
    buffer = _field(data, "ep_info_buffer")
    returns = [float(to_array(episode["r"])) for episode in getattr(buffer, "items", [])]
    return [value for value in returns if math.isfinite(value)]


def _saw_normalized_observations(data: dict[str, Any]) -> bool:
    """A model keeps a second, raw copy of its last observation only under VecNormalize.

    An off-policy one keeps the observation before it there in any case, so its file does not tell.
    """
    if "buffer_size" in data:
        return False
    raw = _field(data, "_last_original_obs")
    seen = _field(data, "_last_obs")
    if raw is None or seen is None:
        return raw is not None
    pairs = [(raw[key], seen[key]) for key in raw] if isinstance(raw, dict) else [(raw, seen)]
    return any(not np.array_equal(to_array(a), to_array(b)) for a, b in pairs)
