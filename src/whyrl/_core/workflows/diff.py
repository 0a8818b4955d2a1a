"""`whyrl.diff`: what changed between two agents, and can the new one ship?"""

import math
from dataclasses import dataclass, replace

import numpy as np

from whyrl._core.arguments.checks import episode_seeds, require_run
from whyrl._core.arguments.fail_when import FailWhen, parse_fail_when
from whyrl._core.cautions import task_warnings
from whyrl._core.diagnosis.outcomes import variation_in
from whyrl._core.diff_records import Differences, DiffSettings, PairedChange, Region, Regression, Status
from whyrl._core.diffing.gaps import summarize_gaps
from whyrl._core.diffing.goals import HeldOutEpisodes, Regressions
from whyrl._core.diffing.matchup import Matchup, match
from whyrl._core.diffing.pairs import PLAYS_OF_A_SEED, PairedEpisodes
from whyrl._core.diffing.regions import RuleFinder, kind_of
from whyrl._core.durations import Duration
from whyrl._core.errors import StartAgain, require_int, require_number
from whyrl._core.failure import FailureRule
from whyrl._core.filming import failure_filming_steps, film_regressions
from whyrl._core.judge.audit import Audit
from whyrl._core.judge.paired import episodes_to_tell, paired_change
from whyrl._core.planning import Plan, step_seconds, within_limits
from whyrl._core.records import MAX_EPISODES, FailureSummary, Interval, Subject
from whyrl._core.report import diff as report
from whyrl._core.report import diff_findings, words
from whyrl._core.report.failure import summarize
from whyrl._core.report.paired import change_sentences
from whyrl._core.result import Result
from whyrl._core.rollout.defaults import default_budget
from whyrl._core.rollout.manager import RolloutManager, check_thoroughly, running
from whyrl._core.rollout.task import Task
from whyrl._core.schedule.budget import BudgetTooSmall, Limits
from whyrl._core.schedule.scheduler import Goal, schedule

_EFFORT = 1.5  # Of the work that follows the episodes.
_MOST_STEPS = 600_000
_NARROW_BATCH_COST = 3  # A step of a search's narrow batches takes so many times a step in bulk.
_FILMED = 6


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DiffResult(Result):
    """`subject`, `failure` and `returns` are those of the new agent."""

    _command = "diff"

    settings: DiffSettings
    passed: bool
    status: Status
    suggested_episodes: int | None
    change: Interval
    failure_change: Interval
    fixed: list[int]
    broken: list[int]
    returns: list[float]
    old_returns: list[float]
    failure: FailureSummary
    old_failure: FailureSummary
    old_subject: Subject
    differences: Differences | None
    region: Region | None
    regressions: list[Regression]  # In the order of `broken`.

    def _page(self) -> str:
        return report.page(**vars(self))


def diff(
    old: Task,
    new: Task,
    *,
    episodes: int = 100,
    max_drop: float = 0.0,
    fail_when: FailWhen | None = None,
    seed: int = 0,
    budget: int | None = None,
    time: Duration | None = None,
    workers: int | None = None,
    ray: str | None = None,
) -> DiffResult:
    """Play two agents on the same episodes, and find what decided each episode that only the new one fails.

    `passed` is false only if the mean return falls by significantly more than `max_drop`. If the interval includes both
    a larger and a smaller drop, `status` is "inconclusive". `fail_when` is as in `check`, and applies to both agents.
    """
    for task in (old, new):
        require_run(task, seed, budget, time)
    require_int("episodes", episodes, 2, MAX_EPISODES)
    require_number("max_drop", max_drop, 0, 1e300)
    seeds = episode_seeds(seed, episodes)
    given = parse_fail_when(fail_when)
    matchup = match(old, new, given)
    task = matchup.task

    def plan() -> Plan:
        searching = min(default_budget(task, _EFFORT), _MOST_STEPS)
        playing = PLAYS_OF_A_SEED * episodes * task.world.first_length
        alone = task.world.clocked_alone_seconds + task.agent.call_seconds  # The clock timed the quicker agent.
        seconds = _NARROW_BATCH_COST * searching * step_seconds(task) + playing * alone
        return Plan(
            f"compare the two agents on {words.count(episodes, 'episode')}",
            searching,
            on_top=playing,
            anytime=True,
            filming=failure_filming_steps(task, _FILMED),
            seconds=math.inf,  # A gate must not depend on the speed of the machine.
            step_seconds=seconds / (searching + playing),
            scales=False,
        )

    def work(limits: Limits) -> DiffResult:
        if matchup.guest.agent.opaque or not matchup.guest.world.is_stock:
            check_thoroughly(matchup.guest, limits.clock)
        with running(task, seed, limits, workers=workers, ray=ray) as manager:
            return _diff(manager, matchup, seeds, given, float(max_drop))

    return within_limits(task, plan, work, budget, time, workers)


