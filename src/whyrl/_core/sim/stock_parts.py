"""What an engine needs to split a stock reward into parts, for many lanes at once, from what each step shows."""

from collections.abc import Callable
from typing import NamedTuple

import gymnasium as gym
import numpy as np

from whyrl._core.sim.rng import layers
from whyrl._core.sim.simulator import Outcome


class Steps(NamedTuple):
    before: np.ndarray
    actions: np.ndarray
    outcome: Outcome
    after: np.ndarray


Columns = dict[str, np.ndarray]
Reader = Callable[[Steps], Columns]

_LEAVE_STEPS_AS_THEY_ARE = {
    *("TimeLimit", "OrderEnforcing", "PassiveEnvChecker", "RecordEpisodeStatistics", "Monitor"),
    *("ClipAction", "TimeFeatureWrapper"),
}


def shows_own_steps(env: gym.Env) -> bool:
    """Whether the wrappers pass on the bare environment's observations and rewards."""
    return all(type(wrapper).__name__ in _LEAVE_STEPS_AS_THEY_ARE for wrapper in layers(env)[:-1])
