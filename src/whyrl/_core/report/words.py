"""Numbers and recurring phrases, as a person would write them."""

import math
import shlex
from collections.abc import Mapping, Sequence
from typing import Any, SupportsFloat

import numpy as np
from numpy.typing import ArrayLike

from whyrl._core.actions import USUAL_NOISE
from whyrl._core.diagnosis_records import Bound, Failure
from whyrl._core.perturbation import Perturbation
from whyrl._core.records import EffectSettings, ExplainedEpisode, Restore, Subject
from whyrl._core.report.commands import flags

_TINY = 1e-4
_ROUNDING = 1e-10  # What is left of zero after a sum.
_LONGEST_VECTOR = 8
_NAMED_ENTRIES = 3


def number(value: SupportsFloat) -> str:
    """Three significant digits, with an exponent only for a tiny value."""
    value = float(value)
    if _ROUNDING < abs(value) < _TINY:
        return f"{value:.3g}".replace("-", "−")
    decimals = min(6, max(0, 2 - math.floor(math.log10(abs(value))))) if value else 0
    text = f"{abs(value):,.{decimals}f}"
    text = text.rstrip("0").rstrip(".") if decimals else text
    return f"−{text}" if value < 0 and text != "0" else text


def change(before: float, after: float) -> str:
    """With as many digits as it takes to tell the two apart."""
    texts = [number(before), number(after)]
    if texts[0] == texts[1] and (gap := abs(after - before)) > _ROUNDING:
        decimals = max(0, 1 - math.floor(math.log10(gap)))
        texts = [f"{value:,.{decimals}f}".replace("-", "−") for value in (before, after)]
    return " becomes ".join(texts)


def signed(value: float) -> str:
    text = number(value)
    return text if value < 0 or text == "0" else f"+{text}"


def vector(values: ArrayLike) -> str:
    """An action or a state."""
    shown = np.ravel(values)[: _LONGEST_VECTOR + 1].astype(float)
    entries = [number(value) for value in (shown.round(3) if shown.round(3).any() else shown)]
    entries[_LONGEST_VECTOR:] = ["…"] * (len(entries) > _LONGEST_VECTOR)
    return entries[0] if len(entries) == 1 else f"({', '.join(entries)})"


def parts(difference: dict[str, float], names: list[str]) -> str:
    return listed([f"{name} ({signed(difference[name])})" for name in names])


def directions(changes: Mapping[str, float]) -> str:
    """Of side signals, whose discounted sums mean nothing in a sentence. Empty if none changes."""
    moved = {name: change for name, change in changes.items() if abs(change) > _ROUNDING}
    return listed([f"{name} {'rises' if change > 0 else 'falls'}" for name, change in moved.items()])


def percent(share: float) -> str:
    """It reads 0% or 100% only if it is."""
    value = round(100 * float(share), 8)
    nearness = min(abs(value), abs(100 - value))
    decimals = 0 if value >= 35 or value.is_integer() else 1
    if 0 < nearness <= 0.5:
        decimals = -math.floor(math.log10(nearness))
    return f"{value:.{decimals}f}%".replace("-", "−")


def interval(low: float | None, high: float | None) -> str:
    return "not measured" if low is None or high is None else f"{number(low)} to {number(high)}"


def estimate(mean: float, low: float | None, high: float | None) -> str:
    return f"{number(mean)} (95% interval {interval(low, high)})"


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def rare_outcome(rollouts: int) -> str:
    """By the rule of three: so many rollouts show a more common one with 95% probability."""
    return f"an outcome rarer than 1 in {rollouts // 3:,}" if rollouts >= 2 * 3 else "even a common outcome"


def listed(items: list[str], conjunction: str = "and") -> str:
    return f" {conjunction} ".join([", ".join(items[:-1]), items[-1]] if len(items) > 1 else items)


def action(subject: Subject, value: ArrayLike, moves: Mapping[int, str] | None = None) -> str:
    """By its name, if it has one. `moves` are the names that a game gives in this position."""
    entries = np.ravel(value)
    if name := len(entries) == 1 and (moves or subject.action_names).get(entries[0]):
        return name
    if 0 < len(subject.action_entries) <= _NAMED_ENTRIES:
        named = [f"{name} {vector(entry)}" for name, entry in zip(subject.action_entries, entries, strict=True)]
        return named[0] if len(named) == 1 else f"({', '.join(named)})"
    return vector(value)


