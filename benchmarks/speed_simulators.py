"""The rows of speed.py for real simulators: today's source, the release's and the limit take turns on one core."""

import io
import itertools
import json
import os
import subprocess
import sys
import tarfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import gymnasium as gym
import mujoco
import numpy as np
import pyspiel
import torch
from common import OUT, zoo
from speed_branches import HORIZON
from stable_baselines3 import PPO

import whyrl
from whyrl._core.games.pong import make_pong

RELEASE = "1828c3b"
ROOT = Path(__file__).parents[1]
TURNS = 3
SECONDS = 2  # Of one turn of a limit.
GAMES_AT_ONCE = 64


class Case(NamedTuple):
    arguments: Any  # Gives those of `whyrl.load`.
    rollouts: int  # Of one turn.
    limits: Any = lambda task: {}  # Gives functions by name, each of which measures a rate.
    unit: str = "steps"


def simulator_rollouts(case):
    arguments = case.arguments()
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        with (
            branches(ROOT / "src", arguments, case) as ours,
            branches(release_source(), arguments, case) as release,
        ):
            measures = {"ours": ours, "release": release} | case.limits(whyrl.load(**arguments))
            for measure in (ours, release):  # Both have finished loading once they answer.
                measure()
            turns = [{name: measure() for name, measure in measures.items()} for _ in range(TURNS)]
    finally:
        os.sched_setaffinity(0, cores)
    return {name: median(turn[name] for turn in turns) for name in measures}


def release_source():
    folder = OUT / RELEASE
    if not folder.exists():
        archive = subprocess.run(["git", "archive", RELEASE, "src"], cwd=ROOT, capture_output=True, check=True)
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(folder, filter="data")
    return folder / "src"


@contextmanager
def branches(source, arguments, case):
    command = [sys.executable, ROOT / "benchmarks/speed_branches.py", json.dumps(arguments), str(case.rollouts)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=os.environ | {"PYTHONPATH": str(source)}, **pipes) as process:

        def rate():
            print(file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())[case.unit]

        yield rate


def board_loop(task):
    """A plain loop over many games, which calls each network once for all of them."""
    table = task.env_factory.first.unwrapped
    game, network = table.game, task.agent.network
    opponent = table._opponents[1].agent
    bot = pyspiel.MCTSBot(game, pyspiel.RandomRolloutEvaluator(1, 0), 2.0, 100, 1000, True, 0, False)

    @torch.inference_mode()
    def logits(network, states, seat):
        boards = np.array([state.observation_tensor(seat) for state in states], np.float32)
        legal = np.zeros((len(states), game.num_distinct_actions()), bool)
        for row, state in zip(legal, states, strict=True):
            row[state.legal_actions()] = True
        scores, _ = network(torch.from_numpy(boards).view(-1, *network.shape), torch.full((len(states),), seat))
        return scores.masked_fill(torch.from_numpy(~legal), -1e9)

    def replies(states):
        if not hasattr(opponent, "network"):
            return map(bot.step, states)
        return logits(opponent.network, states, 1).softmax(dim=1).multinomial(1).ravel().tolist()

    def rate():
        states, steps, start = [game.new_initial_state() for _ in range(GAMES_AT_ONCE)], 0, time.perf_counter()
        while time.perf_counter() - start < SECONDS:
            for state, move in zip(states, logits(network, states, 0).argmax(dim=1).tolist(), strict=True):
                state.apply_action(move)
            going = [state for state in states if not state.is_terminal()]
            for state, move in zip(going, replies(going), strict=True):
                state.apply_action(move)
            states = [game.new_initial_state() if state.is_terminal() else state for state in states]
            steps += GAMES_AT_ONCE
        return steps / (time.perf_counter() - start)

    return {"limit": rate}


def recorded(task):
    return [(episode.seed, list(episode.actions)) for episode in whyrl.check(task, episodes=3, workers=1).episodes]


def stepping(env, episodes, step):
    """Steps a second of recorded actions, without a policy. Resets are not timed."""
    steps, spent = 0, 0.0
    for seed, actions in itertools.cycle(episodes):
        env.reset(seed=seed)
        start = time.perf_counter()
        for action in actions:
            step(action)
        steps, spent = steps + len(actions), spent + time.perf_counter() - start
        if spent > SECONDS:
            break
    return steps / spent


def bare_mujoco(task):
    env = task.env_factory.another()
    core = env.unwrapped

    def controls(seed, actions):
        """An opponent's too."""
        env.reset(seed=seed)
        return seed, [core.data.ctrl.copy() for _ in map(env.step, actions)]

    def step(control):
        core.data.ctrl[:] = control
        mujoco.mj_step(core.model, core.data, core.frame_skip)

    return {"limit": partial(stepping, env, list(itertools.starmap(controls, recorded(task))), step)}


def plain_pong(task):
    env, episodes = make_pong(), recorded(task)
    core = env.unwrapped

    def frames(action):
        for _ in range(4):
            core.ale.act(core._action_set[action])

    return {"limit": partial(stepping, env, episodes, frames), "env.step": partial(stepping, env, episodes, env.step)}


def without_replay(task):
    """Rollouts a second, if they cost only their own steps of the plain environment."""
    env, episodes = gym.make(task.names[1], disable_env_checker=True), recorded(task)
    lengths = [min(HORIZON, left + 1) for _, actions in episodes for left in range(len(actions))]
    return {"limit": lambda: stepping(env, episodes, env.step) / np.mean(lengths)}


def named(agent, **others):
    return lambda: {"agent": agent} | others


def from_zoo(name):
    return lambda: {"agent": str(zoo(name))}


def duel(name):
    return lambda: {"agent": name, "assets": str(zoo("").parent / "competition")}


def untrained(env_id):
    """For a task of which no trained agent is at hand that the release can load."""

    def arguments():
        PPO("MlpPolicy", env_id, seed=0, device="cpu").save(path := OUT / "untrained" / f"{env_id}.zip")
        return {"agent": str(path), "env": env_id}

    return arguments


CASES = {
    "Breakthrough": Case(named("breakthrough"), 512, board_loop),
    "Connect Four": Case(named("connect-four"), 512, board_loop),
    "Connect Four, network": Case(named("connect-four", opponent="connect-four-weak"), 1024, board_loop),
    "DouDizhu": Case(named("doudizhu"), 512),
    "Hopper": Case(from_zoo("ppo/Hopper-v3_1"), 256, bare_mujoco),
    "Walker2d": Case(from_zoo("ppo/Walker2d-v3_1"), 128, bare_mujoco),
    "Swimmer": Case(from_zoo("ppo/Swimmer-v3_1"), 256, bare_mujoco),
    "Ant": Case(untrained("Ant-v5"), 128, bare_mujoco),
    "HalfCheetah": Case(untrained("HalfCheetah-v5"), 256, bare_mujoco),
    "Humanoid": Case(untrained("Humanoid-v5"), 256, bare_mujoco),
    "Reacher": Case(untrained("Reacher-v5"), 1024, bare_mujoco),
    "You-Shall-Not-Pass": Case(duel("you-shall-not-pass"), 64, bare_mujoco),
    "Kick-And-Defend": Case(duel("kick-and-defend"), 64, bare_mujoco),
    "Pong": Case(named("pong"), 128, plain_pong),
    "LunarLander": Case(from_zoo("ppo/LunarLander-v2_1"), 512, without_replay, "rollouts"),
}
