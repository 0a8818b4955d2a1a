"""Wrappers that whyrl knows: those that a saved agent may name, and those that learn as they go."""

from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
from sb3_contrib.common.wrappers import TimeFeatureWrapper
from stable_baselines3.common.atari_wrappers import AtariWrapper

from whyrl._core.sim.porting import NORMALIZERS, with_bounds
from whyrl._core.sim.rng import layers

_PACKAGES = (
    "stable_baselines3.common.atari_wrappers",
    "gym.wrappers",
    "gymnasium.wrappers",
    "sb3_contrib.common.wrappers",
    "rl_zoo3.wrappers",
    "utils.wrappers",
)
_BY_NAME: dict[str, Any] = {
    wrapper.__name__: wrapper
    for wrapper in (
        TimeFeatureWrapper,
        AtariWrapper,
        gym.wrappers.AtariPreprocessing,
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
    """A name in a file is never imported."""
    wrapper = _BY_NAME.get(path.rpartition(".")[2]) if path.startswith(_PACKAGES) else None
    if wrapper is gym.wrappers.ClipAction:
        return lambda env: with_bounds(gym.wrappers.ClipAction(env))
    return partial(wrapper, **arguments) if wrapper else None


def has_running_statistics(env: gym.Env) -> bool:
    """Whether a wrapper holds statistics from training, which whyrl's episodes would overwrite."""
    return any(layer.update_running_mean and _is_trained(layer) for layer in _observation_normalizers(env))


def has_blank_statistics(env: gym.Env) -> bool:
    return not all(map(_is_trained, _observation_normalizers(env)))


def _observation_normalizers(env: gym.Env) -> list[gym.wrappers.NormalizeObservation]:
    return [layer for layer in layers(env) if isinstance(layer, gym.wrappers.NormalizeObservation)]


def _is_trained(normalizer: gym.wrappers.NormalizeObservation) -> bool:
    return normalizer.obs_rms.count > 2


def freeze_statistics(env: gym.Env) -> gym.Env:
    for layer in layers(env):
        if isinstance(layer, NORMALIZERS):
            layer.update_running_mean = False
    return env
