"""`whyrl.check`: is this my agent, and can its simulator be restored exactly?"""

from dataclasses import dataclass

import numpy as np

from whyrl._core.arguments.checks import episode_seeds, require_run
from whyrl._core.cautions import recorded_return, task_warnings
from whyrl._core.records import CheckSettings, Episode
from whyrl._core.report import check as report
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

    def _page(self) -> str:
        return report.page(self.findings, self.warnings, self.subject, self.episodes, self.recorded_return)


def check(
    task: Task, *, episodes: int = 10, seed: int = 0, workers: int | None = None, ray: str | None = None
) -> CheckResult:
    """Play the episodes with seeds from `seed` on, and say how whyrl has set the agent and its simulator up.

    `workers` and `ray` are as in `explain`.
    """
    require_run(task, seed)
    seeds = episode_seeds(seed, episodes)
    with running(task, seed, workers=workers, ray=ray) as manager:
        played = list(manager.play_each_reported(seeds))
        manager.audit(played)
        returns = [episode.return_ for episode in played]
        return CheckResult(
            findings=report.findings(task.subject, played, recorded_return(task)),
            warnings=task_warnings(task, returns),
            subject=task.subject,
            steps_used=manager.budget.spent,
            settings=CheckSettings(int(seed), len(seeds)),
            mean_return=float(np.mean(returns)),
            recorded_return=recorded_return(task),
            episodes=played,
        )
