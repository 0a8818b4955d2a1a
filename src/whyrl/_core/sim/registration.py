"""Registers whyrl's own environments with Gymnasium, and on demand those of well-known packages."""

import importlib.util
import re

import gymnasium as gym

from whyrl._core.errors import InputError

# A fixed list, since an id may come from a file: the pattern of the ids, the module, and what pip calls it.
_MAKERS = (
    (r"MiniGrid-|BabyAI-", "minigrid", "minigrid"),
    (r"\w+BulletEnv-", "pybullet_envs_gymnasium", "pybullet-envs-gymnasium"),
    (r"Panda[A-Z]", "panda_gym", "panda-gym"),
    (r"PointMaze_|AntMaze_|Fetch[A-Z]|Hand[A-Z]|AdroitHand|FrankaKitchen", "gymnasium_robotics", "gymnasium-robotics"),
)

_CLIFFWORLD = "whyrl._core.sim.cliffworld:CliffWorld"

gym.register("whyrl/CliffWorld-v0", _CLIFFWORLD, max_episode_steps=100)
gym.register("whyrl/CliffWorld-v1", _CLIFFWORLD, max_episode_steps=100, kwargs={"vertical_thrust": 48.0})
gym.register("whyrl/Game-v0", "whyrl._core.loading.games:make_game", order_enforce=False, disable_env_checker=True)


def import_maker_of(env_id: str) -> None:
    for pattern, module, package in _MAKERS:
        if re.match(pattern, env_id):
            if not importlib.util.find_spec(module):
                raise InputError(f"{env_id} comes with the package {package}. Install it with pip install {package}.")
            importlib.import_module(module)
