"""One step of many bare environments at once, whose results then pass through each one's own wrappers."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from sb3_contrib.common.wrappers import TimeFeatureWrapper
from stable_baselines3.common.monitor import Monitor

from whyrl._core.sim.conditions import ObservationNoise
from whyrl._core.sim.rng import layers

Stepped = tuple[Any, Any, bool, bool, dict[str, Any]]  # What `env.step` returns.

# Each of these calls the inner `step` once, with the action that it was given, before it reads anything.
_PASS_ACTIONS_ON = {
    wrapper.step
    for wrapper in (
        gym.Wrapper,
        gym.ObservationWrapper,
        gym.RewardWrapper,
        gym.wrappers.FrameStackObservation,
        gym.wrappers.OrderEnforcing,
        gym.wrappers.PassiveEnvChecker,
        gym.wrappers.RecordEpisodeStatistics,
        gym.wrappers.TimeAwareObservation,
        gym.wrappers.TimeLimit,
        Monitor,
        ObservationNoise,
        TimeFeatureWrapper,
    )
}


class BatchStep(NamedTuple):
    """It must give exactly what each environment's own `step` would. The self-check decides whether it is used."""

    step_bare: Callable[[Sequence[Any], np.ndarray], Sequence[Stepped]]
    seconds: float  # Nominal, for one lane.
    lanes: int | None = None  # How many should step side by side, if more than the engine's usual number.

    def __call__(self, envs: Sequence[gym.Env], actions: np.ndarray) -> Sequence[Stepped]:
        cores = [env.unwrapped for env in envs]
        results = self.step_bare(cores, actions)
        if cores[0] is envs[0]:
            return results
        return list(map(_through_wrappers, envs, cores, actions, results))


def can_step_in_batch(env: gym.Env) -> bool:
    """Whether actions reach the bare environment as they are, and no method has been replaced on an instance."""
    *wrappers, _ = stack = layers(env)
    is_patched = any(callable(getattr(type(layer), name, None)) for layer in stack for name in vars(layer))
    return not is_patched and all(type(wrapper).step in _PASS_ACTIONS_ON for wrapper in wrappers)


def _through_wrappers(env: gym.Env, core: Any, action: Any, result: Stepped) -> Any:
    core.step = lambda _: result
    try:
        return env.step(action)
    finally:
        del core.step
