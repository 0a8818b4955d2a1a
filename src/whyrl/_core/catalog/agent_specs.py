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

from whyrl._core.agents.agent import Agent, Origin
from whyrl._core.agents.algorithm_settings import AlgorithmSettings
from whyrl._core.agents.saved import Sb3Parts
from whyrl._core.agents.sb3_policy import rebuild
from whyrl._core.errors import InputError
from whyrl._core.games import pong_net
from whyrl._core.games.doudizhu.networks import CardAgent, DouZeroNet, SmallNet, read_checkpoint
from whyrl._core.games.doudizhu.table import DouDizhu
from whyrl._core.games.smax import HeuristicUnit
from whyrl._core.games.spiel.bots import BotAgent
from whyrl._core.games.spiel.network import BoardAgent, BoardNet
from whyrl._core.games.spiel.table import SpielGame
from whyrl._core.games.starcraft import StarCraft, StarCraftAgent
from whyrl._core.games.table import View
from whyrl._core.robust.files import Trained, read_trained
from whyrl._core.seeds import seeded_globals

FOLDER = Path(__file__).parent / "agents"
BOARDS = {"tic-tac-toe": "tic_tac_toe", "connect-four": "connect_four", "breakthrough": "breakthrough"}
_PPO_POLICY = "stable_baselines3.common.policies.ActorCriticPolicy"
_WEAK_KICKER = 3


@dataclass
class AgentSpec:
    """An agent that is made for its seat at a game."""

    origin: Origin
    take_seat: Callable[[Any], Agent]  # Takes the bare environment.
    view: View = "own"
    samples: bool = False


def _for_game(game: str, take_seat: Callable[[Any], Agent], samples: bool = False) -> AgentSpec:
    def checked(env: Any) -> Agent:
        if getattr(env, "catalog_name", None) != game:
            raise InputError(f"This agent plays {game} only. Leave --env out, or give --env {game}.")
        return take_seat(env)

    return AgentSpec(Origin(env_id=game), checked, samples=samples)


def _ppo(name: str, env_id: str, spaces: tuple[gym.Space, gym.Space], arguments: dict[str, Any]) -> Sb3Parts:
    with safe_open(path := FOLDER / f"{name}.safetensors", "pt") as file:
        metadata = file.metadata()
    origin = Origin(*spaces, env_id, gamma=float(metadata["gamma"]), recorded_returns=[float(metadata["return"])])
    algorithm_settings = AlgorithmSettings(PPO, arguments, {"gamma": origin.gamma})
    return Sb3Parts(rebuild(_PPO_POLICY, *spaces, arguments, load_file(path)), origin, None, algorithm_settings)


def _classic(name: str, env_id: str) -> Sb3Parts:
    with gym.make(env_id) as env:
        spaces = env.observation_space, env.action_space
    return _ppo(name, env_id, spaces, {})


def _pong(name: str) -> Sb3Parts:
    spaces = gym.spaces.Box(0, 255, (4, 84, 84), np.uint8), gym.spaces.Discrete(6)
    parts = _ppo(name, "pong", spaces, pong_net.POLICY_ARGUMENTS)
    parts.policy.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    return parts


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
    return _for_game(
        "doudizhu", lambda env: CardAgent(read_checkpoint(path, env.seat) if path else DouZeroNet(env.seat))
    )


def extractor_of(name: str | None) -> type | None:
    return pong_net.SlimCnn if name in ("pong", "pong-weak") else None


def bot(given: Any) -> AgentSpec:
    def take_seat(env: Any) -> Agent:
        if not isinstance(env, SpielGame):
            raise InputError("A bot plays OpenSpiel's games only. Name one with --env, such as openspiel/connect_four.")
        if env.view != "history":
            raise InputError("A bot can be the agent or an opponent, but it cannot stand in for another agent.")
        return BotAgent(given, env.game)

    return AgentSpec(Origin(), take_seat, "history", samples=True)


def starcraft_agent(given: Any) -> AgentSpec:
    def take_seat(env: Any) -> Agent:
        if not isinstance(env, StarCraft):
            raise InputError("A PySC2 agent plays in a PySC2 environment only. Give one as env.")
        return StarCraftAgent(given, env)

    return AgentSpec(Origin(), take_seat, samples=True)


CATALOG: dict[str, Callable[[], Sb3Parts | Trained | AgentSpec]] = {
    "cartpole": partial(_classic, "cartpole", "CartPole-v1"),
    "pendulum": partial(_classic, "pendulum", "Pendulum-v1"),
    **{name: partial(read_trained, FOLDER / name) for name in ("cliffworld", "cliffworld-naive")},
    **{name: partial(_pong, name) for name in ("pong", "pong-weak")},
    **{
        name: partial(_for_game, game, partial(board_agent, name)) for game in BOARDS for name in (game, f"{game}-weak")
    },
    "doudizhu": partial(_for_game, "doudizhu", _card_agent),
    "smax": partial(_for_game, "smax", lambda _: HeuristicUnit(), samples=True),
    "you-shall-not-pass": partial(_humanoid, "you-shall-not-pass"),
    "kick-and-defend": partial(_humanoid, "kick-and-defend"),
    **{f"kick-and-defend-v{version}": partial(_humanoid, "kick-and-defend", version) for version in (1, 2, 3)},
    "kick-and-defend-weak": partial(_humanoid, "kick-and-defend", _WEAK_KICKER),
}
