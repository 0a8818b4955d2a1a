"""Fits the value function of an agent that has none."""

import numpy as np
import torch
from torch import nn

from whyrl._core.layout import Layout
from whyrl._core.networks import Scorer, regress
from whyrl._core.rollout.interventions import light_disturbance
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.seeds import private_episode_seeds

_MOST_STEPS = 400_000
_LAMBDA = 0.95
_ROUNDS, _UPDATES = 16, 200


class ValueNetwork(nn.Module):
    center_and_spread: torch.Tensor

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.scorer = Scorer(layout)
        self.register_buffer("center_and_spread", torch.zeros(2, dtype=torch.float64))

    def predict(self, observations: np.ndarray) -> np.ndarray:
        center, spread = self.center_and_spread.tolist()
        return center + spread * self.scorer.predict(observations)

    def fit(self, manager: RolloutManager, gamma: float) -> None:
        """λ-returns. Disturbed episodes cover the nearby states, and a return stops short of a random action."""
        count = manager.episodes_within(min(_MOST_STEPS, 0.8 * manager.budget.allowance), high=manager.most_held)
        seeds = private_episode_seeds(manager.seed, "critic", count)
        if not (episodes := manager.play(seeds, "critic", light_disturbance)):
            raise manager.budget.too_small("to fit a value function")
        seen = np.concatenate([e.observations for e in episodes])
        after = np.concatenate([part for e in episodes for part in (e.observations[1:], e.last_observation)])
        rewards, own = np.concatenate([e.rewards for e in episodes]), ~np.concatenate([e.overridden for e in episodes])
        lasts = np.cumsum([e.length for e in episodes]) - 1
        discounts, trace = np.full(len(seen), gamma), np.append(own[1:], False) * 1.0
        discounts[lasts], trace[lasts] = [gamma * (not e.terminated) for e in episodes], 0
        self.scorer.standardize_to(seen)
        for round_ in range(_ROUNDS):
            # The first round's plain returns put the values in the right range at once.
            targets = lambda_returns(rewards, discounts, trace * (_LAMBDA if round_ else 1), self.predict(after))[own]
            if round_ == 0:
                self.center_and_spread.copy_(torch.tensor([targets.mean(), targets.std()]))
            center, spread = self.center_and_spread.tolist()
            if spread:
                regress(self.scorer, seen[own], (targets - center) / spread, _UPDATES, 5e-3 * (1 - round_ / _ROUNDS))


def lambda_returns(
    rewards: np.ndarray, discounts: np.ndarray, trace: np.ndarray, next_values: np.ndarray
) -> np.ndarray:
    """`G_t = r_t + d_t((1 − λ_t)V_{t+1} + λ_t G_{t+1})` for episodes end to end, with λ = 0 at their last steps."""
    returns, carried, reach = rewards + discounts * (1 - trace) * next_values, discounts * trace, 1
    while carried.any():  # Each pass doubles the steps that are folded in.
        returns[:-reach] += carried[:-reach] * returns[reach:]
        carried = carried * np.append(carried[reach:], np.zeros(reach))
        reach *= 2
    return returns
