"""Writes into an output folder: one run at a time, all files or none, and never over a file of the user's."""

import json
import os
import re
import shutil
import threading
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from whyrl._core.errors import InputError, brief
from whyrl._core.records import DOUBLE_ACTIONS
from whyrl._core.storage import REPAIRED_FILE, PathLike

_LOCK_FILE = ".whyrl-lock"
_INCOMPLETE = ".whyrl-writing"
_COMPLETE = ".whyrl-written"  # Once it has this name, the new files count, even if a kill keeps them from moving.
_PATIENCE_SECONDS = 3  # Long enough for another run's save, and not for its work.
_HEAD_BYTES = 2**20
_OWN_KEYS = {"command", "method", "settings", "recipe"}  # Each JSON file has one of these beside its format.
_OWN_ARRAY = re.compile(rf"(format|array\d+|{DOUBLE_ACTIONS})\.npy")

_held: set[tuple[int, int, Path]] = set()  # By process and thread, since a forked child inherits this.


@contextmanager
def claimed(folder: PathLike | None) -> Iterator[None]:
    """Keeps other runs out, and clears up after one that was killed. A folder that stays empty is not left behind."""
    if folder is None or (claim := (os.getpid(), threading.get_ident(), Path(folder).expanduser().resolve())) in _held:
        yield
        return
    from filelock import FileLock, Timeout  # Slow to import.

    target = claim[2]
    new = [path for path in (target, *target.parents) if not os.path.lexists(path)]
    _require_writable(folder, new[-1].parent if new else target)
    lock = FileLock(target / _LOCK_FILE, _PATIENCE_SECONDS)
    with _writing(folder):
        target.mkdir(parents=True, exist_ok=True)
        try:
            try:
                lock.acquire()
            except FileNotFoundError:  # The run that this one waited for took its empty folder away.
                target.mkdir(parents=True, exist_ok=True)
                lock.acquire()
        except Timeout:
            raise InputError(f"Another whyrl run is using {folder}. Wait for it, or choose another --out.") from None
    _held.add(claim)
    try:
        with _writing(folder):
            _settle(target)
        yield
    finally:
        _held.remove(claim)
        with suppress(OSError):
            (target / _LOCK_FILE).unlink()
        lock.release()
        with suppress(OSError):
            for path in new:
                path.rmdir()


def finish_writing(folder: Path) -> None:
    """Before a folder is read, so that it never shows half of an old result and half of a new one."""
    if os.path.isdir(folder / _COMPLETE):  # noqa: PTH112
        with claimed(folder):
            pass


def write_files(folder: PathLike, files: Mapping[str, bytes]) -> None:
    """A name may include a subfolder."""
    target = Path(folder).expanduser()
    with claimed(folder), _writing(folder):
        require_replaceable(folder, files)
        try:
            for name, content in files.items():
                (path := target / _INCOMPLETE / name).parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
            (target / _INCOMPLETE).rename(target / _COMPLETE)
        finally:
            try:
                _settle(target)
            except KeyboardInterrupt:
                _settle(target)
                raise


def require_replaceable(folder: PathLike, names: Iterable[str]) -> None:
    for name in names:
        path = Path(folder, name).expanduser()
        if os.path.lexists(path) and not _is_whyrls(Path(folder).expanduser(), name):
            raise InputError(
                f"Cannot write to {folder}: it holds a {name} that whyrl did not write, or that is damaged. "
                "Move that away, or choose another --out."
            )


def _require_writable(folder: PathLike, existing: Path) -> None:
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise InputError(f"Cannot write to {folder}: {existing} is not a writable folder. Choose another --out.")


@contextmanager
def _writing(folder: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder} ({brief(error)}). Free some space, or choose another folder."
        ) from error


def _settle(target: Path) -> None:
    """Moves a complete write into place, and drops an incomplete one."""
    shutil.rmtree(target / _INCOMPLETE, ignore_errors=True)
    if (complete := target / _COMPLETE).is_dir() and not complete.is_symlink():
        for path in sorted(path for path in complete.rglob("*") if path.is_file()):
            place = target / path.relative_to(complete)
            if place.parent.resolve().is_relative_to(target.resolve()):  # A link must not lead it elsewhere.
                place.parent.mkdir(parents=True, exist_ok=True)
                path.replace(place)
        shutil.rmtree(complete)


def _is_whyrls(folder: Path, name: str) -> bool:
    """Each of whyrl's own files states its format, and a repaired agent lists those that other libraries define."""
    with suppress(Exception):
        if _states_format(folder / name):
            return True
    with suppress(Exception):
        return name in json.loads((folder / REPAIRED_FILE).read_bytes())["files"]
    return False


def _states_format(path: Path) -> bool:
    if path.suffix == ".npz":
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
        return "format.npy" in names and all(map(_OWN_ARRAY.fullmatch, names))
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
        if path.suffix == ".safetensors":
            file.seek(8)
            return bool(json.loads(file.read(int.from_bytes(head[:8], "little")))["__metadata__"]["format"].isdecimal())
    if path.suffix == ".json" and not head.startswith(b'{"format": 1, "command": '):
        document = json.loads(path.read_bytes())
        return isinstance(document["format"], int) and not _OWN_KEYS.isdisjoint(document)
    return path.suffix == ".json" or b'<meta name="whyrl-format"' in head
