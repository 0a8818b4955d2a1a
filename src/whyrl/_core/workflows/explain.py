"""`whyrl.explain`: which moments decided each episode?"""

from collections.abc import Sequence
from dataclasses import replace

from whyrl._core.arguments.checks import episode_seeds, require_run
from whyrl._core.arguments.explainer_request import Method, Request, request
from whyrl._core.arguments.fail_when import FailWhen, parse_fail_when
from whyrl._core.durations import Duration
from whyrl._core.errors import InputError, require_int
from whyrl._core.failure import FailureRule
from whyrl._core.filming import filming_steps
from whyrl._core.importance.explainer import Explainer
from whyrl._core.importance.methods import METHODS, require_suitable
from whyrl._core.judge.played import PlayedEpisodes
from whyrl._core.judge.study import Findings, Study
from whyrl._core.logs.played import ReplayedEpisodes, lowest_returns, replay_all
from whyrl._core.logs.replay import without_simulator
from whyrl._core.logs.selection import Selection, select
from whyrl._core.planning import Plan, within_limits
from whyrl._core.records import MAX_EXPLAINED
from whyrl._core.report import log_findings, words
from whyrl._core.report.explain_findings import shortfall
from whyrl._core.rollout.defaults import explaining_budget
from whyrl._core.rollout.manager import RolloutManager, running
from whyrl._core.rollout.task import Task
from whyrl._core.schedule import phases
from whyrl._core.schedule.budget import Limits
from whyrl._core.storage import PathLike
from whyrl._core.workflows.explain_result import ExplainResult, checked_result, unchecked_result
from whyrl._core.workflows.load import load

EPISODES = 5
EPISODES_PER_WORST = 20


def explain(
    task: Task,
    method: Method | None = None,
    *,
    episodes: int | None = None,
    seed: int = 0,
    seeds: Sequence[int] | None = None,
    worst: int | None = None,
    fail_when: FailWhen | None = None,
    log: PathLike | None = None,
    log_episodes: Sequence[int] | None = None,
    budget: int | None = None,
    time: Duration | None = None,
    span: int | None = None,
    gamma: float | None = None,
    horizon: int | None = None,
    exclude_own: bool = False,
    perturb: str | None = None,
    w: float | None = None,
    tolerance: float | None = None,
    workers: int | None = None,
    ray: str | None = None,
) -> ExplainResult:
    """Score the importance of every step of some episodes, then check the top steps against the simulator.

    `method` is an explainer's name, a fitted explainer, its folder, or your own function from observations to scores.
    The default is `branch`, or `statemask` if the simulator's state cannot be restored. `w` and `tolerance` are
    StateMask's.

    `seeds` names the episodes, and `worst` keeps only that many with the lowest returns. `log` is a Minari dataset or
    an .npz to use instead of new episodes. It selects the first `episodes`, those with these `seeds`, or those at the
    positions `log_episodes`. If they cannot be replayed, the answer is unchecked.

    The effect of a step is the drop in expected return, discounted by `gamma` over `horizon` steps, when `span`
    consecutive actions are perturbed. `perturb` is "random" (the default), "repeat" for the previous action, or
    "noise", "noise:SD" or "noise:LOW,HIGH" to add noise to the agent's. `exclude_own` keeps the agent's own action out
    of the random ones.

    `budget` limits the simulator steps, and `time` the duration, as in "90s" or "5m". Passing a result's
    `settings.budget` reproduces it. Rollouts run on `workers` processes, by default all cores if that is faster, or on
    the Ray cluster at the address `ray`. Neither changes the numbers.
    """
    require_run(task, seed, budget, time)
    given = parse_fail_when(fail_when)
    selection = select(task, log, log_episodes, seeds, episodes, EPISODES if worst is None else MAX_EXPLAINED)
    task = selection.task if selection else task
    to_play = _positions(selection, worst) if selection else _seeds_to_play(seed, episodes, seeds, worst)
    asked = request(
        task,
        method,
        span=span,
        gamma=gamma,
        horizon=horizon,
        exclude_own=exclude_own,
        perturb=perturb,
        w=w,
        tolerance=tolerance,
    )
    if selection and not task.has_simulator:
        replays = [without_simulator(selection, index) for index in to_play]
        return unchecked_result(selection, asked, replays, worst, given, seed, None)

    is_named = any(value is not None for value in (episodes, seeds, worst))
    weight = phases.NAMED_EPISODES if is_named else phases.DEFAULT_EPISODES

    def work(limits: Limits) -> ExplainResult:
        with running(task, seed, limits, workers=workers, ray=ray) as manager:
            if selection:
                return _explain_log(manager, selection, asked, to_play, worst, given)
            played = PlayedEpisodes(manager, to_play, worst, given, weight)
            return checked_result(manager, asked, played, _study(manager, replace(asked), played))

    def plan() -> Plan:
        planned = _plan(task, asked, len(to_play), worst and min(worst, len(to_play)))
        return replace(planned, is_complete=lambda result: bool(result.log) and result.verdict.status == "unchecked")

    return within_limits(task, plan, work, budget, time, workers)


