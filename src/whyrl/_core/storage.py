"""Reads files within limits, and replaces them all together or not at all."""

import json
import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from whyrl._core.errors import InputError, brief

PathLike = str | os.PathLike[str]

AGENT_WEIGHTS_FILE = "agent.safetensors"
CHECKPOINT_FILE = "checkpoint.safetensors"

REPAIRED_FILE = "repaired.json"
REPAIR_CHECKPOINT_FILE = "repair-checkpoint.safetensors"


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """A damaged file can fail a parser in any way at all. Each becomes one clear error."""
    try:
        yield
    except InputError:
        raise
    except FileNotFoundError as error:
        raise InputError(f"{error.filename or path} does not exist. Check the path.") from error
    except PermissionError as error:
        raise InputError(f"{path} cannot be read: permission denied.") from error
    except Exception as error:
        raise InputError(
            f"{path} is truncated, damaged or not {kind} ({brief(error)}). Copy or save it again."
        ) from error


def refuse_oversized(name: object, size: int, limit: int) -> None:
    if size > limit:
        raise InputError(
            f"{name} is too large: {size / 2**20:,.0f} MB, and the limit is {limit / 2**20:,.0f} MB. "
            "Check that it is the right file."
        )


def read_limited(path: Path, limit: int) -> bytes:
    refuse_oversized(path, path.stat().st_size, limit)
    return path.read_bytes()


def read_versioned(path: Path, current: int, limit: int) -> dict[str, Any]:
    """A JSON document whose `format` this version understands."""
    document = json.loads(read_limited(path, limit))
    require_format(path, document["format"], current)
    return document


def require_format(path: Path, found: int, current: int) -> None:
    if found > current:
        raise InputError(f"{path} has format {found}, and this whyrl reads up to {current}. Upgrade whyrl.")


def check_writable(folder: PathLike) -> None:
    """Fail before the work rather than after it, and create nothing."""
    target = Path(folder).expanduser().absolute()
    existing = next(path for path in (target, *target.parents) if os.path.lexists(path))
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise InputError(f"Cannot write to {folder}: {existing} is not a writable folder. Choose another --out.")


def _holds_any(folder: PathLike, *names: str) -> bool:
    return any(os.path.isfile(Path(folder, name).expanduser()) for name in names)  # noqa: PTH113


def holds_training(folder: PathLike) -> bool:
    return _holds_any(folder, AGENT_WEIGHTS_FILE, CHECKPOINT_FILE)


def holds_repair(folder: PathLike) -> bool:
    return _holds_any(folder, REPAIRED_FILE, REPAIR_CHECKPOINT_FILE)


def spare_training(folder: PathLike) -> None:
    if holds_training(folder) or holds_repair(folder):
        raise InputError(f"{folder} holds a trained agent, whose record would be overwritten. Choose another --out.")


def write_files(folder: PathLike, files: Mapping[str, bytes]) -> Path:
    """Earlier files are replaced only once every new one is complete on disk."""
    target = Path(folder).expanduser()
    try:
        target.mkdir(parents=True, exist_ok=True)
        if blocked := [name for name in files if (target / name).is_dir()]:
            raise IsADirectoryError(f"{blocked[0]} is a folder")
        with tempfile.TemporaryDirectory(prefix=".writing-", dir=target) as staging:
            for name, content in files.items():
                Path(staging, name).write_bytes(content)
            try:
                _move_all(Path(staging), target)
            except KeyboardInterrupt:  # Half old and half new would be worse than either.
                _move_all(Path(staging), target)
                raise
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder} ({brief(error)}). Free some space, or choose another folder."
        ) from error
    return target


def _move_all(staging: Path, target: Path) -> None:
    for path in sorted(staging.iterdir()):
        path.replace(target / path.name)
