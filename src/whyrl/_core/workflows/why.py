"""`whyrl.why`: why this action and not that one?"""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from whyrl._core.contrast.answer import Answerer
from whyrl._core.contrast.measure import Samples, affordable_repeats, measure, play_for_real, shown_repeat
from whyrl._core.contrast.question import Opening, Question
from whyrl._core.errors import InputError, require_int
from whyrl._core.records import Listed
from whyrl._core.report import why as report
from whyrl._core.report import why_findings
from whyrl._core.rollout.budget import OutOfBudget, rounded
from whyrl._core.rollout.runner import Runner, running
from whyrl._core.rollout.task import Task
from whyrl._core.why_records import Continuation, Contrast, Prospect, WhySettings
from whyrl._core.workflows import typed
from whyrl._core.workflows.arguments import require_run
from whyrl._core.workflows.filming import film_futures
from whyrl._core.workflows.posing import Posed, Spot
from whyrl._core.workflows.result import Result

_EFFORT, _MOST_REPEATS, _PILOT_REPEATS = 0.2, 2048, 4


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class WhyResult(Result, Contrast):
    """Its own `difference`, `status` and so on are under the shared disturbance, where there is an adversary."""

    _command = "why"

    settings: WhySettings
    sentence: str
    undisturbed: Contrast | None
    own_worst: Contrast | None
    arrivals: dict[str, Listed] | None  # Each part's discounted difference, step by step.
    futures: list[Continuation] | None  # After the agent's action, and after the alternative.
    prospects: list[Prospect] | None  # Likewise, in a game.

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
        )


def why(
    task: Task,
    *,
    instead_of: Any,
    step: int | None = None,
    along: Any = None,
    state: Any = None,
    span: int = 1,
    alpha: float | None = None,
    mass: float = 1.0,
    friction: float = 1.0,
    gamma: float | None = None,
    horizon: int | None = None,
    simulate: bool = True,
    seed: int = 0,
    budget: int | None = None,
    workers: int | None = None,
    ray: str | None = None,
) -> WhyResult:
    """Play the agent's action and an alternative from one state, and compare what follows, part by part.

    `instead_of` is an action, in which None or "_" keeps the agent's value, or another agent; it holds for `span`
    steps. The state is `step` of the episode with `seed`, played by the agent or `along` another; or it is `state`,
    an observation. `mass` and `friction` multiply the environment's own. `alpha` is an adversary's share in each
    action: by default that of the agent's training, and for any other value one is fitted.
    Without `simulate`, the agent's critic answers alone.
    """
    require_run(task, seed, budget)
    if (state is None) == (step is None) or (state is not None and along is not None):
        raise InputError("Name the state in one way: with --step T, perhaps --along another agent, or with --state.")
    if step is not None:
        require_int("step", step, 0)
    placed = None if state is None else typed.state(state, task)
    posed = Posed(task, instead_of, along, span, alpha, gamma, horizon, {"mass": mass, "friction": friction}, simulate)
    posed.check_simulator(placed)
    task = posed.task

    with (
        running(task, seed, budget or math.inf, workers=workers, ray=ray)
        if task.has_simulator or placed is None
        else nullcontext() as runner
    ):
        spot = Spot(placed) if placed is not None else _spot(posed, runner, step)  # type: ignore[arg-type]
        if runner:
            runner.budget.total = budget = budget or rounded(runner.budget.spent + _usual_budget(posed, runner, spot))
        try:
            answer, by_chance = _answer(posed, runner, spot)
        except OutOfBudget:
            raise runner.budget.too_small("to measure the two actions") from None  # type: ignore[union-attr]

    state = None if placed is None else placed.ravel().astype(float).tolist()
    settings = WhySettings(
        **posed.settings(by_chance, seed, budget or 0), step=None if step is None else int(step), state=state
    )
    main = answer.pop("main")
    return WhyResult(
        **vars(main),
        **answer,
        sentence=why_findings.sentence(main, settings, answer["prospects"]),
        findings=why_findings.findings(main, answer["undisturbed"], answer["own_worst"], settings, answer["prospects"]),
        warnings=posed.warnings + why_findings.remainder_warning(main),
        subject=task.subject,
        steps_used=runner.budget.spent if runner else 0,
        settings=settings,
    )


