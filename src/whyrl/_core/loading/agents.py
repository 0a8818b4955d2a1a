"""Finds an agent in any of the forms that users give it, and fits it to an environment."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

from whyrl._core.actions import ActionSet
from whyrl._core.agents import live, normalizer, saved
from whyrl._core.agents.agent import Agent
from whyrl._core.agents.foreign import ForeignAgent, Policy, from_policy
from whyrl._core.agents.function import FunctionAgent
from whyrl._core.agents.onnx_file import OnnxFile
from whyrl._core.agents.saved import Sb3Parts
from whyrl._core.agents.sb3 import Sb3Agent
from whyrl._core.agents.sb3_spaces import require_matching_actions, require_matching_spaces, spaces_differ
from whyrl._core.catalog import agent_specs
from whyrl._core.catalog.agent_specs import CATALOG, AgentSpec
from whyrl._core.errors import InputError, did_you_mean
from whyrl._core.games.doudizhu.networks import holds_checkpoint
from whyrl._core.games.spiel.bots import is_bot
from whyrl._core.games.starcraft import is_starcraft_agent
from whyrl._core.games.table import View
from whyrl._core.loading.imports import import_attribute, names_attribute
from whyrl._core.loading.repaired import Repaired, read_repaired
from whyrl._core.robust.files import Trained, holds_agent, read_trained
from whyrl._core.robust.model import RobustAgent
from whyrl._core.rollout.task import Task
from whyrl._core.sim.env_factory import EnvFactory
from whyrl._core.sim.gym_lanes import GymLanes
from whyrl._core.sim.simulator import StepCounter
from whyrl._core.storage import PathLike, holds_repair

Found = Sb3Parts | Trained | AgentSpec | Repaired | OnnxFile | Policy | Callable[[Any], Any]


def name_of(agent: Any) -> str:
    if isinstance(agent, Task):
        return agent.names[0]
    if isinstance(agent, Policy):
        return name_of(agent.function)
    return str(agent) if isinstance(agent, str | os.PathLike) else getattr(agent, "__name__", type(agent).__name__)


def look_up(agent: Any, extractor: Any = None, base: Any = None) -> Any:
    """What a name stands for. Anything else is returned as it is."""
    extractor = None if extractor is None else _extractor_class(extractor)
    if isinstance(agent, str | os.PathLike) and str(agent) and holds_repair(Path(agent).expanduser()):
        return read_repaired(Path(agent).expanduser(), extractor, None if base is None else recognize(look_up(base)))
    if base is not None:
        raise InputError(f"base applies to the folder of a repaired function or module, and {name_of(agent)} is none.")
    if extractor is not None:
        return _with_extractor(agent, extractor)
    if not isinstance(agent, str | os.PathLike):
        return agent
    name, path = str(agent), Path(agent).expanduser()
    if name and saved.exists(path):
        if path.suffix.lower() == ".onnx":
            return OnnxFile(path)
        if holds_checkpoint(path):
            return agent_specs.douzero(path)
        return read_trained(path) if holds_agent(path) else saved.read_saved(path)
    if name in CATALOG:
        bundled = CATALOG[name]()
        bundled.origin.catalog_name = name
        return bundled
    if is_bot(name):
        return name
    if names_attribute(name):
        return import_attribute(name)
    raise InputError(
        f"The agent {name!r} does not exist.{did_you_mean(name, CATALOG)} Give a Stable-Baselines3 zip, an RL Zoo run "
        "folder, an ONNX file, a folder from whyrl train, module:attribute, or a catalog name such as cartpole."
    )


def is_agent(name: str) -> bool:
    return bool(name and saved.exists(Path(name).expanduser())) or name in CATALOG or names_attribute(name)


def _extractor_class(extractor: Any) -> type:
    extractor = import_attribute(extractor) if names_attribute(str(extractor)) else extractor
    if not (isinstance(extractor, type) and issubclass(extractor, BaseFeaturesExtractor)):
        raise InputError(f"extractor takes a subclass of BaseFeaturesExtractor, as module:Class, not {extractor!r}.")
    return extractor


def _with_extractor(agent: Any, extractor: type) -> Sb3Parts:
    if not (isinstance(agent, str | os.PathLike) and saved.exists(path := Path(agent).expanduser())):
        raise InputError(f"extractor applies to a saved Stable-Baselines3 agent, and {name_of(agent)} is none.")
    return saved.read_saved(path, extractor)


def recognize(agent: Any) -> Found:
    if isinstance(agent, BaseAlgorithm | BasePolicy):
        return live.read_live(agent)
    if is_bot(agent):
        return agent_specs.bot(agent)
    if is_starcraft_agent(agent):
        return agent_specs.starcraft_agent(agent)
    if isinstance(agent, torch.nn.Module):
        return Policy(agent)
    if not (isinstance(agent, Sb3Parts | Trained | AgentSpec | Repaired | OnnxFile | Policy) or callable(agent)):
        raise InputError(
            f"A {type(agent).__name__} is not an agent. Pass a path, a Stable-Baselines3 model, a torch.nn.Module, "
            "or a function from one observation to one action."
        )
    return agent


def view_of(found: Found | None) -> View:
    """A network that takes one array is not shown the action mask that PettingZoo packs with it."""
    if isinstance(found, Repaired):
        return view_of(found.base)
    if isinstance(found, AgentSpec):
        return found.view
    if isinstance(found, Sb3Parts):
        return "own" if isinstance(found.policy.observation_space, gym.spaces.Dict) else "bare"
    is_module = isinstance(found, Policy) and isinstance(found.function, torch.nn.Module)
    return "bare" if is_module or isinstance(found, OnnxFile) else "own"


def build(
    found: Found, env_factory: EnvFactory, normalization: PathLike | None = None, stochastic: bool = False
) -> Agent:
    env = env_factory.first
    if isinstance(found, Repaired):
        return found.finish(build(found.base, env_factory, normalization or found.statistics, stochastic), env_factory)
    if isinstance(found, Sb3Parts):
        if normalization:
            found.normalizer = normalizer.from_file(Path(normalization).expanduser())
        found.origin.reward_unit = found.normalizer.reward_unit if found.normalizer else 1.0
        stack = require_matching_spaces(found, env.observation_space, env.action_space)
        return Sb3Agent(
            found.policy,
            env.observation_space,
            found.normalizer,
            stack,
            stochastic,
            found.algorithm_settings,
            env.action_space,
        )
    if isinstance(found, OnnxFile | Policy):
        network = found.network(env_factory.layout) if isinstance(found, OnnxFile) else from_policy(found)
        statistics = normalizer.from_file(Path(normalization).expanduser()) if normalization else None
        actions, example = ActionSet(env.action_space), _first_observation(env_factory)
        return ForeignAgent(network, env_factory.layout, actions, example, statistics, stochastic)
    if isinstance(found, AgentSpec):
        if normalization:
            raise InputError("This agent takes the game's own observations. Drop --normalization.")
        agent = found.take_seat(env.unwrapped)
        return agent.sampling() if stochastic and agent.repeatable else agent
    if normalization or stochastic:
        raise InputError("normalization and stochastic do not apply to this kind of agent, which does its own.")
    if isinstance(found, Trained):
        if found.model.observations != env_factory.layout:
            raise spaces_differ(found.model.observations, env_factory.layout)
        require_matching_actions(found.model.code.space, env.action_space)
        return RobustAgent(found.model)
    return FunctionAgent(found, env_factory.layout, _first_observation(env_factory)[0])


def companion(task: Task, other: Any) -> Agent:
    """A second agent in the task's environment."""
    if not isinstance(other, Task):
        return build(recognize(look_up(other)), task.env_factory)
    if other.layout != task.layout:
        raise spaces_differ(other.layout, task.layout)
    require_matching_actions(other.actions.space, task.actions.space)
    return other.agent


def _first_observation(env_factory: EnvFactory) -> tuple[np.ndarray, np.ndarray | None]:
    sim = GymLanes(lambda: env_factory.first, env_factory.layout, StepCounter(), 1)
    sim.reset([0])
    return sim.observations, sim.legal
