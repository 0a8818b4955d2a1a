"""Quicker versions of the usual Atari wrappers. They give the same pixels, and only lanes use them."""

import functools
import math
import weakref
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.atari_wrappers import WarpFrame

from whyrl._core.sim.rng import layers

_IGNORE_OBSERVATIONS = (gym.wrappers.OrderEnforcing, gym.wrappers.TimeLimit)

# By wrapper, its latest screen and that screen shrunk. They are no state, so a snapshot need not hold them.
_latest: weakref.WeakKeyDictionary[Any, tuple[np.ndarray, np.ndarray]] = weakref.WeakKeyDictionary()


def has_slow_frames(env: gym.Env) -> bool:
    return any(map(_quicker_class, layers(env)))


def with_quick_frames(make: Callable[[], gym.Env]) -> gym.Env:
    *wrappers, core = layers(env := make())
    reader = next((layer for layer in reversed(wrappers) if type(layer) not in _IGNORE_OBSERVATIONS), None)
    if type(reader) is gym.wrappers.AtariPreprocessing:  # It reads the screen itself.
        core.__class__ = _without_observations(core.__class__)
    for wrapper in wrappers:
        wrapper.__class__ = _quicker_class(wrapper) or type(wrapper)
    return env


def shrunk(owner: Any, screen: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """As `cv2.resize` by area. A band of rows shrinks without regard to the others, and few change between steps."""
    import cv2

    width, height = size
    bands = math.gcd(len(screen), height)
    banded = screen.reshape(bands, -1)
    if owner in _latest:
        before, small = _latest[owner]
        changed = np.flatnonzero((banded != before).any(axis=1))
    else:
        before, small = _latest[owner] = np.empty_like(banded), np.empty((bands, width * height // bands), np.uint8)
        changed = np.arange(bands)
    if len(changed):
        before[changed] = rows = banded[changed]
        target = width, len(changed) * height // bands
        resized = cv2.resize(rows.reshape(-1, screen.shape[1]), target, interpolation=cv2.INTER_AREA)
        small[changed] = resized.reshape(len(changed), -1)
    return small.reshape(height, width).copy()


class _Preprocessing(gym.wrappers.AtariPreprocessing):
    def _get_obs(self) -> np.ndarray:
        screen, earlier = self.obs_buffer
        if self.frame_skip > 1:
            np.maximum(screen, earlier, out=screen)
        small = shrunk(self, screen, self.screen_size)
        return small[..., None] if self.grayscale_newaxis else small


class _Warp(WarpFrame):
    def observation(self, frame: np.ndarray) -> np.ndarray:
        import cv2

        return shrunk(self, cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY), (self.width, self.height))[..., None]


class _Stack(gym.wrappers.FrameStackObservation):
    def step(self, action: Any) -> Any:
        observation, *outcome = self.env.step(action)
        self.obs_queue.append(observation)
        return np.array(self.obs_queue), *outcome


def _quicker_class(layer: Any) -> type | None:
    kind = type(layer)
    if kind is gym.wrappers.AtariPreprocessing and layer.grayscale_obs and not layer.scale_obs:
        return _Preprocessing
    if kind is gym.wrappers.FrameStackObservation and isinstance(layer.observation_space, gym.spaces.Box):
        return _Stack
    return _Warp if kind is WarpFrame else None


@functools.cache
def _without_observations(kind: type) -> type:
    return type(kind.__name__, (kind,), {"_get_obs": lambda self: None})
