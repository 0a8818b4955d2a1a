"""RAISE's experiment 2: why the robust agent's action and not the naive agent's, at chosen states.

python benchmarks/raise_cases.py [--full] [cliffworld] [hopper]
"""

from functools import partial

import numpy as np
from common import WORDS, measured
from raise_agents import CLIFFWORLD, SEEDS, pair, seeds_of
from raise_maps import letters

import whyrl

_MIDDLE, _GOAL = 3.0, 5.0  # Of x.
_HOPPER_EPISODES, _BEFORE_THE_FALL = 5, (1, 30)


def by_part(contrast) -> dict:
    return {"simulator": contrast.difference, "critic": contrast.critic}


def cliffworld(seed: int) -> dict:
    robust, naive = pair(CLIFFWORLD, seed)
    states = {"start": (robust, 0)}
    for name, task in (("naive", naive), ("robust", robust)):
        x = whyrl.check(task, episodes=1).episodes[0].observations[:, 0]
        states[f"{name}, midway"] = task, int(np.abs(x - _MIDDLE).argmin())
        states[f"{name}, before the goal"] = task, int(np.flatnonzero(x < _GOAL)[-1])
    results = {
        name: whyrl.why(robust, instead_of=naive, along=task, step=step) for name, (task, step) in states.items()
    }
    return {name: {"with": letters([own]), "without": letters([own.undisturbed])} for name, own in results.items()}


def hopper(seed: int) -> dict:
    robust, naive = pair("Hopper-v5", seed)

    def lengths(task) -> list[int]:
        asked = {"instead_of": naive, "along": task, "mass": 2, "episodes": _HOPPER_EPISODES, "simulate": False}
        return np.bincount([state.seed for state in whyrl.why_map(robust, **asked).states]).tolist()

    figures = {"naive": lengths(naive), "robust": lengths(robust)}
    for before in _BEFORE_THE_FALL:
        figures[str(before)] = [
            by_part(whyrl.why(robust, instead_of=naive, along=naive, mass=2, seed=episode, step=length - before))
            for episode, length in enumerate(figures["naive"])
            if before <= length < naive.time_limit
        ]
    return figures


if __name__ == "__main__":
    for case, seeds in ((cliffworld, seeds_of(CLIFFWORLD)), (hopper, SEEDS)):
        for seed in seeds if case.__name__ in WORDS or not WORDS else ():
            measured("raise_cases", f"{case.__name__}/{seed}", partial(case, seed))
