"""What `diagnose` found, as an engineer would tell a colleague."""

from collections import Counter

from whyrl._core.diagnosis_records import DiagnoseSettings, Failure, Improvement, LoggedOverride, Override, Pattern
from whyrl._core.log_records import LogSummary
from whyrl._core.records import FailureSummary, Subject
from whyrl._core.report import log_findings, words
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


def findings_of_log(subject: Subject, summary: FailureSummary, failures: list[Failure], log: LogSummary) -> list[str]:
    told = telling_first(failures)[:_TOLD_FAILURES]
    about = list(map(words.episode, told)) or [entry.episode for entry in log.episodes]
    sentences = log_findings.opening(log, about)
    if summary.episodes and (len(log.episodes) > 1 or not summary.seeds):
        sentences.append(_logged_count(summary))
    if cut := [own for own in log.episodes if own.complete is False and own._is_replayed]:
        which = f"episode {cut[0].episode}" if len(cut) == 1 else words.count(len(cut), "episode")
        sentences.append(f"The log of {which} stops before the end, so the outcome is simulated and not recorded.")
    for failure in told:
        sentences += [story(failure, subject, log), *filter(None, [other_overrides(failure)])]
    sentences += log_findings.overrides(log, [position for position in about if not _is_told(position, told)])
    checked = [failure for failure in failures if failure.cause != "unchecked"]
    is_unsearched = subject.restore.method == "none" or subject.unrestored_memory
    sentences += [_causes(checked, subject)] if len(checked) > 1 or (checked and is_unsearched) else []
    if all(entry.replay in ("departed", "none") for entry in log.episodes):
        sentences.append("Nothing was checked against a simulator, so no cause is named.")
    if (unjudged := len(log.episodes) - summary.episodes) and not summary.rule.startswith("Without"):
        sentences.append(
            f"For {words.count(unjudged, 'episode')}, the log does not show whether the rule below holds. Log each to "
            "its end, with rewards and terminations, or give a --fail-when that the log can answer."
        )
    sentences += caveats(subject) if any(failure.rescue or failure.improvement for failure in failures) else []
    return [*sentences, summary.rule]


def _is_told(position: int, told: list[Failure]) -> bool:
    return any(failure.log_episode == position and failure.overrides for failure in told)


def _logged_count(summary: FailureSummary) -> str:
    judged = words.count(summary.episodes, "logged episode")
    if not summary.seeds:
        return f"No failure was found in {judged}. To count others as failures, give --fail-when."
    how = words.listed([f"{count:,} {ending}" for ending, count in summary.endings.items()])
    return f"Of {judged}, {len(summary.seeds):,} failed: {how}."


def _blame(failure: Failure, mark: str) -> str:
    cause = next(own for own in failure.overrides if own.cause)
    action = f" ({cause.action.removeprefix('(').removesuffix(')')})" if cause.action else ""
    odds = ""
    if cause.rollouts > 1:
        alone, logged = (round((share or 0) * cause.rollouts) for share in (cause.alone, cause.logged))
        odds = f" {alone} times in {cause.rollouts}, against {logged} with the logged actions"
    finding = (
        f"The cause{mark} is the override at {words.steps(cause.step, cause.length)}{action}: left alone from step "
        f"{cause.step}, the agent succeeds{odds}."
    )
    if not (rescue := failure.rescue):
        return f"{finding} With this episode's own randomness it fails alone too, so there is no rescue to replay."
    late = f" So does handing back as late as step {failure.last_chance}." * (failure.last_chance != rescue.step)
    return (
        f"{finding} Handing back at step {rescue.step} saves this very episode, whose return of "
        f"{words.change(failure.return_, rescue.return_)}.{late}"
    )


def other_overrides(failure: Failure) -> str | None:
    """Those that are not the cause."""
    groups: dict[str, list[str]] = {}
    for own in failure.overrides:
        if not own.cause:
            groups.setdefault(override_verdict(own), []).append(words.steps(own.step, own.length))
    listed = [f"at {words.listed(places)} {verdict}" for verdict, places in groups.items()]
    return f"In episode {words.episode(failure)}, overriding the agent {'; '.join(listed)}." if listed else None


def override_verdict(own: LoggedOverride) -> str:
    if own.cause:
        return "caused the failure"
    if own.harmful:
        return "made failure more likely, but did not decide this episode"
    if own.alone is None or own.logged is None:
        return "was not tested"
    return (
        "was not shown to do harm"
        if own.alone >= _RISKY
        else "was not shown to do harm, and the agent usually fails from there alone too"
    )


def telling_first(failures: list[Failure]) -> list[Failure]:
    """The clearest and shortest rescues, then the other failures."""

    def clarity(failure: Failure) -> tuple[float, float]:
        if rescue := failure.rescue:
            return round(rescue.saved - rescue.own, 1), -len(rescue.actions)
        if failure.cause in ("override", "unchecked"):
            return (0, 0) if failure.cause == "override" else (-2, 0)
        return -1, bool(failure.improvement) + (failure.cause == "luck") / 2

    return sorted(failures, key=clarity, reverse=True)


