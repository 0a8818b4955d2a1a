"""`whyrl.load`: an agent and an environment, in any of the forms that people have them, become a task."""

import os
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import VecEnv

from whyrl._core.agents import live, normalizer, saved
from whyrl._core.agents.agent import Agent, Origin
from whyrl._core.agents.function import FunctionAgent
from whyrl._core.agents.saved import Sb3Parts
from whyrl._core.agents.sb3 import Sb3Agent
from whyrl._core.agents.sb3_spaces import require_matching_spaces
from whyrl._core.catalog import CATALOG, read_bundled
from whyrl._core.errors import InputError, brief, did_you_mean, require_int
from whyrl._core.rollout.task import Task
from whyrl._core.seeds import seeded_globals
from whyrl._core.sim import source as sources
from whyrl._core.sim.chance import layers
from whyrl._core.sim.gym_lanes import GymLanes
from whyrl._core.sim.parts import Split
from whyrl._core.sim.simulator import Odometer
from whyrl._core.sim.source import Source
from whyrl._core.sim.wrappers import freeze_statistics, has_running_statistics, known_wrapper
from whyrl._core.storage import PathLike
from whyrl._core.workflows.imports import import_attribute, import_module, names_attribute

MAX_TIME_LIMIT = 1_000_000


def load(
    agent: Any,
    env: Any = None,
    *,
    env_kwargs: dict[str, Any] | None = None,
    normalization: PathLike | None = None,
    stochastic: bool = False,
    max_steps: int | None = None,
) -> Task:
    """Pair an agent with its environment.

    `agent` is a Stable-Baselines3 zip or RL Zoo folder, a catalog name, "module:attribute", a live model, or a
    function from one observation to one action. `env` is a Gymnasium id, "module:factory", a factory or an
    instance; it is optional where the agent records it. `normalization` names a VecNormalize file that whyrl
    would not find by itself, and `max_steps` adds a time limit.
    """
    if max_steps is not None:
        require_int("max_steps", max_steps, 1, MAX_TIME_LIMIT)
    if not isinstance(env_kwargs or {}, dict):
        raise InputError(f"env_kwargs must be a dict of the environment's arguments, not {env_kwargs!r}.")
    agent_name, found = _name(agent), _find_agent(agent)
    parts = _sb3_parts(found)
    origin = parts.origin if parts else Origin()
    if env is None and isinstance(found, BaseAlgorithm):
        env = found.get_env()
    if isinstance(env, VecEnv):
        if parts:
            live.adopt_preprocessing(env, parts)
        elif live.preprocesses(env):
            raise InputError(
                "A function sees the environment's own observations, without VecNormalize or VecFrameStack. "
                "Pass the model itself, or pass a plain environment and preprocess in the function."
            )
        env = live.single_env(env)
    with seeded_globals("load"):
        env_name, source = _open_env(env, env_kwargs or {}, origin)
        warnings = _apply_wrappers(source, origin, env_is_users=not _is_id(env))
        if has_running_statistics(source.first):
            source.wrap(freeze_statistics)
            origin.substitutions.append("The running statistics of the environment's wrappers were frozen.")
        if max_steps:
            source.wrap(partial(gym.wrappers.TimeLimit, max_episode_steps=int(max_steps)))
        if (source.time_limit or 0) > MAX_TIME_LIMIT:
            raise InputError(f"The time limit is above {MAX_TIME_LIMIT:,} steps. Set a lower one with --max-steps.")
        if parts:
            player: Agent = _sb3_agent(parts, source, normalization, stochastic)
        elif normalization or stochastic:
            raise InputError("normalization and stochastic apply to Stable-Baselines3 agents. A function does its own.")
        else:
            player = FunctionAgent(found, source.layout, _first_observation(source))
    if parts and origin.trained_normalized and parts.normalizer is None:
        warnings.append(
            "The agent seems to have been trained on normalised observations, but no statistics were found, so it may "
            "play far worse than it can. Pass its VecNormalize file with --normalization."
        )
    task = Task(player, source, origin, agent_name, env_name, stochastic, Split())
    task.warnings += warnings
    return task


def _name(thing: Any) -> str:
    if isinstance(thing, str | os.PathLike):
        return str(thing)
    if isinstance(thing, gym.Env):
        return thing.unwrapped.spec.id if thing.unwrapped.spec else type(thing.unwrapped).__name__
    return getattr(thing, "__name__", type(thing).__name__)