def _diff(
    manager: RolloutManager, matchup: Matchup, seeds: list[int], given: FailureRule | None, max_drop: float
) -> DiffResult:
    played = PairedEpisodes(manager, matchup, seeds, given)
    schedule(manager.budget, lambda: [played])
    count = len(played.pairs)
    if count < 2:
        raise BudgetTooSmall("to play two episodes with both agents")
    old_endings, endings = played.endings()
    old_failed, failed = ([ending is not None for ending in own] for own in (old_endings, endings))
    old_returns, returns = played.returns()
    paired = paired_change(seeds[:count], old_returns, returns, old_failed, failed, played.surprise())
    status: Status = "within" if paired.change.low >= -max_drop else "inconclusive"
    status = "worse" if paired.change.high < -max_drop else status
    suggested = None
    if status == "inconclusive":
        suggested = episodes_to_tell(np.subtract(returns, old_returns), -max_drop, played.surprise(), MAX_EPISODES)

    regressions, differences, region = _explained(manager, matchup, played, paired, endings)
    manager.budget.finish()
    regressions, no_frames = film_regressions(manager, regressions, _FILMED)

    assert played.rule
    failure = summarize(played.rule, [pair.new for pair in played.pairs], failed)
    host = matchup.host.subject
    old_subject, subject = (
        replace(own.subject, restore=host.restore, observation_names=host.observation_names, hindsight=host.hindsight)
        for own in (matchup.old, matchup.new)
    )
    settings = DiffSettings(
        manager.seed, count, max_drop, int(manager.budget.total), variation_in(manager), matchup.obstacle
    )
    is_alike = all(pair.is_alike for pair in played.pairs) and old_returns == returns
    result = DiffResult(
        findings=[
            *diff_findings.verdict(settings, status, paired, suggested, is_alike),
            *change_sentences(paired, old_returns, returns, sum(old_failed)),
            *(
                []
                if is_alike
                else diff_findings.explanation(subject, settings, differences, region, regressions, failure)
            ),
            failure.rule,
        ],
        warnings=_warnings(matchup, old_returns, returns) + ([no_frames] if no_frames else []),
        subject=subject,
        steps_used=manager.budget.spent,
        settings=settings,
        passed=status != "worse",
        status=status,
        suggested_episodes=suggested,
        **vars(paired),
        returns=returns,
        old_returns=old_returns,
        failure=failure,
        old_failure=summarize(played.rule, [pair.old for pair in played.pairs], old_failed),
        old_subject=old_subject,
        differences=differences,
        region=region,
        regressions=regressions,
    )
    if count < len(seeds):
        result._mark_partial(
            f"This result is partial: the limit allowed only {count:,} of the {len(seeds):,} episodes, and the gate "
            "rests on those. Give a larger --budget or --time."
        )
    return result


def _explained(
    manager: RolloutManager, matchup: Matchup, played: PairedEpisodes, paired: PairedChange, endings: list[str | None]
) -> tuple[list[Regression], Differences | None, Region | None]:
    assert played.rule
    failures = {pair.new.seed: (pair, ending) for pair, ending in zip(played.pairs, endings, strict=True) if ending}
    regressions = Regressions(manager, matchup, played.rule, [failures[seed] for seed in paired.broken])
    held_out = HeldOutEpisodes(manager, matchup, played.rule, regressions)
    gaps = [pair.gaps for pair in played.pairs if pair.gaps is not None]
    differences = summarize_gaps(gaps, manager.task.actions.continuous) if gaps else None
    goals: list[Goal] = [regressions, Audit(manager, regressions, _start_again)]
    if played.visits and differences and (differences.share or paired.broken):
        goals.append(held_out)
    schedule(manager.budget, lambda: goals, manager.world.has_arrays)
    broken = set(paired.broken)
    reported = [own._replace(kind=kind_of(own.seed not in broken, own.seed in failures)) for own in played.visits]
    rules = RuleFinder(manager.task, reported + held_out.choosing, held_out.testing)
    differences = differences and rules.located(differences)
    return regressions.found, differences, rules.region(regressions.deciding)


def _start_again() -> None:
    raise StartAgain("a replay showed that the restore method is not exact")


def _warnings(matchup: Matchup, old_returns: list[float], returns: list[float]) -> list[str]:
    old, new = task_warnings(matchup.old, old_returns), task_warnings(matchup.new, returns)
    return [
        *(warning if warning in new else f"Old agent: {warning}" for warning in old),
        *(f"New agent: {warning}" for warning in new if warning not in old),
    ]
