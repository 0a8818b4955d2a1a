"""What a repair asks of an agent's format. The formats live in a higher layer, so the task brings its own along."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from whyrl._core.retrain.fine_tuner import FineTuner
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.rollout.task import Task

IN_CATALOG = "catalog"
NOT_STORED = "given"  # The agent is code, which the user must name again.


@dataclass(frozen=True)
class FineTuning:
    make: Callable[[RolloutManager, Any, float], FineTuner]  # Also takes the agent, and the steps of one period.
    off_policy: bool
    learns_from_rescues: bool = False


@dataclass(frozen=True)
class Export:
    stored_as: str  # Names the format that reads the files back.
    files: dict[str, bytes]


class Repairable(Protocol):
    why_untrainable: str

    def fine_tuning(self, agent: Any) -> FineTuning | None: ...

    def export(self, task: Task, agent: Any, returns: list[float]) -> Export: ...


def format_of(task: Task) -> Repairable:
    return task.origin.source.format


def fine_tuning_of(task: Task) -> FineTuning | None:
    """None where the agent can only be given an override."""
    return None if task.agent.amendment is not None else format_of(task).fine_tuning(task.agent)