def _find_agent(agent: Any) -> Any:
    if not isinstance(agent, str | os.PathLike):
        return agent
    name, path = str(agent), Path(agent).expanduser()
    if name and saved.exists(path):
        return saved.read_saved(path)
    if name in CATALOG:
        return read_bundled(name)
    if names_attribute(name):
        return import_attribute(name)
    raise InputError(
        f"The agent {name!r} does not exist.{did_you_mean(name, CATALOG)} Give a Stable-Baselines3 zip, "
        f"an RL Zoo run folder, module:attribute, or one of {', '.join(CATALOG)}."
    )


def _sb3_parts(agent: Any) -> Sb3Parts | None:
    """None for a function."""
    if isinstance(agent, Sb3Parts):
        return agent
    if isinstance(agent, BaseAlgorithm | BasePolicy):
        return live.read_live(agent)
    if not callable(agent):
        raise InputError(
            f"A {type(agent).__name__} is not an agent. Pass a path, a Stable-Baselines3 model, "
            "or a function from one observation to one action."
        )
    return None


def _is_id(env: Any) -> bool:
    return env is None or (isinstance(env, str) and not names_attribute(env))


def _open_env(env: Any, arguments: dict[str, Any], origin: Origin) -> tuple[str, Source]:
    if _is_id(env):
        return _open_registered(env, arguments, origin)
    found = import_attribute(env) if isinstance(env, str) else env
    if callable(found):
        source = sources.from_factory(found, arguments)
        return env if isinstance(env, str) else _name(source.first), source
    if arguments:
        raise InputError("env_kwargs cannot change an environment that is already made. Pass its id or its factory.")
    source = sources.from_instance(found)
    return _name(env), source


def _open_registered(env: str | None, arguments: dict[str, Any], origin: Origin) -> tuple[str, Source]:
    if env and ":" in env:  # Typed by the user. An id from a file is looked up as it stands.
        module, _, env = env.partition(":")
        import_module(module)
    if not (asked := env or origin.env_id):
        raise InputError("The agent does not record its environment. Name it with --env, such as --env CartPole-v1.")
    env_id = sources.current_id(asked)
    if env_id != asked:
        origin.substitutions.append(f"Gymnasium has no usable {asked}, so {env_id} stands in.")
    same_game = env_id.rpartition("-v")[0] == (origin.env_id or "").rpartition("-v")[0]
    if recorded := origin.env_kwargs if same_game or env is None else {}:
        origin.substitutions.append(
            f"The recorded environment arguments were applied: {', '.join(map(str, recorded))}."
        )
    return env_id, sources.from_id(env_id, recorded | arguments)


def _apply_wrappers(source: Source, origin: Origin, env_is_users: bool) -> list[str]:
    """The recorded wrappers that the environment lacks. Returns warnings."""
    warnings = []
    present = {type(layer).__name__ for layer in layers(source.first)} if env_is_users else set()
    for path, arguments in origin.wrappers:
        if (name := path.rpartition(".")[2]) in present:
            continue
        if wrapper := known_wrapper(path, arguments):
            try:
                source.wrap(wrapper)
            except Exception as error:
                raise InputError(
                    f"The agent's wrapper {name} does not fit this environment ({brief(error)})."
                ) from error
            origin.substitutions.append(f"The recorded wrapper {name} was applied.")
        elif env_is_users:
            warnings.append(f"The agent was trained under {path}, which your environment does not seem to have.")
        else:
            raise InputError(
                f"The agent was trained under the wrapper {path!r}, and whyrl imports no code that a file names. "
                "Apply it in a function of your own, and pass that as --env module:factory."
            )
    return warnings


def _sb3_agent(parts: Sb3Parts, source: Source, normalization: PathLike | None, stochastic: bool) -> Sb3Agent:
    if normalization:
        parts.normalizer = normalizer.from_file(Path(normalization).expanduser())
        parts.origin.normalization = str(normalization)
    parts.origin.reward_unit = parts.normalizer.reward_unit if parts.normalizer else 1.0
    require_matching_spaces(parts, source.first.observation_space, source.first.action_space)
    return Sb3Agent(
        parts.policy, source.first.observation_space, parts.normalizer, parts.origin.frame_stack, stochastic
    )


def _first_observation(source: Source) -> np.ndarray:
    sim = GymLanes(lambda: source.first, source.layout, Odometer(), 1)
    sim.reset([0])
    return sim.observations
