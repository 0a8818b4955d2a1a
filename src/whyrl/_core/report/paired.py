"""What changed between two agents on the same episodes, so that every command says it in the same words."""

from collections.abc import Sequence

import numpy as np

from whyrl._core.diff_records import PairedChange
from whyrl._core.records import Interval
from whyrl._core.report import words
from whyrl._core.report.words import number, percent, signed

_LISTED_SEEDS = 8


def change_sentences(
    paired: PairedChange,
    old_returns: Sequence[float],
    new_returns: Sequence[float],
    old_failures: int,
    new_name: str = "the new agent",
    which: str | None = None,
) -> list[str]:
    """The return, the failure rate, and the episodes that were fixed and broken. `which` names the episodes played."""
    episodes = len(old_returns)
    which = which or f"the same {words.count(episodes, 'episode')}"
    returns = (
        f"On {which}, the mean return goes from {number(np.mean(old_returns))} to "
        f"{number(np.mean(new_returns))}: a change of {return_change(paired.change)}."
    )
    new_failures = old_failures + len(paired.broken) - len(paired.fixed)
    if not (old_failures or new_failures):
        return [returns, "Neither agent fails in any of them."]
    failures = (
        f"The failure rate goes from {percent(old_failures / episodes)} to {percent(new_failures / episodes)}: "
        f"a change of {rate_change(paired.failure_change)}."
    )
    subject = new_name[0].upper() + new_name[1:]
    return [returns, failures, f"{subject} fixes {_episodes(paired.fixed)} and breaks {_episodes(paired.broken)}."]


def return_change(change: Interval) -> str:
    return f"{signed(change.mean)} (95% interval {signed(change.low)} to {signed(change.high)})"


def rate_change(change: Interval) -> str:
    return f"{points(change.mean)} points (95% interval {points(change.low)} to {points(change.high)})"


def points(share: float) -> str:
    """A change in a share, in percentage points."""
    return signed(round(100 * share, 1) or 100 * share)


def _episodes(seeds: list[int]) -> str:
    if not seeds:
        return "no episode"
    listed = ", ".join(map(str, seeds[:_LISTED_SEEDS])) + ", …" * (len(seeds) > _LISTED_SEEDS)
    return f"{words.count(len(seeds), 'episode')} (seed{'s' * (len(seeds) > 1)} {listed})"
