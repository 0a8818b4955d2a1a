"""One step of many bare environments at once, whose results then pass through each one's own wrappers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from sb3_contrib.common.wrappers import TimeFeatureWrapper
from stable_baselines3.common.monitor import Monitor

from whyrl._core.sim.conditions import ObservationNoise
from whyrl._core.sim.rng import layers
from whyrl._core.sim.simulator import Outcome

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


_ONLY_COUNT_STEPS = (gym.wrappers.TimeLimit, gym.wrappers.OrderEnforcing, gym.wrappers.PassiveEnvChecker)


class Infos(Sequence[dict[str, Any]]):
    """Made into a dict for each lane only if something reads them, which most rollouts never do."""

    def __init__(self, columns: Mapping[str, np.ndarray], lanes: int) -> None:
        self._columns = columns
        self._lanes = lanes

    def __len__(self) -> int:
        return self._lanes

    def __getitem__(self, lane: Any) -> Any:
        return self._rows[lane]

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return iter(self._rows)

    @cached_property
    def _rows(self) -> list[dict[str, Any]]:
        columns = {key: own.tolist() if own.ndim == 1 else own for key, own in self._columns.items()}
        return [{key: own[lane] for key, own in columns.items()} for lane in range(self._lanes)]


class SteppedArrays(NamedTuple):
    """What all the lanes' steps return, as arrays."""

    observations: np.ndarray
    outcome: Outcome

    @classmethod
    def of(
        cls, observations: np.ndarray, rewards: np.ndarray, terminated: np.ndarray, info: Mapping[str, np.ndarray]
    ) -> "SteppedArrays":
        lanes = len(rewards)
        return cls(observations, Outcome(rewards.astype(float), terminated, np.zeros(lanes, bool), Infos(info, lanes)))

    def rows(self) -> list[Stepped]:
        *numbers, infos = self.outcome
        return list(zip(self.observations, *(np.asarray(own).tolist() for own in numbers), infos, strict=True))


class BatchStep(NamedTuple):
    """It must give exactly what each environment's own `step` would. The self-check decides whether it is used."""

    step_bare: Callable[[Sequence[Any], np.ndarray], list[Stepped] | SteppedArrays]
    seconds: float  # Nominal, for one lane.
    lanes: int | None = None  # How many should step side by side, if more than the engine's usual number.

    def __call__(self, envs: Sequence[gym.Env], actions: np.ndarray) -> list[Stepped] | SteppedArrays:
        by_layer = [envs]
        while isinstance(by_layer[-1][0], gym.Wrapper):
            by_layer.append([wrapper.env for wrapper in by_layer[-1]])  # type: ignore[attr-defined]
        *wrappers, cores = by_layer
        results = self.step_bare(cores, actions)
        if not isinstance(results, SteppedArrays):
            return list(map(_through_wrappers, envs, cores, actions, results)) if wrappers else results
        if any(type(layer[0]) not in _ONLY_COUNT_STEPS for layer in wrappers):
            return list(map(_through_wrappers, envs, cores, actions, results.rows()))
        for limits in (layer for layer in wrappers if type(layer[0]) is gym.wrappers.TimeLimit):
            results.outcome.truncated[list(map(_count_step, limits))] = True
        return results


def can_step_in_batch(env: gym.Env) -> bool:
    """Whether actions reach the bare environment as they are, and no method has been replaced on an instance."""
    *wrappers, _ = stack = layers(env)
    is_patched = any(callable(getattr(type(layer), name, None)) for layer in stack for name in vars(layer))
    return not is_patched and all(type(wrapper).step in _PASS_ACTIONS_ON for wrapper in wrappers)


def _count_step(limit: Any) -> bool:
    limit._elapsed_steps += 1
    return limit._elapsed_steps >= limit._max_episode_steps


def _through_wrappers(env: gym.Env, core: Any, action: Any, result: Stepped) -> Any:
    core.step = lambda _: result
    try:
        return env.step(action)
    finally:
        del core.step
