"""`whyrl.fit`: an explainer that can score observations without the simulator."""

from dataclasses import replace

from whyrl._core.errors import InputError, require_number
from whyrl._core.importance.explainer import Explainer, Options
from whyrl._core.importance.methods import default_method, fit_method, require_suitable
from whyrl._core.records import EffectSettings
from whyrl._core.rollout.budget import default_budget
from whyrl._core.rollout.runner import Runner, running
from whyrl._core.rollout.span import choose_span
from whyrl._core.rollout.task import Task
from whyrl._core.workflows.arguments import effect_settings, require_run

_SPAN_SHARE = 0.15
_MOST_SPAN_STEPS = 1_000_000


def fit(
    task: Task,
    method: str | None = None,
    *,
    seed: int = 0,
    budget: int | None = None,
    span: int | None = None,
    gamma: float | None = None,
    horizon: int | None = None,
    exclude_own: bool = False,
    w: float | None = None,
    tolerance: float | None = None,
) -> Explainer:
    """Fit an explainer on episodes that no report uses. The arguments are those of `explain`."""
    require_run(task, seed, budget)
    settings, options = effect_settings(task, gamma, horizon, span, exclude_own), mask_options(w, tolerance)
    method = method or default_method(task)
    require_suitable(method, task, options)
    with running(task, seed, budget or default_budget(task)) as runner:
        return fit_method(method, runner, settings if span else with_chosen_span(runner, settings), options)


def mask_options(w: float | None, tolerance: float | None) -> Options:
    if w is not None and tolerance is not None:
        raise InputError("Give w or tolerance, not both: the tolerance is what an adaptive w aims at.")
    if w is not None:
        require_number("w", w, 0, 100)
    if tolerance is not None:
        require_number("tolerance", tolerance, 0, 1, above_low=True)
    return Options(w, tolerance)


def with_chosen_span(runner: Runner, settings: EffectSettings) -> EffectSettings:
    if not runner.world.can_restore:
        return settings
    with runner.budget.stage(min(_SPAN_SHARE, _MOST_SPAN_STEPS / max(runner.budget.allowance, 1)), "Choosing the span"):
        return replace(settings, span=choose_span(runner, settings))
