"""Reads files within limits, and tells what a folder holds."""

import json
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from whyrl._core.errors import InputError, brief

PathLike = str | os.PathLike[str]

RESULT_FILE = "result.json"
ARRAYS_FILE = "arrays.npz"
REPORT_FILE = "report.html"
RESULT_FILES = (RESULT_FILE, ARRAYS_FILE, REPORT_FILE)
EXPLAINER_FILES = ("explainer.json", "explainer.safetensors")

AGENT_WEIGHTS_FILE = "agent.safetensors"
CHECKPOINT_FILE = "checkpoint.safetensors"

REPAIRED_FILE = "repaired.json"
REPAIR_CHECKPOINT_FILE = "repair-checkpoint.safetensors"

_POINTER_START = b"version https://git-lfs"
_LARGEST_POINTER = 1024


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
        refuse_pointer(path)
        raise InputError(
            f"{path} is truncated, damaged or not {kind} ({brief(error)}). Copy or save it again."
        ) from error


def refuse_pointer(path: Path) -> None:
    """A clone made without Git LFS holds a few lines of text in the place of each large file."""
    if path.is_file() and path.stat().st_size < _LARGEST_POINTER and path.read_bytes().startswith(_POINTER_START):
        raise InputError(f"{path} is a Git LFS pointer, and not the file itself. Run git lfs pull in its repository.")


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


def _holds_any(folder: PathLike, *names: str) -> bool:
    return any(os.path.isfile(Path(folder, name).expanduser()) for name in names)  # noqa: PTH113


def holds_training(folder: PathLike) -> bool:
    return _holds_any(folder, AGENT_WEIGHTS_FILE, CHECKPOINT_FILE)


def holds_repair(folder: PathLike) -> bool:
    return _holds_any(folder, REPAIRED_FILE, REPAIR_CHECKPOINT_FILE)


def spare_training(folder: PathLike) -> None:
    if holds_training(folder) or holds_repair(folder):
        raise InputError(f"{folder} holds a trained agent, whose record would be overwritten. Choose another --out.")


def spare_agents(folder: PathLike) -> None:
    """Before an agent is saved. The folder would otherwise load as the new one, or lend the old one new statistics."""
    spare_training(folder)
    target = Path(folder).expanduser()
    others = [path for path in target.glob("*.zip") if _is_model_zip(path)]
    others += [path for pattern in ("policy.pth", "args.yml", "*.ckpt") for path in target.glob(pattern)]
    if others:
        raise InputError(f"{folder} belongs to another agent, as it holds {others[0].name}. Choose another --out.")


def _is_model_zip(path: Path) -> bool:
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return any(name.endswith("policy.pth") for name in archive.namelist())
    return False
