"""Names for the entries of an observation, for reports only."""

from typing import Any

import gymnasium as gym
import numpy as np

from whyrl._core.layout import Layout
from whyrl._core.sim import mujoco_state
from whyrl._core.sim.rng import layers
from whyrl._core.sim.traits import traits_of

MAX_NAMED = 512  # Beyond this an observation is a picture. Its entries, like a board's, mean nothing one by one.

_CAR = ["position", "velocity"]
_STOCK = {
    "CartPoleEnv": ["cart position", "cart velocity", "pole angle", "pole angular velocity"],
    "PendulumEnv": ["cos(angle)", "sin(angle)", "angular velocity"],
    "AcrobotEnv": ["cos(shoulder)", "sin(shoulder)", "cos(elbow)", "sin(elbow)", "shoulder velocity", "elbow velocity"],
    "MountainCarEnv": _CAR,
    "Continuous_MountainCarEnv": _CAR,
    "LunarLander": [
        "x",
        "y",
        "x velocity",
        "y velocity",
        "angle",
        "angular velocity",
        "left leg down",
        "right leg down",
    ],
}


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


def observation_grid(env: gym.Env) -> tuple[int, int] | None:
    """Rows and columns, where a Discrete observation numbers the cells of a grid."""
    core: Any = env.unwrapped
    shape: Any = getattr(core, "shape", (getattr(core, "nrow", 0), getattr(core, "ncol", 0)))
    cells = getattr(env.observation_space, "n", None)
    return (int(shape[0]), int(shape[1])) if np.size(shape) == 2 and np.prod(shape) == cells else None


def _stock_names(env: gym.Env) -> list[str]:
    *wrappers, core = layers(env)
    changed = any(isinstance(wrapper, gym.ObservationWrapper) for wrapper in wrappers)
    if changed or not type(core).__module__.startswith("gymnasium."):
        return []
    names = _joint_names(core) if mujoco_state.is_mujoco(env) else _STOCK.get(type(core).__name__, [])
    return names + ["time left" for wrapper in wrappers if type(wrapper).__name__ == "TimeFeatureWrapper"]


def _joint_names(core: Any) -> list[str]:
    structure = getattr(core, "observation_structure", {})
    if structure.keys() != {"skipped_qpos", "qpos", "qvel"} or core.model.nq != core.model.njnt:
        return []
    joints = [core.model.joint(i).name for i in range(core.model.njnt)]
    return joints[structure["skipped_qpos"] :] + [f"{joint} velocity" for joint in joints]
