"""`whyrl.calibrate`, which gives an explainer safety margins, and the wrapper that reports them live."""

import copy
import math
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np

from whyrl._core.arguments.checks import require_run
from whyrl._core.arguments.explainer_request import Method, request
from whyrl._core.durations import Duration
from whyrl._core.errors import InputError, require_number
from whyrl._core.importance.explainer import Explainer, lacks_restores
from whyrl._core.judge.margins import calibrate_margins
from whyrl._core.layout import Layout
from whyrl._core.planning import Plan, within_limits
from whyrl._core.records import Margins
from whyrl._core.rollout.defaults import default_budget
from whyrl._core.rollout.manager import running
from whyrl._core.rollout.task import Task
from whyrl._core.schedule.budget import Limits

_EFFORT = 3


def calibrate(
    task: Task,
    explainer: Method,
    *,
    tolerance: float | None = None,
    seed: int = 0,
    budget: int | None = None,
    time: Duration | None = None,
    workers: int | None = None,
    ray: str | None = None,
) -> Explainer:
    """Return a copy of a fitted explainer that also gives safety margins.

    Its `margin` is the number of consecutive random actions that lower the expected return by at most `tolerance`. That
    is in reward units, and by default 5% of the return's scale.
    """
    require_run(task, seed, budget, time)
    if tolerance is not None:
        require_number("tolerance", tolerance, 0, math.inf, above_low=True)
    if not isinstance(fitted := request(task, explainer).method, Explainer):
        raise InputError("calibrate takes a fitted explainer or its folder. Make one with whyrl.fit.")
    if lack := lacks_restores(task):
        raise InputError(f"Calibration {lack}.")

    def plan() -> Plan:
        return Plan("calibrate safety margins", default_budget(task, _EFFORT), takes_episodes=False)

    def work(limits: Limits) -> Margins:
        with running(task, seed, limits, workers=workers, ray=ray) as manager:
            manager.budget.announce("Calibrating")
            manager.measure_length()
            return calibrate_margins(manager, fitted, tolerance)

    margins = within_limits(task, plan, work, budget, time, workers)
    calibrated = copy.copy(fitted)
    calibrated._description = replace(fitted._description, margins=margins)
    return calibrated


class SafetyMargin(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """A Gymnasium wrapper that adds each observation's `importance` and safety `margin` to `info`."""

    def __init__(self, env: gym.Env, explainer: Explainer) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, explainer=explainer, _disable_deepcopy=True)
        super().__init__(env)
        if not isinstance(explainer, Explainer) or explainer.margins is None:
            raise InputError("SafetyMargin needs an explainer with margins. Get one from whyrl.calibrate.")
        if (layout := Layout.of(env.observation_space)) != (fitted := explainer._description.observations):
            raise InputError(
                f"The explainer takes {fitted}, and this environment gives {layout}. Wrap it as it was for the fit."
            )
        self._explainer = explainer
        self._stream = explainer.stream()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._stream.reset()
        return observation, self._with_margin(observation, info)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward, terminated, truncated, self._with_margin(observation, info)

    def _with_margin(self, observation: Any, info: dict[str, Any]) -> dict[str, Any]:
        legal = self.env.get_wrapper_attr("action_masks")() if self.env.has_wrapper_attr("action_masks") else None
        importance = self._stream.step(observation, legal)
        return info | {"importance": importance, "margin": int(self._explainer._margin_at(np.array(importance)))}
