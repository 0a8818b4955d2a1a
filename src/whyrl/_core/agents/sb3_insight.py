"""Reads a Stable-Baselines3 policy's own critic and action distribution."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from torch.distributions import Categorical

from whyrl._core.agents.sb3_preferences import action_values
from whyrl._core.agents.sb3_sampling import can_sample, distribution


class Sb3Insight:
    def __init__(
        self, policy: Any, inputs: Callable[..., tuple[Any, np.ndarray]], options: Callable[..., dict[str, Any]]
    ) -> None:
        self._policy = policy
        self._inputs = inputs
        self._options = options
        self._q_learner = hasattr(policy, "q_net") or hasattr(policy, "quantile_net")
        has_q = self._q_learner or (hasattr(policy, "critic") and hasattr(policy, "actor"))
        # A recurrent critic has a memory of its own, which a saved state does not hold.
        has_v = hasattr(policy, "predict_values") and not isinstance(policy, RecurrentActorCriticPolicy)
        offered = {"value": has_q or has_v, "action_values": has_q, "entropy": self._q_learner or can_sample(policy)}
        self.offers = frozenset(name for name, works in offered.items() if works)

    @torch.no_grad()
    def value(self, observations: np.ndarray, memory: np.ndarray) -> np.ndarray:
        if "action_values" in self.offers:
            return self.action_values(observations, memory, np.zeros(0)).max(axis=1)
        return self._policy.predict_values(self._tensor(observations, memory)).cpu().double().numpy().ravel()

    @torch.no_grad()
    def action_values(self, observations: np.ndarray, memory: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        policy = self._policy
        seen = self._tensor(observations, memory)
        if self._q_learner:
            return action_values(policy, seen).cpu().double().numpy()
        own = policy._predict(seen, deterministic=True)  # Critics take actions scaled to [-1, 1], as this gives them.
        others = [own.new_tensor(policy.scale_action(action).ravel()).expand_as(own) for action in candidates]
        return np.column_stack([self._critic(seen, actions) for actions in (own, *others)])

    @torch.no_grad()
    def entropy(self, observations: np.ndarray, memory: np.ndarray, legal: np.ndarray | None) -> np.ndarray:
        """A Q-learner's is that of the softmax of its values; a squashed Gaussian's is that before the squashing."""
        if self._q_learner:
            laws = Categorical(logits=torch.from_numpy(self.action_values(observations, memory, np.zeros(0))))
        else:
            laws, _ = distribution(self._policy, self._inputs(observations, memory)[0], **self._options(memory, legal))
        parts = [law.entropy().reshape(len(observations), -1) for law in (laws if isinstance(laws, list) else [laws])]
        return torch.cat(parts, dim=1).sum(dim=1).cpu().double().numpy()

    def _critic(self, seen: Any, actions: torch.Tensor) -> np.ndarray:
        values = self._policy.critic(seen, actions)
        # Twin critics are read as in training, by their minimum; TQC's quantiles by their mean.
        pooled = torch.cat(values, dim=1).amin(dim=1) if isinstance(values, tuple) else values.mean(dim=(1, 2))
        return pooled.cpu().double().numpy()

    def _tensor(self, observations: np.ndarray, memory: np.ndarray) -> Any:
        self._policy.set_training_mode(False)
        return self._policy.obs_to_tensor(self._inputs(observations, memory)[0])[0]
