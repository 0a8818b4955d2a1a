"""`whyrl.explain`: which moments decided each episode?"""

import math
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from whyrl._core.errors import InputError, require_int
from whyrl._core.importance.explainer import DESCRIPTION_FILE, Explainer, Options
from whyrl._core.importance.methods import METHODS, default_method, fit_method, load_explainer, require_suitable
from whyrl._core.judge.moments import confirm, pick_moments, unchecked
from whyrl._core.judge.outlook import outlook
from whyrl._core.judge.verdict import contest, judge
from whyrl._core.records import EffectSettings, Episode, ExplainedEpisode, ExplainSettings, Outlook, Training, Verdict
from whyrl._core.report import explain as report
from whyrl._core.report.explain_findings import findings
from whyrl._core.rollout.budget import default_budget, rounded
from whyrl._core.rollout.runner import Runner, running
from whyrl._core.rollout.task import Task
from whyrl._core.storage import PathLike
from whyrl._core.workflows.arguments import effect_settings, episode_seeds, require_run
from whyrl._core.workflows.cautions import horizon_warnings, task_warnings
from whyrl._core.workflows.filming import film, filming_steps
from whyrl._core.workflows.fit import mask_options, with_chosen_span
from whyrl._core.workflows.load import load
from whyrl._core.workflows.result import Result

EPISODES, EPISODES_PER_WORST = 5, 20
MAX_EXPLAINED = 1000
_FAILURE = 0.25  # Of the way from a good episode's return down to random play's.


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ExplainResult(Result):
    _command = "explain"

    settings: ExplainSettings
    verdict: Verdict
    training: Training
    returns: list[float]  # Of every episode played, explained or not.
    episodes: list[ExplainedEpisode]

    @property
    def explainer(self) -> Explainer:
        """The fitted explainer, which is saved in the same folder as the result."""
        if "_explainer" not in vars(self):
            raise InputError(f"The result was read from a folder without its {DESCRIPTION_FILE}.")
        return vars(self)["_explainer"]

    def _page(self) -> str:
        records = self.subject, self.settings, self.verdict, self.episodes, self.training
        return report.page(self.findings, self.warnings, *records, self.steps_used)

    def _attachments(self) -> dict[str, bytes]:
        return self.explainer._files() if "_explainer" in vars(self) else {}

    def _attach(self, folder: Path) -> None:
        if (folder / DESCRIPTION_FILE).exists():
            vars(self)["_explainer"] = load_explainer(folder)


def explain(
    task: Task,
    method: str | PathLike | Explainer | None = None,
    *,
    episodes: int | None = None,
    seed: int = 0,
    seeds: Sequence[int] | None = None,
    worst: int | None = None,
    budget: int | None = None,
    span: int | None = None,
    gamma: float | None = None,
    horizon: int | None = None,
    exclude_own: bool = False,
    w: float | None = None,
    tolerance: float | None = None,
) -> ExplainResult:
    """Score every step of some episodes, then check the top moments against the simulator.

    `method` is a name, a fitted explainer or its folder; by default `branch`, or `statemask` where the simulator
    cannot be restored. `seeds` names the episodes, and `worst` keeps only that many of the lowest returns.
    A moment's effect is the return, discounted by `gamma` over `horizon` steps, that `span` random actions lose;
    `exclude_own` keeps the agent's own action out of those. `budget` limits simulator steps.
    `w` and `tolerance` are StateMask's.
    """
    require_run(task, seed, budget)
    to_play = _seeds_to_play(seed, episodes, seeds, worst)
    options = mask_options(w, tolerance)
    method = _fitted_or_name(method)
    if isinstance(method, Explainer):
        _require_fits(method, task, options)
        own = method._description.settings
        gamma, horizon = own.gamma if gamma is None else gamma, own.horizon if horizon is None else horizon
        span, exclude_own = own.span if span is None else span, exclude_own or own.exclude_own
    settings = effect_settings(task, gamma, horizon, span, exclude_own)
    if not isinstance(method, Explainer):
        require_suitable(method or default_method(task), task, options)

    with running(task, seed, budget or math.inf) as runner:
        kept, returns = _play(runner, to_play, worst)
        # Half of the usual budget fits the explainer. The other half is for five episodes, and grows with them.
        effort = (1 + len(kept) / EPISODES) / 2
        runner.budget.total = budget = budget or rounded(runner.budget.spent + default_budget(task, effort))
        runner.audit(kept)
        with runner.budget.holding_back(min(filming_steps(kept, settings.horizon), runner.budget.left / 10)):
            if span is None:
                with runner.budget.stage(min(1, 0.6 / effort)):
                    settings = with_chosen_span(runner, settings)
            explainer = _fit(runner, method, settings, options, effort)
            with runner.budget.stage(0.45, "Measuring the episodes' steps"):
                importance = (
                    explainer._survey(runner, kept, settings)
                    if task.world.can_restore
                    else list(map(explainer.score, kept))
                )
            outlooks = _outlooks(runner, kept, returns, worst is not None, settings)
            picks = [pick_moments(scores, settings.span, explainer._in_reward_units) for scores in importance]
            if task.world.can_restore:
                with runner.budget.stage(title="Checking the top moments"):
                    confirmed = confirm(runner, kept, picks, settings)
                verdict = judge([contest(entry, explainer._in_reward_units) for entry in confirmed], seed, budget)
            else:
                confirmed, verdict = [unchecked(own, settings.span) for own in picks], Verdict("unchecked")
        explained = [
            ExplainedEpisode(**vars(episode), importance=scores, moments=entry.moments, outlook=prospects, frames=None)
            for episode, scores, entry, prospects in zip(kept, importance, confirmed, outlooks, strict=True)
        ]
        explained, no_frames = film(runner, explained, confirmed)
        warnings = task_warnings(task, returns) + horizon_warnings(task, kept, settings)
        warnings += _borrowed_warnings(explainer, task) + ([no_frames] if no_frames else [])

    all_settings = ExplainSettings(
        **asdict(settings),
        **asdict(options),
        method=explainer.method,
        in_reward_units=explainer._in_reward_units,
        seed=int(seed),
        episodes=len(to_play),
        worst=worst and int(worst),
        budget=int(budget),
        span_chosen=span is None and task.world.can_restore,
    )
    result = ExplainResult(
        findings=findings(task.subject, all_settings, verdict, explained, returns, explainer.training),
        warnings=warnings,
        subject=task.subject,
        steps_used=runner.budget.spent,
        settings=all_settings,
        verdict=verdict,
        training=explainer.training,
        returns=returns,
        episodes=explained,
    )
    vars(result)["_explainer"] = explainer
    return result


