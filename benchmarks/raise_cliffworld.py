"""CliffWorld-v1 over ten seeds: how near each algorithm comes to the exact solution, and how right its critics are.

python benchmarks/raise_cliffworld.py [ALGORITHM...]
"""

from functools import partial

import numpy as np
from cliffworld_exact import Solution, figures
from common import WORDS, measured
from raise_agents import CLIFFWORLD, MINIMAX, seeds_of, trained
from raise_maps import GRID

import whyrl

ALGORITHMS = ("ddpg", "drnr-ddpg", MINIMAX)
_THRUST = 48


def judge(algo: str, seed: int) -> dict:
    task = whyrl.load(trained(CLIFFWORLD, algo)[seed])
    model = task.agent.model
    states = np.concatenate([episode.observations for episode in whyrl.check(task, episodes=20).episodes])
    executed = model.act(states)
    if model.design.alpha:
        [(_, executed)] = model.disturbance.outcomes(executed, model.adversary_action(states))
    errors = model.values(states, executed).sum(axis=2).mean(axis=1) - Solution(_THRUST, model.design.alpha).value(
        states.T
    )
    own = figures(task, 100, 3) | {"value_error": errors.mean()}
    if model.design.by_part:
        checks = [whyrl.why_map(task, instead_of=[None, push], grid=GRID, workers=1).critic_check for push in (-1, 1)]
        own["agreement"] = sum(c.explained * (c.agreement or 0) for c in checks) / sum(c.explained for c in checks)
        own["coverage"] = sum(c.clear * (c.coverage or 0) for c in checks) / sum(c.clear for c in checks)
    return own


if __name__ == "__main__":
    for algo in WORDS or ALGORITHMS:
        for seed in seeds_of(CLIFFWORLD):
            measured("raise_cliffworld", f"{algo}/{seed}", partial(judge, algo, seed))
