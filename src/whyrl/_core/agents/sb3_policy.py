"""Rebuilds a Stable-Baselines3 policy of any version from its class name, arguments and weights."""

import importlib
import inspect
import itertools
import re
from typing import Any

import torch
from gymnasium import spaces
from stable_baselines3.common import torch_layers
from stable_baselines3.common.policies import BasePolicy

from whyrl._core.agents.inert_pickle import path_of
from whyrl._core.errors import InputError
from whyrl._core.seeds import seeded_globals

Weights = dict[str, torch.Tensor]

_POLICY_MODULES = {
    "stable_baselines3.common.policies",
    "stable_baselines3.dqn.policies",
    "stable_baselines3.sac.policies",
    "stable_baselines3.td3.policies",
    "sb3_contrib.ars.policies",
    "sb3_contrib.common.maskable.policies",
    "sb3_contrib.common.recurrent.policies",
    "sb3_contrib.crossq.policies",
    "sb3_contrib.qrdqn.policies",
    "sb3_contrib.tqc.policies",
}
_LAYER_CLASSES = {
    f"{layer.__module__}.{layer.__name__}": layer
    for layer in (
        *(getattr(torch.nn, name) for name in torch.nn.modules.activation.__all__),
        torch.nn.Identity,
        torch_layers.FlattenExtractor,
        torch_layers.NatureCNN,
        torch_layers.CombinedExtractor,
    )
}
_STALE_ARGUMENTS = {"device", "optimizer_class", "optimizer_kwargs", "sde_net_arch"}
_PASS_IT_LIVE = "Load the model yourself and pass it live: whyrl.load(model, env), or module:attribute as AGENT."


def rebuild(
    class_path: str,
    observation_space: spaces.Space,
    action_space: spaces.Space,
    arguments: dict[str, Any],
    weights: Weights,
) -> BasePolicy:
    policy_class = _policy_class(class_path)
    accepted = inspect.signature(policy_class).parameters
    arguments = current_arguments(arguments)
    if "use_sde" not in accepted:
        arguments.pop("use_sde", None)
    if "net_arch" in arguments:
        _refuse_oversized(arguments["net_arch"], weights)
    if "lr_schedule" in accepted:
        # No optimiser is needed to act, and making one imports seconds' worth of PyTorch.
        arguments |= {"lr_schedule": lambda _: 0.0, "optimizer_class": lambda *_, **__: None}
    if "ortho_init" in accepted:
        arguments["ortho_init"] = False
    with seeded_globals("build"):
        policy = policy_class(observation_space, action_space, **arguments)
    policy.load_state_dict(_modern_weights(weights, set(policy.state_dict())))
    policy.set_training_mode(False)
    return policy


def current_arguments(saved: dict[str, Any]) -> dict[str, Any]:
    """A policy's saved arguments, as today's classes take them."""
    arguments = {name: _resolved(name, value) for name, value in saved.items() if name not in _STALE_ARGUMENTS}
    return arguments | {name: _modern_architecture(arguments[name]) for name in {"net_arch"} & arguments.keys()}


def _policy_class(path: str) -> Any:
    module, _, name = path.rpartition(".")
    found = getattr(importlib.import_module(module), name, None) if module in _POLICY_MODULES else None
    if not (isinstance(found, type) and issubclass(found, BasePolicy)):
        raise InputError(f"The agent has a custom policy class, and whyrl runs no code from a file. {_PASS_IT_LIVE}")
    return found


def _resolved(name: str, value: Any) -> Any:
    if not path_of(value) or (isinstance(value, type) and issubclass(value, torch_layers.BaseFeaturesExtractor)):
        return value
    if path_of(value) not in _LAYER_CLASSES:
        remedy = (
            "Name its class with --extractor module:Class." if name == "features_extractor_class" else _PASS_IT_LIVE
        )
        raise InputError(f"The agent has a custom {name}, and whyrl runs no code from a file. {remedy}")
    return _LAYER_CLASSES[path_of(value)]


def _modern_architecture(layers: Any) -> Any:
    """Before version 1.8, `[64, dict(pi=…, vf=…)]` began with shared layers. Each head gets a copy of them."""
    if isinstance(layers, list) and layers and isinstance(layers[-1], dict):
        return {head: layers[:-1] + layers[-1].get(head, []) for head in ("pi", "vf")}
    return layers


def _refuse_oversized(layers: Any, weights: Weights) -> None:
    available = sum(tensor.numel() for tensor in weights.values())
    for widths in layers.values() if isinstance(layers, dict) else [layers or []]:
        if sum(a * b for a, b in itertools.pairwise([1, *widths])) > available:
            raise ValueError("its layer sizes exceed its weights")


def _modern_weights(weights: Weights, wanted: set[str]) -> Weights:
    shared_modules = 2 * sum(bool(re.fullmatch(r"mlp_extractor\.shared_net\.\d+\.weight", name)) for name in weights)
    modern: Weights = {}
    for name, tensor in weights.items():
        layer = re.fullmatch(r"mlp_extractor\.(shared|policy|value)_net\.(\d+)\.(\w+)", name)
        if layer and layer[1] == "shared":
            modern |= {name.replace("shared", head): tensor for head in ("policy", "value")}
        elif layer:
            modern[f"mlp_extractor.{layer[1]}_net.{int(layer[2]) + shared_modules}.{layer[3]}"] = tensor
        elif name not in wanted and name in ("action_net.weight", "action_net.bias"):  # Old linear ARS.
            modern[name.replace(".", ".0.")] = tensor
        else:
            modern[name] = tensor
    for name in wanted - modern.keys():
        if name.startswith(("pi_features_extractor.", "vf_features_extractor.")) and name[3:] in modern:
            modern[name] = modern[name[3:]]
    return modern
