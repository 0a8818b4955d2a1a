"""Counts a run's simulator steps against its budget, and shows its progress."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from whyrl._core.errors import InputError
from whyrl._core.rollout.task import Task

MAX_BUDGET = 10**11
_ARRAY_SECONDS, _ARRAY_STEPS = 4.5, 8_000_000
_OTHER_SECONDS, _OTHER_STEPS = 60, 1_300_000


def default_budget(task: Task, effort: float = 1.0) -> int:
    """The steps that fit in a nominal time, to two digits."""
    seconds, most = (_ARRAY_SECONDS, _ARRAY_STEPS) if task.world.has_arrays else (_OTHER_SECONDS, _OTHER_STEPS)
    rollout_steps = min(task.horizon, task.world.first_length / 2 + 1)
    # Short rollouts are many, and beyond some number more of them add nothing.
    most = min(most, int(200_000 * rollout_steps))
    return rounded(effort * min(most, seconds / task.step_seconds(rollout_steps)))


def rounded(steps: float) -> int:
    unit = 10 ** max(0, math.floor(math.log10(max(steps, 1))) - 1)
    return max(1, math.ceil(steps / unit)) * unit


class OutOfBudget(Exception):
    pass


class Budget:
    """`left` is a hard limit. Stages plan with `allowance`, and a later stage absorbs what an earlier one missed by."""

    def __init__(self, task: Task, total: float, progress: Progress | None) -> None:
        self.total, progress = total, progress or Progress(disable=True)
        self._task, self._step_counter, self._progress = task, task.world.step_counter, progress
        self._start = self._step_counter.steps
        self._stage_ends: list[float] = []
        self._bar = progress.add_task("Starting", total=None, steps=0)

    @property
    def spent(self) -> int:
        return self._step_counter.steps - self._start

    @property
    def left(self) -> float:
        return self.total - self.spent

    @property
    def allowance(self) -> float:
        return max(0, min([self.total, *self._stage_ends]) - self.spent)

    def stage(self, share: float = 1.0, title: str | None = None) -> AbstractContextManager[None]:
        """Gives the work inside a share of the present allowance."""
        return self.steps(share * self.allowance, title)

    @contextmanager
    def steps(self, count: float, title: str | None = None) -> Iterator[None]:
        """A stage of so many steps, or of the whole allowance if that is less."""
        if title:
            self._progress.update(self._bar, description=title)
        self._stage_ends.append(self.spent + count)
        try:
            yield
        finally:
            self._stage_ends.pop()

    @contextmanager
    def holding_back(self, steps: float) -> Iterator[None]:
        """Not even an overrun may touch these steps."""
        self.total -= steps
        try:
            yield
        finally:
            self.total += steps

    def show(self, done: float | None = None) -> None:
        """`done` is the finished share, for work without a budget."""
        if done is not None or math.isfinite(self.total):
            self._progress.update(self._bar, total=1, completed=self.spent / self.total if done is None else done)
        self._progress.update(self._bar, steps=self.spent)

    def too_small(self, purpose: str) -> InputError:
        usual = default_budget(self._task)
        remedy = (
            f"Leave it out for the default, about {usual:,} simulator steps" if self.spent < usual / 2 else "Raise it"
        )
        return InputError(f"The --budget is too small {purpose}. {remedy}, or ask for fewer episodes.")


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """Drawn only in a terminal or a notebook."""
    console = Console(stderr=True)
    columns = (
        TextColumn("{task.description}"),
        BarColumn(),
        TextColumn("{task.fields[steps]:,} steps"),
        TimeElapsedColumn(),
    )
    hidden = not (console.is_terminal or console.is_jupyter)
    with Progress(*columns, console=console, transient=True, disable=hidden, refresh_per_second=4) as progress:
        yield progress
