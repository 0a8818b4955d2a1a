"""Default budgets. They come from nominal prices and never from a clock, so that a seed fixes the numbers."""

from whyrl._core.rollout.task import Task
from whyrl._core.schedule.budget import rounded

# A default takes about so long at nominal prices, and has at most so many steps.
_ARRAY_SECONDS = 4.5
_ARRAY_STEPS = 8_000_000
_OTHER_SECONDS = 60
_OTHER_STEPS = 1_300_000
_MOST_ROLLOUTS = 200_000  # Short rollouts are many, and beyond some number more of them add nothing.
# A rollout of a task that is won or lost shows only who won, however long it is. So its default counts paired rollouts.
_WIN_OR_LOSE_EFFORT = 2.3
_WIN_OR_LOSE_PAIRS = 1000  # For each step of a typical rollout, since a longer game has more steps to rank.
_WIN_OR_LOSE_SECONDS = 480  # Two cores do that within the default time.


def rollout_steps(task: Task) -> float:
    """Of a typical rollout, before any episode has been played."""
    return min(task.horizon, task.world.first_length / 2 + 1)


def default_budget(task: Task, effort: float = 1.0) -> int:
    seconds, most = (_ARRAY_SECONDS, _ARRAY_STEPS) if task.world.has_arrays else (_OTHER_SECONDS, _OTHER_STEPS)
    length = rollout_steps(task)
    return rounded(effort * min(most, _MOST_ROLLOUTS * length, seconds / task.step_seconds(length)))


def explaining_budget(task: Task, effort: float = 1.0) -> int:
    """The default of `explain`."""
    if not task.settings.is_won_or_lost:
        return default_budget(task, effort)
    length = rollout_steps(task)
    enough = min(2 * _WIN_OR_LOSE_PAIRS * length**2, _WIN_OR_LOSE_SECONDS / task.step_seconds(length))
    return max(
        default_budget(task, effort * _WIN_OR_LOSE_EFFORT), 0 if task.world.has_arrays else rounded(effort * enough)
    )