def two_actions(subject: Subject, first: ArrayLike, second: ArrayLike) -> list[str]:
    """Where both would read the same, each is given by the entry in which they differ most."""
    texts = [action(subject, first), action(subject, second)]
    gaps = np.abs(np.subtract(first, second, dtype=float)).ravel()
    if texts[0] != texts[1] or not gaps.any():
        return texts
    entry = int(gaps.argmax())
    name = subject.action_entries[entry] if subject.action_entries else f"entry [{entry}]"
    return [f"(…, {name} {np.ravel(own)[entry]:.6g}, …)".replace(" -", " −") for own in (first, second)]


def conditions_in_words(bounds: Sequence[Bound]) -> str:
    """A threshold is not rounded, since the shares were measured with this very one."""
    return listed([f"{bound.name} {bound.relation} {f'{bound.value:.10g}'.replace('-', '−')}" for bound in bounds])


def conditions(given: Mapping[str, Any]) -> str:
    """As the flags that set them."""
    return shlex.join(flags(given))


def outcome(subject: Subject, return_: float) -> str | None:
    """Of a game that has ended."""
    if not subject.stakes:
        return None
    loss, win = subject.stakes
    if return_ >= win or return_ <= loss:
        return f"the agent {'won' if return_ >= win else 'lost'}"
    return "a draw" if return_ == 0 else None


def ending(subject: Subject, return_: float, terminated: bool) -> str:
    return (outcome(subject, return_) or "terminated") if terminated else "reached the time limit"


def episode(own: ExplainedEpisode | Failure) -> int:
    """Its number: its seed, or its position in a log."""
    return own.seed if own.log_episode is None else own.log_episode


def steps(first: int, span: int) -> str:
    return f"step {first}" if span == 1 else f"steps {first}–{first + span - 1}"


def perturbed_actions(settings: EffectSettings, span: int | None = None) -> str:
    """So many of them, or without a `span` just their kind."""
    kind = {"random": "random", "repeat": "repeated", "noise": "noisy"}[Perturbation.of(settings).kind]
    if span is None:
        return f"{kind} actions"
    return f"one {kind} action" if span == 1 else f"{span} {kind} actions"


def counted_return(gamma: float, horizon: int) -> str:
    """The return in which an effect is measured."""
    discount = "not discounted" if gamma == 1 else f"discounted by γ = {gamma:g}"
    return f"the rewards of up to {count(horizon, 'step')}, {discount}"


def perturbation(settings: EffectSettings) -> str:
    """What such an action is."""
    how = Perturbation.of(settings)
    if how.kind == "random":
        own = "other than the agent's own" if how.exclude_own else "the agent's own included"
        return f"A random action is drawn uniformly from the legal ones, {own}."
    if how.kind == "repeat":
        return "A repeated action is that of the step before. If there is no legal one, the agent's own stands."
    noise = f"Gaussian noise whose standard deviation is {percent(USUAL_NOISE)} of the entry's range"
    if len(how.sizes) == 1:
        noise = f"Gaussian noise of standard deviation {number(how.sizes[0])}"
    elif how.sizes:
        noise = f"uniform noise from {interval(*how.sizes)}"
    return f"A noisy action is the agent's own, with {noise} added to each entry, and clipped to the bounds."


def restoring(restore: Restore) -> str:
    if restore.description == "there is no simulator":
        return "There is no simulator."
    if restore.method == "none":
        return "The simulator cannot be restored: no restore method reproduced its episodes exactly."
    randomness = {
        "none": "Its steps involve no randomness.",
        "redrawn": "Each rollout draws new randomness.",
        "given-seed": "No random generator was found to reseed, so effects are conditional on each episode's seed.",
    }
    checked = f"exact at all {restore.checked_points} points checked"
    return f"The simulator is restored by {restore.description}, {checked}. {randomness[restore.chance]}"


def setup(subject: Subject) -> list[str]:
    """Everything that whyrl did to make the agent run."""
    normalization = [f"Observations are normalised with {subject.normalization}."] if subject.normalization else []
    rejected = [f"Rejected {reason.removesuffix('.')}." for reason in subject.restore.rejected]
    under = [f"It runs under {conditions(subject.conditions)}."] if subject.conditions else []
    return [*subject.substitutions, *under, *normalization, restoring(subject.restore), *rejected]
