"""A repaired agent's folder, and the checkpoint of a repair that has not finished."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from pydantic import TypeAdapter
from safetensors.torch import load, save

from whyrl._core.agents.agent import Agent
from whyrl._core.checkpoints import CheckpointFile
from whyrl._core.failure import FailureRule
from whyrl._core.repair_records import LearningCurve, Recipe, RepairSettings
from whyrl._core.retrain.amendments import Kind
from whyrl._core.retrain.arms import ArmState
from whyrl._core.retrain.fine_tuner import Weights, copied
from whyrl._core.retrain.repairable import format_of
from whyrl._core.retrain.sb3_files import pickled_statistics
from whyrl._core.rollout.task import Task
from whyrl._core.storage import (
    REPAIR_CHECKPOINT_FILE,
    REPAIRED_FILE,
    read_limited,
    read_versioned,
    reading,
)

FORMAT = 1
MODEL_FILE = "model.zip"
STATISTICS_FILE = "vecnormalize.pkl"
ONNX_FILE = "model.onnx"
NETWORK_FILE = "network.safetensors"
AMENDMENT_FILE = "amendment.safetensors"
_MAX_DESCRIPTION_BYTES = 2**24
_MAX_WEIGHTS_BYTES = 2**31


@dataclass(frozen=True)
class Description:
    base: str  # The `stored_as` of the format of the agent under any amendment.
    amendment: Kind | None
    recipe: Recipe
    returns: list[float]
    files: list[str]
    format: int = FORMAT


def repaired_files(task: Task, agent: Agent, returns: list[float]) -> dict[str, bytes]:
    """`agent` is the task's own, or what a repair made of it."""
    base = agent.unamended
    export = format_of(task).export(task, base, returns)
    files = dict(export.files)
    amendment = None
    if agent.amendment is not None:
        amendment = agent.amendment.kind
        files[AMENDMENT_FILE] = weights_file(agent.amendment)
    if base.normalizer.moments or task.reward_unit != 1:
        files[STATISTICS_FILE] = pickled_statistics(base.normalizer, task)
    description = Description(export.stored_as, amendment, task.origin.source.recipe, returns, sorted(files))
    return files | {REPAIRED_FILE: TypeAdapter(Description).dump_json(description, indent=1)}


def weights_file(module: torch.nn.Module) -> bytes:
    return save(copied(module), {"format": str(FORMAT)})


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
    conditions: dict[str, Any] = field(default_factory=dict)
    rule: FailureRule | None = None  # Checkpoints without one fail an episode below `failing_below`.
    recipe: Recipe | None = None
    behaviour: list[float] = field(default_factory=list)  # Of the agent in its environment, to know both again.


CHECKPOINT = CheckpointFile(REPAIR_CHECKPOINT_FILE, FORMAT, RepairRun)


def write_checkpoint(folder: Path, run: RepairRun, arms: dict[str, ArmState], explainer: dict[str, bytes]) -> None:
    tensors: Weights = {
        f"{arm}/{which}/{name}": tensor.clone()
        for arm, state in arms.items()
        for which in ("latest", "best")
        for name, tensor in getattr(state, which).items()
    }
    CHECKPOINT.write(folder, run, tensors, beside=explainer)


def read_arms(folder: Path, run: RepairRun) -> dict[str, ArmState]:
    arms = {name: ArmState(course) for name, course in run.courses.items()}
    with CHECKPOINT.reading_tensors(folder) as tensors:
        for key, tensor in tensors.items():
            arm, which, name = key.split("/", 2)
            getattr(arms[arm], which)[name] = tensor.clone()
    return arms
