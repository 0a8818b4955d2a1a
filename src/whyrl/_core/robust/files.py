"""A trained agent's folder, and the checkpoint of a run that has not finished."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from gymnasium import spaces
from pydantic import TypeAdapter
from safetensors import safe_open
from safetensors.numpy import load, save

from whyrl._core.errors import InputError
from whyrl._core.layout import Layout
from whyrl._core.robust.disturbance import ActionCode
from whyrl._core.robust.model import Model
from whyrl._core.robust.stack import Stack
from whyrl._core.robust.trainer import Plan, Progress, Trainer
from whyrl._core.storage import (
    AGENT_WEIGHTS_FILE,
    CHECKPOINT_FILE,
    holds_training,
    read_limited,
    read_versioned,
    reading,
    require_format,
    write_files,
)
from whyrl._core.why_records import TrainSettings

FORMAT = 1
DESCRIPTION_FILE, WEIGHTS_FILE = "agent.json", AGENT_WEIGHTS_FILE
_MAX_DESCRIPTION_BYTES, _MAX_WEIGHTS_BYTES = 16 * 2**20, 2**31
_STACKS, _TENSORS_A_STACK = ("actor", "adversary", "critics"), 6


@dataclass(frozen=True)
class _Description:
    settings: TrainSettings
    observations: Layout
    parts: list[str]
    unit: float
    reach: float
    returns: list[float]
    format: int = FORMAT


@dataclass
class Trained:
    model: Model
    settings: TrainSettings
    returns: list[float]


def agent_files(model: Model, settings: TrainSettings, returns: list[float]) -> dict[str, bytes]:
    description = _Description(settings, model.observations, model.parts, model.unit, model.reach, returns)
    space = model.code.space
    arrays = {
        f"{name}.{i}": tensor.numpy() for name in _STACKS for i, tensor in enumerate(getattr(model, name).tensors)
    }
    arrays |= {"center": model.center, "spread": model.spread, "bank": model.bank, "low": space.low, "high": space.high}
    return {
        DESCRIPTION_FILE: TypeAdapter(_Description).dump_json(description, indent=1),
        WEIGHTS_FILE: save(arrays, {"format": str(FORMAT)}),
    }


def holds_agent(path: Path) -> bool:
    return path.name in (DESCRIPTION_FILE, WEIGHTS_FILE) or holds_training(path)


def read_trained(path: Path) -> Trained:
    folder = path if path.is_dir() else path.parent
    if (folder / CHECKPOINT_FILE).exists() and not (folder / WEIGHTS_FILE).exists():
        raise InputError(
            f"{folder} holds a run that has not finished. Finish it with whyrl train --resume --out {folder}."
        )
    with reading(file := folder / DESCRIPTION_FILE, "a whyrl agent"):
        found = TypeAdapter(_Description).validate_python(read_versioned(file, FORMAT, _MAX_DESCRIPTION_BYTES))
    with reading(file := folder / WEIGHTS_FILE, "this agent's weights"):
        arrays, settings = load(read_limited(file, _MAX_WEIGHTS_BYTES)), found.settings
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise ValueError("it holds NaN or infinity")
        actor, adversary, critics = (
            Stack([torch.tensor(arrays[f"{name}.{i}"]) for i in range(_TENSORS_A_STACK)]) for name in _STACKS
        )
        code = ActionCode(spaces.Box(arrays["low"], arrays["high"], dtype=arrays["low"].dtype.type))
        scales = arrays["center"], arrays["spread"], found.unit, arrays["bank"], found.reach
        model = Model(settings, found.observations, code, found.parts, actor, adversary, critics, *scales)
        model.require_consistent()
    return Trained(model, settings, found.returns)


@dataclass(frozen=True)
class Checkpoint:
    settings: TrainSettings
    plan: Plan
    progress: Progress


def write_checkpoint(folder: Path, trainer: Trainer, settings: TrainSettings) -> None:
    """One file, so that a kill leaves the old checkpoint or the new one."""
    run = TypeAdapter(Checkpoint).dump_json(Checkpoint(settings, trainer.plan, trainer.progress)).decode()
    arrays = trainer.state() | {"rows": np.ascontiguousarray(trainer.replay.filled)}
    write_files(folder, {CHECKPOINT_FILE: save(arrays, {"format": str(FORMAT), "run": run})})


def read_checkpoint(folder: Path) -> Checkpoint:
    with reading(path := folder / CHECKPOINT_FILE, "a checkpoint"), safe_open(path, "np") as file:
        require_format(path, int(file.metadata()["format"]), FORMAT)
        return TypeAdapter(Checkpoint).validate_json(file.metadata()["run"])


def restore_checkpoint(folder: Path, trainer: Trainer, checkpoint: Checkpoint) -> None:
    trainer.progress = checkpoint.progress
    trainer.rebuild()
    with reading(path := folder / CHECKPOINT_FILE, "a checkpoint of this environment"), safe_open(path, "np") as file:
        for name, array in trainer.state().items():
            array[...] = file.get_tensor(name)
        trainer.replay.filled[...] = file.get_tensor("rows")
