"""Picks an episode's moments from both ends of its importance, and measures them again on new rollouts."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from whyrl._core.importance.survey import Scores
from whyrl._core.records import EffectSettings, Future, Moment
from whyrl._core.rollout.comparison import Rollout
from whyrl._core.rollout.effects import Effects, effect_of
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.rollout.revisited import Revisited
from whyrl._core.schedule import phases
from whyrl._core.schedule.scheduler import Goal, allocate, uncertainty_of
from whyrl._core.seeds import generator
from whyrl._core.stats import Means, mean_interval, telling

TOP_MOMENTS = 3
BOTTOM_MOMENTS = 2
FEWEST_ROLLOUTS = 4  # For an interval.
# With few steps, a few moments are measured rather than all of them too thinly. Each episode's highest and lowest
# come first, and a further one is taken up only if all can have the larger number of rollouts.
_ROLLOUTS_TO_ADMIT = 8
_ROLLOUTS_TO_ADMIT_FURTHER = 64
_ROLLOUTS_TO_STOP = 32  # Before a narrow interval is believed.
_MOST_ROLLOUTS = 4096
_NOTABLE_MISTAKE = 0.1  # Of the episode's largest importance.
_EXAMPLES = 64
# A moment gives way only to a step that beats it by this much, since its rollouts would be wasted.
_LEAD_IN_DOUBTS = 1.0
_LEAD_IN_SIZE = 0.1


class Pick(NamedTuple):
    step: int
    tail: Literal["top", "bottom"]


def with_room(steps: np.ndarray, span: int, length: int) -> np.ndarray:
    """Those from which the whole span is played before the episode ends, or all if there are none."""
    return steps[fits] if (fits := steps <= length - span).any() else steps


def pick_moments(
    importance: np.ndarray, span: int, in_reward_units: bool, seed: int, among: np.ndarray | None = None
) -> list[Pick]:
    """Peaks that lie apart. Where the scale has no zero, the lowest step is the one candidate for a mistake.

    Ties go at random, by the episode's `seed`, or a flat score would get the credit for the first steps.
    """
    length = len(importance)
    apart = max(span, -(-length // 40))
    free = np.isin(np.arange(length), with_room(np.arange(length) if among is None else among, span, length))
    ties = generator("ties", seed).random(length)
    picks: list[Pick] = []

    def take(tail: Literal["top", "bottom"], order: np.ndarray, count: int) -> None:
        while count and len(order := order[free[order]]):
            step = int(order[0])
            picks.append(Pick(step, tail))
            free[max(0, step - apart + 1) : step + apart] = False
            count -= 1

    ascending = np.lexsort((ties, importance))
    if in_reward_units:
        take("bottom", ascending[importance[ascending] < -_NOTABLE_MISTAKE * np.abs(importance).max()], BOTTOM_MOMENTS)
    if not free.any():  # A short episode that is all mistakes.
        return picks
    take("top", np.lexsort((ties, -importance)), min(TOP_MOMENTS, -(-length // 5)))
    if not in_reward_units:
        take("bottom", ascending, 1)
    return sorted(picks, key=lambda pick: pick.tail != "top")


@dataclass
class Confirmed:
    """One episode's moments, each with a rollout to show, and the effects at randomly chosen steps."""

    moments: list[Moment]
    examples: list[Rollout | None]
    controls: Means | None
    surprise: float = 0.0  # How far off an outcome could lie that no rollout has shown.

    def mistakes_first(self) -> "Confirmed":
        """The proven ones by size, and then those that only lean that way."""

        def rank(i: int) -> tuple[bool, float]:
            return self.moments[i].kind != "harmful", min(self.moments[i].effect or 0, 0)

        order = sorted(range(len(self.moments)), key=rank)
        return replace(self, moments=[self.moments[i] for i in order], examples=[self.examples[i] for i in order])


def unchecked(picks: list[Pick], span: int, length: int) -> Confirmed:
    moments = [Moment(step, min(span, length - step), None, None, None, "unchecked", tail, 0) for step, tail in picks]
    return Confirmed(moments, [None] * len(picks), None)


