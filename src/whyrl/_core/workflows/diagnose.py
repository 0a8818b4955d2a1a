"""`whyrl.diagnose`: why did the agent fail, and what should it have done?"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from whyrl._core.arguments.checks import episode_seeds, require_run
from whyrl._core.arguments.fail_when import FailWhen, parse_fail_when
from whyrl._core.cautions import task_warnings
from whyrl._core.diagnosis.investigation import Investigation
from whyrl._core.diagnosis.logged_failures import LoggedFailures, unchecked_failure
from whyrl._core.diagnosis.logged_investigation import LoggedInvestigation
from whyrl._core.diagnosis.outcomes import variation_in
from whyrl._core.diagnosis.sampling import FailureHunt
from whyrl._core.diagnosis_records import DiagnoseSettings, Failure, Pattern
from whyrl._core.durations import Duration
from whyrl._core.errors import InputError, require_int
from whyrl._core.failure import FailureRule
from whyrl._core.filming import failure_filming_steps, film_failures
from whyrl._core.judge.failure import task_for_rule
from whyrl._core.loading.setup_code import setup_code
from whyrl._core.log_records import LogSummary
from whyrl._core.logs.failures import judged, rule_from_returns, seed_of, summary_of
from whyrl._core.logs.replay import without_simulator
from whyrl._core.logs.selection import Selection, select
from whyrl._core.planning import Plan, step_seconds, within_limits
from whyrl._core.records import FailureSummary
from whyrl._core.report import diagnose as report
from whyrl._core.report import words
from whyrl._core.report.diagnose_findings import findings, findings_of_log, shortfall
from whyrl._core.report.failure import summarize
from whyrl._core.report.log_findings import notes
from whyrl._core.result import Result
from whyrl._core.rollout.defaults import default_budget
from whyrl._core.rollout.manager import RolloutManager, running
from whyrl._core.rollout.task import Task
from whyrl._core.schedule.budget import Limits
from whyrl._core.storage import PathLike

FAILURES = 10
MAX_FAILURES = 200
MOST_EPISODES = 300  # That are played by default, in search of failures.
_EFFORT = 2.4  # For the usual number of failures.
_MOST_STEPS = 1_000_000  # Of a simulator without an array version, for as many.
_FIXED_SHARE = 0.4  # Of that budget. The episodes, the self-check and the patterns need it for fewer failures too.
_GUESSED_EPISODES = 40
_NARROW_BATCH_COST = 3  # On arrays, a step of a search's narrow batches takes so many times a step in bulk.


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DiagnoseResult(Result):
    _command = "diagnose"

    settings: DiagnoseSettings
    failure: FailureSummary
    failures: list[Failure]
    patterns: list[Pattern]
    log: LogSummary | None = None

    def _page(self) -> str:
        records = self.subject, self.settings, self.failure, self.failures, self.patterns
        return report.page(self.findings, self.warnings, *records, self.steps_used, self.log)


def diagnose(
    task: Task,
    *,
    episodes: int | None = None,
    seeds: Sequence[int] | None = None,
    failures: int | None = None,
    fail_when: FailWhen | None = None,
    log: PathLike | None = None,
    log_episodes: Sequence[int] | None = None,
    seed: int = 0,
    budget: int | None = None,
    time: Duration | None = None,
    workers: int | None = None,
    ray: str | None = None,
) -> DiagnoseResult:
    """Find failed episodes, and for each the latest and smallest change of actions that reliably saves it.

    It plays `episodes` episodes, or those with these `seeds`, or by default up to 300 until enough have failed. The
    first `failures` failed episodes are diagnosed: by default 10, or all that `seeds` names. With a `log`, the recorded
    episodes are replayed, and any actions in them that are not the agent's are tested as the cause first.

    `fail_when` is as in `check`, and the other arguments are those of `explain`.
    """
    require_run(task, seed, budget, time)
    if seeds is not None and episodes not in (None, len(seeds)):
        raise InputError("Give seeds or episodes, not both: the seeds name the episodes.")
    given = parse_fail_when(fail_when)
    selection = select(task, log, log_episodes, seeds, episodes, MOST_EPISODES, lambda task: task_for_rule(task, given))
    to_play = (
        selection.indices if selection else episode_seeds(seed, MOST_EPISODES if episodes is None else episodes, seeds)
    )
    named = seeds is not None or log_episodes is not None
    if failures is not None:
        require_int("failures", failures, 1, MAX_FAILURES)
    wanted = int(min(len(to_play), failures or (MAX_FAILURES if named else FAILURES)))
    stops_early = episodes is None and not named
    task = selection.task if selection else task_for_rule(task, given)
    if selection and not task.has_simulator:
        return _diagnose_unreplayed(selection, given, wanted, seed)

    def plan() -> Plan:
        usual = default_budget(task) if task.world.has_arrays else min(default_budget(task, _EFFORT), _MOST_STEPS)
        share = wanted / FAILURES
        return Plan(
            f"diagnose up to {words.count(wanted, 'failure')}",
            usual * max(share, _FIXED_SHARE + (1 - _FIXED_SHARE) * share),
            on_top=min(_GUESSED_EPISODES if stops_early else math.inf, len(to_play)) * task.world.first_length,
            anytime=True,
            filming=failure_filming_steps(task, wanted),
            step_seconds=step_seconds(task) * (_NARROW_BATCH_COST if task.world.has_arrays else 1),
        )

    def work(limits: Limits) -> DiagnoseResult:
        with running(task, seed, limits, workers=workers, ray=ray) as manager:
            if selection:
                logged = LoggedFailures(manager, selection, wanted, given, stops_early)
                return _diagnose_log(manager, selection, logged)
            hunt = FailureHunt(manager, to_play, wanted, given, stops_early, named=seeds is not None)
            return _diagnose(manager, hunt, None if stops_early else len(to_play), named=seeds is not None)

    return within_limits(task, plan, work, budget, time, workers)


def _endless(manager: RolloutManager, failures: list[Failure]) -> list[str]:
    """That is a success in a task of survival, and no success where the agent is merely stuck."""
    if manager.task.time_limit or not any(own.rescue and own.rescue.length >= manager.step_limit for own in failures):
        return []
    return [
        f"After a rescue, an episode had not ended within {manager.step_limit:,} steps, which counted as a success. "
        "If the agent is only stuck there, give --max-steps and a --fail-when that fails such an episode."
    ]


def _diagnose(manager: RolloutManager, hunt: FailureHunt, asked: int | None, named: bool) -> DiagnoseResult:
    task = manager.task
    failures, patterns = Investigation(manager, hunt).run()
    manager.budget.finish()
    failures, no_frames = film_failures(manager, failures)
    summary = summarize(hunt.settle_rule(), hunt.played, hunt.failed)
    settings = DiagnoseSettings(
        seed=manager.seed,
        episodes=len(hunt.played),
        failures=hunt.wanted,
        budget=int(manager.budget.total),
        named_seeds=named,
        variation=variation_in(manager),
        setup_code=setup_code(task),
    )
    returns = [] if named else [episode.return_ for episode in hunt.played]
    result = DiagnoseResult(
        findings=findings(task.subject, settings, summary, failures, patterns),
        warnings=[*task_warnings(task, returns), *_endless(manager, failures), *filter(None, [no_frames])],
        subject=task.subject,
        steps_used=manager.budget.spent,
        settings=settings,
        failure=summary,
        failures=failures,
        patterns=patterns,
    )
    if reason := shortfall(len(hunt.played), asked, len(hunt.waiting)):
        result._mark_partial(reason)
    return result


def _diagnose_log(manager: RolloutManager, selection: Selection, hunt: LoggedFailures) -> DiagnoseResult:
    task = manager.task
    failures, _ = LoggedInvestigation(manager, hunt).run()
    manager.budget.finish()
    failures, no_frames = film_failures(manager, failures)
    failures = [replace(own, seed=seed_of(entry)) for own, entry in zip(failures, hunt.origins, strict=True)]
    failures = (failures + hunt.unchecked)[: hunt.wanted]
    summary = summary_of(hunt.rule, hunt.judged)
    log = selection.summary(hunt.entries)
    budget = int(manager.budget.total)
    settings = DiagnoseSettings(
        manager.seed, hunt.count, hunt.wanted, budget, True, variation_in(manager), setup_code(task)
    )
    result = DiagnoseResult(
        findings=findings_of_log(task.subject, summary, failures, log),
        warnings=[
            *task_warnings(task, []),
            *_endless(manager, failures),
            *selection.log.notes,
            *notes(log),
            *filter(None, [no_frames]),
        ],
        subject=task.subject,
        steps_used=manager.budget.spent,
        settings=settings,
        failure=summary,
        failures=failures,
        patterns=[],
        log=log,
    )
    if not hunt.all_played and (reason := shortfall(hunt.count, len(selection.indices), 0)):
        result._mark_partial(reason)
    return result


def _diagnose_unreplayed(selection: Selection, given: FailureRule | None, wanted: int, seed: int) -> DiagnoseResult:
    task = selection.task
    subject = selection.subject()
    rewards = (selection.read(index).rewards for index in selection.indices)
    rule = given or rule_from_returns(task, [float(own.sum()) for own in rewards if own is not None])
    entries = []
    verdicts = []
    failures: list[Failure] = []
    for index in selection.indices:
        replayed = without_simulator(selection, index)
        entries.append(replayed.entry)
        if verdict := judged(rule, replayed):
            verdicts.append(verdict)
            if verdict.failed and len(failures) < wanted:
                failures.append(unchecked_failure(task, replayed, verdict, bool(subject.observation_names)))
    summary = summary_of(rule, verdicts)
    log = selection.summary(entries)
    return DiagnoseResult(
        findings=findings_of_log(subject, summary, failures, log),
        warnings=[*task.warnings, *selection.log.notes, *notes(log)],
        subject=subject,
        steps_used=0,
        settings=DiagnoseSettings(int(seed), len(entries), wanted, 0, True, "none", ""),
        failure=summary,
        failures=failures,
        patterns=[],
        log=log,
    )
