"""Where, in a failed episode, the agent's own expected return collapsed."""

import numpy as np

from whyrl._core.records import Collapse, EffectSettings, Episode, Outlook
from whyrl._core.rollout.effects import affordable_samples, arms_per_sample
from whyrl._core.rollout.runner import OutOfBudget, Runner
from whyrl._core.seeds import derive
from whyrl._core.stats import discounted

_POINTS = 40
_REPEATS = (4, 128)
_STANDARD_ERRORS = 3  # The largest of many drops is being tested.


def outlook(runner: Runner, episode: Episode, settings: EffectSettings) -> Outlook | None:
    """None if the allowance is too small."""
    by_chance = arms_per_sample(runner) == 2
    rollouts = 0.8 * affordable_samples(runner, settings.horizon) * arms_per_sample(runner)
    count = int(min(episode.length, _POINTS, rollouts / (_REPEATS[0] if by_chance else 1)))
    if count < min(episode.length, 5):
        return None
    steps = np.unique(np.linspace(0, episode.length - 1, count).round().astype(int))
    repeats = int(np.clip(rollouts / count, *_REPEATS)) if by_chance else 1
    picks = np.repeat(np.arange(len(steps)), repeats)
    keys = derive(runner.seed, "outlook", episode.seed, steps[picks], np.arange(len(picks)) % repeats)
    try:
        points = runner.revisit(episode, steps.tolist())
    except OutOfBudget:
        return None
    returns = runner.branch_returns(points, picks, keys, None, settings.horizon, settings.gamma).reshape(-1, repeats)
    if np.isnan(returns).any():
        return None
    values, variances = returns.mean(axis=1), returns.var(axis=1) / max(repeats - 1, 1)
    if variances.max() > 1e-9 * np.abs(values).max() ** 2:
        return Outlook(steps, values, worst_luck(episode, steps, values, variances, settings.gamma))
    return Outlook(steps, values, lasting_fall(steps, values) if episode.terminated else None)


def worst_luck(
    episode: Episode, steps: np.ndarray, values: np.ndarray, variances: np.ndarray, gamma: float
) -> Collapse | None:
    """The stretch that fell furthest short of what was expected at its start. Rewards collected on the way count."""
    ends, later, later_variances = (
        np.append(steps[1:], episode.length),
        np.append(values[1:], 0),
        np.append(variances[1:], 0),
    )
    collected = np.array([discounted(episode.rewards[a:b], gamma) for a, b in zip(steps, ends, strict=True)])
    after = collected + gamma ** (ends - steps) * later
    i = int(np.argmax(values - after))
    if values[i] - after[i] <= _STANDARD_ERRORS * np.sqrt(variances[i] + later_variances[i]):
        return None
    return Collapse(int(steps[i]), int(ends[i]), float(values[i]), float(after[i]))


def lasting_fall(steps: np.ndarray, values: np.ndarray) -> Collapse | None:
    """Without chance nothing is a surprise: this is the slide from the last high to below half way down."""
    high, low = values.max(), values.min()
    top = np.flatnonzero(values >= high - 0.1 * (high - low))[-1]
    below = top + np.flatnonzero(values[top:] < (high + low) / 2)
    if not len(below):
        return None
    return Collapse(int(steps[top]), int(steps[below[0]]), float(values[top]), float(values[below[0]]))
