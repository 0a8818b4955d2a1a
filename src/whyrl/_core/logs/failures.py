"""Which logged episodes failed."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from whyrl._core.failure import Condition, FailureRule
from whyrl._core.judge.failure import resolve_rule
from whyrl._core.log_records import NO_SEED, LogEntry
from whyrl._core.logs.replay import Replayed
from whyrl._core.records import FailureSummary, Interval
from whyrl._core.report.failure import ending_of, plain_ending, rule_sentence
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.rollout.task import Task
from whyrl._core.schedule.budget import BudgetTooSmall
from whyrl._core.seeds import private_episode_seeds
from whyrl._core.stats import share_interval

_EVIDENCE_STEPS = 4000
_EVIDENCE_EPISODES = 5, 20
_FAR_BELOW = 0.5  # Of a good return's size.
_GOOD_QUANTILE = 0.75
_WITHOUT_REWARDS = ("terminated", "truncated", "fall", "flag", "no-flag")
_GUESS = " Without a simulator that is a guess from the better returns, so set your own with --fail-when."
_NO_RULE = "Without a simulator, nothing here tells a failure from a success. Say what one is with --fail-when."


class Judged(NamedTuple):
    seed: int
    return_: float
    failed: bool
    ending: str


def rule_from_simulator(manager: RolloutManager, given: FailureRule | None) -> FailureRule:
    """From the agent's own episodes, since those of a log may all have been overridden."""
    seeds = private_episode_seeds(
        0, "evidence", 1 if given else manager.episodes_within(_EVIDENCE_STEPS, *_EVIDENCE_EPISODES)
    )
    with manager.budget.on_top():
        own = manager.play(seeds, "evidence", observations=bool(given and given.needs_observations))
    if not own:
        raise BudgetTooSmall("to tell a failure from a success")
    return resolve_rule(manager, given, own)


def rule_from_returns(task: Task, returns: Sequence[float]) -> FailureRule | None:
    """Without a simulator. The good return is that of training, or of the log's better episodes."""
    known = task.origin.recorded_returns or (returns if len(returns) >= _EVIDENCE_EPISODES[0] else ())
    if not (len(known) and returns):
        return None
    good = float(np.quantile(known, _GOOD_QUANTILE, method="higher"))
    return FailureRule((Condition("below", good - _FAR_BELOW * abs(good)),))


def has_failed(rule: FailureRule | None, replayed: Replayed) -> bool | None:
    """None where the log lacks what the rule reads."""
    entry = replayed.entry
    if rule is None or entry.complete is False:
        return None
    if replayed.recorded is None:
        assert replayed.episode
        return rule.failed(replayed.episode)
    episode = replayed.recorded
    for condition in rule.conditions:
        lacks_key = condition.kind in ("flag", "no-flag") and condition.name not in episode.info
        if lacks_key or (entry.return_ is None and condition.kind not in _WITHOUT_REWARDS):
            return None
    if rule.needs_observations and replayed.last_observation is None:
        return None
    failed = rule.failed(episode)
    if replayed.ending_known or failed == rule.failed(replace(episode, terminated=not episode.terminated)):
        return failed
    # A log that merely stops would not end on the penalty.
    cause = rule.cause(episode)
    return True if cause and cause.kind == "penalty" else None


def judged(rule: FailureRule | None, replayed: Replayed) -> Judged | None:
    failed = has_failed(rule, replayed)
    episode = replayed.recorded or replayed.episode
    if failed is None or not (rule and episode):
        return None
    cause = rule.cause(episode)
    if replayed.ending_known or (cause and cause.kind == "penalty"):
        ending = ending_of(rule, episode) or plain_ending(episode)
    else:
        ending = "ended with too low a return" if cause and rule.is_about_return(episode) else "ended"
    return Judged(seed_of(replayed.entry), episode.return_, failed, ending)


def summary_of(rule: FailureRule | None, episodes: Sequence[Judged]) -> FailureSummary:
    failures = sorted((own for own in episodes if own.failed), key=lambda own: own.return_)
    rate = share_interval(len(failures), len(episodes)) if episodes else Interval(0.0, 0.0, 1.0)
    is_guess = bool(rule and not rule.fail_when and rule.good_return is None and rule.conditions[-1].kind == "below")
    return FailureSummary(
        rule=rule_sentence(rule) + _GUESS * is_guess if rule else _NO_RULE,
        fail_when=rule.fail_when if rule else None,
        rate=rate.mean,
        low=rate.low,
        high=rate.high,
        seeds=[own.seed for own in failures],
        episodes=len(episodes),
        endings=dict(Counter(own.ending for own in failures).most_common()),
        other_endings=dict(Counter(own.ending for own in episodes if not own.failed).most_common()),
    )


def failures_among(rule: FailureRule | None, replays: Sequence[Replayed]) -> tuple[FailureSummary, list[int]]:
    """And the positions of the failed episodes."""
    verdicts = {own.entry.episode: verdict for own in replays if (verdict := judged(rule, own))}
    return summary_of(rule, list(verdicts.values())), [position for position, own in verdicts.items() if own.failed]


def seed_of(entry: LogEntry) -> int:
    return NO_SEED if entry.seed is None else entry.seed
