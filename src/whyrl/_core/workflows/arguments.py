"""Checks of the arguments that several public functions share."""

from collections.abc import Sequence

from whyrl._core.errors import InputError, require_int, require_number
from whyrl._core.records import EffectSettings
from whyrl._core.rollout.budget import MAX_BUDGET
from whyrl._core.rollout.task import Task
from whyrl._core.seeds import FIRST_PRIVATE_SEED

MAX_EPISODES = 100_000
MAX_HORIZON = 1_000_000


def require_run(task: Task, seed: int, budget: int | None = None) -> None:
    if not isinstance(task, Task):
        raise InputError(f"Expected a task, not a {type(task).__name__}. Make one with whyrl.load(agent, env).")
    require_int("seed", seed, 0, FIRST_PRIVATE_SEED - MAX_EPISODES)
    if budget is not None:
        require_int("budget", budget, 1, MAX_BUDGET)


def episode_seeds(seed: int, episodes: int, named: Sequence[int] | None = None) -> list[int]:
    if named is None:
        require_int("episodes", episodes, 1, MAX_EPISODES)
        return list(range(int(seed), int(seed + episodes)))
    require_int("The number of seeds", len(named), 1, MAX_EPISODES)
    for value in named:
        require_int("Each of the seeds", value, 0, 2**32 - 1)
    return list(dict.fromkeys(map(int, named)))


def effect_settings(
    task: Task, gamma: float | None, horizon: int | None, span: int | None, exclude_own: bool
) -> EffectSettings:
    """Where no span is given this holds 1, until one is chosen from the data."""
    gamma, horizon = task.gamma if gamma is None else gamma, task.horizon if horizon is None else horizon
    require_number("gamma", gamma, 0, 1, above_low=True)
    require_int("horizon", horizon, 1, MAX_HORIZON)
    require_int("span", 1 if span is None else span, 1, horizon)
    if exclude_own and task.actions.layout.kind != "discrete":
        raise InputError(
            f"exclude_own needs Discrete actions, and this environment has {task.actions.layout}. Drop it."
        )
    return EffectSettings(float(gamma), int(horizon), int(span or 1), bool(exclude_own))
