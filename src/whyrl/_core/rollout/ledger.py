"""Adds up each part of the reward, and each side signal, over rollouts."""

import numpy as np

from whyrl._core.rollout.interventions import Tick
from whyrl._core.sim.parts import Parts
from whyrl._core.sim.simulator import Outcome
from whyrl._core.sim.stock_parts import Steps


class Ledger:
    """A watcher for `Runner.branch`. Columns are those of `Parts`, and everything in them is discounted."""

    def __init__(self, parts: Parts, lanes: int, gamma: float) -> None:
        self.totals = np.zeros((lanes, parts.width))
        self.by_step: list[np.ndarray] = []  # Summed over the lanes.
        self._parts, self._gamma = parts, gamma

    def __call__(self, tick: Tick, outcome: Outcome, after: np.ndarray) -> None:
        rows = self._gamma**tick.step * self._parts(Steps(tick.observations, tick.actions, outcome, after))
        self.totals[tick.lanes] += rows
        if tick.step == len(self.by_step):
            self.by_step.append(np.zeros(self._parts.width))
        self.by_step[tick.step] += rows.sum(axis=0)
