"""A repaired agent's folder, and the checkpoint of a repair that has not finished."""

import copy
import io
import pickle
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import gymnasium as gym
import numpy as np
import torch
from pydantic import TypeAdapter
from safetensors import safe_open
from safetensors.torch import load, save
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from whyrl._core.agents.agent import Agent
from whyrl._core.agents.normalizer import Normalizer
from whyrl._core.agents.sb3 import Sb3Agent
from whyrl._core.failure import FailureRule
from whyrl._core.repair_records import LearningCurve, Recipe, RepairSettings
from whyrl._core.retrain.amendments import Amended, Corrections, Kind
from whyrl._core.retrain.arms import ArmState
from whyrl._core.retrain.fine_tuner import Weights, copied
from whyrl._core.retrain.models import make_model
from whyrl._core.robust.files import agent_files
from whyrl._core.robust.model import RobustAgent
from whyrl._core.rollout.task import Task
from whyrl._core.storage import (
    REPAIR_CHECKPOINT_FILE,
    REPAIRED_FILE,
    read_limited,
    read_versioned,
    reading,
    require_format,
    write_files,
)

FORMAT = 1
MODEL_FILE, STATISTICS_FILE, ONNX_FILE = "model.zip", "vecnormalize.pkl", "model.onnx"
NETWORK_FILE, AMENDMENT_FILE = "network.safetensors", "amendment.safetensors"
_MAX_DESCRIPTION_BYTES, _MAX_WEIGHTS_BYTES = 2**24, 2**31


@dataclass(frozen=True)
class Description:
    # Where the agent under any amendment is. "given" is code, which the user must name again.
    base: Literal["sb3", "robust", "onnx", "catalog", "douzero", "given"]
    amendment: Kind | None
    recipe: Recipe
    returns: list[float]
    files: list[str]
    format: int = FORMAT


def repaired_files(task: Task, agent: Agent, returns: list[float]) -> dict[str, bytes]:
    files, amendment = dict[str, bytes](), None
    if isinstance(agent, Amended):
        files[AMENDMENT_FILE] = save(copied(agent.amendment), {"format": str(FORMAT)})
        amendment = "correct" if isinstance(agent.amendment, Corrections) else "table"
        agent = agent.base
    base: Any = "catalog" if task.recipe.catalog_name else "given"
    if isinstance(agent, Sb3Agent) and agent.algorithm_settings:
        base, files[MODEL_FILE] = "sb3", _zipped(agent)
    elif isinstance(agent, RobustAgent):
        base, files = "robust", files | agent_files(agent.model, agent.model.design, returns)  # type: ignore[arg-type]
    elif hasattr(agent, "with_network"):
        base = "catalog" if task.recipe.catalog_name else "douzero"
        files[NETWORK_FILE] = save(copied(agent.network), {"format": str(FORMAT)})  # type: ignore[attr-defined]
    elif onnx := task.origin.onnx_files:
        base, files = "onnx", files | {ONNX_FILE if path is onnx[0] else path.name: path.read_bytes() for path in onnx}
    if (normalizer := getattr(agent, "normalizer", None)) and (normalizer.moments or normalizer.reward_unit != 1):
        files[STATISTICS_FILE] = _pickled(normalizer, task)
    description = Description(base, amendment, task.recipe, returns, sorted(files))  # type: ignore[arg-type]
    return files | {REPAIRED_FILE: TypeAdapter(Description).dump_json(description, indent=1)}


class _Spaces(gym.Env):
    def __init__(self, observations: gym.Space, actions: gym.Space) -> None:
        self.observation_space, self.action_space = observations, actions


def _zipped(agent: Sb3Agent) -> bytes:
    """Today's Stable-Baselines3 loads it, however old the input was."""
    assert agent.algorithm_settings
    env, file = DummyVecEnv([lambda: _Spaces(*agent.spaces)]), io.BytesIO()
    model = make_model(agent.algorithm_settings, type(agent.policy), env, period_steps=20_000)
    model.policy.load_state_dict(agent.policy.state_dict())
    model.save(file)
    return file.getvalue()


def _pickled(normalizer: Normalizer, task: Task) -> bytes:
    """For `VecNormalize.load`. whyrl itself reads it as plain data."""
    boxes = {key: gym.spaces.Box(-np.inf, np.inf, shape) for key, shape in normalizer.shapes().items()}
    space = copy.deepcopy(task.env_factory.first.observation_space)
    if isinstance(space, gym.spaces.Dict):
        space = gym.spaces.Dict(
            {key: own for key, own in boxes.items() if own.shape != space[key].shape}
            | {key: own for key, own in space.items() if key not in boxes or boxes[key].shape == own.shape}
        )
    elif boxes and boxes[""].shape != space.shape:
        space = boxes[""]
    keys = list(boxes) if isinstance(space, gym.spaces.Dict) else None
    env = DummyVecEnv([lambda: _Spaces(space, task.actions.space)])
    wrapper: Any = VecNormalize(
        env, False, bool(boxes), normalizer.reward_unit != 1, normalizer.clip, norm_obs_keys=keys
    )
    wrapper.ret_rms.var = np.float64(normalizer.reward_unit**2)
    for key, (mean, spread) in normalizer.moments.items():
        statistics = wrapper.obs_rms[key] if keys else wrapper.obs_rms
        statistics.mean, statistics.var, statistics.count = mean, spread**2 - wrapper.epsilon, max(normalizer.steps, 1)
    return pickle.dumps(wrapper)


def read_description(folder: Path) -> Description:
    with reading(path := folder / REPAIRED_FILE, "a repaired agent"):
        return TypeAdapter(Description).validate_python(read_versioned(path, FORMAT, _MAX_DESCRIPTION_BYTES))


def load_weights(module: torch.nn.Module, path: Path) -> None:
    with reading(path, "weights for this agent in this environment"):
        module.load_state_dict(load(read_limited(path, _MAX_WEIGHTS_BYTES)))


@dataclass
class RepairRun:
    """All of a repair's state that is not weights."""

    settings: RepairSettings
    subject: tuple[str, str]  # The agent and the environment.
    failing_below: float
    explaining_steps: int = 0
    steps_used: int = 0
    courses: dict[str, LearningCurve] = field(default_factory=dict)
    rule: FailureRule | None = None  # Checkpoints without one fail an episode below `failing_below`.


def write_checkpoint(folder: Path, run: RepairRun, arms: dict[str, ArmState], explainer: dict[str, bytes]) -> None:
    """One file, so that a kill leaves the old checkpoint or the new one."""
    tensors: Weights = {
        f"{arm}/{which}/{name}": tensor.clone()
        for arm, state in arms.items()
        for which in ("latest", "best")
        for name, tensor in getattr(state, which).items()
    }
    metadata = {"format": str(FORMAT), "run": TypeAdapter(RepairRun).dump_json(run).decode()}
    write_files(folder, explainer | {REPAIR_CHECKPOINT_FILE: save(tensors, metadata)})


def read_checkpoint(folder: Path) -> tuple[RepairRun, dict[str, ArmState]]:
    with reading(path := folder / REPAIR_CHECKPOINT_FILE, "a checkpoint"), safe_open(path, "pt") as file:
        require_format(path, int(file.metadata()["format"]), FORMAT)
        run = TypeAdapter(RepairRun).validate_json(file.metadata()["run"])
        arms = {name: ArmState(course) for name, course in run.courses.items()}
        for key in file.keys():  # noqa: SIM118
            arm, which, name = key.split("/", 2)
            getattr(arms[arm], which)[name] = file.get_tensor(key).clone()
    return run, arms
