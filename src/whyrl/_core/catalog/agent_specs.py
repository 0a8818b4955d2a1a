"""The bundled agents by name."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import load_file
from stable_baselines3 import PPO

from whyrl._core.agents.agent import Agent
from whyrl._core.agents.algorithm_settings import AlgorithmSettings
from whyrl._core.agents.origin import EnvRecord, TrainingRecord
from whyrl._core.agents.saved import Sb3Parts
from whyrl._core.agents.sb3_policy import rebuild
from whyrl._core.errors import InputError
from whyrl._core.games import pong_net
from whyrl._core.games.doudizhu.networks import CardAgent, DouZeroNet, SmallNet, read_checkpoint
from whyrl._core.games.doudizhu.table import DouDizhu
from whyrl._core.games.smax import HeuristicUnit
from whyrl._core.games.spiel.network import BoardAgent, BoardNet
from whyrl._core.games.spiel.table import SpielGame
from whyrl._core.robust.files import Trained, read_trained
from whyrl._core.seeds import seeded_globals

FOLDER = Path(__file__).parent / "agents"
BOARDS = {"tic-tac-toe": "tic_tac_toe", "connect-four": "connect_four", "breakthrough": "breakthrough"}
_PPO_POLICY = "stable_baselines3.common.policies.ActorCriticPolicy"
_WEAK_KICKER = 3


@dataclass(frozen=True)
class AgentSpec:
    """An agent that is made for its seat at a game."""

    take_seat: Callable[[Any], Agent]  # Takes the environment without its wrappers.
    game: str | None = None
    samples: bool = False
    trainable: bool = False  # Whether the agent has `network`, `with_network` and `outputs`, for fine-tuning.


def _for_game(
    game: str, take_seat: Callable[[Any], Agent], samples: bool = False, trainable: bool = False
) -> AgentSpec:
    def checked(env: Any) -> Agent:
        if getattr(env, "catalog_name", None) != game:
            raise InputError(f"This agent plays {game} only. Leave --env out, or give --env {game}.")
        return take_seat(env)

    return AgentSpec(checked, game, samples, trainable)


def _ppo(name: str, env_id: str, spaces: tuple[gym.Space, gym.Space], arguments: dict[str, Any]) -> Sb3Parts:
    with safe_open(path := FOLDER / f"{name}.safetensors", "pt") as file:
        metadata = file.metadata()
    gamma = float(metadata["gamma"])
    training = TrainingRecord(gamma, returns=(float(metadata["return"]),), observation_shape=spaces[0].shape or ())
    policy = rebuild(_PPO_POLICY, *spaces, arguments, load_file(path))
    return Sb3Parts(policy, AlgorithmSettings(PPO, arguments, {"gamma": gamma}), training, EnvRecord(env_id))


def _classic(name: str, env_id: str) -> Sb3Parts:
    with gym.make(env_id) as env:
        spaces = env.observation_space, env.action_space
    return _ppo(name, env_id, spaces, {})


def _pong(name: str) -> Sb3Parts:
    spaces = gym.spaces.Box(0, 255, (4, 84, 84), np.uint8), gym.spaces.Discrete(6)
    return _ppo(name, "pong", spaces, pong_net.POLICY_ARGUMENTS)


def board_agent(name: str, env: SpielGame, stochastic: bool = False) -> BoardAgent:
    with seeded_globals("build"):
        network = BoardNet(tuple(env.game.observation_tensor_shape()), env.game.num_distinct_actions())
    network.load_state_dict(load_file(FOLDER / f"{name}.safetensors"))
    return BoardAgent(network, env.seat, stochastic)


def _card_agent(env: DouDizhu) -> CardAgent:
    with seeded_globals("build"):
        networks = torch.nn.ModuleList(SmallNet(seat) for seat in range(3))
    networks.load_state_dict(load_file(FOLDER / "doudizhu.safetensors"))
    return CardAgent(networks[env.seat])


def _humanoid(game: str, version: int = 1) -> AgentSpec:
    return _for_game(game, lambda env: env.published(version), samples=True)


def douzero(path: Path | None) -> AgentSpec:
    """Without a path, the weights are still to be loaded."""

    def take_seat(env: DouDizhu) -> CardAgent:
        return CardAgent(read_checkpoint(path, env.seat) if path else DouZeroNet(env.seat))

    return _for_game("doudizhu", take_seat, trainable=True)


def extractor_of(name: str | None) -> type | None:
    return pong_net.SlimCnn if name in ("pong", "pong-weak") else None


CATALOG: dict[str, Callable[[], Sb3Parts | Trained | AgentSpec]] = {
    **{name: partial(_classic, name, "CartPole-v1") for name in ("cartpole", "cartpole-fragile")},
    "pendulum": partial(_classic, "pendulum", "Pendulum-v1"),
    **{name: partial(read_trained, FOLDER / name) for name in ("cliffworld", "cliffworld-naive")},
    **{name: partial(_pong, name) for name in ("pong", "pong-weak")},
    **{
        name: partial(_for_game, game, partial(board_agent, name), trainable=True)
        for game in BOARDS
        for name in (game, f"{game}-weak")
    },
    "doudizhu": partial(_for_game, "doudizhu", _card_agent, trainable=True),
    "smax": partial(_for_game, "smax", lambda _: HeuristicUnit(), samples=True),
    "you-shall-not-pass": partial(_humanoid, "you-shall-not-pass"),
    "kick-and-defend": partial(_humanoid, "kick-and-defend"),
    **{f"kick-and-defend-v{version}": partial(_humanoid, "kick-and-defend", version) for version in (1, 2, 3)},
    "kick-and-defend-weak": partial(_humanoid, "kick-and-defend", _WEAK_KICKER),
}
