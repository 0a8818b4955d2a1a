"""RAISE's experiment 3, on CliffWorld: explanations along noisy episodes, and over the states near the edge.

python benchmarks/raise_maps.py [--full]
"""

import itertools
from functools import partial

import numpy as np
from common import measured
from raise_agents import CLIFFWORLD, pair, seeds_of

import whyrl

NOISES = (0, 0.1, 0.2, 0.3, 0.4, 0.5)
GRID = {"x": np.linspace(0.05, 7.95, 80), "y": np.linspace(1.025, 1.975, 20)}
LETTERS = {"cliff": "c", "goal": "g", "distance": "d", None: "-"}


def readings(states) -> dict[str, list]:
    return {"critic": [state.critic_alone for state in states], "simulator": states}


def letter(reading, difference: dict[str, float]) -> str:
    """The dominant part by the paper's rule, which names one for any positive total. A capital marks a tie."""
    named = LETTERS[max(difference, key=difference.get) if reading.total > 0 else None]
    return named.upper() if reading.tie else named


def letters(states) -> dict[str, str]:
    return {
        "critic": "".join(letter(state.critic_alone, state.critic) for state in states),
        "simulator": "".join(letter(state, state.difference) for state in states),
    }


def noisy(seed: int, noise: float) -> dict:
    """The paper's "none" is a negative total, whether or not it is a tie."""
    robust, naive = pair(CLIFFWORLD, seed)
    states = whyrl.why_map(robust, instead_of=naive, episodes=30, noise=noise).states
    ties = {judge: [one.tie for one in own if one.total < 0] for judge, own in readings(states).items()}
    return {"states": len(states)} | {judge: {"none": len(own), "ties": sum(own)} for judge, own in ties.items()}


def paths(seed: int, along: str) -> dict:
    tasks = dict(zip(("robust", "naive"), pair(CLIFFWORLD, seed), strict=True))
    states = whyrl.why_map(tasks["robust"], instead_of=tasks["naive"], along=tasks[along], noise=0.1).states
    return letters(states) | {"at": np.round([state.at for state in states], 2).tolist()}


def pushed(seed: int, push: int) -> dict:
    """By x, and within that by y."""
    return letters(whyrl.why_map(pair(CLIFFWORLD, seed)[0], instead_of=[None, push], grid=GRID).states)


if __name__ == "__main__":
    for along in ("robust", "naive"):
        measured("raise_maps", f"paths/{along}/0", partial(paths, 0, along))
    for case, values in ((noisy, NOISES), (pushed, (-1, 1))):
        for value, seed in itertools.product(values, seeds_of(CLIFFWORLD)):
            measured("raise_maps", f"{case.__name__}/{value}/{seed}", partial(case, seed, value))
