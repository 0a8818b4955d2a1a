"""What blinding a tenth of the steps costs: where the mask ranks them lowest, and where measured effects do.

This tests a mask's ranking apart from the level that its training chose. No episode here is played anywhere else.

python benchmarks/statemask_level.py [mask] [effects] [GAME...]
"""

from dataclasses import astuple
from functools import partial

import numpy as np
from common import WORDS, measured
from scipy.optimize import brentq
from scipy.special import expit
from statemask_games import CHEAP, SLOW, Case, cases
from statemask_masks import steps_of

from whyrl._core.importance.return_gap import held_out_figures, is_forced, masking
from whyrl._core.perturbation import Perturbation
from whyrl._core.rollout.effects import Effects
from whyrl._core.rollout.manager import running
from whyrl._core.seeds import private_episode_seeds
from whyrl._core.stats import mean_interval

SHARE = 0.11  # A little over a tenth, since the share on new episodes strays from it.
_SEED = 7_000
_TEST_EPISODES = 2_000
_LEVEL_EPISODES = 100
_LEVEL_ROUNDS = 3  # Blinding changes the states that are visited, and with them the share.
_STATES = 600
_CHOOSING_SAMPLES = 16
_MEASURING_SAMPLES = 100


def shift_to_share(manager, mask) -> float:
    """Only the share blinded decides the shift. No return does."""
    how = Perturbation.of(mask._description.settings)
    shift = 0.0
    for round_ in range(_LEVEL_ROUNDS):
        seeds = private_episode_seeds(_SEED, f"level {round_}", _LEVEL_EPISODES)
        episodes = manager.play(seeds, "level", masking(mask._network, how, shift))
        logits = np.concatenate([mask._network.predict(own.observations, [own.length]) for own in episodes])
        forced = np.concatenate([is_forced(own.legal, own.length) for own in episodes])
        if forced.mean() >= SHARE:
            return -np.inf
        shift = brentq(partial(excess_share, logits, forced), -1e4, 1e4)
    return shift


def excess_share(logits: np.ndarray, forced: np.ndarray, shift: float) -> float:
    return np.where(forced, 1, expit(logits + shift)).mean() - SHARE


def by_mask(case: Case, task, mask) -> dict:
    settings = mask._description.settings
    with running(task, _SEED, steps_of(task, case, 100 * _TEST_EPISODES)) as manager:
        intervene = masking(mask._network, Perturbation.of(settings), shift_to_share(manager, mask))
        return held_out_figures(manager, intervene, settings.gamma, _TEST_EPISODES)


def by_effects(case: Case, task, mask) -> dict:
    """The loss in return to first order: the blinded steps of an episode, times their mean effect on new rollouts."""
    settings = mask._description.settings
    episodes = _STATES // 2
    share = _STATES / steps_of(task, case, episodes)
    with running(task, _SEED, steps_of(task, case, 1_000_000)) as manager:
        seeds = private_episode_seeds(_SEED, "effects", episodes)
        played = manager.play(seeds, "effects", save=lambda batch: batch.coin("save") < share, observations=False)
        snapshots = [snapshot for episode in played for snapshot in episode.snapshots]
        choosing = Effects(manager, snapshots, settings, "choose")
        choosing.sample(_CHOOSING_SAMPLES)
        samples = choosing.differences[np.argsort(choosing.states, kind="stable")].reshape(len(snapshots), -1)
        # One standard error above the mean, so that a noisy state does not pass for a cheap one.
        bounds = samples.mean(axis=1) + samples.std(axis=1) / np.sqrt(_CHOOSING_SAMPLES)
        cheapest = np.argsort(bounds, kind="stable")[: round(SHARE * len(snapshots))]
        measuring = Effects(manager, [snapshots[i] for i in cheapest], settings, "measure")
        measuring.sample(_MEASURING_SAMPLES)
    blinded_steps = SHARE * np.mean([episode.length for episode in played])
    losses = measuring.estimates.mean * blinded_steps / settings.span
    return {"loss": astuple(mean_interval(losses)), "states": len(snapshots)}


TESTS = {"mask": by_mask, "effects": by_effects}

if __name__ == "__main__":
    for case in cases(CHEAP + SLOW, [word for word in WORDS if word not in TESTS]):
        for name in [word for word in WORDS if word in TESTS] or TESTS if not case.number else ():
            task = case.load()
            measured(
                "statemask_level", f"{name}/{case}", partial(TESTS[name], case, task, case.fitted(task, "statemask"))
            )
