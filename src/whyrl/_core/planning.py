"""Turns `budget` and `time` into the limits of a run, says what is planned, and runs it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

import loky

from whyrl._core.durations import Duration, generous, seconds_in, spoken
from whyrl._core.errors import InputError
from whyrl._core.result import Result
from whyrl._core.rollout.defaults import rollout_steps
from whyrl._core.rollout.manager import check_seconds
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
    default: Callable[[], int]  # Only called without a budget, since it may have to play an episode.
    anytime: bool = False
    filming: int = 0
    seconds: float = DEFAULT_SECONDS  # The cap on a run that was given neither a budget nor a time.
    learning_seconds: float = 0.0  # For each step, beyond the simulator's time.


def step_seconds(task: Task) -> float:
    return task.clocked_step_seconds(rollout_steps(task))


def time_for(task: Task, steps: int) -> str:
    """A `--time` that should cover so many steps on one core."""
    return generous(_FIXED_SECONDS + steps * step_seconds(task) / _AIMED_SHARE)


def within_limits(
    task: Task,
    plan: Callable[[], Plan],
    work: Callable[[Limits], T],
    budget: int | None,
    time: Duration | None,
    workers: int | None,
) -> T:
    """`plan` is asked again after the thorough self-check, which may have found another way to restore."""
    clock = Clock(math.inf if time is None else seconds_in(time))
    planned = plan()
    if time is None and budget is None:
        clock.seconds = planned.seconds
    say(_statement(task, planned, clock, budget, time is not None, workers))
    task.world.deepen(check_seconds(clock))
    run = _Run(task, plan(), work, clock, budget, timed=time is not None)
    with clock.catching_interrupts():
        result = run.anytime() if run.plan.anytime else run.staged()
    if clock.interrupted:
        if not isinstance(result, Result):
            raise KeyboardInterrupt
        result._mark_partial(_INTERRUPTED)
    return result


def _statement(task: Task, plan: Plan, clock: Clock, budget: int | None, timed: bool, workers: int | None) -> str:
    shares_out = not task.world.has_arrays and task.world.lanes.max_lanes > 1
    cores = max(1.0, _WORKER_EFFICIENCY * (workers or loky.cpu_count())) if shares_out else 1.0
    each = step_seconds(task) / cores + plan.learning_seconds
    fitting = f"about {rounded(max(clock.measuring_left, 0) / each):,} simulator steps" if clock.seconds < math.inf else ""
    if timed and not budget:
        return f"Plan: {plan.work} within {spoken(clock.seconds)}, which allows {fitting}."
    steps = budget or plan.default()
    seconds = _FIXED_SECONDS + steps * each
    if seconds <= clock.seconds:
        return f"Plan: {plan.work} with up to {steps:,} simulator steps, in about {spoken(seconds)}."
    return (
        f"Plan: {plan.work} within {spoken(clock.seconds)}, which allows {fitting}. "
        f"All {steps:,} would take about {spoken(seconds)}; --time sets another limit."
    )


@dataclass
class _Run(Generic[T]):
    task: Task
    plan: Plan
    work: Callable[[Limits], T]
    clock: Clock
    budget: int | None
    timed: bool  # Whether the user gave the time. The default cap never costs them their only result.

    def anytime(self) -> T:
        by_default = self.budget is None and not self.timed
        steps = self.plan.default() if by_default else self.budget or math.inf
        try:
            return self._attempt(replace(self._limits(steps), anytime=True, grows=by_default))
        except BudgetTooSmall as error:
            raise self._explained(error, steps) from None

    def staged(self) -> T:
        """Where time is short, a small trial run shows the speed. Its result stands if a larger run is cut off."""
        most = self.budget or self.plan.default() * (_MOST_DEFAULTS if self.timed else 1)
        each = step_seconds(self.task) + self.plan.learning_seconds
        fitting = max(self.clock.measuring_left, 0) / each
        steps = most if _SAFE_MARGIN * most <= fitting else rounded(_TRIAL_SHARE * min(most, fitting))
        while True:
            began = self.clock.elapsed
            try:
                result = self._attempt(replace(self._limits(steps), trial=steps < most), firm=self.timed)
                break
            except BudgetTooSmall as error:
                larger = min(most, _LARGER_TRIAL * steps)
                if steps == most or (self.timed and larger * each > _SAFE_MARGIN * self.clock.measuring_left):
                    raise self._explained(error, steps, cut=steps < most) from None
                steps = larger
            except OutOfTime:
                raise self._explained(BudgetTooSmall(f"to {self.plan.work}"), steps) from None
        if steps == most or self.clock.interrupted:
            return result
        larger = min(most - (steps if self.budget else 0), self._fitting_after(steps, self.clock.elapsed - began))
        if larger < _WORTH_ANOTHER * steps:
            return result
        try:
            return self._attempt(self._limits(larger))
        except (OutOfTime, BudgetTooSmall):
            return result

    def _fitting_after(self, steps: int, seconds: float) -> int:
        fixed = min(max(0.0, seconds - steps * step_seconds(self.task)), seconds / 2, _MOST_FIXED_SECONDS)
        return int(steps * max(0.0, _AIMED_SHARE * self.clock.measuring_left - fixed) / (seconds - fixed))

    def _limits(self, steps: float) -> Limits:
        return Limits(steps, self.plan.filming, clock=self.clock, step_seconds=step_seconds(self.task))

    def _attempt(self, limits: Limits, firm: bool = True) -> T:
        try:
            return self.work(limits if firm else replace(limits, clock=self.clock.without_limit()))
        except OutOfBudget:
            raise BudgetTooSmall(f"to {self.plan.work}") from None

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
        usual = self.plan.default()
        if steps < usual / 2:
            return BudgetTooSmall(error.purpose, f"Leave it out for the default, about {usual:,} simulator steps")
        return error
