"""How an adversary's action and the agent's make the one that is executed (Tessler et al., 2019)."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces


@dataclass(frozen=True)
class Disturbance:
    """The adversary has a share `alpha` of every action or, if `probabilistic`, takes over with that probability."""

    alpha: float
    probabilistic: bool

    def outcomes(self, own: Any, adversary_action: Any) -> list[tuple[float, Any]]:
        """The actions that may be executed, with their probabilities. For arrays and tensors alike."""
        if self.probabilistic:
            return [(1 - self.alpha, own), (self.alpha, adversary_action)]
        return [(1.0, own + self.alpha * (adversary_action - own))]

    def executed(self, own: np.ndarray, adversary_action: np.ndarray, coins: np.ndarray) -> np.ndarray:
        if self.probabilistic:
            return np.where(coins < self.alpha, adversary_action.T, own.T).T
        return self.outcomes(own, adversary_action)[0][1].astype(own.dtype)


class ActionCode:
    """Actions as networks see them: a Box scaled to ±1, and a Discrete action one-hot."""

    def __init__(self, space: Any) -> None:
        self._low: np.ndarray
        self.space = space
        self.discrete = isinstance(space, spaces.Discrete)
        if isinstance(space, spaces.Discrete):
            self.width = int(space.n)
            self._low = np.asarray(space.start)
        else:
            self.width = space.low.size
            self._low = space.low.ravel()
            self._high = space.high.ravel()
            self._half = (self._high - self._low) / 2

    @property
    def corners(self) -> np.ndarray:
        """Of a Box, as codes."""
        return np.array(list(itertools.product((-1, 1), repeat=self.width)), np.float32)

    def encode(self, actions: np.ndarray) -> np.ndarray:
        if self.discrete:
            return np.eye(self.width, dtype=np.float32)[actions - self._low]
        offsets = actions.reshape(len(actions), -1) - self._low
        return (offsets / np.where(self._half > 0, self._half, 1) - 1).clip(-1, 1).astype(np.float32)

    def decode(self, codes: np.ndarray) -> np.ndarray:
        if self.discrete:
            return codes.argmax(axis=1) + self._low
        actions = (self._low + (codes + 1) * self._half).clip(self._low, self._high)
        return actions.reshape(len(codes), *self.space.shape).astype(self.space.dtype)
