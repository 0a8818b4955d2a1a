"""Adds up each part of the reward, and each side signal, over rollouts."""

import itertools
from collections.abc import Callable

import numpy as np

from whyrl._core.rollout.interventions import StepBatch
from whyrl._core.sim.parts import Parts
from whyrl._core.sim.simulator import Outcome
from whyrl._core.sim.stock_parts import Steps


class Ledger:
    """Columns are those of `Parts`, and everything in them is discounted."""

    def __init__(self) -> None:
        self._totals: list[np.ndarray] = []
        self.by_step: list[np.ndarray] = []  # Summed over the lanes.

    @property
    def totals(self) -> np.ndarray:
        return np.concatenate(self._totals)

    def watcher(
        self, parts: Parts, lanes: np.ndarray, gamma: float
    ) -> Callable[[StepBatch, Outcome, np.ndarray], None]:
        """For one job, whose `lanes` are numbered in a row."""
        self._totals.append(totals := np.zeros((len(lanes), parts.width)))

        def watch(batch: StepBatch, outcome: Outcome, after: np.ndarray) -> None:
            rows = gamma**batch.step * parts(Steps(batch.observations, batch.actions, outcome, after))
            totals[batch.lanes - lanes[0]] += rows
            self.by_step.append(rows.sum(axis=0))

        return watch

    def extend(self, later: "Ledger") -> None:
        """With the lanes of another job."""
        self._totals += later._totals
        self.by_step = [a + b for a, b in itertools.zip_longest(self.by_step, later.by_step, fillvalue=np.zeros(1))]
