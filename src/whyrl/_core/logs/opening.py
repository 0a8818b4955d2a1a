"""From what the user gave as a log to the reader of its format."""

import os
from pathlib import Path

from whyrl._core.errors import InputError
from whyrl._core.logs.log import Log
from whyrl._core.logs.minari_dataset import METADATA_FILE, MinariLog
from whyrl._core.logs.npz import NpzLog
from whyrl._core.storage import PathLike

_FORMS = "Give an .npz file, or the folder or the id of a Minari dataset on this machine"


def open_log(given: PathLike) -> Log:
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"A log is a path, not a {type(given).__name__}. {_FORMS}.")
    path = Path(given).expanduser()
    if path.is_file() and (path.suffix != ".hdf5" and path.name != METADATA_FILE):
        return NpzLog(path)
    datasets = Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser()
    for folder in (path.parent,) if path.is_file() else (path / "data", path, datasets / path / "data"):
        if (folder / METADATA_FILE).is_file():
            return MinariLog(folder)
    if path.exists():
        raise InputError(f"{path} is no Minari dataset, as it lacks data/{METADATA_FILE}. {_FORMS}.")
    raise InputError(f"The log {path} does not exist, here or in {datasets}. {_FORMS}: whyrl downloads none.")
