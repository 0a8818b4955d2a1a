"""What a real system does to an agent, as wrappers: delay, noise on its actions and its senses, and other starts."""

import copy
from collections import deque
from typing import Any

import gymnasium as gym
import numpy as np

from whyrl._core.actions import ActionSet
from whyrl._core.layout import Layout
from whyrl._core.seeds import generator

EXECUTED_ACTION = "executed_action"  # The key in `info` of the action that reached the environment.

Spread = dict[str, np.ndarray]  # Of each real-valued array in an observation.


def can_blur(layout: Layout, example: np.ndarray) -> bool:
    return any(leaf.dtype.kind == "f" for _, _, leaf in layout.leaves(example))


def spread_of(layout: Layout, observations: np.ndarray) -> Spread:
    return {name: leaf.std(axis=0) for name, _, leaf in layout.leaves(observations) if leaf.dtype.kind == "f"}


class ResetOptions(gym.Wrapper):
    def __init__(self, env: gym.Env, options: dict[str, Any]) -> None:
        super().__init__(env)
        self._options = options

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        return self.env.reset(seed=seed, options=copy.deepcopy(self._options | (options or {})))


class _ChangesActions(gym.Wrapper):
    def _legal(self) -> np.ndarray | None:
        if not self.env.has_wrapper_attr("action_masks"):
            return None
        return np.array(self.env.get_wrapper_attr("action_masks")(), bool).reshape(1, -1)

    def _execute(self, action: Any) -> Any:
        *outcome, info = self.env.step(action)
        return *outcome, {EXECUTED_ACTION: copy.copy(action)} | info


class Delay(_ChangesActions):
    """Each action arrives so many steps late, if it is legal then. The first is held until the second arrives."""

    def __init__(self, env: gym.Env, steps: int) -> None:
        super().__init__(env)
        self._queue: deque[Any] = deque(maxlen=steps + 1)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self._queue.clear()
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        self._queue.append(copy.copy(action))
        legal = self._legal()
        is_legal = legal is None or ActionSet(self.action_space).allows(np.array([self._queue[0]]), legal)[0]
        return self._execute(copy.copy(self._queue[0]) if is_legal else action)


class ActionNoise(_ChangesActions):
    """A random action makes up this share of a continuous action, and replaces a discrete one with this probability."""

    def __init__(self, env: gym.Env, level: float) -> None:
        super().__init__(env)
        self._level = level
        self._actions = ActionSet(env.action_space)
        self._rng = generator("action noise")

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self._rng = generator("action noise", seed or 0)
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        actions = self._actions
        if actions.continuous:
            random = self._rng.uniform(actions.low, actions.high).reshape(np.shape(action))
            action = (action + self._level * (random - action)).astype(self.action_space.dtype)
        elif self._rng.random() < self._level:
            keys = self._rng.integers(2**63, size=1, dtype=np.uint64)
            [action] = actions.layout.unstack(actions.random(keys, self._legal()))
        return self._execute(action)


class ObservationNoise(gym.Wrapper):
    """Each real-valued entry gets Gaussian noise of `level` times its usual spread."""

    def __init__(self, env: gym.Env, level: float, spread: Spread) -> None:
        super().__init__(env)
        self._layout = Layout.of(env.observation_space)
        self._sizes = {name: level * own for name, own in spread.items()}
        self._rng = generator("observation noise")

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self._rng = generator("observation noise", seed or 0)
        observation, info = self.env.reset(seed=seed, options=options)
        return self._blurred(observation), info

    def step(self, action: Any) -> Any:
        observation, *outcome = self.env.step(action)
        return self._blurred(observation), *outcome

    def _blurred(self, observation: Any) -> Any:
        batch = self._layout.stack([observation], as_declared=True)
        for name, _, leaf in self._layout.leaves(batch):
            if name in self._sizes:
                leaf += self._sizes[name] * self._rng.standard_normal(leaf.shape)
        return self._layout.unstack(batch)[0]
