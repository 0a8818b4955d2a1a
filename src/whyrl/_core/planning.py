"""Turns `budget` and `time` into the limits of a run, says what is planned, and runs it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

import loky

from whyrl._core.durations import Duration, generous, seconds_in, spoken
from whyrl._core.errors import InputError, until_sound
from whyrl._core.result import Result
from whyrl._core.rollout.defaults import rollout_steps
from whyrl._core.rollout.manager import check_thoroughly
from whyrl._core.rollout.task import Task
from whyrl._core.schedule.budget import BudgetTooSmall, Limits, OutOfBudget, OutOfTime, rounded
from whyrl._core.schedule.clock import Clock
from whyrl._core.schedule.progress import say

T = TypeVar("T")

DEFAULT_SECONDS = 270.0
_FIXED_SECONDS = 12.0  # For loading, the networks and the page.
_WORKER_EFFICIENCY = 0.75
_SAFE_MARGIN = 3  # A staged run needs no trial if it would fit the time at a third of the measured speed.
_TRIAL_SHARE = 1 / 8  # Of the steps that should fit the time.
_LARGER_TRIAL = 3
_AIMED_SHARE = 0.8  # Of the time that is left after a trial.
_MOST_FIXED_SECONDS = 4.0  # Of a trial's time, which a longer run is taken not to multiply.
_WORTH_ANOTHER = 1.5
_MOST_DEFAULTS = 30  # A staged run that is given only a time takes at most so many default budgets.
_INTERRUPTED = "This result is partial: the run was interrupted, and it holds what was known by then."


@dataclass(frozen=True)
class Plan:
    """An anytime run can stop at any step. Any other is staged: it must know its budget before it starts."""

    work: str  # It completes "Plan: ".
    default: float  # Steps. Those that the work takes under `Budget.on_top` are added as they become known.
    on_top: float = 0  # A guess at those.
    anytime: bool = False
    filming: int = 0
    seconds: float = DEFAULT_SECONDS  # The cap on a run that was given neither a budget nor a time.
    step_seconds: float | None = None  # Where a step takes another time than in bulk rollouts.
    sizes_itself: bool = False  # Whether it runs without any budget by default. `default` is then only a guess.
    scales: bool = True  # Whether more steps than the default make the result better.
    is_complete: Callable[[Any], bool] = lambda result: False  # Whether no larger run would improve on this one.
    takes_episodes: bool = True  # Whether the user can ask for fewer episodes, which an error may then advise.
    checkpoints: bool = False  # Whether a run that is stopped can be resumed.
    resumed: bool = False  # Its budget is then settled, and the clock can only stop it.

    @property
    def expected(self) -> int:
        return rounded(self.default + self.on_top)


def step_seconds(task: Task) -> float:
    return task.clocked_step_seconds(rollout_steps(task))


def time_for(task: Task, steps: int) -> str:
    """A `--time` that should cover so many steps on this machine's cores."""
    return generous(_FIXED_SECONDS + steps * step_seconds(task) / _speed_up(task, None) / _AIMED_SHARE)


def _speed_up(task: Task, workers: int | None) -> float:
    shares_out = not task.world.has_arrays and task.world.lanes.max_lanes > 1
    return max(1.0, _WORKER_EFFICIENCY * (workers or loky.cpu_count())) if shares_out else 1.0


def within_limits(
    task: Task,
    plan: Callable[[], Plan],
    work: Callable[[Limits], T],
    budget: int | None,
    time: Duration | None,
    workers: int | None,
) -> T:
    """`plan` is asked again after the thorough self-check, which may have found another way to restore.

    A run that finds a fault starts again, with all its budget and the time that is left.
    """
    clock = Clock(math.inf if time is None else seconds_in(time))
    planned = plan()
    if time is None and budget is None:
        clock.seconds = planned.seconds
    say(_statement(task, planned, clock, budget, time is not None, workers))

    def attempt() -> tuple[T, bool]:
        check_thoroughly(task, clock)
        run = _Run(task, plan(), work, clock, budget, timed=time is not None)
        with clock.catching_interrupts():
            return run.anytime() if run.plan.anytime else run.staged(), run.was_capped

    result, was_capped = until_sound(attempt)
    if clock.interrupted:
        if not isinstance(result, Result):
            raise KeyboardInterrupt
        result._mark_partial(_INTERRUPTED)
    elif was_capped and isinstance(result, Result):
        say(
            f"The default limit of {spoken(clock.seconds)} ended the run. For narrower intervals, give a longer --time."
        )
    return result


def _statement(task: Task, plan: Plan, clock: Clock, budget: int | None, timed: bool, workers: int | None) -> str:
    each = (plan.step_seconds or step_seconds(task)) / _speed_up(task, workers)
    steps = budget or plan.expected
    seconds = _FIXED_SECONDS + steps * each
    fills_the_time = timed and not budget and plan.scales
    if seconds <= clock.seconds and not fills_the_time:
        return f"Plan: {plan.work} with about {steps:,} simulator steps, in about {spoken(seconds)}."
    fitting = rounded(max(clock.measuring_left, 0) / each)
    limited = f"Plan: {plan.work} within {spoken(clock.seconds)}, which allows about {fitting:,} simulator steps."
    if fills_the_time:
        return limited
    return f"{limited} All {steps:,} would take about {spoken(seconds)}; --time sets another limit."


