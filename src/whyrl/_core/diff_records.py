"""Records of `diff`."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field

from whyrl._core.diagnosis_records import Bound, Playback
from whyrl._core.records import Actions, Interval, Listed

Cause = Literal["disagreement", "luck", "unresolved", "unchecked"]
Status = Literal["within", "worse", "inconclusive"]


@dataclass(frozen=True)
class PairedChange:
    """Between two agents that played the same episodes: the new one's figure less the old one's."""

    change: Interval  # In return.
    failure_change: Interval  # In the share of episodes that fail.
    fixed: list[int]  # The seeds at which only the old agent fails, largest gain first.
    broken: list[int]  # Those at which only the new one does, largest loss first.


@dataclass(frozen=True, eq=False)
class Handover:
    """Shares of successes from `step` of the new agent's episode, with the old agent in control and with the new."""

    step: int
    old: float
    new: float
    rollouts: int  # Of each, all drawn after the step was chosen.


@dataclass(frozen=True, eq=False)
class Disagreement(Handover):
    """The new agent has control for only `span` steps, and the old one after them."""

    span: int
    observation: Listed  # Its named entries at `step`.
    old_action: Actions
    new_action: Actions
    description: str
    return_: Annotated[float, Field(alias="return")]  # Of this very episode, if the old agent takes over at `step`.


@dataclass(frozen=True, eq=False)
class Regression:
    """A broken episode."""

    seed: int
    ending: str
    cause: Cause = "unchecked"
    disagreement: Disagreement | None = None
    rerun: Handover | None = None  # Where no disagreement was confirmed: each agent plays on to the end.
    old: Playback | None = field(default=None, repr=False)  # Only of the episodes that the page shows.
    new: Playback | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Differences:
    """Along the new agent's episodes, with the old agent asked about the same observations."""

    share: float  # Of the steps.
    episodes: int  # With such a step.
    threshold: float | None  # The share of its range by which an entry of a continuous action must differ.
    median: float | None  # Of that gap, over all steps.
    rule: str | None = None  # Where they differ. None if no rule held up.
    conditions: list[Bound] = field(default_factory=list)
    inside: float | None = None  # Shares of the steps at which they differ, in episodes that did not choose the rule.
    outside: float | None = None


@dataclass(frozen=True)
class Region:
    """Where the deciding disagreements lie. The shares are of episodes that took no part in choosing the rule."""

    rule: str
    conditions: list[Bound]
    seeds: list[int]  # Whose deciding disagreement lies in it.
    lead: int  # In a broken episode, a disagreement counts only if so many steps remain.
    in_broken: float | None  # The share of broken episodes in which the two disagree there,
    in_successes: float | None  # and that of the new agent's successes.
    broken: int  # How many each share is of.
    successes: int


@dataclass(frozen=True)
class DiffSettings:
    seed: int
    episodes: int  # That both have played.
    max_drop: float
    budget: int
    variation: Literal["randomness", "jitter", "none"]  # What makes two rollouts from one state differ.
    obstacle: str | None  # Why control cannot be handed over, if it cannot.
