"""What `diagnose` found, as an engineer would tell a colleague."""

from collections import Counter

from whyrl._core.diagnosis_records import DiagnoseSettings, Failure, Improvement, Override, Pattern
from whyrl._core.records import FailureSummary, Subject
from whyrl._core.report import words
from whyrl._core.report.caveats import UNRESTORED_MEMORY, caveats, hindsight
from whyrl._core.report.failure import count_sentence
from whyrl._core.report.words import number, percent

_TOLD_FAILURES = 3
_RISKY = 0.5
_SAFE = 0.25


def findings(
    subject: Subject,
    settings: DiagnoseSettings,
    summary: FailureSummary,
    failures: list[Failure],
    patterns: list[Pattern],
) -> list[str]:
    rate = count_sentence(summary)
    if settings.named_seeds:
        rate = f"Of the {words.count(summary.episodes, 'named episode')}, {len(summary.seeds)} failed."
    if not summary.seeds:
        return [rate, summary.rule, "To find failures, change the rule with --fail-when, or see whyrl sweep."]
    told = telling_first(failures)[:_TOLD_FAILURES]
    sentences = [story(failure, subject) for failure in told[:1]] + [rate]
    is_unsearched = subject.restore.method == "none" or subject.unrestored_memory
    sentences += [_causes(failures, subject)] if len(failures) > 1 or is_unsearched else []
    sentences += [kind(pattern) for pattern in patterns if pattern.rule]
    sentences += [story(failure, subject) for failure in told[1:]]
    if any(failure.rescue or failure.improvement for failure in failures):
        sentences += caveats(subject)
    return [*sentences, summary.rule]


def telling_first(failures: list[Failure]) -> list[Failure]:
    """The clearest and shortest rescues, then the other failures."""

    def clarity(failure: Failure) -> tuple[float, float]:
        if rescue := failure.rescue:
            return round(rescue.saved - rescue.own, 1), -len(rescue.actions)
        return -1, bool(failure.improvement) + (failure.cause == "luck") / 2

    return sorted(failures, key=clarity, reverse=True)


def shortfall(played: int, asked: int | None, undiagnosed: int) -> str | None:
    gaps = [f"only {played:,} of the {asked:,} episodes were played"] if asked and played < asked else []
    gaps += [f"{words.count(undiagnosed, 'failure')} could not be taken up"] if undiagnosed else []
    return f"This result is partial: {', and '.join(gaps)}. Give it more --time or --budget." if gaps else None


def story(failure: Failure, subject: Subject) -> str:
    opening = f"Episode {failure.seed} {failure.ending} at step {failure.length}."
    mark = hindsight(subject)
    if rescue := failure.rescue:
        change = f"The return of {number(failure.return_)} becomes {number(rescue.return_)}."
        return f"{opening} {_playing(rescue)} saves it{_odds(rescue)}{mark}. {change}{_larger_gain(failure, mark)}"
    return " ".join(filter(None, [opening, _luck(failure) or _searched(failure), _improvement(failure, mark)]))


def _larger_gain(failure: Failure, mark: str) -> str:
    better = failure.improvement
    if not (better and failure.rescue and better.low > failure.rescue.return_ - failure.return_):
        return ""
    return f" {_playing(better)} gains more{mark}: {_gain(better)}."


def _gain(better: Improvement) -> str:
    is_exact = number(better.low) == number(better.high)
    return number(better.gain) if is_exact else words.estimate(better.gain, better.low, better.high)


def _playing(override: Override) -> str:
    return f"Playing {override.description}"


def _odds(override: Override) -> str:
    if override.rollouts == 1:
        return ""
    saved, own = (round(share * override.rollouts) for share in (override.saved, override.own))
    return f" {saved} times in {override.rollouts}, against {own}"


def _luck(failure: Failure) -> str | None:
    if (step := failure.unlucky_step) is None:
        return None
    odds = f"at step {step} the agent still succeeds {_whole(1 - failure.risk[step])} of the time"
    if failure.search.finished:
        return f"That was bad luck: {odds}, and no override was found to save it at any step."
    return f"That was bad luck: {odds}, and it usually does from every earlier state measured."


