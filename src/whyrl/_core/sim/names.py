"""Names for the entries of an observation, for actions and for a game's moves."""

import copy
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from unittest.mock import Mock

import gymnasium as gym
import numpy as np

from whyrl._core.actions import ActionSet
from whyrl._core.layout import Layout
from whyrl._core.seeds import seeded_globals
from whyrl._core.sim.engines import engine_of
from whyrl._core.sim.env_factory import EnvFactory
from whyrl._core.sim.patches import has_users_step
from whyrl._core.sim.rng import layers
from whyrl._core.sim.traits import traits_of

MAX_NAMED = 512  # Beyond this an observation is a picture. Its entries, like a board's, mean nothing one by one.


def observation_names(env: gym.Env, layout: Layout, example: np.ndarray) -> list[str]:
    """From the environment's `observation_names` attribute, from what is known of stock ones, or by position."""
    count = layout.numbers(example).shape[1]
    if count > MAX_NAMED or (traits_of(env).turn_based and not env.has_wrapper_attr("observation_names")):
        return []
    own = env.get_wrapper_attr("observation_names") if env.has_wrapper_attr("observation_names") else _stock_names(env)
    if len(own) == count:
        return [str(name) for name in own]
    return [
        f"{name or 'observation'}[{i}]" if leaf.ndim > 1 else name or "state"
        for name, _, leaf in layout.leaves(example)
        for i in range(leaf[0].size)
    ]


def action_names(env_factory: EnvFactory, actions: ActionSet) -> dict[int, str]:
    """From the environment's `action_names` attribute, or from what is known of stock ones."""
    env = env_factory.first
    is_discrete = actions.layout.kind == "discrete"
    keys = range(int(actions.low[0]), int(actions.high[0]) + 1) if is_discrete else range(actions.width)
    if env.has_wrapper_attr("action_names"):
        own = env.get_wrapper_attr("action_names")
    elif any(isinstance(wrapper, gym.ActionWrapper) for wrapper in layers(env)[:-1]):
        own = []
    else:
        own = engine_of(env).action_names(env)
        own = [] if own and has_users_step(env) and not _passes_actions_on(env_factory, actions) else own
    if isinstance(own, Mapping):
        return {key: str(own[key]) for key in keys if key in own} if is_discrete else {}
    fits = isinstance(own, list | tuple | np.ndarray) and len(own) == len(keys)
    return dict(zip(keys, map(str, own), strict=True)) if fits else {}


def observation_grid(env: gym.Env) -> tuple[int, int] | None:
    """Rows and columns, where a Discrete observation numbers the cells of a grid."""
    core: Any = env.unwrapped
    shape: Any = getattr(core, "shape", (getattr(core, "nrow", 0), getattr(core, "ncol", 0)))
    cells = getattr(env.observation_space, "n", None)
    return (int(shape[0]), int(shape[1])) if np.size(shape) == 2 and np.prod(shape) == cells else None


def names_moves(env: gym.Env) -> bool:
    return hasattr(env.unwrapped, "move_names")


def move_names(env: gym.Env) -> dict[int, str]:
    """Of the legal moves where `env` stands, in a game that names them."""
    core: Any = env.unwrapped
    return core.move_names() if names_moves(env) else {}


def _passes_actions_on(env_factory: EnvFactory, actions: ActionSet) -> bool:
    """Whether the bare environment gets a few actions as they were given, as tried on a spare instance."""
    with suppress(Exception), seeded_globals("names"), env_factory.another() as env:
        core: Any = env.unwrapped
        core.step = spy = Mock(wraps=core.step)
        for action in actions.layout.unstack(actions.candidates(4)):
            env.reset(seed=0)
            env.step(copy.copy(action))
            if not np.allclose(spy.call_args.args[0], action):
                return False
        return True
    return False


def _stock_names(env: gym.Env) -> list[str]:
    wrappers = layers(env)[:-1]
    names = engine_of(env).observation_names(env)
    if not names or any(isinstance(wrapper, gym.ObservationWrapper) for wrapper in wrappers):
        return []
    return names + ["time left" for wrapper in wrappers if type(wrapper).__name__ == "TimeFeatureWrapper"]