def shortfall(played: int, asked: int | None, undiagnosed: int) -> str | None:
    gaps = [f"only {played:,} of the {asked:,} episodes were played"] if asked and played < asked else []
    gaps += [f"{words.count(undiagnosed, 'failure')} could not be diagnosed"] if undiagnosed else []
    return f"This result is partial: {', and '.join(gaps)}. Give it more --time or --budget." if gaps else None


def story(failure: Failure, subject: Subject, log: LogSummary | None = None) -> str:
    which = f"Episode {words.episode(failure)}"
    entry = log_findings.entry_of(log, failure.log_episode)
    if entry and entry.replay == "unverified":
        which = f"In its unverified replay, episode {entry.episode}"
    if entry and entry.complete is False:
        which += f", whose log stops after {words.count(entry.length, 'step')}, was played on by the agent, and there"
    opening = f"{which} {failure.ending} at step {failure.length}."
    mark = hindsight(subject)
    if failure.cause == "unchecked":
        return f"{opening} Its cause could not be checked."
    if failure.cause == "override":
        return f"{opening} {_blame(failure, hindsight(subject, ', with hindsight,'))}"
    if rescue := failure.rescue:
        change = f"The return of {words.change(failure.return_, rescue.return_)}."
        if entry and max(entry.overrides or [-1]) >= rescue.step + len(rescue.actions):
            change += " That is with the agent in control afterwards, without the later overrides."
        return f"{opening} {_playing(rescue)} saves it{_odds(rescue)}{mark}. {change}{_larger_gain(failure, mark)}"
    return " ".join(filter(None, [opening, _luck(failure) or _searched(failure, subject), _improvement(failure, mark)]))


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
    return f" {saved} times in {override.rollouts}, against {own} without it"


def _luck(failure: Failure) -> str | None:
    if (step := failure.unlucky_step) is None:
        return None
    odds = f"at step {step} the agent still succeeds {_whole(1 - failure.risk[step])} of the time"
    if failure.search.finished:
        return f"That was bad luck: {odds}, and none of the overrides tried saves it."
    return f"That was bad luck: {odds}, and it usually does from every earlier state measured."


def _searched(failure: Failure, subject: Subject) -> str:
    search = failure.search
    if not search.overrides and failure.log_episode is not None:
        is_possible = subject.restore.method != "none" and not subject.unrestored_memory
        return f"No rescue was searched for{f' yet: {more_steps(failure)}' if is_possible else ''}."
    if not search.overrides:
        return "No override was tried."
    tried = (
        f"{words.count(search.overrides, 'override')} of up to {words.count(search.longest, 'step')}, "
        f"back to step {search.from_step}"
    )
    more = "" if search.finished else f" The search was cut short: {more_steps(failure)}."
    return f"No rescue was found among {tried}.{more}"


def more_steps(failure: Failure) -> str:
    if failure.log_episode is None:
        return f"diagnose it alone, with --seeds {failure.seed} and a longer --time"
    return f"give --log-episodes {failure.log_episode} and a longer --time"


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
        "override": ("was caused by an override", "were caused by an override"),
        "unresolved": ("is unresolved", "are unresolved"),
    }
    listed = words.listed([f"{count} {phrases[cause][count > 1]}" for cause, count in counts.most_common()])
    nothing_helps = all(
        own.cause == "unresolved" and own.search.finished and own.search.overrides and not own.improvement
        for own in failures
    )
    advice = " No short override was found to help, so the agent may need more training." if nothing_helps else ""
    return f"Of the {len(failures)} diagnosed, {listed}.{advice}"


def kind(pattern: Pattern) -> str:
    assert pattern.in_failures is not None and pattern.in_successes is not None
    which = "early ones" if pattern.against_later_failures else f"episodes that {pattern.ending}"
    others = "later ones, by then" if pattern.against_later_failures else "successes"
    ahead = f", {pattern.lead} or more steps before the end," if pattern.lead > 1 else ""
    return (
        f"A warning sign: {pattern.rule}. In held-out episodes that holds{ahead} in "
        f"{percent(pattern.in_failures)} of the {pattern.failures} {which}, and in "
        f"{percent(pattern.in_successes)} of the {pattern.successes} {others}."
    )


def last_chance(failure: Failure) -> str | None:
    if not failure.rescue or failure.cause == "override":
        return None
    sentence = f"The last chance was step {failure.last_chance}, where an override works less reliably."
    if failure.last_chance == failure.rescue.step:
        sentence = f"The rescue begins at the last chance found, step {failure.last_chance}."
    if failure.search.finished:
        return sentence
    return f"{sentence} The search was cut short, so a later rescue may exist: {more_steps(failure)}."


def rise(failure: Failure, settings: DiagnoseSettings) -> str | None:
    """How the risk rose."""
    if not failure.risk_steps:
        return None
    if settings.variation == "none" and failure.risk.min() == 1:
        return "This task is deterministic, so left alone the agent fails from every step of this episode."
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