def demo(*, seed: int = 0) -> ExplainResult:
    """`explain` on the bundled Pendulum agent."""
    return explain(load("pendulum"), seed=seed)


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


def _fitted_or_name(method: str | PathLike | Explainer | None) -> str | Explainer | None:
    if method is None or isinstance(method, Explainer) or method in METHODS:
        return method
    if not isinstance(method, str | os.PathLike):
        raise InputError(f"method must be a name, an explainer or its folder, not {method!r}.")
    return load_explainer(method) if isinstance(method, os.PathLike) or os.path.isdir(method) else method  # noqa: PTH112


def _require_fits(explainer: Explainer, task: Task, options: Options) -> None:
    fitted = explainer._description
    if fitted.observations != task.layout:
        raise InputError(
            f"The explainer was fitted on {fitted.env}, with observations {fitted.observations}, "
            f"but this environment gives {task.layout}. Fit a new one."
        )
    if options != Options():
        raise InputError("w and tolerance apply when an explainer is fitted, and this one is fitted already.")


def _borrowed_warnings(explainer: Explainer, task: Task) -> list[str]:
    fitted, subject = explainer._description, task.subject
    if (fitted.agent, fitted.env) == (subject.agent, subject.env):
        return []
    return [f"The explainer was fitted on {fitted.agent} in {fitted.env}. The verdict tells whether it carries over."]


def _play(runner: Runner, seeds: list[int], worst: int | None) -> tuple[list[Episode], list[float]]:
    kept, returns = [], []
    with runner.budget.stage(title="Playing episodes"):
        for seed in seeds:
            kept.append(runner.play_reported(seed))
            returns.append(kept[-1].return_)
            if worst:
                kept = sorted(kept, key=lambda episode: episode.return_)[:worst]
            runner.budget.show(done=len(returns) / len(seeds))
    return kept, returns


def _fit(
    runner: Runner, method: str | Explainer | None, settings: EffectSettings, options: Options, effort: float
) -> Explainer:
    if isinstance(method, Explainer):
        return method
    name = method or default_method(runner.task)
    require_suitable(name, runner.task, options)  # The audit may have changed what the simulator can do.
    surveys = METHODS[name]._survey is not Explainer._survey
    share = min(0.85, (0.45 if surveys else 0.75) / effort) if runner.world.can_restore else 1.0
    with runner.budget.stage(share):
        return fit_method(name, runner, settings, options)


def _outlooks(
    runner: Runner, episodes: list[Episode], returns: list[float], singled_out: bool, settings: EffectSettings
) -> list[Outlook | None]:
    """For the failed episodes: those picked as the worst, and those far below a good one."""
    good = max([*returns, runner.world.start.probes[0].return_])
    bar = good if singled_out else good - _FAILURE * abs(good - runner.world.start.random_return)
    failed = [i for i, episode in enumerate(episodes) if episode.return_ < bar and runner.world.can_restore]
    outlooks: list[Outlook | None] = [None] * len(episodes)
    with runner.budget.stage(0.25 * len(failed) / len(episodes), "Tracing the failures"):
        for done, i in enumerate(failed):
            with runner.budget.stage(1 / (len(failed) - done)):
                outlooks[i] = outlook(runner, episodes[i], settings)
    return outlooks
