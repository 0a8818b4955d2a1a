"""Lets one small seed stand for all the arguments of a logged episode's reset."""

import copy
from collections.abc import Mapping
from typing import Any

import gymnasium as gym


class LoggedResets(gym.Wrapper):
    """Everything that plays an episode again knows it by a seed alone, which must fit a signed 64-bit integer."""

    def __init__(self, env: gym.Env, resets: Mapping[int, tuple[int | None, dict[str, Any] | None]]) -> None:
        super().__init__(env)
        self._resets = resets

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if seed is not None and seed in self._resets:
            seed, options = copy.deepcopy(self._resets[seed])
        return self.env.reset(seed=seed, options=options)
