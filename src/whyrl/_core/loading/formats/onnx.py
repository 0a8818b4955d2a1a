"""An ONNX file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from whyrl._core.agents.foreign import Network
from whyrl._core.agents.onnx_file import OnnxFile
from whyrl._core.layout import Layout
from whyrl._core.loading.formats.base import AgentFormat, Given
from whyrl._core.loading.formats.foreign import ForeignFormat
from whyrl._core.retrain.files import ONNX_FILE, Description
from whyrl._core.retrain.repairable import Export
from whyrl._core.rollout.task import Task


@dataclass(frozen=True, eq=False)
class OnnxModel(ForeignFormat):
    stored_as = "onnx"

    model: OnnxFile

    @classmethod
    def recognizes(cls, given: Given) -> bool:
        return given.path is not None and given.path.suffix.lower() == ".onnx"

    @classmethod
    def read(cls, given: Given) -> AgentFormat:
        assert given.path
        return cls._open(given.path)

    def network(self, layout: Layout) -> Network:
        return self.model.network(layout)

    @classmethod
    def export(cls, task: Task, agent: Any, returns: list[float]) -> Export:
        model, *weights = task.origin.source.files
        files = {path.relative_to(model.parent).as_posix(): path.read_bytes() for path in weights}
        return Export(cls.stored_as, files | {ONNX_FILE: model.read_bytes()})

    @classmethod
    def reopen(cls, folder: Path, description: Description, given: Given) -> AgentFormat:
        return cls._open(folder / ONNX_FILE)

    @classmethod
    def _open(cls, path: Path) -> AgentFormat:
        model = OnnxFile(path)
        return cls(model, files=model.files, view="bare")
