"""Gives each next batch of steps to the part of the answer that is least certain.

The order of the batches depends only on the seed and on what the earlier ones found. A budget or a clock decides only
where that order is cut off, so the answer is balanced wherever the run stops.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import ClassVar

import numpy as np

from whyrl._core.schedule.budget import Budget, OutOfBudget, OutOfTime

_FIRST_BATCH = 100
# Of the steps spent so far. A batch on arrays takes nearly as long whatever its size, so theirs grow faster.
_GROWTH = 0.1
_ARRAY_GROWTH = 0.2
_CLEAR = 0.05  # A half-width that is this share of the largest effect needs no more steps,
_VAGUE = 0.25  # and at this share it says next to nothing.
_LEAST_UNCERTAINTY = 0.1
_BISECTIONS = 40


class Goal(ABC):
    """Something that a method wants to learn."""

    title: ClassVar[str]
    weight: float  # From `phases`: its share of the steps, among goals that are equally uncertain.
    spent = 0

    @abstractmethod
    def uncertainty(self) -> float:
        """From 1, where nothing is known, to 0, where the answer is clear or the goal must wait for another."""

    def least_steps(self) -> float:
        """What its smallest piece of work should cost."""
        return 1

    @abstractmethod
    def advance(self, steps: float) -> None:
        """Spends about so many steps. If that raises OutOfBudget, what was finished before must still count."""


def schedule(budget: Budget, goals: Callable[[], Iterable[Goal]], arrays: bool = False) -> None:
    """Until every goal is clear, or the allowance, the budget or the time ends. `goals` may change along the way."""
    start = budget.spent
    growth = _ARRAY_GROWTH if arrays else _GROWTH
    try:
        while not budget.exhausted:
            goal = _most_urgent(goals(), budget.allowance)
            if goal is None:
                return
            before = budget.spent
            # A goal at most doubles its steps, or one with a small weight would take a large batch at its first turn.
            batch = max(_FIRST_BATCH, min(growth * (before - start), goal.spent))
            budget.announce(goal.title)
            goal.advance(max(goal.least_steps(), min(batch, budget.allowance)))
            goal.spent += max(1, budget.spent - before)
    except OutOfBudget:
        return
    except KeyboardInterrupt:
        budget.interrupt()
    except OutOfTime:
        if not budget.clock.interrupted:
            raise


def _most_urgent(goals: Iterable[Goal], allowance: float) -> Goal | None:
    """A goal whose smallest piece is large waits until that piece is within its share."""
    best = None
    highest = 0.0
    for goal in goals:
        uncertainty = goal.uncertainty()
        if uncertainty and goal.least_steps() <= allowance:
            urgency = goal.weight * uncertainty / (goal.spent + goal.least_steps())
            if urgency > highest:
                best = goal
                highest = urgency
    return best


def uncertainty_of(half_width: float, scale: float) -> float:
    """Of an estimate, beside the size of the effects that it is compared with.

    Only the width counts, never whether an interval excludes zero: stopping on that would make the intervals dishonest.
    """
    if half_width <= _CLEAR * scale:
        return 0.0
    return float(np.clip(half_width / (_VAGUE * scale), _LEAST_UNCERTAINTY, 1)) if scale else 1.0


def allocate(
    steps: float, counts: np.ndarray, costs: np.ndarray, spreads: np.ndarray | float = 1.0, most: float = np.inf
) -> np.ndarray:
    """The further samples at each state that lower the sum of the variances most, for about so many steps.

    That is Neyman's allocation: counts in proportion to spread over the root of cost. A spread of 0 leaves a state
    out. Ties go to the earlier state, and at least one sample is given while any state has fewer than `most`.
    """
    weights = np.where(counts < most, spreads / np.sqrt(costs), 0)
    if not weights.any():
        return np.zeros(len(counts), int)

    def further(level: float) -> np.ndarray:
        return np.maximum(np.minimum(np.floor(level * weights), most) - counts, 0).astype(int)

    low = 0.0
    high = float(((counts + steps / costs + 2)[weights > 0] / weights[weights > 0]).max())
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        if further(middle) @ costs > steps:
            high = middle
        else:
            low = middle
    repeats = further(low)
    tied = np.flatnonzero(further(high) > repeats)
    fitting = int(np.searchsorted(np.cumsum(costs[tied]), steps - repeats @ costs, side="right"))
    repeats[tied[: max(fitting, not repeats.any())]] += 1
    return repeats


def coarse_to_fine(count: int) -> np.ndarray:
    """A key for each of `count` places in a row. Taken in its order, any number of them lie evenly spread."""
    golden = (np.sqrt(5) - 1) / 2
    places = ((0.5 + golden * np.arange(3 * count)) % 1 * count).astype(int)
    keys = np.full(count, 3.0 * count)
    found, firsts = np.unique(places, return_index=True)
    keys[found] = firsts
    return keys
