"""What a Stable-Baselines3 policy's deterministic action rests on, with gradients."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from sb3_contrib.ars.policies import ARSPolicy
from torch import Tensor
from torch.distributions import Bernoulli
from torch.nn.utils.rnn import pad_sequence

from whyrl._core.agents.sb3_sampling import can_sample, distribution

_IMPOSSIBLE = -1e8


def action_values(policy: Any, seen: Any) -> Tensor:
    """Of a policy that takes the best of them: `[rows, actions]`."""
    if isinstance(policy, ARSPolicy):
        return policy.action_net(policy.extract_features(seen, policy.features_extractor))
    return policy.q_net(seen) if hasattr(policy, "q_net") else policy.quantile_net(seen).mean(dim=1)


def logits(policy: Any, inputs: Any, **options: Any) -> Tensor:
    """`[rows, entries, choices]`. Action values stand in where the policy has no distribution."""
    if not can_sample(policy):
        return action_values(policy, policy.obs_to_tensor(inputs)[0])[:, None]
    law, _ = distribution(policy, inputs, **options)
    if isinstance(law, Bernoulli):
        return torch.stack([torch.zeros_like(law.logits), law.logits], dim=2)
    by_entry = [own.logits.T for own in (law if isinstance(law, list) else [law])]
    return pad_sequence(by_entry, padding_value=_IMPOSSIBLE).permute(2, 1, 0)


def unclipped_action(policy: Any, inputs: Any, **options: Any) -> Tensor:
    """`[rows, entries]`, in the units of the Box."""
    if can_sample(policy):
        mean = distribution(policy, inputs, **options)[0].loc
        action = mean.tanh() if policy.squash_output else mean
    else:
        action = policy._predict(policy.obs_to_tensor(inputs)[0], deterministic=True)
    return unsquashed(policy.action_space, action) if policy.squash_output else action


def unsquashed(space: spaces.Box, action: Tensor) -> Tensor:
    """From between -1 and 1 to between the bounds."""
    low, high = (action.new_tensor(np.ravel(bound)) for bound in (space.low, space.high))
    return low + (action + 1) / 2 * (high - low)
