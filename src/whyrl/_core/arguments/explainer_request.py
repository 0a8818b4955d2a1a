"""An explainer that the user has asked for: by name, as a folder, fitted already, or as their own function."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from whyrl._core.errors import InputError, require_int, require_number
from whyrl._core.importance.explainer import Explainer, Options
from whyrl._core.importance.function import ScoreFunction
from whyrl._core.importance.methods import (
    METHODS,
    default_method,
    fit_method,
    function_explainer,
    load_explainer,
    require_suitable,
)
from whyrl._core.loading.imports import import_attribute, names_attribute
from whyrl._core.perturbation import Perturbation
from whyrl._core.records import EffectSettings
from whyrl._core.rollout.late_effects import Lengthening
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.rollout.span import choose_span
from whyrl._core.rollout.task import Task
from whyrl._core.schedule import phases
from whyrl._core.storage import PathLike

Method = str | PathLike | Explainer | Callable[[Any], Any]

MAX_HORIZON = 1_000_000


@dataclass
class Request:
    method: str | Explainer | ScoreFunction | None  # None leaves it to what the simulator can do.
    settings: EffectSettings
    options: Options
    span_open: bool  # Until `settle_span`, the settings then hold a span of 1.
    lengthening: Lengthening

    def name(self, task: Task) -> str:
        if isinstance(self.method, ScoreFunction):
            return self.method.name
        return self.method.method if isinstance(self.method, Explainer) else self.method or default_method(task)

    @property
    def needs_fitting(self) -> bool:
        return not isinstance(self.method, Explainer | ScoreFunction)

    def settle_span(self, manager: RolloutManager) -> None:
        self.span_open &= manager.world.can_restore
        if self.span_open:
            with manager.budget.phase(phases.CHOOSING_SPAN):
                self.settings = replace(self.settings, span=choose_span(manager, self.settings))

    def explainer(self, manager: RolloutManager) -> Explainer:
        """Fitted within the budget's allowance, unless it is already."""
        if isinstance(self.method, Explainer):
            return self.method
        if isinstance(self.method, ScoreFunction):
            return function_explainer(self.method, manager.task, self.settings)
        require_suitable(self.name(manager.task), manager.task, self.options)  # An audit may have found a fault since.
        return fit_method(self.name(manager.task), manager, self.settings, self.options)

    def warnings(self, task: Task) -> list[str]:
        fitted = self.method._description if isinstance(self.method, Explainer) else None
        if fitted is None:
            return []
        subject = task.subject
        differences = []
        if (fitted.agent, fitted.env) != (subject.agent, subject.env):
            differences.append(f"on {fitted.agent} in {fitted.env}")
        if fitted.settings.perturb != self.settings.perturb:
            differences.append(f"with --perturb {fitted.settings.perturb}")
        return [f"The {fitted.method} explainer was fitted {own}, and may not carry over." for own in differences]


def request(
    task: Task,
    method: Method | None,
    *,
    span: int | None = None,
    gamma: float | None = None,
    horizon: int | None = None,
    exclude_own: bool = False,
    perturb: str | None = None,
    w: float | None = None,
    tolerance: float | None = None,
) -> Request:
    """Refuses a mismatch before any work. A fitted explainer's own settings stand where none are given."""
    options = _options(w, tolerance)
    found = find_method(task, method)
    usual = EffectSettings(task.gamma, task.horizon, 1, False)
    if isinstance(found, Explainer):
        _require_fits(found, task, options)
        usual = found._description.settings
    elif isinstance(found, ScoreFunction):
        if options != Options():
            raise InputError(f"w and tolerance are settings of the masks, and {found.name} is a function. Drop them.")
        if task.has_simulator:
            found.try_on(task.world.start.probes[0].observations)
    elif task.has_simulator:
        require_suitable(found or default_method(task), task, options)
    span_open = span is None and not isinstance(found, Explainer)
    lengthening = Lengthening(gamma or 1.0, allowed=horizon is None and not isinstance(found, Explainer))
    gamma = usual.gamma if gamma is None else gamma
    horizon = usual.horizon if horizon is None else horizon
    span = usual.span if span is None else span
    how = Perturbation.parse(usual.perturb if perturb is None else perturb)
    how = replace(how, exclude_own=bool(exclude_own or (usual.exclude_own and how.kind == "random")))
    require_number("gamma", gamma, 0, 1, above_low=True)
    require_int("horizon", horizon, 1, MAX_HORIZON)
    require_int("span", span, 1, horizon)
    _require_possible(how, task)
    settings = EffectSettings(float(gamma), int(horizon), int(span), how.exclude_own, perturb=str(how))
    return Request(found, settings, options, span_open, lengthening)


def _require_possible(how: Perturbation, task: Task) -> None:
    actions = task.actions
    if how.exclude_own and how.kind != "random":
        raise InputError(f"exclude_own is a setting of random actions, and perturb is {how}. Drop one of them.")
    if how.exclude_own and actions.layout.kind != "discrete":
        raise InputError(f"exclude_own needs Discrete actions, and this environment has {actions.layout}. Drop it.")
    if how.kind == "noise" and not actions.continuous:
        raise InputError(
            f"Noise needs continuous actions, and this environment has {actions.layout}. Perturb by random or repeat."
        )
    if how.kind == "repeat" and task.has_simulator and task.settings.whole_moves:
        raise InputError("A move of a turn-based game cannot be repeated at the next turn. Perturb by random.")


def find_method(task: Task, method: Method | None) -> str | Explainer | ScoreFunction | None:
    if method is None or isinstance(method, Explainer | ScoreFunction):
        return method
    if callable(method):
        return ScoreFunction(method, _function_name(method), task.layout)
    if not isinstance(method, str | os.PathLike):
        raise InputError(f"A method is a name, a function, an explainer or its folder, not {method!r}.")
    if isinstance(method, str) and names_attribute(method) and not Path(method).is_dir():
        found = import_attribute(method)
        if not (callable(found) or isinstance(found, Explainer)):
            raise InputError(f"The method {method} is a {type(found).__name__}. Name a function of observations.")
        return found if isinstance(found, Explainer) else ScoreFunction(found, method, task.layout)
    if isinstance(method, str) and (method in METHODS or not Path(method).expanduser().is_dir()):
        return method
    return load_explainer(method, task)


def _function_name(function: Callable[[Any], Any]) -> str:
    """Never that of a built-in method, which results would take it for."""
    name = str(getattr(function, "__name__", type(function).__name__)).replace("<lambda>", "function")
    return f"your {name}" if name in METHODS else name


def _options(w: float | None, tolerance: float | None) -> Options:
    if w is not None and tolerance is not None:
        raise InputError("Give w or tolerance, not both: the tolerance is what an adaptive w aims at.")
    if w is not None:
        require_number("w", w, 0, 100)
    if tolerance is not None:
        require_number("tolerance", tolerance, 0, 1, above_low=True)
    return Options(*(None if value is None else float(value) for value in (w, tolerance)))


def _require_fits(explainer: Explainer, task: Task, options: Options) -> None:
    fitted = explainer._description
    if fitted.observations != task.layout:
        raise InputError(
            f"The explainer was fitted on {fitted.env}, with observations {fitted.observations}, "
            f"but this environment gives {task.layout}. Fit a new one."
        )
    if options != Options():
        raise InputError("w and tolerance apply when an explainer is fitted, and this one is fitted already.")
