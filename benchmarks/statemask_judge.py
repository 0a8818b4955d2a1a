"""StateMask against the other explainers: fidelity, attacks, return error and time, on the same episodes.

python benchmarks/statemask_judge.py [--full] [games] [weak] [w] [GAME...]
"""

from dataclasses import astuple
from functools import partial

import numpy as np
from common import WORDS, measured
from statemask_games import CHEAP, FORWARD, METHODS, SLOW, WEAK, Case, cases

import whyrl

WS = (0, 1e-5, 1e-4, 1e-3, 1e-2)
USUAL = [(method, None) for method in METHODS]
# The games, the explainers with their w, and the steps for each explainer, in episodes played for each one tested.
EXPERIMENTS = {
    "games": (CHEAP + SLOW, USUAL, 19),
    "weak": (WEAK, [*USUAL, (FORWARD, 0.01), ("ppomask", 0.01)], 10),
    "w": (("Pendulum", "pong", "you-shall-not-pass"), [(FORWARD, w) for w in WS], 10),
}


def judge(case: Case, agent_specs: list[tuple[str, float | None]], effort: int) -> dict:
    task = case.load()
    explainers = [case.fitted(task, method, w) for method, w in agent_specs]
    names = [method if w is None else f"{method} w={w:g}" for method, w in agent_specs]
    if case.game == "Pendulum" and "value" in names:  # Its values are all negative, so |V| reverses their order.
        other = case.fitted(task, "value")
        other.training.figures["absolute"] = not other.training.figures["absolute"]
        explainers, names = [*explainers, other], [*names, "value reversed"]
    length = np.mean([episode.length for episode in whyrl.check(task, seed=case.seed, episodes=20).episodes])
    budget = int(effort * (len(explainers) + 1) * case.episodes * length)
    asked = {"episodes": case.episodes, "seed": case.seed, "span": 1, "perturb": case.setup.perturb}
    result = whyrl.compare(task, explainers, budget=budget, **asked)
    methods = dict(zip([*names, "random"], map(figures, result.methods.values()), strict=True))
    return {"episodes": result.episodes_tested, "steps": result.steps_used, "methods": methods}


def figures(scores) -> dict:
    return {
        "equal": scores.fidelity and astuple(scores.fidelity),
        "drop": scores.fidelity_drop and astuple(scores.fidelity_drop),
        "paper": [own and astuple(own) for own in scores.paper_fidelity.values()],
        "attack": [own and [own.drop, own.low, own.high, own.ratio] for own in scores.attack.values()],
        "mask": scores.mask,
        "seconds": scores.seconds_per_episode,
    }


if __name__ == "__main__":
    for name in [word for word in WORDS if word in EXPERIMENTS] or EXPERIMENTS:
        games, agent_specs, effort = EXPERIMENTS[name]
        for case in cases(games, [word for word in WORDS if word not in EXPERIMENTS]):
            measured(f"statemask_{name}", str(case), partial(judge, case, agent_specs, effort))
