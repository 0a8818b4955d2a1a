"""`whyrl.read`: brings a saved result back."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from whyrl._core.errors import InputError
from whyrl._core.storage import PathLike, read_versioned, reading, refuse_oversized
from whyrl._core.workflows.attack import AttackResult
from whyrl._core.workflows.check import CheckResult
from whyrl._core.workflows.compare import CompareResult
from whyrl._core.workflows.explain import ExplainResult
from whyrl._core.workflows.result import ARRAYS_FILE, FORMAT, RESULT_FILE, Result

_TYPES: dict[str, type[Result]] = {
    kind._command: kind for kind in (AttackResult, CheckResult, CompareResult, ExplainResult)
}
_MAX_RESULT_BYTES, _MAX_ARRAY_BYTES = 2**31, 2**33


def read(folder: PathLike) -> Any:
    """Bring back any saved result, from its folder or its `result.json`."""
    path = Path(folder).expanduser()
    path = path if path.is_file() else path / RESULT_FILE
    with reading(path, "a whyrl result"):
        document = read_versioned(path, FORMAT, _MAX_RESULT_BYTES)
        if document["command"] not in _TYPES:
            raise InputError(f"{path} is the result of {document['command']!r}, which this whyrl lacks. Upgrade whyrl.")
    with reading(packed := path.with_name(ARRAYS_FILE), "a whyrl result's arrays"):
        with zipfile.ZipFile(packed) as archive:
            refuse_oversized(packed, sum(entry.file_size for entry in archive.infolist()), _MAX_ARRAY_BYTES)
        with np.load(packed, allow_pickle=False) as stored:
            arrays = dict(stored)
    with reading(path, "a whyrl result"):
        result = TypeAdapter(_TYPES[document["command"]]).validate_python(document, context=arrays)
    result._attach(path.parent)
    return result
