"""A trained agent's folder, and the checkpoint of a run that has not finished."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from gymnasium import spaces
from pydantic import TypeAdapter
from safetensors.numpy import load, save

from whyrl._core.checkpoints import CheckpointFile, require_same_settings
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
)
from whyrl._core.why_records import TrainSettings

FORMAT = 1
DESCRIPTION_FILE = "agent.json"
WEIGHTS_FILE = AGENT_WEIGHTS_FILE
_MAX_DESCRIPTION_BYTES = 16 * 2**20
_MAX_WEIGHTS_BYTES = 2**31
_STACKS = ("actor", "adversary", "critics")
_TENSORS_A_STACK = 6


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
        arrays = load(read_limited(file, _MAX_WEIGHTS_BYTES))
        settings = found.settings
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


CHECKPOINT = CheckpointFile(CHECKPOINT_FILE, FORMAT, Checkpoint)


def write_checkpoint(folder: Path, trainer: Trainer, settings: TrainSettings) -> None:
    arrays = trainer.state() | {"rows": np.ascontiguousarray(trainer.replay.filled)}
    tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
    CHECKPOINT.write(folder, Checkpoint(settings, trainer.plan, trainer.progress), tensors)


def restore_checkpoint(folder: Path, trainer: Trainer, checkpoint: Checkpoint, settings: TrainSettings) -> None:
    progress = checkpoint.progress
    if progress.names:  # The first release did not store them.
        require_same_settings({"parts": progress.names}, {"parts": trainer.progress.names}, "Give the same --parts.")
    if settings.max_steps != checkpoint.settings.max_steps:
        progress.outdated = len(progress.curves[0].returns)
    trainer.progress = progress
    trainer.rebuild()
    with CHECKPOINT.reading_tensors(folder) as tensors:
        for name, array in trainer.state().items():
            array[...] = tensors[name].numpy()
        trainer.replay.filled[...] = tensors["rows"].numpy()