def demo(*, seed: int = 0) -> ExplainResult:
    """Run `explain` on the bundled Pendulum agent, with perturbations long enough to topple the pendulum."""
    return explain(load("pendulum"), seed=seed, span=4)


def _seeds_to_play(seed: int, episodes: int | None, seeds: Sequence[int] | None, worst: int | None) -> list[int]:
    if seeds is not None and episodes not in (None, len(seeds)):
        raise InputError("Give seeds or episodes, not both: the seeds name the episodes.")
    if worst is not None:
        require_int("worst", worst, 1, MAX_EXPLAINED)
    usual = EPISODES if worst is None else max(100, EPISODES_PER_WORST * worst)
    to_play = episode_seeds(seed, usual if episodes is None else episodes, seeds)
    if worst and worst > len(to_play):
        raise InputError(f"Cannot keep the worst {worst} of {len(to_play)} episodes. Raise --episodes.")
    if not worst and len(to_play) > MAX_EXPLAINED:
        raise InputError(f"At most {MAX_EXPLAINED:,} episodes can be explained at once. Narrow them down with --worst.")
    return to_play


def _positions(selection: Selection, worst: int | None) -> list[int]:
    if worst is not None:
        require_int("worst", worst, 1, MAX_EXPLAINED)
        return lowest_returns(selection, worst)
    if len(selection.indices) > MAX_EXPLAINED:
        raise InputError(f"At most {MAX_EXPLAINED:,} episodes can be explained at once. Narrow them down with --worst.")
    return selection.indices


def _effort(explained: int) -> float:
    """Half of the usual budget is for five episodes, and grows with them."""
    return (1 + explained / EPISODES) / 2


def _trains_first(task: Task, asked: Request) -> bool:
    """A user's function needs no training, but its span is chosen first too."""
    if not asked.needs_fitting:
        return not isinstance(asked.method, Explainer)
    return not METHODS[asked.name(task)]._surveys


def _plan(task: Task, asked: Request, played: int, worst: int | None) -> Plan:
    explained = worst or played
    which = words.count(played, "episode")
    return Plan(
        f"explain the worst {worst} of {which}" if worst else f"explain {which}",
        explaining_budget(task, _effort(explained)),
        on_top=played * task.world.first_length,
        anytime=not _trains_first(task, asked),
        filming=filming_steps(task, explained, asked.settings.horizon),
    )


def _study(manager: RolloutManager, asked: Request, played: PlayedEpisodes) -> Findings:
    task = manager.task
    if not _trains_first(task, asked):
        fitted = asked.method if isinstance(asked.method, Explainer) else None
        if not fitted:
            require_suitable(asked.name(task), task, asked.options)  # A deeper check may have found a fault since.
        return Study(manager, played, fitted, asked.settings, asked.span_open, asked.lengthening, audited=False).run()
    played.play(len(played.seeds))
    played.settle_rule()
    manager.audit(played.kept)
    training = phases.training_before_check(_effort(played.to_keep)) if task.world.can_restore else phases.ALL
    with manager.budget.phase(training):
        asked.settle_span(manager)
        explainer = asked.explainer(manager)
    # What was just fitted to one horizon must not be judged by another.
    lengthening = asked.lengthening._replace(allowed=asked.lengthening.allowed and not asked.needs_fitting)
    found = Study(manager, played, explainer, asked.settings, False, lengthening, audited=True).run()
    return found._replace(span_chosen=asked.span_open)


def _explain_log(
    manager: RolloutManager,
    selection: Selection,
    asked: Request,
    positions: list[int],
    worst: int | None,
    given: FailureRule | None,
) -> ExplainResult:
    """Checked and unchecked scores are on different scales, so one result never holds both."""
    replays = replay_all(selection, manager, positions)
    if standing := [own for own in replays if own.stands_for_log]:
        played = ReplayedEpisodes(manager, standing, worst, given)
        played.settle_rule()
        log = selection.summary([own.entry for own in replays])
        result = checked_result(manager, asked, played, _study(manager, replace(asked), played), log)
        result.warnings.extend([*selection.log.notes, *log_findings.notes(log)])
    else:
        result = unchecked_result(selection, asked, replays, worst, given, manager.seed, manager)
    if reason := shortfall(len(replays), len(positions), []):
        result._mark_partial(reason)
    return result
