"""`whyrl.check`: is this my agent, and can its simulator be restored exactly?"""

from dataclasses import dataclass, field, replace

import numpy as np

from whyrl._core.arguments.checks import episode_seeds, require_run
from whyrl._core.arguments.fail_when import FailWhen, parse_fail_when
from whyrl._core.cautions import recorded_return, task_warnings
from whyrl._core.errors import require_number, until_sound
from whyrl._core.failure import FailureRule
from whyrl._core.judge.failure import resolve_rule
from whyrl._core.judge.shortfall import falls_short, is_unacceptable, try_variants
from whyrl._core.records import CheckSettings, Episode, FailureSummary, Remedy
from whyrl._core.report import check as report
from whyrl._core.report.failure import summarize
from whyrl._core.result import Result
from whyrl._core.rollout.manager import MOST_OBSERVATION_BYTES, RolloutManager, running
from whyrl._core.rollout.task import Task

_LARGEST_RETURN = 1e30


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CheckResult(Result):
    _command = "check"

    settings: CheckSettings
    mean_return: float
    recorded_return: float | None  # The mean of the last episodes of training.
    episodes: list[Episode]
    failure: FailureSummary | None = None
    passed: bool | None = None  # The last finding's yes or no.
    remedies: list[Remedy] = field(default_factory=list)  # That were tried, the best first.

    def __repr__(self) -> str:
        """The answer comes last."""
        lines = super().__repr__().split("\n")
        if self.passed is not None:
            lines.append(lines.pop(lines.index(self.findings[-1])))
        return "\n".join(lines)

    def _page(self) -> str:
        return report.page(
            self.findings, self.warnings, self.subject, self.episodes, self.recorded_return, self.failure, self.passed
        )


def check(
    task: Task,
    *,
    episodes: int = 10,
    seed: int = 0,
    expected: float | None = None,
    fail_when: FailWhen | None = None,
    workers: int | None = None,
    ray: str | None = None,
) -> CheckResult:
    """Evaluate the agent on episodes with seeds from `seed` on, count the failures, and report how it was loaded.

    If the return is lower than the one recorded in training, or than `expected`, the usual loading mistakes are tested
    as the cause.

    `fail_when` defines a failed episode: "terminated", "truncated", "return<X", "info.KEY", "not info.KEY", or a
    function of the episode, also as "module:function". By default the rule is inferred from the environment. `workers`
    and `ray` are as in `explain`.
    """
    require_run(task, seed)
    seeds = episode_seeds(seed, episodes)
    given = parse_fail_when(fail_when)
    if expected is not None:
        require_number("expected", expected, -_LARGEST_RETURN, _LARGEST_RETURN)
    settings = CheckSettings(int(seed), len(seeds), None if expected is None else float(expected))
    return until_sound(lambda: _check(task, settings, seeds, given, workers, ray))


def _check(
    task: Task,
    settings: CheckSettings,
    seeds: list[int],
    given: FailureRule | None,
    workers: int | None,
    ray: str | None,
) -> CheckResult:
    with running(task, settings.seed, workers=workers, ray=ray) as manager:
        played, failure = _play(manager, seeds, given)
        steps_used = manager.budget.spent
    returns = [episode.return_ for episode in played]
    recorded = task.origin.recorded_returns if settings.expected is None else [settings.expected]
    remedies = try_variants(task, seeds, returns, recorded)
    is_too_low = is_unacceptable(recorded, returns, is_expected=settings.expected is not None)
    passed = not (is_too_low or any(remedy.recovers for remedy in remedies))
    target = float(np.mean(recorded)) if recorded else None
    return CheckResult(
        findings=[
            *report.findings(task.subject, played, recorded_return(task), failure),
            report.answer(passed, float(np.mean(returns)), target, falls_short(recorded, returns), remedies),
        ],
        warnings=task_warnings(task, returns) + report.dropped_observations(played),
        subject=task.subject,
        steps_used=steps_used,
        settings=settings,
        mean_return=float(np.mean(returns)),
        recorded_return=recorded_return(task),
        episodes=played,
        failure=failure,
        passed=passed,
        remedies=remedies,
    )


def _play(manager: RolloutManager, seeds: list[int], given: FailureRule | None) -> tuple[list[Episode], FailureSummary]:
    """Episodes keep their observations only as far as those fit into memory."""
    played: list[Episode] = []
    verdicts = []
    held = 0
    for episode in manager.play_each_reported(seeds):
        verdicts.append(bool(given and given.needs_observations and given.failed(episode)))
        held += episode.observations.nbytes
        is_kept = held <= MOST_OBSERVATION_BYTES or not played
        played.append(episode if is_kept else replace(episode, observations=episode.observations[:0].copy()))
    rule = resolve_rule(manager, given, played)
    manager.audit([episode for episode in played if len(episode.observations)])
    return played, summarize(rule, played, verdicts if rule.needs_observations else None)