@dataclass
class _Run(Generic[T]):
    task: Task
    plan: Plan
    work: Callable[[Limits], T]
    clock: Clock
    budget: int | None
    timed: bool  # Whether the user gave the time. The default cap never costs them their only result.
    _shrunk: bool = False

    @property
    def was_capped(self) -> bool:
        return not self.timed and (self._shrunk or self.clock.has_stopped_a_run)

    def anytime(self) -> T:
        limits = self._default_limits() if not (self.budget or self.timed) else self._limits(self.budget or math.inf)
        try:
            return self._attempt(replace(limits, anytime=True))
        except BudgetTooSmall as error:
            raise self._explained(error, limits.steps) from None

    def staged(self) -> T:
        """Where time is short, a small trial run shows the speed. Its result stands if a larger run is cut off."""
        most = self._most_steps
        each = self.plan.step_seconds or step_seconds(self.task)
        fitting = max(self.clock.measuring_left, 0) / each
        needs_trial = _SAFE_MARGIN * most > fitting and not self.plan.resumed
        steps = min(most, rounded(_TRIAL_SHARE * min(most, fitting))) if needs_trial else most
        while True:
            began = self.clock.elapsed
            try:
                result = self._attempt(self._staged_limits(steps, trial=steps < most), firm=self.timed)
                break
            except BudgetTooSmall as error:
                larger = min(most, _LARGER_TRIAL * steps)
                if self.timed:
                    larger = min(larger, int(_AIMED_SHARE * self.clock.measuring_left / each))
                if larger < min(most, _WORTH_ANOTHER * steps) or steps == most:
                    raise self._explained(error, steps, cut=steps < most) from None
                steps = larger
            except OutOfTime:
                raise self._stopped(steps, trial=steps < most) from None
        if steps == most or self.clock.interrupted or self.plan.is_complete(result):
            return result
        return self._improved(result, steps, self.clock.elapsed - began)

    def _improved(self, trial: T, steps: int, seconds: float) -> T:
        fixed = min(max(0.0, seconds - steps * step_seconds(self.task)), seconds / 2, _MOST_FIXED_SECONDS)
        fitting = int(steps * max(0.0, _AIMED_SHARE * self.clock.measuring_left - fixed) / (seconds - fixed))
        larger = min(self._most_steps, fitting)
        self._shrunk = True
        if larger < min(self._most_steps, _WORTH_ANOTHER * steps):
            return trial
        try:
            result = self._attempt(self._staged_limits(larger, trial=False))
        except BudgetTooSmall:
            return trial
        except OutOfTime:
            if self.plan.checkpoints:
                raise self._stopped(larger, trial=False) from None
            return trial
        self._shrunk = larger < self._most_steps
        return result

    @property
    def _most_steps(self) -> int:
        return self.budget or self.plan.expected * (_MOST_DEFAULTS if self._outgrows_default else 1)

    @property
    def _outgrows_default(self) -> bool:
        return self.timed and self.plan.scales and not self.plan.resumed

    def _staged_limits(self, steps: int, trial: bool) -> Limits:
        if steps == self._most_steps and not self.budget and not self._outgrows_default:
            return self._default_limits()
        return replace(self._limits(steps), trial=trial)

    def _default_limits(self) -> Limits:
        if self.plan.sizes_itself:
            return self._limits(math.inf)
        return replace(self._limits(rounded(self.plan.default)), grows=True)

    def _limits(self, steps: float) -> Limits:
        return Limits(steps, self.plan.filming, clock=self.clock, step_seconds=step_seconds(self.task))

    def _attempt(self, limits: Limits, firm: bool = True) -> T:
        try:
            return self.work(limits if firm else replace(limits, clock=self.clock.without_limit()))
        except OutOfBudget:
            raise BudgetTooSmall(f"to {self.plan.work}") from None

    def _stopped(self, steps: int, trial: bool) -> BaseException:
        if self.plan.checkpoints and not trial and not self.clock.interrupted:
            return InputError(
                f"The --time of {spoken(self.clock.seconds)} ended before the run did. "
                "With --resume it continues from its last checkpoint."
            )
        return self._explained(BudgetTooSmall(f"to {self.plan.work}"), steps)

    def _explained(self, error: BudgetTooSmall, steps: float, cut: bool = False) -> BaseException:
        """Names the limit that was really in the way."""
        if self.clock.interrupted:
            return KeyboardInterrupt()
        if cut or self.clock.has_stopped_a_run:
            limit = "--time" if self.timed else "default time"
            more = generous(_LARGER_TRIAL * self.clock.seconds)
            return InputError(
                f"The {limit} of {spoken(self.clock.seconds)} is too short {error.purpose}, loading included. "
                f"Try --time {more}, or ask for less."
            )
        remedy = error.remedy
        if steps < self.plan.expected / 2 and not self.plan.sizes_itself:
            remedy = f"Leave it out for the default, about {self.plan.expected:,} simulator steps"
        return BudgetTooSmall(error.purpose, remedy, self.plan.takes_episodes)
