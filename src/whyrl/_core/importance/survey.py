"""Measures the steps of the reported episodes directly, most often where their ranking is still in doubt."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from whyrl._core.importance.smoothing import Neighbours, posterior
from whyrl._core.importance.tally import Tally, can_tally
from whyrl._core.layout import distinct
from whyrl._core.records import EffectSettings
from whyrl._core.rollout.effects import Effects
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.rollout.revisited import Revisited
from whyrl._core.rollout.shortcut import Shortened, shortened
from whyrl._core.schedule import phases
from whyrl._core.schedule.scheduler import Goal, allocate, coarse_to_fine, uncertainty_of
from whyrl._core.stats import Means, discounted

_BREADTH = 0.5  # Of each batch, spread evenly, since a step that looks harmless so far may still decide an episode.
_FEWEST_SAMPLES = 16  # At every step, before the ranking can count as clear.
_MOST_SAMPLES = 20_000
_LEADERS = 5  # So many of an episode's contenders get about the same number of samples.
_TOP_PER_BOTTOM = 2
_MOST_FEATURES = 1024  # Of an observation whose distance from another is taken to mean something.
_STANDARD_ERRORS = 4


class Scores(NamedTuple):
    """Of one episode's steps."""

    importance: np.ndarray
    doubt: np.ndarray  # Its standard deviation.


