"""Records of `diagnose`."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field

from whyrl._core.records import Actions, Bulk, Frames, Listed

Cause = Literal["mistake", "luck", "unresolved", "override", "unchecked"]


@dataclass(frozen=True, eq=False)
class Playback:
    """One whole episode, step by step."""

    observations: Bulk  # `[steps, named entries]`. A picture has none.
    actions: Bulk
    rewards: Bulk
    parts: dict[str, Bulk]  # Of the reward, and the side signals.
    frames: Frames | None = None


@dataclass(frozen=True, eq=False)
class Override:
    """`actions` from `step` on, and then the agent. `saved` and `own` are shares of successes, with it and without."""

    step: int
    actions: Actions
    description: str
    saved: float
    own: float
    rollouts: int  # Of each, all drawn after the override was chosen.


@dataclass(frozen=True, eq=False)
class Rescue(Override):
    """It also saves the episode as it happened, which then has this return and length."""

    return_: Annotated[float, Field(alias="return")]
    length: int
    replay: Actions = field(repr=False)  # Every action of that episode, as the bare environment got it.
    playback: Playback = field(repr=False)


@dataclass(frozen=True, eq=False)
class Improvement(Override):
    """The override that raises the mean return most, by `gain`, or one that saves other runs of this episode."""

    gain: float
    low: float
    high: float


@dataclass(frozen=True)
class Cue:
    """With `would_need` in place of `value`, the agent's action is nearer the rescue's than its own."""

    name: str
    value: float
    would_need: float
    alone: bool  # Otherwise it takes all of a failure's cues together.


@dataclass(frozen=True)
class SearchExtent:
    overrides: int
    from_step: int | None  # The earliest that was tried.
    longest: int
    finished: bool  # Otherwise the budget or the time ended it.


@dataclass(frozen=True)
class LoggedOverride:
    """A log's actions in the agent's place. The shares are of successes from `step`: without them, and with them."""

    step: int
    length: int
    action: str | None  # If it is the same throughout.
    alone: float | None
    logged: float | None
    rollouts: int
    harmful: bool  # Whether the agent does significantly better alone.
    cause: bool  # Whether this episode's failure is put down to it.


@dataclass(frozen=True, eq=False)
class Failure:
    seed: int
    return_: Annotated[float, Field(alias="return")]
    length: int
    ending: str
    cause: Cause
    risk: Listed = field(repr=False)  # At each step, interpolated between `risk_steps`. Empty if it was not measured.
    risk_steps: list[int] = field(repr=False)
    last_chance: int | None
    rescue: Rescue | None
    improvement: Improvement | None
    unlucky_step: int | None  # With the cause "luck": the step whose random outcome made failure likely.
    cues: list[Cue]
    search: SearchExtent
    playback: Playback = field(repr=False)
    log_episode: int | None = None  # Its position in the log that it comes from.
    overrides: list[LoggedOverride] = field(default_factory=list)


@dataclass(frozen=True)
class Bound:
    name: str
    relation: Literal["<", ">", "="]
    value: float


@dataclass(frozen=True)
class Pattern:
    """A kind of failure. Its shares are of episodes that took no part in choosing the rule."""

    ending: str
    seeds: list[int]  # Of the diagnosed failures of this kind.
    rule: str | None  # None if no rule held up.
    conditions: list[Bound]
    lead: int  # The rule must hold at least so many steps before a failure's end.
    in_failures: float | None  # Of those with this ending.
    in_successes: float | None
    failures: int  # How many each share is of.
    successes: int
    against_later_failures: bool = False  # For an agent that never succeeds, those stand in for the successes.


@dataclass(frozen=True)
class DiagnoseSettings:
    seed: int
    episodes: int  # Played.
    failures: int  # The most to diagnose.
    budget: int
    named_seeds: bool
    variation: Literal["randomness", "jitter", "none"]  # What makes two rollouts from one state differ.
    setup_code: str  # Python that makes the environment as `env`.
