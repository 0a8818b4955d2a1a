"""CliffWorld over five seeds: robust against naive training, and how far each kind of critic can be trusted."""

import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from common import WORDS, measured

import whyrl

ENV, SEEDS, EPISODES = "whyrl/CliffWorld-v0", range(5), 100
CASES: dict[str, dict[str, Any]] = {
    "drnr-ddpg": {},
    "ddpg": {"algo": "ddpg"},
    "shared critic": {"shared_critic": True},
    "ensemble of 3": {"ensemble": 3},
}
# The paper's grid: at rest just above the edge, pushed down and pushed up.
GRID = {"x": np.linspace(0.05, 7.95, 80), "y": np.linspace(1.025, 1.975, 20)}
OUT = Path(__file__).parents[1] / "out/cliffworld"


def run(case: str, seed: int) -> dict[str, Any]:
    folder, start = OUT / case / str(seed), time.perf_counter()
    trained = whyrl.train(ENV, out=folder, resume=True, seed=seed, **CASES[case])
    seconds, task = time.perf_counter() - start, whyrl.load(folder)
    episodes = whyrl.check(task, episodes=EPISODES).episodes
    paths = [episode.observations for episode in episodes]
    heights = [path[(path[:, 0] >= 2) & (path[:, 0] < 5), 1] - 1 for path in paths]
    swept = whyrl.sweep(task, action_noise=[], observation_noise=[], delay=[])
    figures = {
        "seconds": seconds,
        "goal": float(np.mean([episode.terminated and episode.rewards[-1] > 0 for episode in episodes])),
        "clearance": float(np.mean([own.mean() for own in heights if len(own)])),
        "sweep": float(np.mean([cell.mean for cell in swept.grid])),
    }
    if trained.settings.alpha:
        checks = [whyrl.why_map(task, instead_of=[None, push], grid=GRID).critic_check for push in (-1, 1)]
        figures |= {
            "agreement": sum(c.explained * (c.agreement or 0) for c in checks) / sum(c.explained for c in checks),
            "coverage": sum(c.clear * (c.coverage or 0) for c in checks) / sum(c.clear for c in checks),
        }
    return figures


if __name__ == "__main__":
    for case in WORDS or CASES:
        for seed in SEEDS if case in ("drnr-ddpg", "ddpg") else SEEDS[:2]:
            measured("cliffworld", f"{case}/{seed}", partial(run, case, seed))
