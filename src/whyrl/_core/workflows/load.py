"""`whyrl.load`: an agent and an environment, in any of the forms that people have them, become a task."""

import json
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from whyrl._core.agents import live
from whyrl._core.agents.agent import Origin
from whyrl._core.agents.onnx_file import OnnxFile
from whyrl._core.agents.saved import Sb3Parts
from whyrl._core.catalog.agent_specs import AgentSpec
from whyrl._core.catalog.game_specs import is_listed_opponent
from whyrl._core.errors import InputError
from whyrl._core.loading import agents
from whyrl._core.loading.environments import open_environment, split
from whyrl._core.loading.games import Players
from whyrl._core.loading.repaired import Repaired
from whyrl._core.repair_records import Recipe
from whyrl._core.robust.files import Trained
from whyrl._core.rollout.task import Task
from whyrl._core.seeds import seeded_globals
from whyrl._core.sim.env_factory import Absent
from whyrl._core.storage import PathLike


def load(
    agent: Any,
    env: Any = None,
    *,
    env_kwargs: dict[str, Any] | None = None,
    normalization: PathLike | None = None,
    stochastic: bool = False,
    max_steps: int | None = None,
    parts: Any = None,
    signals: Any = None,
    extractor: Any = None,
    seat: int | str | None = None,
    opponent: Any = None,
    assets: PathLike | None = None,
    base: Any = None,
) -> Task:
    """Pair an agent with its environment.

    `agent` is a Stable-Baselines3 zip or RL Zoo folder, an ONNX file, a folder from `train` or `repair`, a catalog
    name, "module:attribute", a live model, a `torch.nn.Module`, a `Policy`, or a function from one observation to one
    action. `env` is a Gymnasium id, "module:factory", a factory or an instance; it is optional where the agent
    records it. `normalization` names a VecNormalize file that whyrl would not find by itself, `extractor` is the
    class of a zip's custom features extractor, and `max_steps` adds a time limit. `base` is the function or module
    under a repaired one's override.

    `parts` splits the reward: keys of `info`, names for the entries of a vector reward, or a function from
    (observation, action, reward, next observation, info) to a dict of numbers. `signals` names, in the same way,
    quantities to show beside the reward.

    For a game with other players, `env` is a catalog game, "openspiel/NAME", a `pyspiel.Game`, or a PettingZoo or
    PySC2 environment. `seat` is the agent's place. `opponent` takes every other one: an agent in any form,
    "random", "mcts:N", or a dict of those by seat. `assets` is the checkout that the two humanoid games need.
    """
    given = agents.look_up(agent, extractor, base)
    found = agents.recognize(given)
    origin = found.origin if isinstance(found, Sb3Parts | Trained | AgentSpec | Repaired | OnnxFile) else Origin()
    if env is None:
        seat, opponent = origin.seat if seat is None else seat, origin.opponent if opponent is None else opponent
    if env is None and isinstance(given, BaseAlgorithm):
        env = given.get_env()
    if env is None and isinstance(found, Trained) and not origin.env_id:
        env = Absent(found.model.observations, found.model.code.space)
    if isinstance(env, VecEnv):
        if isinstance(found, Sb3Parts):
            live.adopt_preprocessing(env, found)
        elif live.preprocesses(env):
            raise InputError(
                "A function sees the environment's own observations, without VecNormalize or VecFrameStack. "
                "Pass the model itself, or pass a plain environment and preprocess in the function."
            )
        env = live.single_env(env)
    origin.normalization = str(normalization) if normalization else origin.normalization
    with seeded_globals("load"):
        players = Players(seat, opponent, assets, agents.view_of(found))
        env_name, env_factory, warnings = open_environment(env, env_kwargs, max_steps, origin, players)
        player = agents.build(found, env_factory, normalization, stochastic)
    if isinstance(found, Sb3Parts) and origin.trained_normalized and found.normalizer is None:
        warnings.append(
            "The agent seems to have been trained on normalised observations, but its statistics were not found, so "
            "it may play far worse than it can. Pass its VecNormalize file with --normalization."
        )
    stochastic = stochastic or getattr(found.base if isinstance(found, Repaired) else found, "samples", False) is True
    task = Task(
        player, env_factory, origin, agents.name_of(agent), env_name, stochastic, split(parts or origin.parts, signals)
    )
    task.warnings += warnings
    task.recipe = _recipe(origin, env, env_kwargs or {}, max_steps, players)
    return task


def _recipe(origin: Origin, env: Any, arguments: dict[str, Any], max_steps: int | None, players: Players) -> Recipe:
    """Only a name that needs no code is recorded. Otherwise the user gives the environment again."""
    named, arguments = origin.env_id if env is None else env, origin.env_kwargs | arguments
    wrappers = origin.wrappers + [("gymnasium.wrappers.TimeLimit", {"max_episode_steps": max_steps})] * bool(max_steps)
    plain = json.loads(json.dumps(arguments, default=lambda _: None)) == arguments
    known = players.opponent is None or is_listed_opponent(players.opponent)
    if not (isinstance(named, str) and ":" not in named and plain and known):
        return Recipe(origin.catalog_name, wrappers=wrappers, frame_stack=origin.frame_stack)
    seat = None if players.seat is None else str(players.seat)
    return Recipe(origin.catalog_name, named, arguments, wrappers, origin.frame_stack, seat, players.opponent)
