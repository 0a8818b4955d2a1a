"""`whyrl.check`: is this my agent, and can its simulator be restored exactly?"""

from dataclasses import dataclass

import numpy as np

from whyrl._core.arguments.checks import episode_seeds, require_run
from whyrl._core.arguments.fail_when import FailWhen, parse_fail_when
from whyrl._core.cautions import recorded_return, task_warnings
from whyrl._core.errors import until_sound
from whyrl._core.failure import FailureRule
from whyrl._core.judge.failure import resolve_rule
from whyrl._core.records import CheckSettings, Episode, FailureSummary
from whyrl._core.report import check as report
from whyrl._core.report.failure import summarize
from whyrl._core.result import Result
from whyrl._core.rollout.manager import running
from whyrl._core.rollout.task import Task


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CheckResult(Result):
    _command = "check"

    settings: CheckSettings
    mean_return: float
    recorded_return: float | None  # The mean of the last episodes of training.
    episodes: list[Episode]
    failure: FailureSummary | None = None

    def _page(self) -> str:
        return report.page(
            self.findings, self.warnings, self.subject, self.episodes, self.recorded_return, self.failure
        )


def check(
    task: Task,
    *,
    episodes: int = 10,
    seed: int = 0,
    fail_when: FailWhen | None = None,
    workers: int | None = None,
    ray: str | None = None,
) -> CheckResult:
    """Play the episodes with seeds from `seed` on, count the failures, and say how whyrl has set the task up.

    `fail_when` is "terminated", "truncated", "return<X", "info.KEY", "not info.KEY", or a function of the episode,
    also as "module:function". By default the rule is inferred from the environment.
    `workers` and `ray` are as in `explain`.
    """
    require_run(task, seed)
    seeds = episode_seeds(seed, episodes)
    given = parse_fail_when(fail_when)
    return until_sound(lambda: _check(task, seed, seeds, given, workers, ray))


def _check(
    task: Task, seed: int, seeds: list[int], given: FailureRule | None, workers: int | None, ray: str | None
) -> CheckResult:
    with running(task, seed, workers=workers, ray=ray) as manager:
        played = list(manager.play_each_reported(seeds))
        failure = summarize(resolve_rule(manager, given, played), played)
        manager.audit(played)
        returns = [episode.return_ for episode in played]
        return CheckResult(
            findings=report.findings(task.subject, played, recorded_return(task), failure),
            warnings=task_warnings(task, returns),
            subject=task.subject,
            steps_used=manager.budget.spent,
            settings=CheckSettings(int(seed), len(seeds)),
            mean_return=float(np.mean(returns)),
            recorded_return=recorded_return(task),
            episodes=played,
            failure=failure,
        )
