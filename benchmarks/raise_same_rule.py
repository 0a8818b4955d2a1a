"""RAISE's experiment 1 over eight seeds, with one rule for every algorithm's checkpoint.

python benchmarks/raise_same_rule.py [--full] [ENV...] [ALGORITHM...]
"""

import itertools
from functools import partial
from pathlib import Path

import numpy as np
import torch
from common import WORDS, measured
from raise_agents import actors, seeds_of
from raise_robustness import ALGORITHMS, returns_on_grid

import whyrl
from whyrl._core.robust.replay_buffer import standardized
from whyrl._core.robust.stack import Stack

ENVS = ("Hopper-v5", "Walker2d-v5")
# Neither these settings nor their episodes' seed are part of the test.
_VALIDATION = {"mass": [0.75, 1.25], "friction": [0.75, 1.25], "episodes": 1, "seed": 1000}


def load_actor(path: Path, env: str):
    """Both environments take actions from −1 to 1."""
    stored = dict(np.load(path))
    center, spread = stored.pop("center"), stored.pop("spread")
    actor = Stack([torch.from_numpy(stored[f"arr_{i}"]) for i in range(len(stored))])

    def act(observations: np.ndarray) -> np.ndarray:
        return np.tanh(actor.predict(standardized(observations.astype(np.float32), center, spread))[0])

    return whyrl.load(whyrl.Policy(act, batched=True), env)


def judge(env: str, algo: str, seed: int) -> dict:
    checkpoints = actors(env, algo, seed)
    checked = load_actor(checkpoints[0], env)  # Its self-check takes longer than a validation, so all share it.

    def validation(path: Path) -> float:
        return np.mean(returns_on_grid(checked.with_agent(load_actor(path, env).agent), **_VALIDATION))

    best = max(checkpoints, key=validation)
    return {"checkpoint": best.stem, "cells": returns_on_grid(load_actor(best, env))}


if __name__ == "__main__":
    envs, algorithms = ([name for name in own if name in WORDS] or own for own in (ENVS, ALGORITHMS))
    for env, algo in itertools.product(envs, algorithms):
        for seed in seeds_of(env):
            measured("raise_same_rule", f"{env}/{algo}/{seed}", partial(judge, env, algo, seed))
