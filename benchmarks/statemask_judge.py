"""StateMask against the other explainers, by the tests of `compare` that the paper has, on the same episodes.

python benchmarks/statemask_judge.py [--full] [games] [weak] [w] [GAME...]
"""

from dataclasses import astuple
from functools import partial

import numpy as np
from common import WORDS, measured
from statemask_games import CHEAP, FORWARD, METHODS, SLOW, WEAK, Case, cases, named
from statemask_masks import steps_of

from whyrl._core.judge import fidelity
from whyrl._core.judge.scoring import attack_by_each, timed_scores
from whyrl._core.perturbation import Perturbation
from whyrl._core.rollout.manager import running

WS = (0, 1e-5, 1e-4, 1e-3, 1e-2)
SWEPT = ("Pendulum", "pong", "you-shall-not-pass")
_ROOM = 1.4  # For replays, and for episodes that are longer than usual.
_ATTACK_PASSES = 11  # Three test the attacks, and the others choose their thresholds.


def judge(case: Case, variants: list[tuple[str, float | None]], attacked: bool = False) -> dict:
    """Both tests of fidelity, the time to score, the figures of each mask that has a fixed w, and the attacks."""
    task = case.load()
    explainers = {named(method, w): case.fitted(task, method, w) for method, w in variants}
    if case.game == "Pendulum" and "value" in explainers:  # Its values are all negative, so |V| reverses their order.
        other = explainers["value reversed"] = case.fitted(task, "value")
        other.training.figures["absolute"] = not other.training.figures["absolute"]
    how = Perturbation.of(next(iter(explainers.values()))._description.settings)
    seeds = list(range(case.seed, case.seed + case.episodes))
    one_pass = steps_of(task, case, len(explainers) * len(seeds))  # An episode for each explainer and seed.
    with running(task, case.seed, 100 * one_pass, workers=1) as manager:
        methods, tested = fidelities(manager, explainers, seeds, how, _ROOM * one_pass)
        for name in (named(method, w) for method, w in variants if w is not None):
            methods[name]["mask"] = explainers[name]._held_out_figures(manager, len(seeds))
        if attacked:
            with manager.budget.steps(_ATTACK_PASSES * one_pass):
                attacks = attack_by_each(manager, explainers, seeds, how)
            for name, own in attacks.items():
                methods[name]["attack"] = [hit and [hit.drop, hit.low, hit.high, hit.ratio] for hit in own.values()]
            tested["attack"] = min(len(hit.drops) for own in attacks.values() for hit in own.values() if hit)
    return {"episodes": tested, "steps": manager.budget.spent, "methods": methods}


def fidelities(manager, explainers: dict, seeds: list[int], how: Perturbation, steps_a_test: float) -> tuple:
    """Each explainer's figures, and the episodes that each test covered."""
    episodes = list(manager.play_each_reported(seeds))
    importance, seconds = zip(*(timed_scores(explainer, episodes) for explainer in explainers.values()), strict=True)
    with manager.budget.steps(2 * steps_a_test):
        equal = fidelity.equal_length(manager, episodes, list(importance), how)
    arms = 1 if manager.task.agent.repeatable else 2
    with manager.budget.steps(len(fidelity.PAPER_PERCENTS) * arms * steps_a_test):
        paper = fidelity.as_in_the_paper(manager, episodes, list(importance), how).values()
    widest = float(np.ptp([trials.returns for trials in (equal, *paper)]))
    methods = {
        name: {
            "drop": astuple(equal.drop(i, manager.seed)),
            "paper": [astuple(trials.score(i, widest, manager.seed)) for trials in paper],
            "seconds": seconds[i],
        }
        for i, name in enumerate(explainers)
    }
    return methods, {"fidelity": equal.drops.shape[1], "paper_fidelity": min(own.drops.shape[1] for own in paper)}


_USUAL = [(method, None) for method in (*METHODS, "random")]
EXPERIMENTS = {
    "games": (CHEAP + SLOW, partial(judge, variants=[*_USUAL, ("branch", None), (FORWARD, None)], attacked=True)),
    "weak": (WEAK, partial(judge, variants=[*_USUAL, ("statemask", 0.01), ("ppomask", 0.01)])),
    "w": (SWEPT, partial(judge, variants=[("statemask", w) for w in WS])),
}

if __name__ == "__main__":
    for name in [word for word in WORDS if word in EXPERIMENTS] or EXPERIMENTS:
        games, experiment = EXPERIMENTS[name]
        for case in cases(games, [word for word in WORDS if word not in EXPERIMENTS]):
            measured(f"statemask_{name}", str(case), partial(experiment, case))