def _searched(failure: Failure) -> str:
    search = failure.search
    if not search.overrides:
        return "No override was tried."
    tried = (
        f"{words.count(search.overrides, 'override')} of up to {words.count(search.longest, 'step')}, "
        f"back to step {search.from_step}"
    )
    more = "" if search.finished else " The search was cut short: name this seed with --seeds to give it more steps."
    return f"No rescue was found among {tried}.{more}"


def _improvement(failure: Failure, mark: str) -> str | None:
    if not (better := failure.improvement):
        return None
    if better.low <= 0:
        return f"{_playing(better)} succeeds{_odds(better)}{mark}, though not in this very episode."
    return f"{_playing(better)} raises the return most, by {_gain(better)}{mark}."


def _causes(failures: list[Failure], subject: Subject) -> str:
    if subject.restore.method == "none":
        return "The simulator cannot be restored, so no rescue could be searched for."
    if subject.unrestored_memory:
        return f"No rescue was searched for, since {UNRESTORED_MEMORY}."
    mark = hindsight(subject, " with hindsight")
    counts = Counter(failure.cause for failure in failures)
    phrases = {
        "mistake": (
            f"was a mistake{mark} that a short override saves",
            f"were mistakes{mark} that a short override saves",
        ),
        "luck": ("was bad luck", "were bad luck"),
        "unresolved": ("is unresolved", "are unresolved"),
    }
    listed = words.listed([f"{count} {phrases[cause][count > 1]}" for cause, count in counts.most_common()])
    nothing_helps = all(own.cause == "unresolved" and own.search.overrides and not own.improvement for own in failures)
    advice = " No short override was found to help, so the agent may need more training." if nothing_helps else ""
    return f"Of the {len(failures)} diagnosed, {listed}.{advice}"


def kind(pattern: Pattern) -> str:
    assert pattern.in_failures is not None and pattern.in_successes is not None
    which = "early ones" if pattern.against_later_failures else f"episodes that {pattern.ending}"
    others = "later ones, by then" if pattern.against_later_failures else "successes"
    ahead = f", {pattern.lead} or more steps before the end," if pattern.lead > 1 else ""
    return (
        f"A warning sign: {pattern.rule}. In new episodes that holds{ahead} in {percent(pattern.in_failures)} of the "
        f"{pattern.failures} {which}, and in {percent(pattern.in_successes)} of the {pattern.successes} {others}."
    )


def rise(failure: Failure, settings: DiagnoseSettings) -> str | None:
    """How the risk rose."""
    if not failure.risk_steps:
        return None
    if settings.variation == "none" and failure.risk.min() == 1:
        return "Nothing varies in this task, so left alone the agent fails from every step of this episode."
    risks = {step: float(failure.risk[step]) for step in failure.risk_steps}
    highest = max(risks.values())
    if highest <= _RISKY:
        return f"The risk of failing never rose above {_whole(highest)}."
    calm = max((step for step, risk in risks.items() if risk <= _SAFE), default=None)
    risky = min((step for step, risk in risks.items() if risk > _RISKY and step > (calm or 0)), default=None)
    if calm is None or risky is None:
        first = failure.risk_steps[0]
        return f"The risk of failing was {_whole(risks[first])} at step {first}, and at most {_whole(highest)}."
    before, after = (f"{_whole(risks[step])} at step {step}" for step in (calm, risky))
    return f"The risk of failing rose from {before} to {after}."


def _whole(share: float) -> str:
    return percent(round(share, 2))


def reaction(failure: Failure) -> str | None:
    if not (failure.cues and failure.rescue):
        return None
    changes = [f"{cue.name} at {number(cue.would_need)} instead of {number(cue.value)}" for cue in failure.cues]
    listed = ", or with ".join(changes) if failure.cues[0].alone else words.listed(changes)
    choice = "an action nearer the rescue's" if failure.rescue.actions.dtype.kind == "f" else "the rescue's action"
    return f"At step {failure.rescue.step}, the agent would have chosen {choice} with {listed}."
