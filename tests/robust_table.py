"""The robust Bellman operator with reward parts, on a table: the exact form of what the trainer approximates."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class RobustTable:
    """Values are `[parts, states, executed actions]`."""

    rewards: np.ndarray  # [parts, states, executed actions]
    transitions: np.ndarray  # [states, executed actions, next states]. Rows sum to less than 1 where episodes end.
    mixes: np.ndarray  # [agent's actions, adversary's actions]: the action that is executed.
    gamma: float

    def saddle(self, values: np.ndarray) -> np.ndarray:
        """Each state's executed action under `max_a min_ā Σ_c Q_c`. No part may choose for itself."""
        totals = values.sum(axis=0)[:, self.mixes]
        agent = totals.min(axis=2).argmax(axis=1)
        return self.mixes[agent, totals[np.arange(len(totals)), agent].argmin(axis=1)]

    def backup(self, values: np.ndarray) -> np.ndarray:
        onwards = values[:, np.arange(values.shape[1]), self.saddle(values)]
        return self.rewards + self.gamma * np.einsum("sun,cn->csu", self.transitions, onwards)
