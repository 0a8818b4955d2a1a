"""RAISE's experiment 1: each algorithm's return over 11 × 11 multipliers of mass and friction.

python benchmarks/raise_robustness.py [--full] [ENV...] [ALGORITHM...]
"""

import itertools
from functools import partial

from common import FULL, WORDS, measured
from raise_agents import SEEDS, trained

import whyrl

ENVS, ALGORITHMS = ("Hopper-v5", "Swimmer-v5", "Walker2d-v5"), ("ddpg", "ar-ddpg", "drnr-ddpg")


def returns_on_grid(task, episodes: int = 10 if FULL else 3, **asked) -> list[int]:
    """By mass, and within that by friction."""
    cells = whyrl.sweep(
        task, episodes=episodes, action_noise=[], observation_noise=[], delay=[], workers=1, **asked
    ).grid
    return [round(c.mean) for c in sorted(cells, key=lambda cell: (cell.values["mass"], cell.values["friction"]))]


def sweep(env: str, algo: str, seed: int) -> list[int]:
    return returns_on_grid(whyrl.load(trained(env, algo)[seed]))


if __name__ == "__main__":
    envs, algorithms = ([name for name in own if name in WORDS] or own for own in (ENVS, ALGORITHMS))
    for env, algo, seed in itertools.product(envs, algorithms, SEEDS):
        measured("raise_robustness", f"{env}/{algo}/{seed}", partial(sweep, env, algo, seed))
