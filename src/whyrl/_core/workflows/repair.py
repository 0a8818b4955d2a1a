"""`whyrl.repair`: retrains an agent on its failures, and proves the repair."""

from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from whyrl._core.agents.agent import Agent
from whyrl._core.arguments.checks import episode_seeds, require_run
from whyrl._core.arguments.explainer_request import Method, Request, request
from whyrl._core.arguments.fail_when import FailWhen, parse_fail_when
from whyrl._core.arguments.repair_setup import (
    begin,
    choose_strategy,
    require_free,
    require_same_rule,
    require_same_task,
    resumed_rule,
    run_plan,
)
from whyrl._core.cautions import task_warnings
from whyrl._core.checkpoints import find_earlier_run, require_same_settings
from whyrl._core.diff_records import PairedChange
from whyrl._core.durations import Duration
from whyrl._core.errors import InputError, require_int
from whyrl._core.failure import FailureRule
from whyrl._core.folders import claimed
from whyrl._core.importance.explainer import Explainer
from whyrl._core.importance.function import ScoreFunction
from whyrl._core.importance.methods import load_explainer
from whyrl._core.judge.failure import task_for_rule, with_better_returns
from whyrl._core.planning import Plan, within_limits
from whyrl._core.records import MAX_EPISODES, FailureSummary, Interval
from whyrl._core.repair_records import Evaluation, LearningCurve, RepairSettings
from whyrl._core.report import repair as report
from whyrl._core.report.failure import summarize
from whyrl._core.result import Result, read_result
from whyrl._core.retrain import files
from whyrl._core.retrain.arms import CONTROLS, GUIDED, Arm, ArmState, lack_of_moments, shortfall
from whyrl._core.retrain.evaluation import Judged, best_acceptable, evaluation, validation_episodes
from whyrl._core.retrain.repairable import fine_tuning_of
from whyrl._core.retrain.robust_tuning import knows_parts
from whyrl._core.rollout.manager import RolloutManager, running
from whyrl._core.rollout.task import Task
from whyrl._core.schedule.budget import BudgetTooSmall, Limits
from whyrl._core.seeds import private_episode_seeds
from whyrl._core.storage import REPAIRED_FILE, PathLike, holds_repair

_OTHER_PARTS = (
    "The agent's critics learned other reward components than this task has, so fine-tuning keeps only their sum "
    "right. Give the --parts of its training to keep each one."
)
_ONLY_IN_WHYRL = "The repair is an override, which applies only when whyrl loads the folder."
_LONGER = 1.5  # A control is validated only as far as that leaves room for test episodes this many times as long.


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RepairResult(Result):
    """Once saved, its folder loads as an agent: the repaired one if `accepted`, and otherwise the original."""

    _command = "repair"

    settings: RepairSettings
    accepted: bool
    validation: Interval  # On the episodes that decided that: the gain of the accepted agent, or else the candidate's.
    before: Evaluation
    after: Evaluation  # Of the agent that is handed back.
    gain: Interval
    candidate: Evaluation  # The strategy's best checkpoint, accepted or not.
    controls: dict[str, Evaluation]
    lead: dict[str, Interval]  # Of the candidate over each control.
    failing_below: float  # The rule's threshold on the return, or the one that best mimics the rule.
    fixed: list[int]  # Seeds that failed before and no longer do,
    broken: list[int]  # and the other way round.
    courses: dict[str, LearningCurve]
    failure: FailureSummary | None = None  # Of the original, on the test episodes.
    handed_back: str | None = None  # The strategy or the control that was accepted.
    failure_change: Interval | None = None  # From `before` to `after`, paired.

    def save(self, folder: PathLike) -> None:
        there = Path(folder, REPAIRED_FILE).expanduser()
        if not there.is_file() or there.read_bytes() != self._attachments().get(REPAIRED_FILE):
            require_free(Path(folder).expanduser())
        self._write(folder)

    def _page(self) -> str:
        evaluations = {"the original": self.before, self.settings.strategy: self.candidate} | self.controls
        accepted = (self.handed_back or self.settings.strategy) if self.accepted else None
        records = self.subject, self.settings, accepted, evaluations, self.courses, self.failing_below
        return report.page(self.findings, self.warnings, *records, self.fixed, self.broken, self.failure)

    def _attachments(self) -> dict[str, bytes]:
        return vars(self).get("_agent", {})

    def _attach(self, folder: Path) -> None:
        if (folder / REPAIRED_FILE).exists():
            names = {REPAIRED_FILE, *files.read_description(folder).files}
            found = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*")}
            vars(self)["_agent"] = {name: path.read_bytes() for name, path in found.items() if name in names}


