"""The result of `explain`, put together from a study or from a log alone."""

from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from whyrl._core.arguments.explainer_request import Request
from whyrl._core.cautions import horizon_warnings, late_warning, task_warnings
from whyrl._core.errors import InputError
from whyrl._core.failure import FailureRule
from whyrl._core.filming import film
from whyrl._core.importance.attribution import feature_attribution
from whyrl._core.importance.explainer import Explainer
from whyrl._core.importance.function import ScoreFunction
from whyrl._core.importance.methods import METHODS, function_explainer, load_explainer
from whyrl._core.judge.played import PlayedEpisodes
from whyrl._core.judge.study import Findings
from whyrl._core.judge.verdict import contest, judge
from whyrl._core.log_records import LogSummary
from whyrl._core.logs import scoring
from whyrl._core.logs.failures import failures_among, rule_from_returns, rule_from_simulator
from whyrl._core.logs.played import ReplayedEpisodes, as_logged
from whyrl._core.logs.replay import Replayed
from whyrl._core.logs.selection import Selection
from whyrl._core.planning import time_for
from whyrl._core.records import ExplainedEpisode, ExplainSettings, FailureSummary, FeatureAttribution, Training, Verdict
from whyrl._core.report import explain as report
from whyrl._core.report import log_findings, words
from whyrl._core.report.explain_findings import findings, shortfall
from whyrl._core.report.failure import summarize
from whyrl._core.result import Result
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.seeds import seeded_globals
from whyrl._core.storage import EXPLAINER_FILES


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
    log: LogSummary | None = None

    @property
    def explainer(self) -> Explainer:
        """The fitted explainer, which is saved in the same folder as the result."""
        if "_explainer" not in vars(self) and self.settings.method not in METHODS:
            raise InputError(f"{self.settings.method} is your own function, and a saved result holds no code.")
        if "_explainer" not in vars(self):
            raise InputError(f"The result was read from a folder without its {' and '.join(EXPLAINER_FILES)}.")
        return vars(self)["_explainer"]

    def _page(self) -> str:
        records = self.subject, self.settings, self.verdict, self.episodes, self.training, self.anatomy
        return report.page(self.findings, self.warnings, *records, self.steps_used, self.failure, self.log)

    def _attachments(self) -> dict[str, bytes]:
        return self.explainer._files() if "_explainer" in vars(self) else {}

    def _attach(self, folder: Path) -> None:
        if self.settings.method in METHODS and all((folder / name).exists() for name in EXPLAINER_FILES):
            explainer = load_explainer(folder)
            if explainer.method == self.settings.method:  # Another run may have left its own there.
                vars(self)["_explainer"] = explainer


def checked_result(
    manager: RolloutManager, asked: Request, played: PlayedEpisodes, found: Findings, log: LogSummary | None = None
) -> ExplainResult:
    task = manager.task
    explainer = found.explainer
    anatomy = feature_attribution(manager, explainer, found.episodes, found.nearby)
    manager.budget.finish()
    budget = int(manager.budget.total)
    verdict = Verdict("unchecked")
    if task.world.can_restore and not task.subject.unrestored_memory:
        contests = [contest(own, explainer._in_reward_units) for own in found.confirmed]
        verdict = judge(contests, manager.seed, budget, played.to_keep)
    episodes, no_frames = film(manager, found.episodes, found.confirmed)

    returns = [episode.return_ for episode in played.played]
    numbers = {}  # By which the episodes of a log are known, by their seeds in this run.
    failed = None
    if isinstance(played, ReplayedEpisodes):
        numbers = {own.seed: logged.entry.episode for own, logged in zip(episodes, played.replays, strict=True)}
        episodes = list(map(as_logged, episodes, played.replays))
        failure, failed = failures_among(played.settle_rule(), played.replays)
    else:
        failure = summarize(played.settle_rule(), played.played, played.failed)
    settings = ExplainSettings(
        **asdict(found.settings),
        **asdict(asked.options),
        method=explainer.method,
        in_reward_units=explainer._in_reward_units,
        seed=manager.seed,
        episodes=len(played.seeds),
        worst=played.worst and int(played.worst),
        budget=budget,
        span_chosen=found.span_chosen,
    )
    needed = time_for(task, verdict.suggested_budget) if verdict.suggested_budget else None
    warnings = task_warnings(task, [] if log else returns)
    if late := found.late_effect:
        actions = words.perturbed_actions(settings, late.span)
        effect = f"{actions} at step {late.step} of episode {numbers.get(late.seed, late.seed)}"
        warnings.append(
            late_warning(f"avoiding {effect}", late, asked.settings.horizon, settings.horizon, manager.longest)
        )
    else:
        warnings += horizon_warnings(task, episodes, settings.gamma, settings.horizon)
    warnings += _ranking_warnings(found) + asked.warnings(task) + ([no_frames] if no_frames else [])
    result = ExplainResult(
        findings=[
            *findings(
                task.subject,
                settings,
                verdict,
                episodes,
                returns,
                explainer.training,
                failure,
                failure.seeds if failed is None else failed,
                needed,
                log,
                by_seeds=list(played.seeds) != list(range(manager.seed, manager.seed + len(played.seeds))),
            ),
            failure.rule,
        ],
        warnings=warnings,
        subject=task.subject,
        steps_used=manager.budget.spent,
        settings=settings,
        verdict=verdict,
        training=explainer.training,
        anatomy=anatomy,
        returns=returns,
        episodes=episodes,
        failure=failure,
        log=log,
    )
    vars(result)["_explainer"] = explainer
    if reason := shortfall(len(returns), len(played.seeds), [numbers.get(own, own) for own in found.unmeasured]):
        result._mark_partial(reason)
    return result


