"""What every result can do: print itself, show itself in a notebook, and be saved and read back."""

import html
import io
import json
import zipfile
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from pydantic import TypeAdapter

from whyrl._core.errors import InputError
from whyrl._core.folders import finish_writing, write_files
from whyrl._core.records import Subject
from whyrl._core.storage import (
    ARRAYS_FILE,
    REPORT_FILE,
    RESULT_FILE,
    PathLike,
    read_versioned,
    reading,
    refuse_oversized,
    spare_training,
)

FORMAT = 1
_MAX_RESULT_BYTES = 2**31
_MAX_ARRAY_BYTES = 2**33
_MAX_ARRAY_HEADER = 2**20  # A Dict observation with a few hundred keys exceeds NumPy's own limit.


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result(ABC):
    _command: ClassVar[str]

    findings: list[str]  # In plain sentences.
    warnings: list[str]
    subject: Subject
    steps_used: int
    partial: bool = False  # Whether the run was interrupted, or stopped before it covered what was asked.

    def __repr__(self) -> str:
        return "\n".join([*self.findings, *(f"Warning: {warning}" for warning in self.warnings)])

    def _repr_html_(self) -> str:
        page = html.escape(self._page())
        return f'<iframe srcdoc="{page}" sandbox="allow-scripts" style="width:100%;height:900px;border:0"></iframe>'

    def save(self, folder: PathLike) -> None:
        """Write `result.json`, `report.html` and the files that go with them."""
        spare_training(folder)
        self._write(folder)

    def _mark_partial(self, reason: str) -> None:
        vars(self).update(partial=True, warnings=[reason, *self.warnings])

    def _write(self, folder: PathLike) -> None:
        arrays: dict[str, Any] = {}
        fields = TypeAdapter(type(self)).dump_python(self, mode="json", by_alias=True, context=arrays)
        packed = io.BytesIO()
        np.savez_compressed(packed, format=FORMAT, **arrays)
        with zipfile.ZipFile(packed) as archive:
            head = {"format": FORMAT, "command": self._command, "arrays_checksum": _checksum(archive)}
        document = json.dumps(head | fields, allow_nan=False)
        files = {RESULT_FILE: document.encode(), ARRAYS_FILE: packed.getvalue(), REPORT_FILE: self._page().encode()}
        try:
            write_files(folder, files | self._attachments())
        except InputError as error:
            error.result = self
            raise

    @abstractmethod
    def _page(self) -> str: ...

    def _attachments(self) -> dict[str, bytes]:
        """Further files to save beside the result."""
        return {}

    def _attach(self, folder: Path) -> None:  # noqa: B027
        """Read those files back."""


def _checksum(archive: zipfile.ZipFile) -> int:
    return zlib.crc32(repr(sorted((entry.filename, entry.CRC) for entry in archive.infolist())).encode())


def read_result(folder: PathLike, kinds: Iterable[type[Result]]) -> Any:
    path = Path(folder).expanduser()
    types = {kind._command: kind for kind in kinds}
    path = path if path.is_file() else path / RESULT_FILE
    finish_writing(path.parent)
    with reading(path, "a whyrl result"):
        document = read_versioned(path, FORMAT, _MAX_RESULT_BYTES)
        if document["command"] not in types:
            raise InputError(f"{path} is the result of {document['command']!r}, which this whyrl lacks. Upgrade whyrl.")
    with reading(packed := path.with_name(ARRAYS_FILE), "a whyrl result's arrays"):
        with zipfile.ZipFile(packed) as archive:
            refuse_oversized(packed, sum(entry.file_size for entry in archive.infolist()), _MAX_ARRAY_BYTES)
            checksum = _checksum(archive)
        with np.load(packed, allow_pickle=False, max_header_size=_MAX_ARRAY_HEADER) as stored:
            arrays = dict(stored)
    if document.get("arrays_checksum", checksum) != checksum:  # The first release stored none.
        raise InputError(f"{packed} belongs to another run than {path.name}. Keep each result's files together.")
    with reading(path, "a whyrl result"):
        result = TypeAdapter(types[document["command"]]).validate_python(document, context=arrays)
    result._attach(path.parent)
    return result
