"""`whyrl.fit`: an explainer that can score observations without the simulator."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from whyrl._core.arguments.checks import require_run
from whyrl._core.arguments.explainer_request import request
from whyrl._core.durations import Duration
from whyrl._core.errors import InputError
from whyrl._core.importance.explainer import Explainer
from whyrl._core.planning import Plan, within_limits
from whyrl._core.rollout.defaults import default_budget
from whyrl._core.rollout.manager import running
from whyrl._core.rollout.task import Task
from whyrl._core.schedule.budget import Limits

FIT_EFFORT = 2  # More than `explain` gives it, since here the network is all that there is.


def fit(
    task: Task,
    method: str | Callable[[Any], Any] | None = None,
    *,
    seed: int = 0,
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
) -> Explainer:
    """Fit an explainer on episodes that are separate from all reported ones. The arguments are those of `explain`."""
    require_run(task, seed, budget, time)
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
    if isinstance(asked.method, Explainer):
        raise InputError("fit takes a method's name. To open a saved explainer, call whyrl.load_explainer.")

    def plan() -> Plan:
        return Plan(f"fit {asked.name(task)}", default_budget(task, FIT_EFFORT), takes_episodes=False)

    def work(limits: Limits) -> Explainer:
        own = replace(asked)
        with running(task, seed, limits, workers=workers, ray=ray) as manager:
            own.settle_span(manager)
            manager.measure_length()
            return own.explainer(manager)

    return within_limits(task, plan, work, budget, time, workers)
