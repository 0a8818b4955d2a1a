"""Measures the steps of given episodes directly, most often where their ranking is still in doubt."""

from collections.abc import Sequence

import numpy as np

from whyrl._core.importance.tally import Tally, can_tally
from whyrl._core.records import EffectSettings, Episode
from whyrl._core.rollout.budget import OutOfBudget
from whyrl._core.rollout.effects import Effects, affordable_samples, arms_per_sample
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.rollout.shortcut import Shortened
from whyrl._core.stats import discounted

_MOST_POINTS = 10_000
_SHARES = (0.4, 0.5, 0.6, 1.0)  # Of what each round finds left.
_FEWEST_ROLLOUTS, _MOST_ROLLOUTS = 4, 64  # That a round gives a step. The most doubles with each round.
_TOP_PER_BOTTOM = 3  # As among the moments.
_PRIOR_SAMPLES = 4
_GROUPS = 4
_MOST_POOLED, _STANDARD_ERRORS = 20_000, 4


def survey(
    manager: RolloutManager, episodes: Sequence[Episode], priors: list[np.ndarray], settings: EffectSettings
) -> list[np.ndarray]:
    """Each step's effect: its own rollouts and the network's `priors`, weighted by how far each can be trusted."""
    stride = -(-sum(episode.length for episode in episodes) // min(_MOST_POINTS, manager.world.most_states))
    steps = [range(0, episode.length, stride) for episode in episodes]
    try:
        snapshots = [
            snapshot for episode, at in zip(episodes, steps, strict=True) for snapshot in manager.revisit(episode, at)
        ]
    except OutOfBudget:
        return priors
    owners = np.repeat(np.arange(len(episodes)), list(map(len, steps)))
    prior = np.concatenate([scores[::stride] for scores in priors])
    tally = Tally() if can_tally(manager.task, settings) else None
    certain = arms_per_sample(manager) == 1 and not tally and not isinstance(settings, Shortened)
    mirrored = certain and manager.task.actions.continuous
    effects, each = Effects(manager, snapshots, settings, "survey", watch=tally, mirrored=mirrored), 1 + mirrored
    if certain:
        ahead = (episode.rewards[step:] for episode, at in zip(episodes, steps, strict=True) for step in at)
        effects.recall([discounted(rewards[: settings.horizon], settings.gamma) for rewards in ahead])
    mean, doubt = prior, np.abs(prior)
    for round_, share in enumerate(_SHARES):
        if round_ == 1 and tally and tally.recurs:
            mean = _pooled(manager, effects, tally, prior, settings)
            break
        with manager.budget.stage(share):
            affordable = affordable_samples(manager, settings.horizon) / _FEWEST_ROLLOUTS
            count = int(min(len(snapshots) / 2**round_ + len(episodes), len(snapshots), affordable))
            chosen = _contenders(mean, doubt, owners, count) if round_ else _spread(len(snapshots), count)
            repeats = np.zeros(len(snapshots), int)
            repeats[chosen] = max(2, effects.affordable_repeats(_MOST_ROLLOUTS * 2**round_ // each, chosen))
            effects.measure(repeats)
        expected = prior + from_neighbours(effects.mean - prior, effects.count > 0, owners)
        mean, doubt = posterior(expected, effects.mean, effects.squared_deviations, effects.count)
    surveyed = [scores.copy() for scores in priors]
    for owner, scores in enumerate(surveyed):
        scores[::stride] = mean[owners == owner]
    return surveyed


def _pooled(
    manager: RolloutManager, effects: Effects, tally: Tally, prior: np.ndarray, settings: EffectSettings
) -> np.ndarray:
    """Spends the rest on each position by its noise. The tally counts only where a step's own mean bears it out."""
    _, positions = np.unique(
        tally.number(np.concatenate([p.observation for p in effects.snapshots])), return_inverse=True
    )
    spread = np.sqrt(effects.squared_deviations / np.maximum(effects.count, 1))
    copies = np.bincount(positions)[positions]
    weights = (np.bincount(positions, spread)[positions] / copies + (spread.mean() or 1)) / np.sqrt(copies)
    samples = min(affordable_samples(manager, settings.horizon), _MOST_POOLED * len(weights))
    effects.measure(np.ceil(samples * weights / weights.sum()).astype(int))
    pooled = tally.effects(effects.snapshots, settings)
    own, _ = posterior(prior, effects.mean, effects.squared_deviations, effects.count)
    # An opponent that remembers, or a rule such as a threefold repetition, makes equal positions differ.
    noise = np.sqrt(effects.variance + (effects.largest_difference / np.maximum(effects.count, 1)) ** 2)
    return np.where(np.abs(pooled - effects.mean) <= _STANDARD_ERRORS * noise, pooled, own)


def _spread(steps: int, count: int) -> np.ndarray:
    """Evenly, since the steps that the network overlooks are the ones to find."""
    return ((np.arange(count) + 0.5) * steps / max(count, 1)).astype(int)


def _contenders(mean: np.ndarray, doubt: np.ndarray, owners: np.ndarray, count: int) -> np.ndarray:
    """The steps of each episode that may yet turn out to have the highest effect, or the lowest."""
    top, bottom = (
        np.argsort(np.lexsort((sign * mean - 2 * doubt, owners))) - np.searchsorted(owners, owners) for sign in (-1, 1)
    )
    return np.argsort(np.minimum(top, _TOP_PER_BOTTOM * bottom), kind="stable")[:count]


def from_neighbours(misses: np.ndarray, measured: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """Each step's miss, guessed from the nearest other measured steps, as far as such guesses prove right."""
    guesses = np.zeros(len(misses))
    for steps in np.split(np.arange(len(misses)), np.flatnonzero(np.diff(owners)) + 1):
        if len(known := steps[measured[steps]]) > 2:
            guesses[steps] = np.interp(steps, known, misses[known])
            for half in (0, 1):
                guesses[known[half::2]] = np.interp(known[half::2], known[1 - half :: 2], misses[known[1 - half :: 2]])
    spread = guesses[measured] @ guesses[measured]
    return guesses * np.clip(guesses[measured] @ misses[measured] / (spread or 1), 0, 1)


def posterior(
    prior: np.ndarray, mean: np.ndarray, squared_deviations: np.ndarray, count: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Empirical Bayes: the mean and the standard deviation of each effect.

    How wrong the network is, and how noisy a rollout, are estimated among steps of similar predicted size.
    """
    estimate, doubt = prior.copy(), np.abs(prior)
    for group in np.array_split(np.argsort(np.abs(prior), kind="stable"), _GROUPS):
        if not len(measured := group[count[group] > 1]):
            continue
        n, miss = count[measured], mean[measured] - prior[measured]
        typical_noise = squared_deviations[measured].sum() / (n - 1).sum()
        noise = (squared_deviations[measured] + _PRIOR_SAMPLES * typical_noise) / (n - 1 + _PRIOR_SAMPLES) / n
        network_error = max(np.average(miss**2 - noise, weights=n), 0.1 * noise.mean())
        # A step far from its prediction is evidence that the network cannot see what matters there.
        error = np.maximum(network_error, miss**2 - 4 * noise)
        trust = np.divide(error, error + noise, out=np.ones(len(n)), where=noise > 0)
        estimate[measured] += trust * miss
        doubt[group] = np.sqrt(network_error)
        doubt[measured] = np.sqrt(trust * noise)
    return estimate, doubt
