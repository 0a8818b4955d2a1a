"""Adds up each part of the reward, and each side signal, over rollouts."""

import numpy as np

from whyrl._core.rollout.interventions import StepBatch
from whyrl._core.sim.parts import Parts
from whyrl._core.sim.simulator import Outcome
from whyrl._core.sim.stock_parts import Steps


class Ledger:
    """A watcher of one job. Columns are those of `Parts`, and everything in them is discounted."""

    def __init__(self, parts: Parts, lanes: int, gamma: float) -> None:
        self.totals = np.zeros((lanes, parts.width))
        self.by_step: list[np.ndarray] = []  # Summed over the lanes.
        self._parts = parts
        self._gamma = gamma

    def __call__(self, batch: StepBatch, outcome: Outcome, after: np.ndarray) -> None:
        rows = self._gamma**batch.step * self._parts(Steps(batch.observations, batch.actions, outcome, after))
        self.totals[batch.lanes] += rows
        self.by_step.append(rows.sum(axis=0))
