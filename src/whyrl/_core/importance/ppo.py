"""PPO for a mask: a policy with two actions, blind and not."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from whyrl._core.importance.mask_objective import log_prob, objective
from whyrl._core.importance.return_gap import is_forced
from whyrl._core.networks import Scorer
from whyrl._core.optimizer import Adam
from whyrl._core.returns import lambda_returns
from whyrl._core.rollout.recording import Trajectory
from whyrl._core.rollout.shortcut import Value

_GAE_LAMBDA = 0.95
_GUIDED_GAE_LAMBDA = 0.3
EXPLORING = 0.6  # The share of training over which the early barrier fades.
_EARLY_BARRIER = 0.03
_BARRIER_PER_W = 0.01
_CRITIC_LEARNING_RATE = 3e-3
_MASK_LEARNING_RATE = 1.5e-3
_MOST_CHANGE = 0.04  # In P(blind), on average, in one round.
# The progress at which that limit, and the mask's rate, would reach 0. Training ends at 1.
_CHANGE_FADES_AT = 1.2
_MASK_RATE_FADES_AT = 1.05
_UPDATES = 24
_MOST_PASSES = 4
_MINIBATCHES = 6  # In a pass, as far as the limits allow.
_FEWEST_PER_UPDATE = 128
_MOST_PER_UPDATE = 1024
_GUIDE_ROWS = 1024


def shaping(guide: Value, episode: Trajectory, gamma: float) -> np.ndarray:
    """`γV(s′) − V(s)` for each step. Added to the rewards, it leaves the best mask as it is (Ng et al., 1999)."""
    seen = episode.observations
    values = np.concatenate([guide(seen[i : i + _GUIDE_ROWS]) for i in range(0, len(seen), _GUIDE_ROWS)])
    return gamma * np.append(values[1:], 0 if episode.terminated else guide(episode.last_observation)) - values


def barrier_weight(w: float, progress: float) -> float:
    """High at first: a mask that stops blinding early never learns which of the costly states cost most."""
    return _EARLY_BARRIER * max(0.0, 1 - progress / EXPLORING) ** 2 + _BARRIER_PER_W * w


class Batch(NamedTuple):
    observations: np.ndarray
    lengths: list[int]
    blinded: torch.Tensor
    chosen: torch.Tensor  # False where only one action was legal, which counts as blinded whatever the mask says.
    old_log_prob: torch.Tensor
    advantage: torch.Tensor
    target: torch.Tensor
    discount: np.ndarray  # γ^t over the number of episodes.

    @property
    def spread(self) -> float:
        return float(self.advantage.std(correction=0)) + 1e-8


class MaskTrainer:
    def __init__(self, mask: Scorer, gamma: float, scale: float, typical_value: float, guide: Value | None) -> None:
        """The critic predicts the deviation from `guide`, or else from `typical_value`, over the `scale`.

        All three are in reward units. With a guide, a step is judged mostly by the next one, not by the outcome.
        """
        self._mask = mask
        self._critic = Scorer(mask.layout, recurrent=bool(mask.lstm))
        self._critic.load_state_dict(dict(mask.named_buffers()), strict=False)
        self._gamma = gamma
        self._scale = scale
        self._offset = 0.0 if guide else typical_value / scale
        self._guide = guide
        self._gae_lambda = _GUIDED_GAE_LAMBDA if guide else _GAE_LAMBDA
        self._mask_optimizer = Adam(mask.parameters())
        self._critic_optimizer = Adam(self._critic.parameters())

    def update(self, batch: Batch, sign: float, w: float, progress: float) -> float:
        """One round, in which a sign of 0 trains the critic alone. Returns S, the expected gain, over the scale."""
        normalized = (batch.advantage - batch.advantage.mean()) / batch.spread
        for rows, lengths in self._minibatches(batch.lengths):
            features = self._mask.features(batch.observations[rows.numpy()])
            loss = functional.mse_loss(self._critic(features, lengths) + self._offset, batch.target[rows])
            loss.backward()
            self._critic_optimizer.step(_CRITIC_LEARNING_RATE)
            # A forced step is no sample of the mask, and its probability ratio has no bound.
            if sign and (chosen := batch.chosen[rows]).any():
                logits = self._mask(features, lengths)[chosen]
                rows = rows[chosen]
                old = batch.old_log_prob[rows]
                blinded = batch.blinded[rows]
                # The clip does not restrain the w term, which would run on to "always blind" in one round.
                change = (log_prob(logits.detach(), blinded).exp() - old.exp()).abs().mean()
                if change > _MOST_CHANGE * (_CHANGE_FADES_AT - progress):
                    sign = 0.0
                    continue
                (-objective(logits, old, blinded, normalized[rows], sign, w, barrier_weight(w, progress))).backward()
                self._mask_optimizer.step(_MASK_LEARNING_RATE * (_MASK_RATE_FADES_AT - progress))
        ratio = (self._log_prob(batch.observations, batch.lengths, batch.blinded) - batch.old_log_prob).exp()
        # A has mean zero under the old mask, so ρ − 1 gives the same S as ρ, without the critic's bias.
        return float(batch.discount @ torch.where(batch.chosen, (ratio - 1) * batch.advantage, 0).numpy())

    def _minibatches(self, lengths: list[int]) -> Iterator[tuple[torch.Tensor, list[int]]]:
        """Shuffled rows. An LSTM gets whole episodes, with their lengths."""
        total = sum(lengths)
        size = max(_FEWEST_PER_UPDATE, min(total // _MINIBATCHES, _MOST_PER_UPDATE), total // (2 * _UPDATES))
        passes = min(_MOST_PASSES // (1 + self._mask.encoder.convolves), -(-size * _UPDATES // total))
        if self._mask.lstm:
            spans = torch.arange(total).split(lengths)
            each = max(1, size * len(lengths) // total)
            order = torch.cat([torch.randperm(len(spans)) for _ in range(passes)])
            for picks in order.split(each)[: max(_UPDATES, len(spans) // each)]:
                yield torch.cat([spans[i] for i in picks]), [lengths[i] for i in picks]
        else:
            order = torch.cat([torch.randperm(total) for _ in range(passes)])
            yield from ((rows, []) for rows in order.split(size)[: max(_UPDATES, total // size)])

    def _log_prob(self, observations: np.ndarray, lengths: list[int], blinded: torch.Tensor) -> torch.Tensor:
        return log_prob(torch.from_numpy(self._mask.predict(observations, lengths)).float(), blinded)

    def prepare(self, episodes: Sequence[Trajectory], bonus: float = 0.0) -> Batch:
        """`bonus` is a reward for each blinded step."""
        lengths = [episode.length for episode in episodes]
        observations = np.concatenate([episode.observations for episode in episodes])
        values, returns = self._values_and_returns(episodes, bonus)
        blinded = torch.from_numpy(np.concatenate([episode.overridden for episode in episodes]))
        forced = np.concatenate([is_forced(episode.legal, episode.length) for episode in episodes])
        return Batch(
            observations,
            lengths,
            blinded,
            torch.from_numpy(~forced),
            self._log_prob(observations, lengths, blinded),
            torch.from_numpy((returns - values) * ~forced).float(),
            torch.from_numpy(returns).float(),
            self._gamma ** np.concatenate(list(map(np.arange, lengths))) / len(episodes),
        )

    def _values_and_returns(self, episodes: Sequence[Trajectory], bonus: float) -> tuple[np.ndarray, np.ndarray]:
        """The critic's value before each step, and the λ-return from it. Their difference is GAE."""
        lengths = np.array([episode.length for episode in episodes])
        to_the_end = np.concatenate([part for e in episodes for part in (e.observations, e.last_observation)])
        all_values = self._critic.predict(to_the_end, (lengths + 1).tolist()) + self._offset
        final_states = np.cumsum(lengths + 1) - 1
        values = np.delete(all_values, final_states)
        next_values = np.delete(all_values, final_states - lengths)
        lasts = np.cumsum(lengths) - 1
        discounts = np.full(len(values), self._gamma, np.float64)
        discounts[lasts] *= [not episode.terminated for episode in episodes]
        lambdas = np.full(len(values), self._gae_lambda)
        lambdas[lasts] = 0
        rewards = np.concatenate([self._rewards(episode, bonus) for episode in episodes])
        return values, lambda_returns(rewards, discounts, next_values, lambdas)

    def _rewards(self, episode: Trajectory, bonus: float) -> np.ndarray:
        rewards = episode.rewards + bonus * episode.overridden
        if self._guide:
            rewards = rewards + shaping(self._guide, episode, self._gamma)
        return rewards / self._scale
