"""PPO for a mask: a policy with two actions, blind and not."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from whyrl._core.networks import Adam, Scorer
from whyrl._core.rollout.recording import Trajectory

CLIP = 0.2
GAE_LAMBDA = 0.95
EXPLORING = 0.6  # The share of training over which the early barrier fades.
_EARLY_BARRIER, _BARRIER_PER_W = 0.03, 0.01
_LEARNING_RATE = 3e-3
_GAE_REACH = 400  # Steps, after which the weights are below 1e-8.
_MOST_CHANGE = 0.04  # In P(blind), on average, in one round.
_UPDATES, _MOST_PASSES = 24, 4
_MOST_PER_UPDATE = 1024


def advantages(rewards: np.ndarray, values: np.ndarray, gamma: float) -> np.ndarray:
    """GAE for one episode. `values` has one entry more than `rewards`: the value after the last step."""
    surprises = rewards + gamma * values[1:] - values[:-1]
    decay = gamma * GAE_LAMBDA
    return np.convolve(surprises[::-1], decay ** np.arange(min(len(rewards), _GAE_REACH)))[: len(rewards)][::-1]


def log_chance(logits: torch.Tensor, blinded: torch.Tensor) -> torch.Tensor:
    return functional.logsigmoid(torch.where(blinded, logits, -logits))


def barrier_weight(w: float, progress: float) -> float:
    """High at first: a mask that stops blinding early never learns which of the costly states cost most."""
    return _EARLY_BARRIER * max(0.0, 1 - progress / EXPLORING) ** 2 + _BARRIER_PER_W * w


def objective(
    logits: torch.Tensor,
    old_log_chance: torch.Tensor,
    blinded: torch.Tensor,
    advantage: torch.Tensor,
    sign: float,
    w: float,
    barrier_weight: float,
) -> torch.Tensor:
    """`sign·min(ρA, clip(ρ)A) + w·P(blind)` and a barrier, averaged. All tensors are `[steps]`.

    The sign goes on the advantage, inside the minimum, so that the clip limits a step in both directions.
    The barrier keeps P(blind) off 0 and 1, where learning would stop and the logits would no longer rank states.
    """
    ratio, advantage = (log_chance(logits, blinded) - old_log_chance).exp(), sign * advantage
    surrogate = torch.minimum(ratio * advantage, ratio.clamp(1 - CLIP, 1 + CLIP) * advantage)
    chance = logits.sigmoid()
    barrier = functional.logsigmoid(logits) + functional.logsigmoid(-logits)
    return (surrogate + w * chance + barrier_weight * barrier).mean()


class Batch(NamedTuple):
    observations: np.ndarray
    blinded: torch.Tensor
    old_log_chance: torch.Tensor
    advantage: torch.Tensor
    target: torch.Tensor
    discount: np.ndarray  # γ^t over the number of episodes.

    @property
    def spread(self) -> float:
        return float(self.advantage.std(correction=0)) + 1e-8


class MaskTrainer:
    def __init__(self, mask: Scorer, gamma: float, scale: float, typical_value: float) -> None:
        """`scale` and `typical_value` are in reward units; the critic predicts the deviation, over the scale."""
        self._mask, self._critic = mask, Scorer(mask.layout)
        self._critic.load_state_dict(dict(mask.named_buffers()), strict=False)
        self._gamma, self._scale, self._offset = gamma, scale, typical_value / scale
        self._mask_optimizer, self._critic_optimizer = Adam(mask.parameters()), Adam(self._critic.parameters())

    def update(self, batch: Batch, sign: float, w: float, progress: float) -> float:
        """One round, in which a sign of 0 trains the critic alone. Returns S, the expected gain, over the scale."""
        normalized = (batch.advantage - batch.advantage.mean()) / batch.spread
        size = max(128, min(len(normalized) // 6, _MOST_PER_UPDATE), len(normalized) // (2 * _UPDATES))
        passes = min(_MOST_PASSES, -(-size * _UPDATES // len(normalized)))
        order = torch.cat([torch.randperm(len(normalized)) for _ in range(passes)])
        for rows in order.split(size)[: max(_UPDATES, len(normalized) // size)]:
            features = self._mask.features(batch.observations[rows.numpy()])
            loss = functional.mse_loss(self._critic(features) + self._offset, batch.target[rows])
            loss.backward()
            self._critic_optimizer.step(_LEARNING_RATE)
            if sign:
                logits, old, blinded = self._mask(features), batch.old_log_chance[rows], batch.blinded[rows]
                # The clip does not restrain the w term, which would run on to "always blind" in one round.
                if (log_chance(logits.detach(), blinded).exp() - old.exp()).abs().mean() > _MOST_CHANGE * (
                    1.2 - progress
                ):
                    sign = 0.0
                    continue
                (-objective(logits, old, blinded, normalized[rows], sign, w, barrier_weight(w, progress))).backward()
                self._mask_optimizer.step(_LEARNING_RATE / 2 * (1.05 - progress))
        ratio = (self._log_chance(batch.observations, batch.blinded) - batch.old_log_chance).exp()
        # A has mean zero under the old mask, so ρ − 1 gives the same S as ρ, without the critic's bias.
        return float(batch.discount @ ((ratio - 1) * batch.advantage).numpy())

    def _log_chance(self, observations: np.ndarray, blinded: torch.Tensor) -> torch.Tensor:
        return log_chance(torch.from_numpy(self._mask.predict(observations)).float(), blinded)

    def prepare(self, episodes: Sequence[Trajectory], bonus: float = 0.0) -> Batch:
        """`bonus` is a reward for each blinded step."""
        observations = np.concatenate([episode.observations for episode in episodes])
        values = self._critic.predict(observations) + self._offset
        last_values = self._critic.predict(np.concatenate([e.last_observation for e in episodes])) + self._offset
        by_episode = np.split(values, np.cumsum([episode.length for episode in episodes])[:-1])
        advantage = np.concatenate(
            [
                advantages(
                    (e.rewards + bonus * e.overridden) / self._scale,
                    np.append(own, 0 if e.terminated else last),
                    self._gamma,
                )
                for e, own, last in zip(episodes, by_episode, last_values, strict=True)
            ]
        )
        blinded = torch.from_numpy(np.concatenate([episode.overridden for episode in episodes]))
        return Batch(
            observations,
            blinded,
            self._log_chance(observations, blinded),
            torch.from_numpy(advantage).float(),
            torch.from_numpy(advantage + values).float(),
            self._gamma ** np.concatenate([np.arange(episode.length) for episode in episodes]) / len(episodes),
        )
