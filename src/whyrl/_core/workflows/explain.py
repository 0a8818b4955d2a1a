"""`whyrl.explain`: which moments decided each episode?"""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from whyrl._core.arguments.checks import episode_seeds, require_run
from whyrl._core.arguments.explainer_request import Method, Request, request
from whyrl._core.arguments.fail_when import FailWhen, parse_fail_when
from whyrl._core.cautions import horizon_warnings, task_warnings
from whyrl._core.errors import InputError, require_int
from whyrl._core.failure import FailureRule
from whyrl._core.filming import film, filming_steps
from whyrl._core.importance.attribution import feature_attribution
from whyrl._core.importance.explainer import DESCRIPTION_FILE, Explainer
from whyrl._core.importance.methods import METHODS, load_explainer
from whyrl._core.judge.failure import resolve_rule
from whyrl._core.judge.moments import Confirmed, confirm, fewest_checking_steps, pick_moments, unchecked
from whyrl._core.judge.value_trace import value_trace
from whyrl._core.judge.verdict import contest, judge
from whyrl._core.records import (
    EffectSettings,
    Episode,
    ExplainedEpisode,
    ExplainSettings,
    FailureSummary,
    FeatureAttribution,
    Training,
    Verdict,
)
from whyrl._core.report import explain as report
from whyrl._core.report.explain_findings import findings
from whyrl._core.report.failure import summarize
from whyrl._core.result import Result
from whyrl._core.rollout.defaults import default_budget
from whyrl._core.schedule.budget import rounded
from whyrl._core.rollout.manager import RolloutManager, running
from whyrl._core.rollout.task import Task
from whyrl._core.workflows.load import load

EPISODES, EPISODES_PER_WORST = 5, 20
MAX_EXPLAINED = 1000
_GAME_EFFORT = 2.3  # A rollout of a game tells only who won, so it takes more of them.


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ExplainResult(Result):
    _command = "explain"

    settings: ExplainSettings
    verdict: Verdict
    training: Training
    anatomy: FeatureAttribution | None
    returns: list[float]  # Of every episode played, explained or not.
    episodes: list[ExplainedEpisode]
    failure: FailureSummary | None = None

    @property
    def explainer(self) -> Explainer:
        """The fitted explainer, which is saved in the same folder as the result."""
        if "_explainer" not in vars(self):
            raise InputError(f"The result was read from a folder without its {DESCRIPTION_FILE}.")
        return vars(self)["_explainer"]

    def _page(self) -> str:
        records = self.subject, self.settings, self.verdict, self.episodes, self.training, self.anatomy
        return report.page(self.findings, self.warnings, *records, self.steps_used)

    def _attachments(self) -> dict[str, bytes]:
        return self.explainer._files() if "_explainer" in vars(self) else {}

    def _attach(self, folder: Path) -> None:
        if (folder / DESCRIPTION_FILE).exists():
            vars(self)["_explainer"] = load_explainer(folder)


def explain(
    task: Task,
    method: Method | None = None,
    *,
    episodes: int | None = None,
    seed: int = 0,
    seeds: Sequence[int] | None = None,
    worst: int | None = None,
    fail_when: FailWhen | None = None,
    budget: int | None = None,
    span: int | None = None,
    gamma: float | None = None,
    horizon: int | None = None,
    exclude_own: bool = False,
    w: float | None = None,
    tolerance: float | None = None,
    workers: int | None = None,
    ray: str | None = None,
) -> ExplainResult:
    """Score every step of some episodes, then check the top moments against the simulator.

    `method` is a name, a fitted explainer or its folder; by default `branch`, or `statemask` where the simulator
    cannot be restored. `seeds` names the episodes, and `worst` keeps only that many of the lowest returns.
    A moment's effect is the return, discounted by `gamma` over `horizon` steps, that `span` random actions lose;
    `exclude_own` keeps the agent's own action out of those. `budget` limits simulator steps.
    `w` and `tolerance` are StateMask's. Rollouts run on `workers` processes, by default all cores where that pays, or
    on the Ray cluster at the address `ray`. Neither changes the numbers.
    """
    require_run(task, seed, budget)
    given = parse_fail_when(fail_when)
    to_play = _seeds_to_play(seed, episodes, seeds, worst)
    asked = request(
        task, method, span=span, gamma=gamma, horizon=horizon, exclude_own=exclude_own, w=w, tolerance=tolerance
    )

    with running(task, seed, budget or math.inf, workers=workers, ray=ray) as manager:
        kept, returns, failure = _play(manager, to_play, worst, given)
        failed = [episode.seed in failure.seeds or bool(worst and episode.return_ < max(returns)) for episode in kept]
        # Half of the usual budget fits the explainer. The other half is for five episodes, and grows with them.
        effort, noisy = (1 + len(kept) / EPISODES) / 2, _GAME_EFFORT if task.traits.decided_within else 1
        manager.budget.total = budget = budget or rounded(manager.budget.spent + default_budget(task, effort * noisy))
        manager.audit(kept)
        with manager.budget.holding_back(min(filming_steps(kept, asked.settings.horizon), manager.budget.left / 10)):
            with manager.budget.holding_back(_checking_reserve(manager, len(kept), asked.settings.horizon)):
                explainer = _fit(manager, asked, effort)
                measured = _measure(manager, explainer, kept, failed, asked.settings)
            explained, confirmed = _check(manager, explainer, measured, asked.settings)
        verdict = Verdict("unchecked")
        if task.world.can_restore:
            verdict = judge([contest(entry, explainer._in_reward_units) for entry in confirmed], seed, budget)
        explained, no_frames = film(manager, explained, confirmed)
        dissected = feature_attribution(manager, explainer, explained)
        warnings = task_warnings(task, returns)
        warnings += horizon_warnings(task, kept, asked.settings.gamma, asked.settings.horizon)
        warnings += asked.warnings(task) + ([no_frames] if no_frames else [])

    settings = ExplainSettings(
        **asdict(asked.settings),
        **asdict(asked.options),
        method=explainer.method,
        in_reward_units=explainer._in_reward_units,
        seed=int(seed),
        episodes=len(to_play),
        worst=worst and int(worst),
        budget=int(budget),
        span_chosen=asked.span_open,
    )
    result = ExplainResult(
        findings=[
            *findings(task.subject, settings, verdict, explained, returns, explainer.training, dissected),
            failure.rule,
        ],
        warnings=warnings,
        subject=task.subject,
        steps_used=manager.budget.spent,
        settings=settings,
        verdict=verdict,
        training=explainer.training,
        anatomy=dissected,
        returns=returns,
        episodes=explained,
        failure=failure,
    )
    vars(result)["_explainer"] = explainer
    return result


