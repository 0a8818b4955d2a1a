"""`whyrl.why`: why this action and not that one?"""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from whyrl._core.arguments import logged_step, typed
from whyrl._core.arguments.checks import require_run
from whyrl._core.arguments.counterfactual_query import CounterfactualQuery, QueryState
from whyrl._core.contrast.answer import Answerer
from whyrl._core.contrast.measure import Samples, measure, play_for_real, shown_repeat
from whyrl._core.contrast.question import AdversaryMode, Question
from whyrl._core.durations import Duration
from whyrl._core.errors import InputError, require_int
from whyrl._core.filming import film_futures
from whyrl._core.log_records import LogSummary
from whyrl._core.logs.selection import Selection, refuse_positions_without_log
from whyrl._core.planning import Plan, within_limits
from whyrl._core.records import Listed
from whyrl._core.report import why as report
from whyrl._core.report import why_findings
from whyrl._core.result import Result
from whyrl._core.rollout.manager import RolloutManager, running
from whyrl._core.rollout.task import Task
from whyrl._core.rollout.worker import MAX_UNLIMITED_STEPS
from whyrl._core.schedule import phases
from whyrl._core.schedule.budget import BudgetTooSmall, Limits, OutOfBudget
from whyrl._core.storage import PathLike
from whyrl._core.why_records import Continuation, Contrast, Prospect, WhySettings

_EFFORT = 0.2
_MOST_REPEATS = 2048
_FEWEST_ROLLOUTS = 80  # That a default budget covers.
_LONGER_ROLLOUT = 10  # Than the first episode, at most.


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class WhyResult(Result, Contrast):
    """With an adversary, `difference`, `status` and so on are for both actions under the same disturbance."""

    _command = "why"

    settings: WhySettings
    sentence: str
    undisturbed: Contrast | None
    own_worst: Contrast | None
    arrivals: dict[str, Listed] | None  # Each part's discounted difference, step by step.
    futures: list[Continuation] | None  # After the agent's action, and after the alternative.
    prospects: list[Prospect] | None  # Likewise, in a game.
    log: LogSummary | None = None

    def _page(self) -> str:
        contrasts = self, self.undisturbed, self.own_worst
        return report.page(
            self.findings,
            self.warnings,
            self.subject,
            self.settings,
            contrasts,
            self.arrivals,
            self.futures,
            self.prospects,
            self.log,
        )


def why(
    task: Task,
    *,
    instead_of: Any,
    step: int | None = None,
    along: Any = None,
    state: Any = None,
    log: PathLike | None = None,
    log_episodes: Sequence[int] | None = None,
    span: int = 1,
    alpha: float | None = None,
    mass: float = 1.0,
    friction: float = 1.0,
    gamma: float | None = None,
    horizon: int | None = None,
    simulate: bool = True,
    seed: int = 0,
    budget: int | None = None,
    time: Duration | None = None,
    workers: int | None = None,
    ray: str | None = None,
) -> WhyResult:
    """Play the agent's action and an alternative from one state, and compare the returns by reward component.

    `instead_of` is an action or its name, in which None or "_" keeps the agent's value; or another agent; or "best" to
    search for one. It is played for `span` steps.

    The state is `step` of the episode with `seed`, played by the agent or `along` another agent; or it is `state`, an
    observation. With a `log`, it is `step` of the logged episode at the one position in `log_episodes`, or else of the
    only episode, or of the one with `seed`. `instead_of` may then be "logged", for the recorded action.

    `mass` and `friction` multiply the environment's own. `alpha` is an adversary's weight in the executed action. It
    defaults to that of the agent's training, and for any other value an adversary is trained first. With
    `simulate=False`, only the agent's critic is used. `budget` and `time` are as in `explain`.
    """
    require_run(task, seed, budget, time)
    if (state is None) == (step is None) or (state is not None and along is not None):
        raise InputError("Name the state in one way: with --step T, perhaps --along another agent, or with --state.")
    if step is not None:
        require_int("step", step, 0)
    selection = None
    if log is None:
        refuse_positions_without_log(log_episodes)
    else:
        selection = logged_step.select_one(task, log, log_episodes, seed, step, along)
        task = selection.task
        instead_of = logged_step.alternative(selection, instead_of, int(step or 0), span)
    placed = None if state is None else typed.state(state, task)
    query = CounterfactualQuery(
        task, instead_of, along, span, alpha, gamma, horizon, {"mass": mass, "friction": friction}, simulate
    )
    query.afresh().check_simulator(placed)
    task = query.task
    if (placed is not None or selection) and not task.has_simulator:
        return _why(query, None, placed, step, seed, selection)

    def plan() -> Plan:
        rollout = min((step or 0) + query.horizon, task.time_limit or MAX_UNLIMITED_STEPS)
        return Plan(
            "compare two actions",
            query.default_steps(_EFFORT * (1 + query.seeks_best))
            + _FEWEST_ROLLOUTS * (1 + query.seeks_best) * min(rollout, _LONGER_ROLLOUT * task.world.first_length),
            on_top=task.world.first_length,
            scales=False,
            takes_episodes=False,
            is_complete=lambda result: 3 * result.steps_used < result.settings.budget and not query.fits_adversary,
        )

    def work(limits: Limits) -> WhyResult:
        with running(task, seed, limits, workers=workers, ray=ray) as manager:
            return _why(query.afresh(), manager, placed, step, seed, selection)

    return within_limits(task, plan, work, budget, time, workers)


