"""StateMask against the other explainers: fidelity, attacks, return error and time, on the same episodes.

python benchmarks/statemask_judge.py [--full] [games] [weak] [w] [GAME...]
"""

from dataclasses import astuple
from functools import partial

import numpy as np
from common import WORDS, measured
from statemask_games import CHEAP, FORWARD, METHODS, SLOW, WEAK, Case, cases, named
from statemask_masks import steps_of

import whyrl
from whyrl._core.judge import fidelity
from whyrl._core.perturbation import Perturbation
from whyrl._core.rollout.manager import running

WS = (0, 1e-5, 1e-4, 1e-3, 1e-2)
SWEPT = ("Pendulum", "pong", "you-shall-not-pass")
_EFFORT = 19  # Episodes played for each explainer and each episode tested.
_ROOM = 1.4  # For replays, and for episodes that are longer than usual.


def judge(case: Case) -> dict:
    """The whole of `compare`."""
    task = case.load()
    explainers = {method: case.fitted(task, method) for method in (*METHODS, "branch", FORWARD)}
    if case.game == "Pendulum":  # Its values are all negative, so |V| reverses their order.
        other = explainers["value reversed"] = case.fitted(task, "value")
        other.training.figures["absolute"] = not other.training.figures["absolute"]
    budget = steps_of(task, case, _EFFORT * (len(explainers) + 1) * case.episodes)
    asked = {"episodes": case.episodes, "seed": case.seed, "span": 1, "perturb": case.setup.perturb}
    result = whyrl.compare(task, list(explainers.values()), budget=budget, workers=1, **asked)
    methods = dict(zip([*explainers, "random"], map(figures, result.methods.values()), strict=True))
    return {"episodes": result.episodes_tested, "steps": result.steps_used, "methods": methods}


def figures(scores) -> dict:
    return {
        "drop": astuple(scores.fidelity_drop),
        "paper": [astuple(own) for own in scores.paper_fidelity.values()],
        "attack": [[own.drop, own.low, own.high, own.ratio] for own in scores.attack.values()],
        "seconds": scores.seconds_per_episode,
    }


def fidelity_alone(case: Case, variants: list[tuple[str, float | None]]) -> dict:
    """Both tests of fidelity, and the figures of each mask that has a fixed w."""
    task = case.load()
    explainers = {named(method, w): case.fitted(task, method, w) for method, w in variants}
    how = Perturbation.of(next(iter(explainers.values()))._description.settings)
    one_pass = steps_of(task, case, _ROOM * len(explainers) * case.episodes)  # A rollout for each explainer.
    with running(task, case.seed, 100 * one_pass) as manager:
        episodes = list(manager.play_each_reported(range(case.seed, case.seed + case.episodes)))
        importance = [[explainer.score(episode) for episode in episodes] for explainer in explainers.values()]
        with manager.budget.steps(2 * one_pass):
            equal = fidelity.equal_length(manager, episodes, importance, how)
        with manager.budget.steps(len(fidelity.PAPER_PERCENTS) * (1 if task.agent.repeatable else 2) * one_pass):
            paper = fidelity.as_in_the_paper(manager, episodes, importance, how).values()
        widest = float(np.ptp([trials.returns for trials in (equal, *paper)]))
        methods = {
            name: {
                "drop": astuple(equal.drop(i, case.seed)),
                "paper": [astuple(trials.score(i, widest, case.seed)) for trials in paper],
                "mask": None if w is None else explainer._held_out_figures(manager, case.episodes),
            }
            for i, ((name, explainer), (_, w)) in enumerate(zip(explainers.items(), variants, strict=True))
        }
    tested = {"fidelity": equal.drops.shape[1], "paper_fidelity": min(trials.drops.shape[1] for trials in paper)}
    return {"episodes": tested, "steps": manager.budget.spent, "methods": methods}


_WEAK_VARIANTS = [*((method, None) for method in (*METHODS, "random")), ("statemask", 0.01), ("ppomask", 0.01)]
EXPERIMENTS = {
    "games": (CHEAP + SLOW, judge),
    "weak": (WEAK, partial(fidelity_alone, variants=_WEAK_VARIANTS)),
    "w": (SWEPT, partial(fidelity_alone, variants=[("statemask", w) for w in WS])),
}

if __name__ == "__main__":
    for name in [word for word in WORDS if word in EXPERIMENTS] or EXPERIMENTS:
        games, experiment = EXPERIMENTS[name]
        for case in cases(games, [word for word in WORDS if word not in EXPERIMENTS]):
            measured(f"statemask_{name}", str(case), partial(experiment, case))
