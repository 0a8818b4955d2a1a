"""What every result can do: print itself, show itself in a notebook, and be saved and read back."""

import html
import io
import json
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from pydantic import TypeAdapter

from whyrl._core.records import Subject
from whyrl._core.storage import PathLike, write_files

FORMAT = 1
RESULT_FILE, ARRAYS_FILE, REPORT_FILE = "result.json", "arrays.npz", "report.html"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result(ABC):
    _command: ClassVar[str]

    findings: list[str]  # In plain sentences.
    warnings: list[str]
    subject: Subject
    steps_used: int

    def __repr__(self) -> str:
        return "\n".join([*self.findings, *(f"Warning: {warning}" for warning in self.warnings)])

    def _repr_html_(self) -> str:
        page = html.escape(self._page())
        return f'<iframe srcdoc="{page}" sandbox="allow-scripts" style="width:100%;height:900px;border:0"></iframe>'

    def save(self, folder: PathLike) -> None:
        """Write `result.json`, `report.html` and the files that go with them."""
        arrays: dict[str, Any] = {}
        fields = TypeAdapter(type(self)).dump_python(self, mode="json", by_alias=True, context=arrays)
        document = json.dumps({"format": FORMAT, "command": self._command} | fields, allow_nan=False)
        packed = io.BytesIO()
        np.savez_compressed(packed, format=FORMAT, **arrays)
        files = {RESULT_FILE: document.encode(), ARRAYS_FILE: packed.getvalue(), REPORT_FILE: self._page().encode()}
        write_files(folder, files | self._attachments())

    @abstractmethod
    def _page(self) -> str: ...

    def _attachments(self) -> dict[str, bytes]:
        """Further files to save beside the result."""
        return {}

    def _attach(self, folder: Path) -> None:  # noqa: B027
        """Read those files back."""