class Survey(Goal):
    title = "Measuring the episodes' steps"
    weight = phases.SURVEY

    def __init__(self, manager: RolloutManager, settings: EffectSettings, own_episodes: bool = True) -> None:
        """Only the rewards of `own_episodes`, unlike those of a log, tell the agent's return."""
        self._manager = manager
        self._settings = settings = shortened(manager.task, settings)
        self._tally = Tally() if can_tally(manager.task, settings) else None
        is_fixed = not (manager.is_stochastic or self._tally or isinstance(settings, Shortened))
        self._recalls = is_fixed and own_episodes
        mirrored = is_fixed and manager.task.actions.continuous and settings.perturb == "random"
        self.effects = Effects(manager, [], settings, "survey", mirrored=mirrored)
        self.effects.collector = self._tally
        self.lead: tuple[int, int] | None = None  # The seed and the step of a state that is known to matter.
        self._episodes: dict[Revisited, np.ndarray] = {}  # With the states of each one's grid.

    def follow(self, episodes: Sequence[Revisited]) -> None:
        """The episodes to survey from now on."""
        if list(episodes) == list(self._episodes):
            return
        for dropped in [episode for episode in self._episodes if episode not in episodes]:
            self.effects.forget(self._episodes[dropped])
        self._episodes = {own: self._episodes[own] if own in self._episodes else self._add(own) for own in episodes}
        for stale in ("_rows", "_estimate"):
            vars(self).pop(stale, None)

    def scores(self, episode: Revisited) -> Scores | None:
        """None until one of its steps has been measured. Between the steps of its grid, they are interpolated."""
        states = self._episodes.get(episode)
        if states is None or not self.effects.count[states].any():
            return None
        rows = self._rows.owners == list(self._episodes).index(episode)
        mean, doubt = (column[rows] for column in self._estimate)
        steps = np.arange(episode.episode.length)
        prior = np.zeros(len(steps)) if episode.scores is None else episode.scores
        return Scores(
            prior + np.interp(steps, episode.grid, mean - prior[episode.grid]), np.interp(steps, episode.grid, doubt)
        )

    def measured(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The observation, the mean and the count of each step that has samples."""
        means = self._means()
        kept = means.count > 0
        return self._rows.observations[kept], means.mean[kept], means.count[kept]

    @property
    def samples(self) -> int:
        return int(self.effects.count[self._rows.states].sum()) if self._episodes else 0

    def uncertainty(self) -> float:
        if not self._episodes:
            return 0
        count = self.effects.count[self._rows.states]
        if count.min() < _FEWEST_SAMPLES:
            return 1
        mean, doubt = self._estimate
        return uncertainty_of(2 * doubt[count < _MOST_SAMPLES].max(initial=0), np.abs(mean).max())

    def advance(self, steps: float) -> None:
        states = self._rows.states
        costs = self.effects.costs()[states]
        order = self._rows.order
        count = self.effects.count[states]
        repeats = np.zeros(len(self.effects.count), int)
        is_lead = [(own.seed, own.step) == self.lead for own in (self.effects.snapshots[state] for state in states)]
        if len(leads := states[is_lead & (count < _FEWEST_SAMPLES)]):
            repeats[leads] = _FEWEST_SAMPLES
        elif self._pools:
            repeats[states] = allocate(steps, count, costs, self._pooled_spreads(), _MOST_SAMPLES)
        else:
            repeats[states[order]] = allocate(_BREADTH * steps, count[order], costs[order], most=_MOST_SAMPLES)
            if count.any():
                count = count + repeats[states]
                repeats[states] += allocate((1 - _BREADTH) * steps, count, costs, self._contention(), _MOST_SAMPLES)
        vars(self).pop("_estimate", None)
        self.effects.sample(repeats)
        if self._tally and self._tally.is_hopeless:
            self._tally = self.effects.collector = None

    def _add(self, episode: Revisited) -> np.ndarray:
        states = self.effects.add([episode.snapshots[step] for step in episode.grid])
        if self._recalls:
            ahead = (episode.episode.rewards[step : step + self._settings.horizon] for step in episode.grid)
            self.effects.recall(states, [discounted(rewards, self._settings.gamma) for rewards in ahead])
        return states

    @cached_property
    def _rows(self) -> "_Rows":
        return _Rows(self._episodes, self._manager)

    @property
    def _pools(self) -> bool:
        return self._tally is not None and self._tally.recurs

    def _means(self) -> Means:
        means = self.effects.estimates
        states = self._rows.states
        return Means(means.count[states], means.mean[states], means.squared_deviations[states])

    @cached_property
    def _estimate(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the standard deviation of each row's effect."""
        rows = self._rows
        means = self._means()
        mean, doubt = posterior(rows.prior + rows.neighbours.guess(means.mean - rows.prior, means.count), means)
        if not (self._tally and self._pools):
            return mean, doubt
        pooled = self._tally.effects([self.effects.snapshots[state] for state in rows.states], self._settings)
        # An opponent that remembers, or a rule such as a threefold repetition, makes equal positions differ.
        noise = np.sqrt(means.variance + (self.effects.largest_difference / np.maximum(means.count, 1)) ** 2)
        return np.where(np.abs(pooled - means.mean) <= _STANDARD_ERRORS * noise, pooled, mean), doubt

    def _contention(self) -> np.ndarray:
        """Falls with a step's rank among those of its episode that may yet have the highest effect, or the lowest."""
        mean, doubt = self._estimate
        # A step that mattered in another episode may only have been missed in this one.
        count = self.effects.count[self._rows.states]
        elsewhere = self._rows.neighbours.among_twins(count * mean, count)
        doubt = np.maximum(doubt, (np.abs(elsewhere) - np.abs(mean)) / 2)
        owners = self._rows.owners
        firsts = np.searchsorted(owners, owners)
        top, bottom = (np.argsort(np.lexsort((sign * mean - 2 * doubt, owners))) - firsts for sign in (-1, 1))
        bottom = np.where(mean - 2 * doubt < 0, _TOP_PER_BOTTOM * bottom, np.inf)
        return 1 / (_LEADERS + np.minimum(top, bottom))

    def _pooled_spreads(self) -> np.ndarray:
        """Steps in the same position share their samples."""
        means = self._means()
        positions = self._rows.twins
        spread = np.sqrt(means.squared_deviations / np.maximum(means.count, 1))
        copies = np.bincount(positions)[positions]
        return (np.bincount(positions, spread)[positions] / copies + (spread.mean() or 1)) / np.sqrt(copies)


class _Rows:
    """The surveyed steps of all episodes, end to end."""

    def __init__(self, episodes: dict[Revisited, np.ndarray], manager: RolloutManager) -> None:
        layout = manager.task.layout
        self.states = np.concatenate(list(episodes.values()))
        self.owners = np.repeat(np.arange(len(episodes)), [len(own.grid) for own in episodes])
        self.observations = np.concatenate([own.episode.observations[own.grid] for own in episodes])
        self.prior = np.concatenate(
            [np.zeros(len(own.grid)) if own.scores is None else own.scores[own.grid] for own in episodes]
        )
        places = np.concatenate([coarse_to_fine(len(own.grid)) / len(own.grid) for own in episodes])
        self.order = np.argsort(places, kind="stable")
        _, self.twins = distinct(self.observations)
        features = layout.features(self.observations) if layout.feature_count <= _MOST_FEATURES else None
        self.neighbours = Neighbours(self.owners, self.twins, features)
