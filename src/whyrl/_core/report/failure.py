"""A failure rule, and what it found, in words and as the record that results hold."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from whyrl._core.failure import Condition, FailureRule
from whyrl._core.records import Episode, FailureSummary
from whyrl._core.report import words
from whyrl._core.report.words import number, percent
from whyrl._core.stats import share_interval

_TERMINATED = "terminated"
_TIMED_OUT = "reached the time limit"


def summarize(rule: FailureRule, episodes: Sequence[Episode], failed: Sequence[bool] | None = None) -> FailureSummary:
    """With the verdicts in `failed`, the episodes need not hold their observations any longer."""
    failed = [rule.failed(episode) for episode in episodes] if failed is None else failed
    failures = [episode for episode, verdict in zip(episodes, failed, strict=True) if verdict]
    others = [episode for episode, verdict in zip(episodes, failed, strict=True) if not verdict]
    rate = share_interval(len(failures), len(episodes))
    first, *more = rule.conditions
    ends_by_terminating = first.kind == "fall" and any(episode.terminated for episode in others)
    return FailureSummary(
        rule=rule_sentence(rule),
        fail_when=rule.fail_when,
        rate=rate.mean,
        low=rate.low,
        high=rate.high,
        seeds=[episode.seed for episode in sorted(failures, key=lambda episode: episode.return_)],
        episodes=len(episodes),
        endings=dict(Counter(endings(rule, failures)).most_common()),
        other_endings=dict(Counter(_other_ending(rule, episode) for episode in others).most_common()),
        threshold=first.value if not (rule.fail_when or more) and first.kind == "below" else None,
        equivalent=None if rule.fail_when or ends_by_terminating else rule.as_text,
    )


def rule_sentence(rule: FailureRule) -> str:
    clauses = ", or when ".join(_clause(condition, rule) for condition in rule.conditions)
    return f"An episode fails when {clauses}."


def count_sentence(summary: FailureSummary) -> str:
    """How many episodes failed, and how all of them ended."""
    failures = len(summary.seeds)
    played = words.count(summary.episodes, "episode")
    interval = f"95% interval {percent(summary.low)} to {percent(summary.high)}"
    if not failures:
        opening = f"The agent never failed in {played} ({interval})"
    elif failures == summary.episodes > 1:
        opening = f"The agent always failed, in all {played} ({interval})"
    else:
        opening = f"{failures:,} of {played} failed ({percent(summary.rate)}, {interval})"
    how = words.listed([f"{count:,} {ending}" for ending, count in summary.endings.items()])
    others = words.listed([f"{count:,} {ending}" for ending, count in summary.other_endings.items()])
    return f"{opening}: {how}. Of the rest, {others}." if how and others else f"{opening}: {how or others}."


def endings(rule: FailureRule, failures: Sequence[Episode]) -> list[str]:
    """How each of these failed episodes ended, as the rest of a sentence that begins with the episode."""
    causes = [rule.conditions[0] if len(rule.conditions) == 1 else rule.cause(episode) for episode in failures]
    penalties = [
        episode.rewards[-1]
        for episode, cause in zip(failures, causes, strict=True)
        if cause and cause.kind == "penalty"
    ]
    about = "about " if len(set(map(number, penalties))) > 1 else ""
    penalty = f"{about}{number(np.median(penalties))}" if penalties else ""
    return [_ending(rule, episode, cause, penalty) for episode, cause in zip(failures, causes, strict=True)]


def ending_of(rule: FailureRule, episode: Episode) -> str | None:
    """As `endings`, in words that are the same for all of a kind. None for a success."""
    cause = rule.cause(episode)
    return _ending(rule, episode, cause, None) if cause else None


def _ending(rule: FailureRule, episode: Episode, cause: Condition | None, penalty: str | None) -> str:
    if rule.termination and rule.termination.describes(episode):
        return rule.termination.words
    match cause:
        case Condition("flag", _, "crashed"):
            return "crashed"
        case Condition("flag", _, name):
            return f"ended with info.{name} true"
        case Condition("no-flag", _, name):
            return f"{plain_ending(episode)} without info.{name}"
        case Condition("lost"):
            return "ended in a loss" if episode.terminated else f"{_TIMED_OUT} without a win"
        case Condition("not-won"):
            return f"{plain_ending(episode)} without a reward"
        case Condition("fall"):
            return "terminated early"
        case Condition("penalty"):
            return f"ended with a penalty of {penalty}" if penalty else "ended with a penalty"
        case Condition("below" | "at-most" | "stalled"):
            return f"{plain_ending(episode)} with too low a return"
    return plain_ending(episode)


def _other_ending(rule: FailureRule, episode: Episode) -> str:
    """Of an episode that did not fail, which in a game need not be a win."""
    if episode.terminated and rule.conditions[0].kind == "lost":
        if episode.return_ < 0:
            return "ended in neither a win nor a loss"
        return "ended in a win" if episode.return_ else "ended in a draw"
    return plain_ending(episode)


def plain_ending(episode: Episode) -> str:
    return _TERMINATED if episode.terminated else _TIMED_OUT


def _clause(condition: Condition, rule: FailureRule) -> str:
    value = number(condition.value)
    if rule.fail_when:  # The user's own number is not rounded.
        value = f"{condition.value:,.15g}".replace("-", "−")
    return {
        "terminated": "it terminates",
        "truncated": "it reaches the time limit without terminating",
        "below": f"its return is below {value}{_threshold_origin(rule)}",
        "at-most": f"its return is at most {value}",
        "flag": f"info.{condition.name} is true at its end",
        "no-flag": f"info.{condition.name} is not true at its end",
        "function": f"the function {condition.name} says so",
        "lost": "the agent does not win" if condition.value > 0 else "the agent loses",  # A draw returns 0.
        "not-won": "it ends without a reward, which only a win earns, so a draw fails too",
        "fall": "it terminates before the time limit, as in a fall: the task pays for staying alive",
        "penalty": f"it terminates with a penalty (a last reward below {value})",
        "stalled": f"it reaches the time limit with a return below {value}",
    }[condition.kind]


def _threshold_origin(rule: FailureRule) -> str:
    if rule.good_return is None:
        return ""
    good = f"the agent's good returns ({number(rule.good_return)})"
    if rule.random_return is None:
        return f", far below {good}; the budget left no random play to compare with"
    if rule.good_return <= rule.random_return:
        return ", which random play scores and the agent does not beat"
    return f", halfway from {good} down to random play's ({number(rule.random_return)})"
