"""Named games with their bundled agents."""

from dataclasses import dataclass
from pathlib import Path

import gymnasium as gym
from safetensors import safe_open
from safetensors.torch import load_file

from whyrl._core.agents.agent import Origin
from whyrl._core.agents.saved import Sb3Parts
from whyrl._core.agents.sb3_policy import rebuild


@dataclass(frozen=True)
class Entry:
    env_id: str
    policy_class: str = "stable_baselines3.common.policies.ActorCriticPolicy"


CATALOG = {"cartpole": Entry("CartPole-v1"), "pendulum": Entry("Pendulum-v1")}


def read_bundled(name: str) -> Sb3Parts:
    entry, path = CATALOG[name], Path(__file__).parent / "agents" / f"{name}.safetensors"
    with safe_open(path, "pt") as file:
        metadata = file.metadata()
    with gym.make(entry.env_id) as env:
        spaces = env.observation_space, env.action_space
    origin = Origin(*spaces, entry.env_id, gamma=float(metadata["gamma"]), recorded_returns=[float(metadata["return"])])
    return Sb3Parts(rebuild(entry.policy_class, *spaces, {}, load_file(path)), origin)