def repair(
    task: Task,
    method: Method | None = None,
    *,
    strategy: str | None = None,
    episodes: int | None = None,
    fail_when: FailWhen | None = None,
    seed: int = 0,
    budget: int | None = None,
    time: Duration | None = None,
    out: PathLike | None = None,
    resume: bool = False,
    span: int | None = None,
    gamma: float | None = None,
    horizon: int | None = None,
    perturb: str | None = None,
    workers: int | None = None,
    ray: str | None = None,
) -> RepairResult:
    """Retrain a copy of the agent on its failures, and two controls with the same number of simulator steps.

    `strategy` is "rescue"; or "patch", "rice", "correct" or "table", which the explainer `method` guides; or one of the
    controls, "plain" and "random-starts". The default is "rescue" for a Stable-Baselines3 agent, "rice" in a turn-based
    game, and otherwise, or with a `method`, "patch".

    The best of the three is kept if it is significantly better than the original on validation episodes. It is then
    evaluated on `episodes` test episodes. `out` receives checkpoints and the result, and `resume` continues the run in
    that folder. `fail_when` is as in `check`. The other arguments are those of `explain`.
    """
    require_run(task, seed, budget, time)
    if episodes is not None:
        require_int("episodes", episodes, 2, MAX_EPISODES)
    given_rule = parse_fail_when(fail_when)
    task = task_for_rule(task, given_rule)
    chosen = choose_strategy(task, strategy, method)
    folder = None if out is None else Path(out).expanduser()
    with claimed(folder):
        earlier = find_earlier_run(
            folder,
            resume,
            kind="a repair",
            checkpoint=files.CHECKPOINT,
            holds_run=holds_repair,
            read_finished=_read_finished,
            require_free=require_free,
        )
        if earlier and not strategy:  # It may have begun under another default.
            chosen = choose_strategy(task, earlier.settings.strategy, method)
        guided = chosen in GUIDED
        if perturb is not None and not guided:
            raise InputError(
                f"perturb is a setting of an explainer, and {chosen} uses none. Give a --method, or drop it."
            )
        asked = request(task, method if guided else "random", span=span, gamma=gamma, horizon=horizon, perturb=perturb)
        if earlier and budget is None:  # A run that was given a time has chosen its own.
            budget = earlier.settings.budget
        given: dict[str, Any] = {"strategy": chosen, "seed": seed, "budget": budget}
        given |= {"method": asked.name(task) if guided else None}
        given |= {"episodes": episodes} if episodes else {}
        if earlier:
            given |= {"agent": task.names[0], "environment": task.names[1], "conditions": task.conditions}
            given |= {name: value for name, value in vars(asked.settings).items() if name != "span" or span}
            require_same_settings(_settings_of(earlier), given, "Repeat its command.")
            require_same_task(task, earlier if isinstance(earlier, files.RepairRun) else folder)
        if isinstance(earlier, RepairResult):
            require_same_rule(earlier.failure.fail_when if earlier.failure else None, given_rule)
            return earlier
        if earlier:
            earlier.rule = resumed_rule(earlier, given_rule)

        def plan() -> Plan:
            return run_plan(task, chosen, checkpoints=folder is not None, resumed=earlier is not None)

        def work(limits: Limits) -> RepairResult:
            with running(
                task, seed, limits.less(earlier.steps_used if earlier else 0), workers=workers, ray=ray
            ) as manager:
                if earlier:
                    run = earlier
                    explainer = _resumed_explainer(manager, asked, folder) if folder and guided else None
                else:
                    run, explainer = begin(manager, replace(asked), chosen, episodes, limits.budget, given_rule)
                warnings = asked.warnings(task) + ([] if knows_parts(task) else [_OTHER_PARTS])
                arms = files.read_arms(folder, earlier) if folder and earlier else {}
                return _repair(manager, run, arms, explainer, None if limits.trial else folder, warnings)

        result = within_limits(task, plan, work, budget, time, workers)
        if folder:
            result._write(folder)
            files.CHECKPOINT.remove(folder)
        return result


def _resumed_explainer(manager: RolloutManager, asked: Request, folder: Path) -> Explainer:
    """No checkpoint holds the user's own function."""
    if isinstance(asked.method, ScoreFunction):
        return asked.explainer(manager)
    return load_explainer(folder, manager.task)


def _repair(
    manager: RolloutManager,
    run: files.RepairRun,
    arms: dict[str, ArmState],
    explainer: Explainer | None,
    folder: Path | None,
    warnings: list[str],
) -> RepairResult:
    """Trains each arm from where it stands, with a checkpoint in `folder` after each period."""
    assert run.rule
    strategy = run.settings.strategy
    spent = run.steps_used
    names = list(dict.fromkeys([strategy, *CONTROLS[: 1 + manager.world.can_restore]]))
    agents = {}
    for place, name in enumerate(names, 1):
        state = arms.setdefault(name, ArmState())
        arm = Arm(manager, name, run.settings, run.rule, state)
        run.courses[name] = state.course
        guide = explainer if name == strategy else None
        explaining = run.explaining_steps if name == strategy else 0
        # Once a control has begun, the strategy's training is the measure for all.
        most = len(arms[strategy].course.steps) if len(arms) > 1 else None
        for _ in arm.periods(guide, explaining, run.failing_below, most, len(names) - place):
            run.steps_used = spent + manager.budget.spent
            if folder:
                files.write_checkpoint(folder, run, arms, explainer._files() if explainer else {})
        agents[name] = arm.best_agent()
        if name == strategy and shortfall({name: state.course}):
            run.settings = replace(run.settings, steps_each=state.course.steps[-1])
    return _conclude(manager, run, run.rule, agents, spent, warnings)


