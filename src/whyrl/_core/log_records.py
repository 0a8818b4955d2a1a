"""Records of what a log held, and of how far the simulator bore it out."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field

NO_SEED = -1  # In the place of an episode's seed, where the log has none and none was found.

ReplayStatus = Literal["verified", "unverified", "departed", "none"]


@dataclass(frozen=True)
class LogEntry:
    """One episode of a log."""

    episode: int  # Its position there.
    seed: int | None
    length: int
    return_: Annotated[float | None, Field(alias="return")]
    replay: ReplayStatus
    departs_at: int | None
    reason: str | None  # Why the replay is not verified.
    complete: bool | None  # Whether the log goes on to the episode's end. None where nothing tells.
    overrides: list[int] | None  # The steps whose action is not the agent's. None where that cannot be told.
    reset_options: str | None = None  # As a Python literal.
    notes: list[str] = field(default_factory=list)  # How the log was read, where that took a judgement.

    @property
    def _is_replayed(self) -> bool:
        return self.replay in ("verified", "unverified")


@dataclass(frozen=True)
class LogSummary:
    path: str
    total: int  # Of its episodes, read or not.
    episodes: list[LogEntry]


def runs(steps: Sequence[int]) -> list[list[int]]:
    """Of consecutive steps."""
    groups = itertools.groupby(enumerate(steps), key=lambda pair: pair[1] - pair[0])
    return [[step for _, step in group] for _, group in groups]
