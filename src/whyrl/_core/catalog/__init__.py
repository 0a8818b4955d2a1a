"""Named games with their bundled agents."""

from pathlib import Path

import gymnasium as gym
from safetensors import safe_open
from safetensors.torch import load_file

from whyrl._core.agents.agent import Origin
from whyrl._core.agents.saved import Sb3Parts
from whyrl._core.agents.sb3_policy import rebuild
from whyrl._core.robust.files import Trained, read_trained

FOLDER = Path(__file__).parent / "agents"
_PPO_GAMES = {"cartpole": "CartPole-v1", "pendulum": "Pendulum-v1"}
_PPO_POLICY = "stable_baselines3.common.policies.ActorCriticPolicy"
CATALOG = (*_PPO_GAMES, "cliffworld", "cliffworld-naive")


def read_bundled(name: str) -> Sb3Parts | Trained:
    if name not in _PPO_GAMES:
        return read_trained(FOLDER / name)
    env_id, path = _PPO_GAMES[name], FOLDER / f"{name}.safetensors"
    with safe_open(path, "pt") as file:
        metadata = file.metadata()
    with gym.make(env_id) as env:
        spaces = env.observation_space, env.action_space
    origin = Origin(*spaces, env_id, gamma=float(metadata["gamma"]), recorded_returns=[float(metadata["return"])])
    return Sb3Parts(rebuild(_PPO_POLICY, *spaces, {}, load_file(path)), origin)
