"""Where, in a failed episode, the agent's own expected return collapsed."""

import itertools
from collections.abc import Sequence

import numpy as np

from whyrl._core.records import Collapse, EffectSettings, Episode, ValueTrace
from whyrl._core.rollout.comparison import Arm, Comparison
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.rollout.revisited import Revisited
from whyrl._core.rollout.worker import Measure
from whyrl._core.schedule import phases
from whyrl._core.schedule.scheduler import Goal, allocate, coarse_to_fine
from whyrl._core.stats import discounted

_FEWEST_STEPS = 5
MOST_TRACED_STEPS = 40
_FEWEST_REPEATS = 4
_MOST_REPEATS = 128
_LAST_STEP_WEIGHT = 8  # The outcome after it is known exactly, and a failure is most often decided there.
_STANDARD_ERRORS = 3  # The largest of many drops is being tested.
_NOTABLE = 0.2  # Of the expected return.


def traced_steps(episode: Episode) -> list[int]:
    return np.unique(np.linspace(0, episode.length - 1, MOST_TRACED_STEPS).round().astype(int)).tolist()


class ValueTraces(Goal):
    title = "Tracing the expected return"
    weight = phases.VALUE_TRACE

    def __init__(self, manager: RolloutManager, settings: EffectSettings) -> None:
        self._settings = settings
        self._fewest, self._most = (_FEWEST_REPEATS, _MOST_REPEATS) if manager.is_stochastic else (1, 1)
        measure = Measure(settings.horizon, settings.gamma)
        self._rollouts = Comparison(manager, [], [Arm(recorded=self._most)], measure, "value trace")
        self._states: dict[Revisited, np.ndarray] = {}

    def follow(self, episodes: Sequence[Revisited]) -> None:
        for dropped in self._states.keys() - set(episodes):
            self._rollouts.forget(self._states[dropped])
        self._states = {own: self._states[own] if own in self._states else self._add(own) for own in episodes}

    def uncertainty(self) -> float:
        return float(any((self._rollouts.count[states] < self._most).any() for states in self._states.values()))

    def advance(self, steps: float) -> None:
        """A coarse trace of every episode comes first, then a finer one, and then more rollouts at each step."""
        places = np.concatenate([np.append(coarse_to_fine(len(own) - 1), -1) for own in self._states.values()])
        states = np.concatenate(list(self._states.values()))[np.argsort(places, kind="stable")]
        count = self._rollouts.count
        costs = self._rollouts.costs()
        repeats = np.zeros(len(count), int)
        if len(short := states[count[states] < self._fewest]):
            short = short[: 1 + np.searchsorted(np.cumsum(self._fewest * costs[short]), steps)]
            repeats[short] = self._fewest - count[short]
        else:
            is_last = np.isin(states, [own[-1] for own in self._states.values()])
            weights = np.where(is_last, _LAST_STEP_WEIGHT, 1.0)
            repeats[states] = allocate(steps, count[states], costs[states], weights, self._most)
        self._rollouts.sample(repeats)

    def trace(self, revisited: Revisited) -> ValueTrace | None:
        """None if it is not followed, or too few of its steps were reached."""
        states = self._states.get(revisited, np.zeros(0, int))
        states = states[self._rollouts.count[states] >= self._fewest]
        episode = revisited.episode
        if len(states) < min(episode.length, _FEWEST_STEPS):
            return None
        settings = self._settings
        steps = np.array([self._rollouts.snapshots[state].step for state in states])
        rewards = [[rollout.trajectory.rewards for rollout in self._rollouts.recorded[state]] for state in states]
        values, variances = np.array([_expected(own, settings.horizon, settings.gamma) for own in rewards]).T
        if variances.max() > 1e-9 * np.abs(values).max() ** 2:
            return ValueTrace(steps, values, _worst_luck(episode, steps, rewards, settings))
        return ValueTrace(steps, values, lasting_fall(steps, values) if episode.terminated else None)

    def _add(self, episode: Revisited) -> np.ndarray:
        return self._rollouts.add([episode.snapshots[step] for step in traced_steps(episode.episode)])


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
    gamma = settings.gamma
    horizon = settings.horizon
    falls = []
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
    """Without randomness nothing is a surprise: this is the slide from the last high to below half way down."""
    high = values.max()
    low = values.min()
    top = np.flatnonzero(values >= high - 0.1 * (high - low))[-1]
    below = top + np.flatnonzero(values[top:] < (high + low) / 2)
    if not len(below):
        return None
    return Collapse(int(steps[top]), int(steps[below[0]]), float(values[top]), float(values[below[0]]))