class Moments(Goal):
    """These rollouts never take part in choosing a moment, so its interval is free of the winner's curse."""

    title = "Checking the top moments"
    weight = phases.MOMENTS

    def __init__(self, manager: RolloutManager, settings: EffectSettings, in_reward_units: bool) -> None:
        by_part = manager.world.parts.tells_more
        self.effects = Effects(manager, [], settings, "moments", _EXAMPLES, by_part, reported=True)
        self._span = settings.span
        self._in_reward_units = in_reward_units
        self._scores: dict[Revisited, Scores] = {}
        self._states: dict[tuple[Revisited, int], int] = {}
        self._wanted: dict[Revisited, list[Pick]] = {}
        self._shown: dict[Revisited, list[Pick]] = {}  # They stand until the wanted ones have caught up.

    def follow(self, scores: Mapping[Revisited, Scores]) -> None:
        """The episodes to explain from now on, with their importance as it stands."""
        self._scores = dict(scores)
        self._wanted = {episode: self._pick(episode, own) for episode, own in scores.items()}
        self._shown = {episode: self._shown.get(episode, []) for episode in scores}
        dropped = [place for place in self._states if place[0] not in scores]
        self.effects.forget([self._states.pop(place) for place in dropped])
        new = [(e, step) for e, picks in self._wanted.items() for step, _ in picks if (e, step) not in self._states]
        states = self.effects.add([episode.snapshots[step] for episode, step in new])
        self._states.update(zip(new, states.tolist(), strict=True))
        self._catch_up()

    def uncertainty(self) -> float:
        return float(self._uncertainties(self._queue()[0]).max(initial=0))

    def advance(self, steps: float) -> None:
        states, leading = self._queue()
        costs = self.effects.costs()
        count = self.effects.count
        affordable = count[states].sum() + steps / costs[states].mean()
        admitted = int(max(min(leading, affordable / _ROLLOUTS_TO_ADMIT), affordable / _ROLLOUTS_TO_ADMIT_FURTHER))
        is_open = self._uncertainties(states) > 0
        states = states[is_open][: max(1, int(is_open[:admitted].sum()))]
        spreads = self.effects.estimates.spreads(self.surprise)[states]
        # A new moment's spread is unknown, and it should neither starve nor take all.
        known = count[states] >= _ROLLOUTS_TO_ADMIT
        spreads = np.where(known, spreads, spreads[known].max() if known.any() else 1.0)
        repeats = np.zeros(len(count), int)
        repeats[states] = allocate(steps, count[states], costs[states], spreads, _MOST_ROLLOUTS)
        try:
            self.effects.sample(repeats)
        finally:
            self._catch_up()

    @property
    def surprise(self) -> float:
        """How far off an outcome could lie that has not been sampled yet."""
        largest_return = float(np.abs(self.effects.returns[..., 0]).max(initial=0))  # A mean would hide a rare reward.
        return self.effects.largest_difference or largest_return or 1.0

    def claims(self) -> dict[tuple[Revisited, int], float]:
        """The effect of each moment whose interval excludes zero at present."""
        means = self.effects.estimates
        effects = means.mean * (np.abs(means.mean) > means.half_widths(self.surprise))
        places = [(episode, pick.step) for episode, picks in self._shown.items() for pick in picks]
        return {place: effect for place in places if (effect := float(effects[self._states[place]]))}

    def confirmed(self, episode: Revisited, surprise: float) -> Confirmed:
        importance = self._scores[episode].importance
        picks = sorted(
            self._shown[episode], key=lambda pick: (pick.tail != "top", -_sign(pick) * importance[pick.step])
        )
        counts = self.effects.count[[self._states[episode, pick.step] for pick in picks]]
        picks = [pick for pick, count in zip(picks, counts, strict=True) if count >= FEWEST_ROLLOUTS] or picks
        result = unchecked(picks, self._span, episode.episode.length)
        for i, pick in enumerate(picks):
            state = self._states[episode, pick.step]
            samples = effect_of(self.effects.of_state(state))[:, 0]
            if len(samples) >= FEWEST_ROLLOUTS:
                recorded = self.effects.recorded[state]
                differences = np.array([effect_of(rollout.returns)[0] for rollout in recorded])
                example = result.examples[i] = recorded[telling(differences, samples.mean())]
                moment = _moment(pick, result.moments[i].span, samples, surprise, example)
                result.moments[i] = replace(moment, **self.effects.by_part(state))
        return result

    def _pick(self, episode: Revisited, scores: Scores) -> list[Pick]:
        if scores is self._scores.get(episode) and not scores.doubt.any() and episode in self._wanted:
            return self._wanted[episode]
        importance = scores.importance.copy()
        for pick in self._wanted.get(episode, []):
            lead = _LEAD_IN_DOUBTS * scores.doubt[pick.step] + _LEAD_IN_SIZE * abs(importance[pick.step])
            importance[pick.step] += _sign(pick) * lead
        saved = np.array(list(episode.snapshots))
        return pick_moments(importance, self._span, self._in_reward_units, episode.episode.seed, saved)

    def _queue(self) -> tuple[np.ndarray, int]:
        """The wanted moments' states, the most extreme first, and how many of them lead their episode's tail."""
        places = [(episode, pick) for episode, picks in self._wanted.items() for pick in picks]
        sizes = np.array([self._scores[episode].importance[pick.step] for episode, pick in places])
        tails = [(episode, pick.tail) for episode, pick in places]
        follows = np.array([tail == earlier for earlier, tail in itertools.pairwise([None, *tails])], bool)
        order = np.lexsort((-(np.abs(sizes) if self._in_reward_units else sizes), follows))
        states = np.array([self._states[episode, pick.step] for episode, pick in places], int)
        return states[order], int((~follows).sum())

    def _uncertainties(self, states: np.ndarray) -> np.ndarray:
        means = self.effects.estimates
        count = means.count[states]
        scale = np.abs(means.mean[states][count >= _ROLLOUTS_TO_STOP]).max(initial=0) or self.surprise
        widths = means.half_widths(self.surprise)[states]
        open_ = np.where(count < _ROLLOUTS_TO_STOP, 1.0, [uncertainty_of(width, scale) for width in widths])
        return np.where(count < _MOST_ROLLOUTS, open_, 0.0)

    def _catch_up(self) -> None:
        for episode, wanted in self._wanted.items():
            new, old = (
                self.effects.count[[self._states[episode, pick.step] for pick in picks]]
                for picks in (wanted, self._shown[episode])
            )
            if not len(old) or (2 * new[0] >= old[0] and 2 * new.sum() >= old.sum()):
                self._shown[episode] = wanted


def _sign(pick: Pick) -> int:
    return 1 if pick.tail == "top" else -1


def _moment(pick: Pick, span: int, samples: np.ndarray, surprise: float, example: Rollout) -> Moment:
    effect = mean_interval(samples, surprise)
    kind: Literal["helpful", "harmful", "unclear"] = (
        "helpful" if effect.low > 0 else "harmful" if effect.high < 0 else "unclear"
    )
    difference = float(effect_of(example.returns)[0])
    as_far = samples >= difference if effect.mean >= 0 else samples <= difference
    future = Future(difference, float(as_far.mean()), example.trajectory.terminated, example.trajectory.rewards)
    return Moment(pick.step, span, effect.mean, effect.low, effect.high, kind, pick.tail, len(samples), future)