def _spot(posed: Posed, runner: Runner, step: int) -> Spot:
    episode = posed.play(runner, runner.seed)
    if step >= episode.length:
        raise InputError(
            f"Step {step} is past the end of the episode with seed {runner.seed}, which has {episode.length:,} steps. "
            f"Give a --step from 0 to {episode.length - 1}."
        )
    if not posed.unmeasured:
        runner.audit([episode])
        posed.check_simulator(None)
    return Spot(episode.observations[[step]], episode, int(step))


def _usual_budget(posed: Posed, runner: Runner, spot: Spot) -> float:
    """Never less than a few dozen whole rollouts."""
    return posed.budget(_EFFORT) + 80 * min(spot.step + posed.horizon, runner.longest)


def _answer(posed: Posed, runner: Runner | None, spot: Spot) -> tuple[dict[str, Any], bool]:
    [point] = posed.points(runner, [spot])
    question, critic = posed.question(runner, [spot], [point])
    answerer, runner = Answerer(posed.task, [point], question, critic), None if posed.unmeasured else runner

    def sampled(openings: Sequence[Opening], share: float) -> Samples | None:
        if runner is None:
            return None
        with runner.budget.stage(share, "Playing both actions"):
            affordable = partial(affordable_repeats, runner, [point], question, _MOST_REPEATS)
            if not posed.task.traits.decided_within:
                return measure(runner, [point], question, openings, affordable(), "why")
            # A few games run far longer than the rest, so pilots show the cost, and room is left for more.
            for pilot, part in enumerate((0, 0.1)):
                repeats = max(_PILOT_REPEATS, int(part * affordable()))
                measure(runner, [point], question, openings, repeats, f"pilot {pilot}")
            repeats = max(_PILOT_REPEATS, int(0.6 * affordable()))
            return measure(runner, [point], question, openings, repeats, "why")

    answer: dict[str, Any] = dict.fromkeys(("undisturbed", "own_worst", "arrivals", "futures", "prospects"))
    shared: list[Opening] = ["adversary"] * 2
    samples = sampled(shared, 0.3 if question.adversary else 0.7)
    if runner and samples:
        answer |= _futures(posed, runner, spot, question, samples)
        answer["prospects"] = _prospects(posed, question, runner.world.parts.reward(samples.returns[0]))
    [answer["main"]] = answerer.contrasts(shared, samples)
    if question.adversary:
        calm: list[Opening] = ["none"] * 2
        [answer["undisturbed"]] = answerer.contrasts(calm, sampled(calm, 0.35))
        with runner.budget.stage(0.4) if runner else nullcontext():
            worst = answerer.own_worst(runner)
        [answer["own_worst"]] = answerer.contrasts(worst, sampled(worst, 0.8))
    if answer["arrivals"]:
        answer["arrivals"] = {name: answer["arrivals"][name] for name in answer["main"].difference}
    return answer, bool(samples and samples.by_chance)


def _prospects(posed: Posed, question: Question, returns: np.ndarray) -> list[Prospect] | None:
    """`returns` is `[repeats, the two actions]`."""
    traits, prospects = posed.task.traits, []
    to_the_end = question.gamma == 1 and question.horizon >= (traits.decided_within or 0)
    to_the_end &= (posed.task.time_limit or math.inf) >= (traits.decided_within or 0)
    to_the_end &= bool(np.isin(returns, [*(traits.stakes or ()), 0]).all())
    for action, own in zip(question.first, returns.T, strict=True):
        move = posed.move_names.get(int(action[0])) if posed.move_names else None
        lost, won = (
            [float(np.mean(own == end)) for end in traits.stakes] if traits.stakes and to_the_end else [None] * 2
        )
        prospects.append(Prospect(move, won, lost))
    return prospects if posed.move_names or traits.stakes else None


def _futures(posed: Posed, runner: Runner, spot: Spot, question: Question, samples: Samples) -> dict[str, Any]:
    played = play_for_real(runner, lambda: posed.points(runner, [spot])[0], question, ["adversary"] * 2, samples)
    redraw = int(samples.keys[0, shown_repeat(runner, samples)]) if samples.by_chance else None
    futures = [Continuation(future.terminated, future.actions, future.rewards) for future in played]
    start = (spot.episode, spot.step) if spot.episode else posed.placing(spot)
    futures, no_frames = film_futures(runner, start, futures, redraw)
    posed.warnings += [no_frames] if no_frames else []
    return {
        "futures": futures,
        "arrivals": dict(zip(runner.world.parts.names, np.transpose(samples.arrivals), strict=False)),
    }
