"""Fits the value function of an agent that has none."""

import numpy as np
import torch
from torch import nn

from whyrl._core.layout import Layout
from whyrl._core.networks import Scorer, regress
from whyrl._core.returns import lambda_returns
from whyrl._core.rollout.interventions import light_disturbance
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.rollout.recording import Trajectory
from whyrl._core.schedule import phases
from whyrl._core.schedule.budget import BudgetTooSmall
from whyrl._core.seeds import private_episode_seeds

_LAMBDA = 0.95
_ROUNDS = 16
_UPDATES = 200  # A round.
_LEARNING_RATE = 5e-3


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
        """Disturbed episodes cover the nearby states."""
        count = manager.episodes_within(manager.budget.share(phases.VALUE_EPISODES), high=manager.most_held)
        seeds = private_episode_seeds(manager.seed, "critic", count)
        if not (episodes := manager.play(seeds, "critic", light_disturbance)):
            raise BudgetTooSmall("to fit a value function")
        self.fit_to(episodes, gamma)

    def fit_to(self, episodes: list[Trajectory], gamma: float) -> None:
        """λ-returns, which stop short of an action that is not the agent's."""
        seen = np.concatenate([e.observations for e in episodes])
        after = np.concatenate([part for e in episodes for part in (e.observations[1:], e.last_observation)])
        rewards = np.concatenate([e.rewards for e in episodes])
        own = ~np.concatenate([e.overridden for e in episodes])
        lasts = np.cumsum([e.length for e in episodes]) - 1
        discounts = np.full(len(seen), gamma)
        discounts[lasts] *= [not e.terminated for e in episodes]
        continues = np.append(own[1:], False)
        continues[lasts] = False
        self.scorer.standardize_to(seen)
        for round_ in range(_ROUNDS):
            # The first round's plain returns put the values in the right range at once.
            lambdas = continues * (_LAMBDA if round_ else 1.0)
            targets = lambda_returns(rewards, discounts, self.predict(after), lambdas)[own]
            if round_ == 0:
                self.center_and_spread.copy_(torch.tensor([targets.mean(), targets.std()]))
            center, spread = self.center_and_spread.tolist()
            if spread:
                rate = _LEARNING_RATE * (1 - round_ / _ROUNDS)
                regress(self.scorer, seen[own], (targets - center) / spread, _UPDATES, rate)