def _read_finished(folder: Path) -> RepairResult:
    return read_result(folder, [RepairResult])


def _settings_of(run: files.RepairRun | RepairResult) -> dict[str, Any]:
    agent, environment = (run.subject.agent, run.subject.env) if isinstance(run, RepairResult) else run.subject
    conditions = run.subject.conditions if isinstance(run, RepairResult) else run.conditions
    return asdict(run.settings) | {"agent": agent, "environment": environment, "conditions": conditions}


def _validate(
    manager: RolloutManager, settings: RepairSettings, rule: FailureRule, agents: dict[str, Agent]
) -> tuple[FailureRule, str | None, PairedChange]:
    """The rule for all agents, the arm to hand back if any, and its change or else the strategy's."""
    budget = manager.budget
    budget.announce("Validating")
    seeds = private_episode_seeds(manager.seed, "accepting", settings.accepting_episodes)

    def play(agent: Agent) -> Judged:
        return Judged.of(validation_episodes(manager, agent, seeds, rule.needs_observations), rule)

    original = play(manager.task.agent)
    arms = {settings.strategy: play(agents[settings.strategy])}
    for name in (name for name in agents if name != settings.strategy):
        length = max(np.mean([episode.length for episode in own.episodes]) for own in (original, *arms.values()))
        testing = min(_LONGER * length, manager.longest) * (1 + len(agents)) * settings.episodes
        with suppress(BudgetTooSmall), budget.holding_back(testing):
            arms[name] = play(agents[name])
    better = with_better_returns(rule, max((own.returns for own in arms.values()), key=np.mean).tolist())
    if better is not rule:
        original = Judged.of(original.episodes, better)
        arms = {name: Judged.of(own.episodes, better) for name, own in arms.items()}
    best = best_acceptable(original, arms)
    return better, best, original.change_to(arms[best or settings.strategy])


def _conclude(
    manager: RolloutManager,
    run: files.RepairRun,
    rule: FailureRule,
    agents: dict[str, Agent],
    spent: int,
    warnings: list[str],
) -> RepairResult:
    task = manager.task
    settings = run.settings
    lacks = shortfall(run.courses), lack_of_moments(manager, settings, run.explaining_steps)
    warnings = [*warnings, *filter(None, lacks)]
    rule, best, validation = _validate(manager, settings, rule, agents)
    seeds = episode_seeds(settings.seed, settings.episodes)
    before = Judged.of(manager.play_each_reported(seeds), rule)
    limit = manager.longest  # Without a time limit, a repaired agent may never end an episode.
    tested = {
        name: Judged.of(manager.with_agent(own).play_each_reported(seeds, limit), rule) for name, own in agents.items()
    }
    if not task.time_limit and any(e.length == limit for own in tested.values() for e in own.episodes):
        warnings.append(f"Some test episodes were cut after {limit:,} steps. Set a time limit with --max-steps.")
    after = tested[best] if best else before
    handed_back = agents[best] if best else task.agent
    bar = rule.failing_below(
        [value for own in (before, *tested.values()) for value in own.returns],
        [verdict for own in (before, *tested.values()) for verdict in own.failed],
    )
    failure = summarize(rule, before.episodes, before.failed)
    original = evaluation(before.returns, before.failed, manager.seed)
    evaluations = {name: evaluation(own.returns, own.failed, manager.seed) for name, own in tested.items()}
    change = before.change_to(after)
    leads = {name: tested[name].change_to(tested[settings.strategy]) for name in CONTROLS if name in agents}
    can_fine_tune = fine_tuning_of(task) is not None
    findings = report.findings(settings, best, validation, original, evaluations, change, leads, can_fine_tune)
    result = RepairResult(
        findings=[*findings, *[_ONLY_IN_WHYRL] * (handed_back.amendment is not None), failure.rule],
        warnings=task_warnings(task, before.returns.tolist()) + warnings,
        subject=task.subject,
        steps_used=spent + manager.budget.spent,
        settings=settings,
        accepted=best is not None,
        handed_back=best,
        validation=validation.change,
        before=original,
        after=evaluations[best] if best else original,
        gain=change.change,
        failure_change=change.failure_change,
        candidate=evaluations[settings.strategy],
        controls={name: evaluations[name] for name in leads},
        lead={name: own.change for name, own in leads.items()},
        failing_below=bar,
        fixed=sorted(change.fixed),
        broken=sorted(change.broken),
        courses=run.courses,
        failure=failure,
    )
    vars(result)["_agent"] = files.repaired_files(task, handed_back, after.returns.tolist())
    return result
