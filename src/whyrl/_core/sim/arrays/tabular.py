"""Samples a toy-text environment's transition table."""

from typing import Any

import numpy as np


class TransitionTable:
    def __init__(self, env: Any) -> None:
        states = int(env.observation_space.n)
        actions = int(env.action_space.n)
        rows = [env.P[state][action] for state in range(states) for action in range(actions)]
        outcomes = max(map(len, rows))
        table = np.zeros((len(rows), outcomes, 4))
        for padded, row in zip(table, rows, strict=True):
            padded[: len(row)] = row
        self.draws = outcomes > 1
        self._actions = actions
        self._cumulative = table[:, :, 0].cumsum(axis=1)
        self._next = table[:, :, 1]
        self._rewards = table[:, :, 2]
        self._ends = table[:, :, 3].astype(bool)

    def read(self, env: Any) -> np.ndarray:
        return np.array([env.s], np.float64)

    def step(self, states: np.ndarray, actions: np.ndarray, draws: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        rows = self.observe(states) * self._actions + actions
        outcomes = (self._cumulative[rows] > draws[:, None]).argmax(axis=1) if self.draws else 0
        return self._next[rows, outcomes][None], self._rewards[rows, outcomes], self._ends[rows, outcomes]

    def observe(self, states: np.ndarray) -> np.ndarray:
        return states[0].astype(np.int64)