def _why(
    query: CounterfactualQuery,
    manager: RolloutManager | None,
    placed: np.ndarray | None,
    step: int | None,
    seed: int,
    selection: Selection | None,
) -> WhyResult:
    log = None
    if selection:
        query_state, log = logged_step.query_state(query, manager, selection, int(step or 0))
    else:
        query.check_simulator(placed)
        query_state = QueryState(placed) if placed is not None else _query_state(query, manager, step)  # type: ignore[arg-type]
    try:
        answer, by_chance = _answer(query, manager, query_state)
    except OutOfBudget:
        raise BudgetTooSmall("to measure the two actions") from None
    budget = int(manager.budget.total) if manager else 0
    state = None if placed is None else placed.ravel().astype(float).tolist()
    settings = WhySettings(
        **query.settings(by_chance, seed, budget),
        step=None if step is None else int(step),
        state=state,
        other_agent=query.alternative_name,
        best=query.seeks_best,
    )
    main = answer.pop("main")
    subject = query.task.subject
    measured = main.difference is not None
    opening = (
        why_findings.logged_step(subject, log, query_state.step, query_state.logged_action, measured) if log else []
    )
    return WhyResult(
        **vars(main),
        **answer,
        sentence=why_findings.sentence(query.task.subject, main, settings, answer["prospects"]),
        findings=opening
        + why_findings.findings(
            query.task.subject, main, answer["undisturbed"], answer["own_worst"], settings, answer["prospects"]
        ),
        warnings=query.warnings + why_findings.remainder_warning(main),
        subject=query.task.subject,
        steps_used=manager.budget.spent if manager else 0,
        settings=settings,
        log=log,
    )


def _query_state(query: CounterfactualQuery, manager: RolloutManager, step: int) -> QueryState:
    with manager.budget.on_top():
        episode = query.play(manager, manager.seed)
    if step >= episode.length:
        raise InputError(
            f"Step {step} is past the end of the episode with seed {manager.seed}, which has {episode.length:,} steps. "
            f"Give a --step from 0 to {episode.length - 1}."
        )
    if not query.unmeasured:
        manager.audit([episode])
        query.check_simulator(None)
    return QueryState(episode.observations[[step]], episode, int(step))


def _answer(
    query: CounterfactualQuery, manager: RolloutManager | None, query_state: QueryState
) -> tuple[dict[str, Any], bool]:
    [snapshot] = query.snapshots(manager, [query_state])
    question, critic = query.question(manager, [query_state], [snapshot])
    answerer = Answerer(query.task, [snapshot], question, critic)
    manager = None if query.unmeasured else manager

    def sampled(adversary_modes: Sequence[AdversaryMode], phase: phases.Phase) -> Samples | None:
        if manager is None:
            return None
        with manager.budget.phase(phase):
            return measure(manager, [snapshot], question, adversary_modes, "why", _MOST_REPEATS)

    answer: dict[str, Any] = dict.fromkeys(("undisturbed", "own_worst", "arrivals", "futures", "prospects"))
    shared: list[AdversaryMode] = ["adversary"] * 2
    samples = sampled(shared, phases.CONTRAST_DISTURBED if question.adversary else phases.CONTRAST_ALONE)
    goes_on = not (manager and manager.budget.clock.interrupted)
    if manager and samples:
        answer |= _futures(query, manager, query_state, question, samples) if goes_on else {}
        answer["prospects"] = _prospects(query, question, manager.world.parts.reward(samples.returns[0]))
    [answer["main"]] = answerer.contrasts(shared, samples)
    if question.adversary and goes_on:
        calm: list[AdversaryMode] = ["none"] * 2
        [answer["undisturbed"]] = answerer.contrasts(calm, sampled(calm, phases.CONTRAST_UNDISTURBED))
        with manager.budget.phase(phases.OWN_WORST_SEARCH) if manager else nullcontext():
            worst = answerer.own_worst(manager)
        [answer["own_worst"]] = answerer.contrasts(worst, sampled(worst, phases.CONTRAST_OWN_WORST))
    if answer["arrivals"]:
        answer["arrivals"] = {name: answer["arrivals"][name] for name in answer["main"].difference}
    return answer, bool(samples and samples.by_chance)


def _prospects(query: CounterfactualQuery, question: Question, returns: np.ndarray) -> list[Prospect] | None:
    """`returns` is `[repeats, the two actions]`."""
    stakes = query.task.settings.stakes
    counts_all = question.gamma == 1 and question.horizon >= query.task.settings.decided_within
    shows_stakes = stakes and counts_all and np.isin(returns, [*stakes, 0]).all()
    prospects = []
    for action, own in zip(question.first, returns.T, strict=True):
        move = query.move_names.get(int(action[0])) if query.move_names else None
        lost, won = [float(np.mean(own == end)) for end in stakes] if stakes and shows_stakes else [None, None]
        prospects.append(Prospect(move, won, lost))
    return prospects if query.move_names or stakes else None


def _futures(
    query: CounterfactualQuery, manager: RolloutManager, query_state: QueryState, question: Question, samples: Samples
) -> dict[str, Any]:
    played = play_for_real(
        manager, lambda: query.snapshots(manager, [query_state])[0], question, ["adversary"] * 2, samples
    )
    reseed = int(samples.keys[0, shown_repeat(manager, samples)]) if samples.by_chance else None
    futures = [Continuation(future.terminated, future.actions, future.rewards) for future in played]
    start = (query_state.episode, query_state.step) if query_state.episode else query.placing(query_state)
    futures, no_frames = film_futures(manager, start, futures, reseed)
    query.warnings += [no_frames] if no_frames else []
    return {
        "futures": futures,
        "arrivals": dict(zip(manager.world.parts.names, np.transpose(samples.arrivals), strict=False)),
    }
