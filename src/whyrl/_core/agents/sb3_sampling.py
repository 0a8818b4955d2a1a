"""Samples a policy's actions from the lanes' keys, so that the two arms of a branch share the agent's randomness."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from scipy.special import ndtri
from stable_baselines3.common.policies import BasePolicy
from torch.distributions import Bernoulli, Normal

from whyrl._core.actions import pick
from whyrl._core.seeds import uniforms

LstmState = tuple[np.ndarray, ...] | None


def can_sample(policy: BasePolicy) -> bool:
    return hasattr(policy, "get_distribution") or hasattr(getattr(policy, "actor", None), "get_action_dist_params")


def distribution(
    policy: Any, inputs: Any, state: LstmState = None, action_masks: np.ndarray | None = None
) -> tuple[Any, LstmState]:
    """PyTorch's distribution before any squashing (a list of them for MultiDiscrete), and the next LSTM state."""
    policy.set_training_mode(False)
    tensor, _ = policy.obs_to_tensor(inputs)
    if isinstance(policy, RecurrentActorCriticPolicy) and state is not None:
        hidden, cell = (torch.as_tensor(part, device=policy.device) for part in state)
        starts = torch.zeros(hidden.shape[1], device=policy.device)
        wrapped, after = policy.get_distribution(tensor, (hidden, cell), starts)
        return wrapped.distribution, tuple(part.detach().cpu().numpy() for part in after)
    if isinstance(policy, MaskableActorCriticPolicy):
        masked: Any = policy.get_distribution(tensor, action_masks)
        return getattr(masked, "distributions", None) or masked.distribution, None
    if hasattr(policy, "get_distribution"):
        return policy.get_distribution(tensor).distribution, None
    mean, log_std, extra = policy.actor.get_action_dist_params(tensor)
    return policy.actor.action_dist.proba_distribution(mean, log_std, **extra).distribution, None


@torch.no_grad()
def sample(policy: BasePolicy, inputs: Any, keys: np.ndarray, **options: Any) -> tuple[np.ndarray, LstmState]:
    law, state = distribution(policy, inputs, **options)
    space = policy.action_space
    if isinstance(law, Normal) and isinstance(space, spaces.Box):
        mean = law.loc.cpu().numpy()
        spread = law.scale.cpu().numpy()
        raw = (mean + spread * ndtri(uniforms(keys, mean.shape[1]))).reshape(-1, *space.shape)
        return policy.unscale_action(np.tanh(raw)) if policy.squash_output else raw.clip(space.low, space.high), state
    if isinstance(law, Bernoulli):
        chances = law.probs.cpu().numpy()
        return uniforms(keys, chances.shape[1]) < chances, state
    groups = law if isinstance(law, list) else [law]
    draws = uniforms(keys, len(groups)).T
    return np.column_stack([pick(g.probs.cpu().numpy(), draw) for g, draw in zip(groups, draws, strict=True)]), state
