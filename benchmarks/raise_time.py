"""RAISE's training time, by the number of parts: processor seconds for 10,000 steps.

python benchmarks/raise_time.py [--full]
"""

import itertools
import time
from functools import partial

from common import FULL, measured
from raise_agents import CLIFFWORLD

import whyrl

ENVS, ALGORITHMS, PARTS = (CLIFFWORLD, "Hopper-v5"), ("dr-ddpg", "drnr-ddpg"), (1, 2, 3)
_ROUNDS, _STEPS = (10, 50_000) if FULL else (6, 5000)


def seconds(env: str, algo: str, count: int, seed: int) -> float:
    def equal_shares(observation, action, reward, next_observation, info):
        return {f"share {i}": reward / count for i in range(count)}

    size, start = {"width": 256, "batch": 128} if FULL else {}, time.process_time()
    whyrl.train(env, algo, parts=equal_shares, seed=seed, steps=_STEPS, episodes=1, workers=1, **size)
    return (time.process_time() - start) * 10_000 / _STEPS


def one_round(env: str, algo: str, seed: int) -> list[float]:
    return [seconds(env, algo, count, seed) for count in PARTS]


if __name__ == "__main__":
    whyrl.train(CLIFFWORLD, steps=400, episodes=1)  # Loads the libraries.
    for seed, env, algo in itertools.product(range(_ROUNDS), ENVS, ALGORITHMS):
        measured("raise_time", f"{env.removeprefix('whyrl/')}/{algo}/{seed}", partial(one_round, env, algo, seed))
