"""Runs a stock policy's dense layers in NumPy: the same actions up to rounding, and quicker than `predict`."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from sb3_contrib.ars.policies import ARSLinearPolicy, ARSPolicy
from sb3_contrib.tqc.policies import TQCPolicy
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.preprocessing import is_image_space, maybe_transpose
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.dqn.policies import DQNPolicy
from stable_baselines3.sac.policies import SACPolicy
from stable_baselines3.td3.policies import TD3Policy
from torch import nn

from whyrl._core.layout import Layout

_CACHED_NUMBERS = 2**16  # Rows go through in blocks whose activations stay in the processor's cache.
_CACHED_PICTURES = 16

_ACTIVATIONS: dict[type, Callable[[Any, np.ndarray], np.ndarray]] = {
    nn.Tanh: lambda _, x: np.tanh(x, out=x),
    nn.ReLU: lambda _, x: np.maximum(x, np.zeros_like(x[:1]), out=x),
    nn.Hardtanh: lambda layer, x: x.clip(layer.min_val, layer.max_val),
}


def _actor_parts(policy: Any) -> list[nn.Module] | None:
    """The features extractor first. Exact classes only: a subclass may act in some other way."""
    kind = type(policy)
    if kind is ActorCriticPolicy:
        squash = [nn.Tanh()] if policy.squash_output else []
        return [policy.pi_features_extractor, policy.mlp_extractor.policy_net, policy.action_net, *squash]
    if kind in (SACPolicy, TQCPolicy):
        return [policy.actor.features_extractor, policy.actor.latent_pi, policy.actor.mu, nn.Tanh()]
    if kind is TD3Policy:
        return [policy.actor.features_extractor, policy.actor.mu]
    if kind is DQNPolicy:
        return [policy.q_net.features_extractor, policy.q_net.q_net]
    if kind in (ARSPolicy, ARSLinearPolicy):
        return [policy.features_extractor, policy.action_net]
    return None


def _layers(parts: list[nn.Module]) -> list[Any]:
    return [layer for part in parts[1:] for layer in (part if type(part) is nn.Sequential else [part])]


def first_dense_layer(policy: BasePolicy) -> nn.Linear | None:
    """The layer through which a vector of inputs, just as it is, enters the actor."""
    parts = _actor_parts(policy)
    space = policy.observation_space
    if not (parts and type(parts[0]) is FlattenExtractor and isinstance(space, spaces.Box) and len(space.shape) == 1):
        return None
    first = _layers(parts)[0]
    return first if type(first) is nn.Linear else None


def _features(policy: BasePolicy, extractor: nn.Module) -> Callable[[np.ndarray], np.ndarray] | None:
    space = policy.observation_space
    layout = Layout.of(policy.observation_space)
    if type(extractor) is FlattenExtractor:
        return layout.features if len(layout.shape) <= 2 else None

    @torch.inference_mode()
    def of_pictures(pictures: np.ndarray) -> np.ndarray:
        if extractor.training:
            extractor.eval()
        return extractor(torch.from_numpy(np.divide(maybe_transpose(pictures, space), 255, dtype=np.float32))).numpy()

    return of_pictures if is_image_space(space) and policy.normalize_images else None


def dense_policy(policy: BasePolicy) -> Callable[[np.ndarray], np.ndarray] | None:
    """A function from a batch of the policy's inputs to its deterministic actions, or None for any other policy."""
    parts = _actor_parts(policy)
    space = policy.action_space
    if not parts or not (features := _features(policy, parts[0])) or policy.device.type != "cpu":
        return None
    layers = _layers(parts)
    known = all(type(layer) in (nn.Linear, *_ACTIVATIONS) for layer in layers)
    if not (known and isinstance(space, spaces.Box | spaces.Discrete)):
        return None
    block = max(256, _CACHED_NUMBERS // max(layer.out_features for layer in layers if type(layer) is nn.Linear))
    if type(parts[0]) is not FlattenExtractor:
        block = _CACHED_PICTURES

    def outputs(x: np.ndarray) -> np.ndarray:
        for layer in layers:
            if type(layer) is nn.Linear:
                # Looked up anew each time: TRPO and ARS learn by replacing their weights.
                x = x @ layer.weight.detach().numpy().T
                x += 0 if layer.bias is None else layer.bias.detach().numpy()
            else:
                x = _ACTIVATIONS[type(layer)](layer, x)
        return x

    def act(inputs: np.ndarray) -> np.ndarray:
        raw = np.concatenate([outputs(features(inputs[i : i + block])) for i in range(0, len(inputs), block)])
        if not isinstance(space, spaces.Box):
            return raw.argmax(axis=1)
        raw = raw.reshape(-1, *space.shape)
        return policy.unscale_action(raw) if policy.squash_output else raw.clip(space.low, space.high)

    return act
