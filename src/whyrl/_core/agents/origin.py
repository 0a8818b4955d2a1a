"""What is known of where an agent came from. Whatever was recorded may come from an untrusted file."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from whyrl._core.repair_records import Recipe

Wrappers = tuple[tuple[str, dict[str, Any]], ...]  # Each one's import path and arguments.


@dataclass(frozen=True)
class TrainingRecord:
    """What training recorded of itself."""

    gamma: float | None = None
    returns: tuple[float, ...] = ()  # Of its last episodes.
    steps: int = 0
    normalized: bool = False  # Whether the agent saw normalised observations.
    observation_shape: tuple[int, ...] = ()


@dataclass(frozen=True)
class EnvRecord:
    """How to make the environment that the agent was trained in."""

    env_id: str | None = None
    env_kwargs: dict[str, Any] = field(default_factory=dict)
    env_name: str | None = None  # As it was typed for training. It may name code, so it is only ever compared.
    unrecorded_kwargs: tuple[str, ...] = ()  # The names of arguments whose values could not be stored.
    wrappers: Wrappers = ()
    frame_stack: int = 1
    parts: tuple[str, ...] = ()  # Keys of `info` that split the reward.
    seat: str | None = None
    opponent: str | None = None


@dataclass(frozen=True)
class Variant:
    """One argument of `load` set otherwise. It might mend a return that is lower than in training."""

    cause: str  # A clause about the agent.
    argument: str
    value: Any
    suspected: bool = False  # Whether there is a sign of it, so that it is tried even with no return to compare with.


@dataclass(frozen=True)
class Setup:
    """What whyrl applied or substituted to make the agent run."""

    substitutions: tuple[str, ...] = ()
    normalization: str | None = None  # Where the statistics came from.
    variants: tuple[Variant, ...] = ()


@dataclass(frozen=True)
class Source:
    """What it takes to fine-tune the agent and to save a repaired copy."""

    format: Any = None  # A `retrain.repairable.Repairable`, which this layer may not import.
    recipe: Recipe = field(default_factory=Recipe)
    files: tuple[Path, ...] = ()  # Those that are copied as they are.


@dataclass(frozen=True)
class Origin:
    """Made once, with its task."""

    training: TrainingRecord = field(default_factory=TrainingRecord)
    environment: EnvRecord = field(default_factory=EnvRecord)
    setup: Setup = field(default_factory=Setup)
    source: Source = field(default_factory=Source)

    @property
    def gamma(self) -> float | None:
        return self.training.gamma

    @property
    def recorded_returns(self) -> list[float]:
        return list(self.training.returns)

    @property
    def substitutions(self) -> list[str]:
        return list(self.setup.substitutions)

    @property
    def normalization(self) -> str | None:
        return self.setup.normalization
