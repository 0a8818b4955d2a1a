"""Measures the effect at randomly chosen steps: what the moments must beat."""

from collections.abc import Sequence

import numpy as np

from whyrl._core.judge.moments import FEWEST_ROLLOUTS, Moments, with_room
from whyrl._core.records import EffectSettings
from whyrl._core.rollout.effects import Effects
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.rollout.revisited import Revisited
from whyrl._core.schedule import phases
from whyrl._core.schedule.scheduler import Goal, allocate
from whyrl._core.seeds import generator
from whyrl._core.stats import Means

_FEWEST_STEPS = 8  # Of an episode.
MOST_RANDOM_STEPS = 64
_MOST_ROLLOUTS = 128
_NOISE_SHARE = 0.25  # Of a moment's effect: what is left of a random step's noise.


class RandomSteps(Goal):
    title = "Measuring random steps"
    weight = phases.CONTROLS

    def __init__(self, manager: RolloutManager, settings: EffectSettings, moments: Moments) -> None:
        self.effects = Effects(manager, [], settings, "controls")
        self._seed = manager.seed
        self._span = settings.span
        self._moments = moments
        self._states: dict[Revisited, np.ndarray] = {}

    def follow(self, episodes: Sequence[Revisited]) -> None:
        for dropped in self._states.keys() - set(episodes):
            self.effects.forget(self._states[dropped])
        self._states = {own: self._states[own] if own in self._states else self._add(own) for own in episodes}

    def uncertainty(self) -> float:
        return float(bool(self._states) and (self.effects.count[self._table()] < self._repeats()).any())

    def advance(self, steps: float) -> None:
        """More steps tell more than more rollouts at each, once a step's noise is small beside the moments' effects."""
        table = self._table()
        costs = self.effects.costs()
        samples = self.effects.count[table].sum() + steps / costs[table].mean()
        wanted = self._repeats()
        used = int(np.clip(np.ceil(samples / table.shape[1] / wanted), _FEWEST_STEPS, MOST_RANDOM_STEPS))
        while used < MOST_RANDOM_STEPS and (self.effects.count[table[:used]] >= wanted).all():
            used += 1
        states = table[:used].ravel()
        repeats = np.zeros(len(costs), int)
        repeats[states] = allocate(steps, self.effects.count[states], costs[states], most=wanted)
        self.effects.sample(repeats)

    def measured(self, episode: Revisited) -> Means:
        """The effects at its random steps. One that has only begun to be measured would add nothing but noise."""
        means = self.effects.estimates
        states = self._states[episode]
        count = means.count[states]
        return means[states[(count > 0) & (2 * count >= count.max())]]

    def _add(self, episode: Revisited) -> np.ndarray:
        # With replacement, so that even the shortest episode has enough of them to compare with.
        eligible = with_room(episode.grid, self._span, episode.episode.length)
        steps = generator(self._seed, "controls", episode.episode.seed).choice(eligible, MOST_RANDOM_STEPS)
        return self.effects.add([episode.snapshots[step] for step in steps])

    def _table(self) -> np.ndarray:
        """`[draws, episodes]`."""
        return np.column_stack(list(self._states.values()))

    def _repeats(self) -> int:
        means = self._moments.effects.estimates
        known = means.count >= FEWEST_ROLLOUTS
        if not known.any():
            return FEWEST_ROLLOUTS
        noise = means.squared_deviations.sum() / means.count.sum()
        size = np.average(means.mean[known] ** 2, weights=means.count[known]) or 1
        return int(np.clip(noise / size / _NOISE_SHARE**2, FEWEST_ROLLOUTS, _MOST_ROLLOUTS))
