"""Checks of the arguments that several public functions share."""

from collections.abc import Sequence

from whyrl._core.durations import Duration, seconds_in
from whyrl._core.errors import InputError, require_int
from whyrl._core.records import MAX_EPISODES
from whyrl._core.rollout.task import Task
from whyrl._core.schedule.budget import MAX_BUDGET
from whyrl._core.seeds import FIRST_PRIVATE_SEED


def require_run(task: Task, seed: int, budget: int | None = None, time: Duration | None = None) -> None:
    if not isinstance(task, Task):
        raise InputError(f"Expected a task, not a {type(task).__name__}. Make one with whyrl.load(agent, env).")
    require_int("seed", seed, 0, FIRST_PRIVATE_SEED - MAX_EPISODES)
    if budget is not None:
        require_int("budget", budget, 1, MAX_BUDGET)
    if time is not None:
        seconds_in(time)


def episode_seeds(seed: int, episodes: int, named: Sequence[int] | None = None) -> list[int]:
    if named is None:
        require_int("episodes", episodes, 1, MAX_EPISODES)
        return list(range(int(seed), int(seed + episodes)))
    require_int("The number of seeds", len(named), 1, MAX_EPISODES)
    for value in named:
        require_int("Each of the seeds", value, 0, 2**32 - 1)
    return list(dict.fromkeys(map(int, named)))
