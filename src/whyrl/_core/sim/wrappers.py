"""The wrappers that a saved agent may name. A name in a file is never imported."""

from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
from sb3_contrib.common.wrappers import TimeFeatureWrapper

_PACKAGES = ("gym.wrappers", "gymnasium.wrappers", "sb3_contrib.common.wrappers", "rl_zoo3.wrappers", "utils.wrappers")
_BY_NAME: dict[str, Any] = {
    wrapper.__name__: wrapper
    for wrapper in (
        TimeFeatureWrapper,
        gym.wrappers.ClipAction,
        gym.wrappers.ClipReward,
        gym.wrappers.FilterObservation,
        gym.wrappers.FlattenObservation,
        gym.wrappers.FrameStackObservation,
        gym.wrappers.RescaleAction,
        gym.wrappers.TimeAwareObservation,
        gym.wrappers.TimeLimit,
    )
}


def known_wrapper(path: str, arguments: dict[str, Any]) -> Callable[[gym.Env], gym.Env] | None:
    wrapper = _BY_NAME.get(path.rpartition(".")[2]) if path.startswith(_PACKAGES) else None
    return partial(wrapper, **arguments) if wrapper else None