def unchecked_result(
    selection: Selection,
    asked: Request,
    replays: list[Replayed],
    worst: int | None,
    given: FailureRule | None,
    seed: int,
    manager: RolloutManager | None,
) -> ExplainResult:
    """From the log's own observations."""
    task = selection.task
    log = selection.summary([own.entry for own in replays])
    why = log_findings.replay(log.episodes[0])
    if replays[0].last_observation is None:
        raise InputError(f"{why} It holds no observations either, so there is nothing to explain.")
    if worst and log.episodes[0].return_ is None:
        raise InputError(f"{why} It holds no rewards either, so choose episodes with --log-episodes, not --worst.")
    replays = replays[:worst]
    if isinstance(asked.method, ScoreFunction):
        explainer = function_explainer(asked.method, task, asked.settings)
    elif isinstance(asked.method, Explainer):
        explainer = asked.method
    else:
        name = asked.method or scoring.default_method(task)
        explainer = scoring.fitted_to_log(name, selection, task, asked.settings, seed, why)
    with seeded_globals(seed, "run"):
        episodes = [as_logged(scoring.scored(explainer, own, asked.settings.span), own) for own in replays]
    returns = [own.entry.return_ for own in replays if own.entry.return_ is not None]
    rule = rule_from_simulator(manager, given) if manager else given or rule_from_returns(task, returns)
    failure, failed = failures_among(rule, replays)
    if manager:
        manager.budget.finish()
    settings = ExplainSettings(
        **asdict(asked.settings),
        **asdict(asked.options),
        method=explainer.method,
        in_reward_units=explainer._in_reward_units,
        seed=int(seed),
        episodes=len(log.episodes),
        worst=worst and int(worst),
        budget=int(manager.budget.total) if manager else 0,
        span_chosen=False,
    )
    subject = selection.subject()
    verdict = Verdict("unchecked")
    warnings = [*task.warnings, *asked.warnings(task), *selection.log.notes, *log_findings.notes(log)]
    result = ExplainResult(
        findings=[
            *findings(subject, settings, verdict, episodes, returns, Training(), failure, failed, None, log),
            failure.rule,
        ],
        warnings=warnings + ["The log holds no rewards, so they are shown as 0."] * (not returns),
        subject=subject,
        steps_used=manager.budget.spent if manager else 0,
        settings=settings,
        verdict=verdict,
        training=explainer.training,
        anatomy=None,
        returns=returns,
        episodes=episodes,
        failure=failure,
        log=log,
    )
    vars(result)["_explainer"] = explainer
    return result


def _ranking_warnings(found: Findings) -> list[str]:
    warnings = []
    if found.stride > found.settings.span:
        warnings.append(
            f"The episodes hold so many steps that only one in {found.stride} was measured, and the importance between "
            "them is interpolated. A brief moment can be missed, so explain fewer --episodes at once."
        )
    scores = np.concatenate([episode.importance for episode in found.episodes])
    if not found.explainer._in_reward_units and len(scores) > 1 and not np.ptp(scores):
        warnings.append(
            f"{found.explainer.method} gives every step the same score on this agent, so its moments were picked at "
            "random. Try another --method."
        )
    return warnings
