"""Counts a run's simulator steps against its budget and its clock."""

import bisect
import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from typing import Protocol

from rich.progress import Progress

from whyrl._core.errors import InputError
from whyrl._core.schedule.clock import Clock
from whyrl._core.schedule.phases import Phase

MAX_BUDGET = 10**11
_MOST_FILMING = 10  # One step in so many.


def rounded(steps: float) -> int:
    """Up, to two digits."""
    unit = 10 ** max(0, math.floor(math.log10(max(steps, 1))) - 1)
    return max(1, math.ceil(steps / unit)) * unit


class OutOfBudget(Exception):
    """The work that was finished before it still counts."""


class OutOfTime(Exception):
    """The clock has stopped a run that was planned for more steps, so that run has no result."""


class BudgetTooSmall(InputError):
    def __init__(self, purpose: str, remedy: str = "Raise it", takes_episodes: bool = True) -> None:
        otherwise = ", or ask for fewer episodes" if takes_episodes else ""
        super().__init__(f"The --budget is too small {purpose}. {remedy}{otherwise}.")
        self.purpose = purpose
        self.remedy = remedy

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return InputError, (str(self),)


class Counter(Protocol):
    steps: int


@dataclass(frozen=True)
class Limits:
    """What one run may spend."""

    steps: float = math.inf
    filming: int = 0  # The most steps that the frames could need. They are kept out of the measurements' reach.
    # The order of an anytime run's work does not depend on `steps`. So the clock can stop it by lowering them to what
    # was spent, and a second run with that budget does the same work.
    anytime: bool = False
    grows: bool = False  # Whether the episodes that the user asked for come on top of `steps`.
    trial: bool = False  # Whether a larger run is likely to follow, so that this one should write no files.
    clock: Clock | None = None
    step_seconds: float = 0.0  # As measured, to see whether a piece of work still fits the time.

    @property
    def budget(self) -> int | None:
        return int(self.steps) if math.isfinite(self.steps) else None

    def less(self, steps: int) -> "Limits":
        return replace(self, steps=self.steps - steps)


class Budget:
    """`left` is a hard limit. Phases plan with `allowance`, and a later one absorbs what an earlier one missed by."""

    def __init__(self, counter: Counter, limits: Limits, progress: Progress | None = None) -> None:
        self.total = limits.steps
        self.clock = limits.clock or Clock()
        self.timed_out = False
        self._limits = limits
        self._limit = self._measuring_part(limits.steps)
        self._counter = counter
        self._start = counter.steps
        self._forfeited = 0
        self._refused = False
        self._finishing = False
        self._phase_ends: list[float] = []
        self._progress = progress or Progress(disable=True)
        self._bar = self._progress.add_task("Starting", total=None, steps=0)

    @property
    def spent(self) -> int:
        return self._counter.steps - self._start

    @property
    def left(self) -> float:
        return 0 if self._refused else self._limit - self._committed

    @property
    def exhausted(self) -> bool:
        return self._refused

    @property
    def allowance(self) -> float:
        """The steps that the present phase may plan with. An anytime run never gets to see its limit."""
        ends = self._phase_ends if self._limits.anytime else [self._limit, *self._phase_ends]
        return 0 if self._refused else max(0, min(ends, default=math.inf) - self._committed)

    def require(self, steps: float) -> None:
        """Called before any steps are taken. Raises OutOfBudget or OutOfTime, and then does so for all later work."""
        if not self._refused and not self.in_time(steps):
            self._time_out()
        if self._refused or steps > self.left:
            self._refused = True
            raise OutOfBudget

    def in_time(self, steps: float) -> bool:
        seconds = self.clock.finishing_left if self._finishing else self.clock.measuring_left
        return steps * self._limits.step_seconds < seconds

    def interrupt(self) -> None:
        """Ends the measurements here, as Ctrl-C does."""
        self.clock.interrupt()
        self._refused = self.timed_out = True
        self._settle()

    def _settle(self) -> None:
        """Lowers an anytime run's budget to the one that does just the work done so far."""
        if self._limits.anytime:
            self._set_limit(min(self._limit, self._committed))

    def finish(self) -> None:
        """Releases the steps and the time that were kept for the frames. `total` then repeats the run."""
        if math.isinf(self.total):
            self._settle()
        self._limit = self.total
        self._refused = False
        self._finishing = True

    def share(self, phase: Phase) -> float:
        return min(phase.share * self.allowance, phase.most)

    def phase(self, phase: Phase) -> AbstractContextManager[None]:
        return self.steps(self.share(phase), phase.title)

    def equal_part(self, parts_left: int, title: str | None = None) -> AbstractContextManager[None]:
        return self.steps(self.allowance / parts_left, title)

    @contextmanager
    def steps(self, count: float, title: str | None = None) -> Iterator[None]:
        """A phase of so many steps, or of the whole allowance if that is less."""
        if title:
            self.announce(title)
        self._phase_ends.append(self._committed + count)
        try:
            yield
        finally:
            self._phase_ends.pop()

    @contextmanager
    def holding_back(self, steps: float) -> Iterator[None]:
        """Not even an overrun may touch these steps."""
        self._limit -= steps
        try:
            yield
        finally:
            self._limit += steps
            self._refused = self.clock.interrupted

    @contextmanager
    def at_most(self, steps: float) -> Iterator[None]:
        """A hard limit for the work inside, after which the run goes on."""
        limit = self._limit
        self._limit = min(limit, self._committed + steps)
        try:
            yield
        finally:
            self._limit = limit
            self._refused = self.clock.interrupted

    @contextmanager
    def up_front(self, steps: int) -> Iterator[None]:
        """For work that cannot stop half way. It is charged its worst case, so any budget that covers it starts it."""
        self.require(steps)
        before = self.spent
        try:
            yield
        finally:
            self._forfeited += max(0, steps - (self.spent - before))

    @contextmanager
    def on_top(self, times: float = 1) -> Iterator[None]:
        """A default budget grows by so many `times` the steps taken inside."""
        if not self._limits.grows:
            yield
            return
        before = self._committed
        limit = self._limit
        self._limit = math.inf
        try:
            yield
        finally:
            grown = limit + int(times * (self._committed - before))
            self._set_limit(self._committed if self.timed_out else grown)

    def start_afresh(self) -> None:
        """For when the work so far is set aside. An anytime run's default budget grows by the steps that it took."""
        if self._limits.grows and self._limits.anytime:
            self._set_limit(self._limit + self._committed)

    def announce(self, title: str) -> None:
        self._progress.update(self._bar, description=title)

    def show(self, done: float | None = None) -> None:
        """`done` is the finished share, for work without a budget."""
        if done is None:
            done = max(self.spent / self.total, self.clock.elapsed / self.clock.seconds) if self.total else 1
        self._progress.update(self._bar, total=1 if done else None, completed=done, steps=self.spent)

    @property
    def _committed(self) -> int:
        return self.spent + self._forfeited

    def _time_out(self) -> None:
        self._refused = True
        if self._finishing:
            return
        self.timed_out = self.clock.has_stopped_a_run = True
        if not self._limits.anytime:
            raise OutOfTime
        self._settle()

    def _measuring_part(self, total: float) -> float:
        return total - min(self._limits.filming, total // _MOST_FILMING) if math.isfinite(total) else total

    def _set_limit(self, limit: float) -> None:
        self._limit = limit
        if math.isfinite(limit):
            totals = range(int(limit) + self._limits.filming + 1)
            self.total = max(1, bisect.bisect_left(totals, limit, key=self._measuring_part))
