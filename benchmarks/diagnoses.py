"""The whole of `whyrl diagnose`, on one core, on agents that fail. Every rescue is replayed without whyrl's simulators.

python benchmarks/diagnoses.py [AGENT ...] [highway]
"""

import copy
import subprocess
import sys
import time
from collections import Counter
from functools import partial
from statistics import median

import gymnasium as gym
import numpy as np
from common import OUT, WORDS, measured, zoo
from stable_baselines3 import DQN

import whyrl

AGENTS = (
    "trpo/Pendulum-v1_1",
    "trpo/LunarLander-v2_1",
    "a2c/LunarLanderContinuous-v2_1",
    "ppo/Walker2d-v3_1",
    "qrdqn/LunarLander-v2_1",
    "sac/Hopper-v3_1",
    "a2c/Walker2d-v3_1",
)
HIGHWAY = "highway_env:highway-fast-v0"


def diagnosed(name, agent, *flags):
    out = OUT / "diagnoses" / name
    start = time.perf_counter()
    line = [sys.executable, "-m", "whyrl", "diagnose", agent, *flags, "--workers", "1", "--out", out]
    subprocess.run(line, check=True)
    seconds = time.perf_counter() - start
    result = whyrl.read(out)
    rescues = [failure.rescue for failure in result.failures if failure.rescue]
    return result, {
        "seconds": seconds,
        "steps": result.steps_used,
        "episodes": result.failure.episodes,
        "failed": len(result.failure.seeds),
        "causes": Counter(failure.cause for failure in result.failures),
        "saved": median(rescue.saved for rescue in rescues) if rescues else None,
        "own": median(rescue.own for rescue in rescues) if rescues else None,
    }


def replays(result, make_env, act):
    """How many rescues give their stated return: the agent up to the step, the override, and the agent again."""
    count = 0
    for failure in (failure for failure in result.failures if failure.rescue):
        env = make_env()
        override = dict(enumerate(failure.rescue.actions.astype(env.action_space.dtype), failure.rescue.step))
        observation, _ = env.reset(seed=failure.seed)
        rewards = []
        ended = False
        while not ended:
            observation, reward, *ends, _ = env.step(override.get(len(rewards), act(observation)))
            rewards.append(reward)
            ended = any(ends)
        count += bool(np.isclose(sum(rewards), failure.rescue.return_, rtol=1e-6))
    return count


def zoo_agent(name):
    result, figures = diagnosed(name, zoo(name))
    task = whyrl.load(zoo(name))

    def act(observation):
        return task.agent.act(observation[None], np.zeros((1, 0)), None, None)[0][0]

    return figures | {"replayed": replays(result, task.env_factory.another, act)}  # It adds the Zoo's wrappers.


def last_single_action(model, seed):
    """The latest step at which one other action avoids the crash, by trying them all."""

    def crashes(env, action):
        while True:
            observation, _, terminated, truncated, info = env.step(action)
            if terminated or truncated:
                return info["crashed"]
            action = int(model.predict(observation, deterministic=True)[0])

    env = gym.make(HIGHWAY)
    observation, _ = env.reset(seed=seed)
    states = []
    ended = False
    while not ended:
        states.append(copy.deepcopy(env))
        observation, _, *ends, _ = env.step(int(model.predict(observation, deterministic=True)[0]))
        ended = any(ends)
    for step in reversed(range(len(states))):
        if not all(crashes(copy.deepcopy(states[step]), action) for action in range(env.action_space.n)):
            return step
    return None


def highway():
    path = OUT / "diagnoses/highway.zip"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        settings = {"learning_rate": 5e-4, "learning_starts": 200, "gamma": 0.8, "train_freq": 1}
        DQN("MlpPolicy", gym.make(HIGHWAY), target_update_interval=50, seed=0, **settings).learn(3000).save(path)
    model = DQN.load(path)
    result, figures = diagnosed("highway", path, "--env", HIGHWAY, "--failures", "5")
    return figures | {
        "replayed": replays(
            result, partial(gym.make, HIGHWAY), lambda seen: model.predict(seen, deterministic=True)[0]
        ),
        "last_chances": [[own.last_chance, last_single_action(model, own.seed)] for own in result.failures],
    }


if __name__ == "__main__":
    for case in WORDS or [*AGENTS, "highway"]:
        measured("diagnoses", case, highway if case == "highway" else partial(zoo_agent, case))
