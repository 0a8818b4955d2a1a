"""Whether a mask works on each game: what it blinds and costs, its attack, and the measured effect of its top steps.

python benchmarks/statemask_masks.py [--full] [GAME...]
"""

from dataclasses import astuple
from functools import partial

import numpy as np
from common import WORDS, measured
from statemask_games import CHEAP, SLOW, Case, cases

import whyrl
from whyrl._core.judge.attack import Attacker, Baseline
from whyrl._core.perturbation import Perturbation
from whyrl._core.rollout.manager import running
from whyrl._core.stats import mean_interval

RATIO = 0.1
_EXPLAINED = 30  # Episodes.
_LARGER_TEST = 4  # Times the episodes and the budget, where the first test shows no lead.
_FRESH_SEEDS = 500_000


def held_out(case: Case, task, mask) -> dict:
    episodes = case.setup.test_episodes
    with running(task, case.seed, steps_of(task, case, 100 * episodes)) as manager:  # Room for all of them.
        return mask._held_out_figures(manager, episodes) | {"steps": mask.training.steps}


def blinding(case: Case, task, mask) -> dict:
    return held_out(case, task, mask) | {"branches": mask.training.figures["branches"]}


def attack(case: Case, task, mask) -> dict:
    """The mask's threshold is chosen on other episodes. Random timing gets the whole ratio, and the same episodes."""
    episodes = case.setup.test_episodes
    with running(task, case.seed, steps_of(task, case, 10 * episodes)) as manager:
        baseline = Baseline(manager, range(case.seed, case.seed + episodes))
        how = Perturbation.of(mask._description.settings)
        with manager.budget.steps(steps_of(task, case, episodes / 10)):
            guided = Attacker(manager, mask, how)
        with manager.budget.steps(steps_of(task, case, 2 * episodes)):
            [share] = guided.calibrate([RATIO], guided.perturb, episodes)
        ours = guided.test(baseline, share, guided.perturb)
        blind = manager.play(
            baseline.seeds, "attack test", lambda batch: batch.blind(batch.coin("tie") < RATIO, how), observations=False
        )
        theirs = baseline.damage(blind, None)
    return {
        "episodes": len(ours.drops),
        "statemask": [ours.drop, ours.low, ours.high, ours.ratio],
        "random": [theirs.drop, theirs.low, theirs.high, theirs.ratio],
        "lead": astuple(mean_interval(ours.drops - theirs.drops)),
    }


def top_steps(case: Case, task, mask, effort: int = 1, first_seed: int = 0) -> dict:
    """The verdict of `explain`: how much more the mask's top steps matter than steps chosen at random."""
    budget = steps_of(task, case, 3 * effort * case.setup.test_episodes)
    asked = {"episodes": effort * _EXPLAINED, "seed": first_seed + case.seed, "budget": budget}
    result = whyrl.explain(task, mask, workers=1, **asked)
    verdict = result.verdict
    return {
        "status": verdict.status,
        "gain": [verdict.gain, verdict.low, verdict.high],
        "random": verdict.random_effect,
        "span": result.settings.span,
    }


def steps_of(task, case: Case, episodes: float) -> int:
    played = measured("statemask_masks", f"length/{case.game}", partial(mean_length, task))
    return int(episodes * played)


def mean_length(task) -> float:
    return float(np.mean([episode.length for episode in whyrl.check(task, episodes=20).episodes]))


if __name__ == "__main__":
    for case in cases(CHEAP + SLOW, WORDS):
        task = case.load()
        mask = case.fitted(task, "statemask")
        for test in (blinding, attack, top_steps):
            figures = measured("statemask_masks", f"{test.__name__}/{case}", partial(test, case, task, mask))
        if figures["status"] != "better" and case.game in SLOW:  # The others are pooled over three seeds.
            larger = partial(top_steps, case, task, mask, _LARGER_TEST, _FRESH_SEEDS)
            measured("statemask_masks", f"top_steps_again/{case}", larger)
