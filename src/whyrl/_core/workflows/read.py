"""`whyrl.read`: brings a saved result back."""

from typing import Any

from whyrl._core.result import read_result
from whyrl._core.storage import PathLike
from whyrl._core.workflows.attack import AttackResult
from whyrl._core.workflows.check import CheckResult
from whyrl._core.workflows.compare import CompareResult
from whyrl._core.workflows.diagnose import DiagnoseResult
from whyrl._core.workflows.diff import DiffResult
from whyrl._core.workflows.explain_result import ExplainResult
from whyrl._core.workflows.repair import RepairResult
from whyrl._core.workflows.sweep import SweepResult
from whyrl._core.workflows.train import TrainResult
from whyrl._core.workflows.why import WhyResult
from whyrl._core.workflows.why_map import MapResult

_TYPES = (
    AttackResult,
    CheckResult,
    CompareResult,
    DiagnoseResult,
    DiffResult,
    ExplainResult,
    MapResult,
    RepairResult,
    SweepResult,
    TrainResult,
    WhyResult,
)


def read(folder: PathLike) -> Any:
    """Load a saved result of any command, from its folder or its `result.json`."""
    return read_result(folder, _TYPES)
