"""Where, in a failed episode, the agent's own expected return collapsed."""

import itertools

import numpy as np

from whyrl._core.records import Collapse, EffectSettings, Episode, ValueTrace
from whyrl._core.rollout.budget import OutOfBudget
from whyrl._core.rollout.effects import affordable_samples, arms_per_sample
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.seeds import derive
from whyrl._core.stats import discounted

_POINTS = 40
_REPEATS = (4, 128)
_STANDARD_ERRORS = 3  # The largest of many drops is being tested.
_NOTABLE = 0.2  # Of the expected return.


def value_trace(manager: RolloutManager, episode: Episode, settings: EffectSettings) -> ValueTrace | None:
    """None if the allowance is too small."""
    by_chance = arms_per_sample(manager) == 2
    rollouts = 0.8 * affordable_samples(manager, settings.horizon) * arms_per_sample(manager)
    count = int(min(episode.length, _POINTS, rollouts / (_REPEATS[0] if by_chance else 1)))
    if count < min(episode.length, 5):
        return None
    steps = np.unique(np.linspace(0, episode.length - 1, count).round().astype(int))
    repeats = int(np.clip(rollouts / count, *_REPEATS)) if by_chance else 1
    picks = np.repeat(np.arange(len(steps)), repeats)
    keys = derive(manager.seed, "outlook", episode.seed, steps[picks], np.arange(len(picks)) % repeats)
    try:
        snapshots = manager.revisit(episode, steps.tolist())
        played = manager.branch(snapshots, picks, keys, None, settings.horizon, settings.gamma, True).trajectories
    except OutOfBudget:
        return None
    rewards = [[rollout.rewards for rollout in played[i : i + repeats]] for i in range(0, len(played), repeats)]
    values, variances = np.array([_expected(own, settings.horizon, settings.gamma) for own in rewards]).T
    if variances.max() > 1e-9 * np.abs(values).max() ** 2:
        return ValueTrace(steps, values, _worst_luck(episode, steps, rewards, settings))
    return ValueTrace(steps, values, lasting_fall(steps, values) if episode.terminated else None)


def _expected(rollouts: list[np.ndarray], horizon: int, gamma: float) -> tuple[float, float]:
    """The mean return, and its variance."""
    returns = [discounted(rewards[:horizon], gamma) for rewards in rollouts]
    return float(np.mean(returns)), float(np.var(returns) / max(len(returns) - 1, 1))


def _worst_luck(
    episode: Episode, steps: np.ndarray, rewards: list[list[np.ndarray]], settings: EffectSettings
) -> Collapse | None:
    """The stretch that fell furthest short of what was expected at its start.

    Both figures cover the same steps: after the stretch, the rewards collected in it and the rest of that horizon.
    """
    gamma, horizon, falls = settings.gamma, settings.horizon, []
    for i, (step, until) in enumerate(itertools.pairwise([*steps.tolist(), episode.length])):
        before, variance = _expected(rewards[i], horizon, gamma)
        later, later_variance = (
            _expected(rewards[i + 1], max(0, horizon - (until - step)), gamma) if until < episode.length else (0, 0)
        )
        after = discounted(episode.rewards[step:until][:horizon], gamma) + gamma ** (until - step) * later
        notable = max(_STANDARD_ERRORS * np.sqrt(variance + later_variance), _NOTABLE * abs(before))
        falls += [Collapse(step, until, before, after)] if before - after > notable else []
    return max(falls, key=lambda fall: fall.before - fall.after, default=None)


def lasting_fall(steps: np.ndarray, values: np.ndarray) -> Collapse | None:
    """Without chance nothing is a surprise: this is the slide from the last high to below half way down."""
    high, low = values.max(), values.min()
    top = np.flatnonzero(values >= high - 0.1 * (high - low))[-1]
    below = top + np.flatnonzero(values[top:] < (high + low) / 2)
    if not len(below):
        return None
    return Collapse(int(steps[top]), int(steps[below[0]]), float(values[top]), float(values[below[0]]))
