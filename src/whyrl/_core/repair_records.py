"""Records of `repair`."""

from dataclasses import dataclass, field
from typing import Any, Literal

from whyrl._core.records import EffectSettings, Interval


@dataclass(frozen=True)
class Recipe:
    """How to load an agent's task again, as far as that can be said without naming any code."""

    catalog_name: str | None = None
    env_id: str | None = None
    env_kwargs: dict[str, Any] = field(default_factory=dict)
    wrappers: list[tuple[str, dict[str, Any]]] = field(default_factory=list)
    frame_stack: int = 1
    seat: str | None = None
    opponent: str | None = None
    output: str | None = None
    action_scale: Literal["none", "clip", "rescale", "tanh"] | None = None


@dataclass(frozen=True)
class RepairSettings(EffectSettings):
    strategy: str
    method: str | None  # None where the strategy needs no explainer.
    seed: int
    episodes: int
    budget: int | None
    steps_each: int  # For the strategy, its explanation included, and for each control.
    selecting_episodes: int
    accepting_episodes: int


@dataclass(frozen=True)
class Evaluation(Interval):
    """An agent on the test episodes. Its own interval is that of the mean return."""

    failure_rate: Interval
    worst_tenth: Interval  # The mean of the lowest tenth of the returns.
    returns: list[float]


@dataclass
class LearningCurve:
    """One arm's training: its mean return on the selecting episodes after each period."""

    steps: list[int] = field(default_factory=list)
    returns: list[float] = field(default_factory=list)
    kept: int | None = None  # The period of the checkpoint, where the returns alone did not choose it.

    @property
    def best(self) -> int:
        """The period whose checkpoint was kept: the latest of the best, unless `kept` names another."""
        if self.kept is not None:
            return self.kept
        return len(self.returns) - 1 - self.returns[::-1].index(max(self.returns))
