"""Puts several explainers through the same tests, on the same episodes."""

import time

import numpy as np

from whyrl._core.importance.explainer import Explainer
from whyrl._core.importance.statemask import StateMask
from whyrl._core.judge import fidelity
from whyrl._core.judge.agreement import MeasuredSteps
from whyrl._core.judge.attack import Attacker, Baseline
from whyrl._core.judge.ranking import ahead, fewest_episodes, strict_confidence
from whyrl._core.perturbation import Perturbation
from whyrl._core.records import Damage, EffectSettings, Episode, Interval, Scores
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.schedule import phases

ATTACK_PERCENTS = (10, 20, 30)
_FEWEST_ATTACKED = 8


def score_methods(
    manager: RolloutManager,
    explainers: dict[str, Explainer],
    episodes: list[Episode],
    settings: EffectSettings,
    ranking_steps: float,
) -> tuple[dict[str, Scores], Interval | None, dict[str, int]]:
    """Each method's scores, the effects' test-retest figure, and the episodes that each test covered."""
    budget = manager.budget
    seed = manager.seed
    names = list(explainers)
    control = list(explainers).index("random")
    importance, seconds = zip(*(timed_scores(explainer, episodes) for explainer in explainers.values()), strict=True)
    equal = None
    paper = {}
    measured = None
    if manager.world.can_restore:
        steps = np.clip(ranking_steps, budget.share(phases.LEAST_FIDELITY), budget.share(phases.MOST_FIDELITY))
        with budget.steps(steps, "Testing fidelity"):
            equal = fidelity.equal_length(manager, episodes, list(importance), Perturbation.of(settings))
        with budget.phase(phases.PAPER_FIDELITY):
            paper = fidelity.as_in_the_paper(manager, episodes, list(importance), Perturbation.of(settings))
        with budget.phase(phases.AGREEMENT):
            measured = MeasuredSteps(manager, episodes, settings)
    masks = _mask_figures(manager, explainers, len(episodes))
    attacks = attack_by_each(manager, explainers, [episode.seed for episode in episodes], Perturbation.of(settings))
    widest = float(np.ptp([trials.returns for trials in (equal, *paper.values()) if trials] or [(0, 0)])) or 1.0
    drops = equal.drops if equal else np.zeros((len(names), 0))
    strict = strict_confidence(len(names) - 1)
    scores = {}
    for i, (name, explainer) in enumerate(explainers.items()):
        sure = measured and measured.episodes >= fewest_episodes(strict) and measured.agreement(importance[i], strict)
        wins = {
            "fidelity": ahead(drops[i], drops[control], seed, strict),
            "agreement": bool(sure and sure.low > 0),
            "attack": ahead(_total_drops(attacks[name]), _total_drops(attacks["random"]), seed, strict),
        }
        scores[name] = Scores(
            fidelity=equal.score(i, widest, seed) if equal else None,
            fidelity_change=float(equal.changes[i].mean()) if equal and drops.size else None,
            fidelity_drop=equal.drop(i, seed) if equal else None,
            fidelity_behind=[other for j, other in enumerate(names) if ahead(drops[j], drops[i], seed)],
            paper_fidelity={
                str(k): paper[k].score(i, widest, seed) if paper else None for k in fidelity.PAPER_PERCENTS
            },
            agreement=measured.agreement(importance[i]) if measured else None,
            attack=attacks[name],
            beats_random_at=[test for test, won in wins.items() if won and name != "random"],
            mask=masks.get(name) or None,
            steps=explainer.training.steps,
            seconds_per_episode=seconds[i],
        )
    tested = {
        "fidelity": drops.shape[1],
        "paper_fidelity": min((trials.changes.shape[1] for trials in paper.values()), default=0),
        "attack": min(len(_total_drops(own)) for own in attacks.values()),
    }
    return scores, measured.retest() if measured else None, tested


def timed_scores(explainer: Explainer, episodes: list[Episode]) -> tuple[list[np.ndarray], float]:
    """The importance of every step, and the seconds that an episode took."""
    start = time.perf_counter()
    return [explainer.score(episode) for episode in episodes], (time.perf_counter() - start) / len(episodes)


def _mask_figures(
    manager: RolloutManager, explainers: dict[str, Explainer], episodes: int
) -> dict[str, dict[str, float]]:
    """Those of the fit, unless it tested fewer episodes than can be played now."""
    masks = {name: explainer for name, explainer in explainers.items() if isinstance(explainer, StateMask)}
    figures = {}
    each = manager.budget.share(phases.MASK_TESTS) / max(len(masks), 1)
    for name, mask in masks.items():
        figures[name] = mask.training.figures
        if figures[name].get("test_episodes", 0) < min(
            episodes, manager.episodes_within(phases.MASK_TEST_ARM.share * each, 0)
        ):
            with manager.budget.steps(each, f"Testing {name}'s return"):
                figures[name] = mask._held_out_figures(manager, episodes)
    return figures


def attack_by_each(
    manager: RolloutManager, explainers: dict[str, Explainer], seeds: list[int], how: Perturbation
) -> dict[str, dict[str, Damage | None]]:
    """The damage by explainer and percent, on as many of the episodes as the budget covers."""
    budget = manager.budget
    arms = len(ATTACK_PERCENTS) * len(explainers)
    baseline = Baseline(
        manager, seeds[: manager.episodes_within(budget.share(phases.COMPARED_ATTACK_TESTS) / (1 + arms), 0)]
    )
    attacks: dict[str, dict[str, Damage | None]] = {
        name: dict.fromkeys(map(str, ATTACK_PERCENTS)) for name in explainers
    }
    if len(baseline.seeds) < _FEWEST_ATTACKED:
        return attacks
    for done, (name, explainer) in enumerate(explainers.items()):
        with budget.equal_part(len(explainers) - done, f"Attacking by {name}"):
            with budget.phase(phases.COMPARED_ATTACK_SCORES):
                attacker = Attacker(manager, explainer, how)
            with budget.steps(
                budget.allowance - 1.1 * len(ATTACK_PERCENTS) * len(baseline.seeds) * manager.typical_length
            ):
                shares = attacker.calibrate([k / 100 for k in ATTACK_PERCENTS], attacker.perturb, len(baseline.seeds))
            for percent, share in zip(ATTACK_PERCENTS, shares, strict=True):
                attacks[name][str(percent)] = attacker.test(baseline, share, attacker.perturb)
    return attacks


def _total_drops(attacks: dict[str, Damage | None]) -> np.ndarray:
    """By episode, summed over the ratios."""
    drops = [damage.drops if damage else np.zeros(0) for damage in attacks.values()]
    return np.sum([own[: min(map(len, drops))] for own in drops], axis=0)