def demo(*, seed: int = 0) -> ExplainResult:
    """`explain` on the bundled Pendulum agent, with moments long enough to topple it."""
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


def _play(
    manager: RolloutManager, seeds: list[int], worst: int | None, given: FailureRule | None
) -> tuple[list[Episode], list[float], FailureSummary]:
    kept, returns, played, verdicts = [], [], [], []
    for episode in manager.play_each_reported(seeds):
        kept.append(episode)
        returns.append(episode.return_)
        played.append(replace(episode, observations=episode.observations[:0].copy()))
        verdicts.append(bool(given and given.failed(episode)))
        if worst:
            kept = sorted(kept, key=lambda episode: episode.return_)[:worst]
    rule = resolve_rule(manager, given, kept + played if given else played)
    return kept, returns, summarize(rule, played, verdicts if given else None)


def _checking_reserve(manager: RolloutManager, episodes: int, horizon: int) -> float:
    """The check gets about a quarter of the budget. In a slow simulator that would confirm nothing, so it gets more."""
    needed = episodes * fewest_checking_steps(manager, horizon) * manager.world.can_restore
    return min(max(0, needed - manager.budget.left / 4), 0.4 * manager.budget.left)


def _fit(manager: RolloutManager, asked: Request, effort: float) -> Explainer:
    with manager.budget.stage(min(1, 0.6 / effort)):
        asked.settle_span(manager)
    surveys = METHODS[asked.name(manager.task)]._survey is not Explainer._survey
    with manager.budget.stage(min(0.85, (0.45 if surveys else 0.75) / effort) if manager.world.can_restore else 1):
        return asked.explainer(manager)


def _measure(
    manager: RolloutManager, explainer: Explainer, episodes: list[Episode], failed: list[bool], settings: EffectSettings
) -> list[ExplainedEpisode]:
    budget, restores = manager.budget, manager.world.can_restore
    with budget.stage(0.4, "Measuring the episodes' steps"):
        importance = (
            explainer._survey(manager, episodes, settings) if restores else list(map(explainer.score, episodes))
        )
    outlooks, each = [], 0.25 * budget.allowance / len(episodes)
    for episode, traced in zip(episodes, failed, strict=True):
        with budget.steps(each):
            outlooks.append(value_trace(manager, episode, settings) if traced and restores else None)
    return [
        ExplainedEpisode(**vars(episode), importance=scores, moments=[], outlook=prospects, frames=None)
        for episode, scores, prospects in zip(episodes, importance, outlooks, strict=True)
    ]


def _check(
    manager: RolloutManager, explainer: Explainer, episodes: list[ExplainedEpisode], settings: EffectSettings
) -> tuple[list[ExplainedEpisode], list[Confirmed]]:
    picks = [pick_moments(episode.importance, settings.span, explainer._in_reward_units) for episode in episodes]
    with manager.budget.stage(title="Checking the top moments"):
        if manager.world.can_restore:
            confirmed = confirm(manager, episodes, picks, settings)
        else:
            confirmed = [unchecked(own, settings.span) for own in picks]
    return [replace(episode, moments=own.moments) for episode, own in zip(episodes, confirmed, strict=True)], confirmed
