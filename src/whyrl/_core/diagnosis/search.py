"""Searches backwards from a failure for the last chance, and for the smallest override that reliably takes it."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from whyrl._core.diagnosis.overrides import Hold, candidate_actions, continuations, holds_of, nearby_actions
from whyrl._core.diagnosis.replay import Replay
from whyrl._core.diagnosis.trials import LEAST_GAIN, Trials, Work
from whyrl._core.failure import FailureRule
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.rollout.recording import Snapshot
from whyrl._core.schedule import phases
from whyrl._core.schedule.scheduler import Goal
from whyrl._core.seeds import derive


class _Round(NamedTuple):
    growth: float  # From one distance to the end to the next.
    lengths: tuple[int, ...]
    sought: float  # The gain in the share of successes.
    safe: float  # A step from which the agent succeeds so often is passed over.
    samples: int  # Of the agent alone, to see that.


_ROUNDS = (
    _Round(1.5, (1, 4, 12), sought=0.3, safe=0.75, samples=4),
    _Round(1.25, (1, 2, 6, 24), sought=0.25, safe=0.75, samples=8),
    _Round(1.1, (1, 3, 8, 16), sought=1.5 * LEAST_GAIN, safe=0.85, samples=16),
)
_SAFE_IN_A_ROW = 2  # After so many safe steps, all but the last round turn back: the trouble began later.
_REACTION_DELAYS = (0, 1, 2, 4, 8, 16)
_RELIABLE = 0.8
_AS_RELIABLE = 0.15  # A later or shorter rescue may save so much less.
_EARLIER_TRIES = 4
_ALIKE_STEPS = 3
_PARENTS = 3  # Of a local search: the overrides near a step that gave the highest returns.
_CHILDREN = 4
_LENGTHS = (1, 2, 3, 4, 6, 8, 12, 16, 24)
_REPORTED_SAMPLES = 100
_MOST_SAVED_STEPS = 2000
_ARRAY_STEPS_AT_ONCE = 64  # On arrays, a batch of a few rollouts takes about as long as one of hundreds.
# The uncertainty once a rescue is known, and once only its share and the very last step are open.
_REFINING = 0.3
_POLISHING = 0.1


class RescueSearch(Goal):
    title = "Searching for rescues"
    weight = phases.RESCUE

    def __init__(
        self, manager: RolloutManager, failure: Replay, rule: FailureRule, others: list["RescueSearch"], most: int
    ) -> None:
        """`others` lend their rescues. There may be `most` searches in all, which share the memory for saved states."""
        self.failure = failure
        self.trials: Trials | None = None  # Once the episode's states are saved.
        self.snapshots: dict[int, Snapshot] = {}
        self.is_exhausted = False  # Whether all rounds ended without a rescue.
        self._manager = manager
        self._episode = failure.episode
        self._rule = rule
        self._others = others
        self._most_steps = int(np.clip(manager.world.most_states / most, 2, _MOST_SAVED_STEPS))
        self._uncertainty = 1.0
        self._work = self._search()

    def uncertainty(self) -> float:
        return self._uncertainty

    def advance(self, steps: float) -> None:
        until = self._manager.budget.spent + steps
        for _ in self._work:
            if self._manager.budget.spent >= until:
                return
        self._uncertainty = 0

    @cached_property
    def steps(self) -> np.ndarray:
        """Those with a saved state: all, or in a long episode the last ones and a spread of the rest."""
        length = self._episode.length
        half = length if length <= self._most_steps else self._most_steps // 2
        return np.unique([*np.linspace(0, length - 1, half).astype(int), *range(length - half, length)])

    def backwards(self, growth: float) -> list[int]:
        """Steps at geometric distances from the end, down to the first."""
        length = self._episode.length
        distances = growth ** np.arange(np.ceil(np.log(length) / np.log(growth)) + 1)
        places = np.searchsorted(self.steps, length - distances.round().clip(1, length))
        return np.unique(self.steps[places])[::-1].tolist()

    def chosen(self) -> Hold | None:
        """The latest of the reliable rescues, and there the shortest."""
        if not (self.trials and (rescues := self.trials.rescues)):
            return None
        best = max(map(self.trials.saved, rescues))
        reliable = [hold for hold in rescues if self.trials.saved(hold) >= best - _AS_RELIABLE]
        return max(reliable, key=lambda hold: (hold.step, -hold.length))

    @property
    def last_chance(self) -> int | None:
        return max((hold.step for hold in self.trials.rescues), default=None) if self.trials else None

    def single_actions(self, step: int) -> list[Hold]:
        return self._candidates(step, 0, (1,))

    def try_reactions(self, step: int) -> Work:
        """After a random event just before `step`, a rescue may be open for so few steps that the rounds miss it."""
        assert self.trials
        for later in np.intersect1d(step + np.array(_REACTION_DELAYS), self.steps).tolist():
            if (yield from self.trials.attempt(self._candidates(later, 0, _ROUNDS[0].lengths), _ROUNDS[-1].sought)):
                self.is_exhausted = False
                self._uncertainty = _REFINING
                self._work = self._refine(self.trials)
                return True
        return False

    def _search(self) -> Iterator[None]:
        saved = self._manager.revisit(self._episode, self.steps.tolist())
        self.snapshots = dict(zip(self.steps.tolist(), saved, strict=True))
        self.trials = trials = Trials(self._manager, self._episode, self.snapshots, self._rule)
        yield
        for number in range(len(_ROUNDS)):
            if (yield from self._go_back(trials, number)):
                break
            if not number and self._rule.is_about_return(self._episode):
                yield from trials.seek_gain()
        else:
            self.is_exhausted = True
            return
        yield from self._refine(trials)

    def _refine(self, trials: Trials) -> Iterator[None]:
        self._uncertainty = _REFINING
        yield from self._shorten(trials)
        yield from self._make_reliable(trials)
        yield from self._move_later(trials)
        yield from self._shorten(trials)
        yield from self._try_every_later_step(trials, (1,))
        if trials.is_exact:  # Then it takes only one rollout for each.
            yield from self._try_every_later_step(trials, _LENGTHS)
            yield from self._shorten(trials)
        if self._rule.is_about_return(self._episode):  # At the last chance a rescue only just clears the threshold.
            for step in self.backwards(_ROUNDS[0].growth):
                trials.screened.sample(self._candidates(step, 0, _ROUNDS[0].lengths), 1)
                yield
            yield from trials.seek_gain()
        self._uncertainty = _POLISHING
        while (hold := self.chosen()) and not trials.is_exact and trials.confirmed.count(hold) < _REPORTED_SAMPLES:
            trials.confirmed.sample([hold], min(_REPORTED_SAMPLES, 2 * trials.confirmed.count(hold)))
            yield

    def _go_back(self, trials: Trials, number: int) -> Work:
        round_ = _ROUNDS[number]
        is_last = number == len(_ROUNDS) - 1
        # Under randomness, a better action can fail in the episode as it happened. Only a race shows it then.
        races_all = is_last and self._manager.world.draws and not self._manager.task.actions.continuous
        safe_steps = 0
        for step in self.backwards(1 + 1 / self._episode.length if is_last and trials.is_exact else round_.growth):
            # The first round has tried the late steps, so a borrowed rescue need not wait for them again.
            if (yield from self._borrow(trials, 0 if number else step)):
                return True
            if not trials.is_exact:
                trials.raced.sample([Hold.none(step)], round_.samples)
                yield
                is_safe = trials.raced.successes(Hold.none(step)).mean() >= round_.safe
                safe_steps = safe_steps + 1 if is_safe else 0
                if safe_steps >= _SAFE_IN_A_ROW and not is_last:
                    break
                if is_safe:
                    continue
            holds = self._candidates(step, number, round_.lengths) + self._offspring(trials, step, number)
            if (yield from trials.attempt(holds, round_.sought)):
                return True
            if self._manager.task.settings.whole_moves and (
                yield from self._try_sequences(trials, step, round_.sought)
            ):
                return True
            if races_all and (yield from trials.attempt(self.single_actions(step), round_.sought, screen=False)):
                return True
        return False

    def _try_sequences(self, trials: Trials, step: int, sought: float) -> Work:
        """After the right move, an agent may blunder again. The moves that last longest are corrected further."""
        holds = [hold for hold in trials.screened.tried if hold.step == step and hold.length == 1]
        while holds:
            lost = [hold for hold in holds if not trials.screened.successes(hold)[0]]
            lost.sort(key=lambda hold: -trials.screened.rollout(hold).length)
            holds = [
                longer
                for hold in lost[:_PARENTS]
                for longer in continuations(
                    hold, trials.screened.rollout(hold), self._manager.task.actions, self._key(step)
                )
            ]
            if (yield from trials.attempt(holds, sought)):
                return True
        return False

    def _borrow(self, trials: Trials, earliest: int) -> Work:
        """Failures resemble each other, so another's rescue is tried where this episode looked most like it there."""
        for hold, saved, looked in [own for other in self._others if other is not self for own in other._lent()]:
            best = max(map(trials.saved, trials.rescues), default=-1.0)
            if best >= _RELIABLE or saved < best + _AS_RELIABLE:
                continue
            seen = self.failure.playback.observations[self.steps]
            distances = (((seen - looked) / np.maximum(seen.std(axis=0), 1e-6)) ** 2).sum(axis=1)
            for step in np.sort(self.steps[np.argsort(distances, kind="stable")[:_ALIKE_STEPS]])[::-1].tolist():
                moved = hold._replace(step=step)
                if step >= earliest and (yield from trials.attempt([moved], _ROUNDS[0].sought, best + _AS_RELIABLE)):
                    return True
        return False

    def _lent(self) -> list[tuple[Hold, float, np.ndarray]]:
        """Its rescue, with its share saved and what the agent saw there. Few actions are all tried anyway."""
        seen = self.failure.playback.observations
        if not (self._manager.task.actions.continuous and seen.size and self.trials and (hold := self.chosen())):
            return []
        return [(hold, self.trials.saved(hold), seen[hold.step])]

    def _make_reliable(self, trials: Trials) -> Iterator[None]:
        """At the very last chance a rescue often just works. One near it, or a little earlier, may work every time."""
        first = self.chosen()
        assert first
        yield from self._borrow(trials, 0)
        earlier = [step for step in self.backwards(_ROUNDS[1].growth) if step < first.step]
        for step in [first.step, *earlier[:_EARLIER_TRIES]]:
            best = max(map(trials.saved, trials.rescues))
            if best < _RELIABLE:
                yield from trials.attempt(self._like(first, step), _ROUNDS[0].sought, best + _AS_RELIABLE)

    def _move_later(self, trials: Trials) -> Iterator[None]:
        """Halves the gap between the last chance and the next step that was tried."""
        while True:
            last = max(trials.rescues, key=lambda hold: hold.step)
            tried = min((hold.step for hold in trials.screened.tried if hold.step > last.step), default=None)
            between = self.steps[(self.steps > last.step) & (self.steps < (tried or self._episode.length))]
            if not len(between):
                return
            yield from trials.attempt(self._like(last, int(between[len(between) // 2])), _ROUNDS[0].sought)

    def _shorten(self, trials: Trials) -> Iterator[None]:
        hold = self.chosen()
        if hold and not hold.then:
            shorter = [hold._replace(length=length) for length in _LENGTHS if length < hold.length]
            yield from trials.attempt(shorter, _ROUNDS[0].sought, trials.saved(hold) - _AS_RELIABLE, again=True)

    def _try_every_later_step(self, trials: Trials, lengths: tuple[int, ...]) -> Iterator[None]:
        """With few actions, so that none gives a later chance than the one reported."""
        if self._manager.task.actions.layout.kind != "discrete":
            return
        later = self.steps[self.steps > self.last_chance][::-1].tolist()
        at_once = _ARRAY_STEPS_AT_ONCE if self._manager.world.has_arrays else 1
        for first in range(0, len(later), at_once):
            holds = [self._candidates(step, 0, lengths) for step in later[first : first + at_once]]
            if (yield from trials.attempt_in_turn(holds, _ROUNDS[0].sought)):
                return

    def _candidates(self, step: int, number: int, lengths: tuple[int, ...]) -> list[Hold]:
        task = self._manager.task
        actions = candidate_actions(task.actions, self.snapshots[step].legal, self._key(step), number)
        own = Hold(step, tuple(np.ravel(self._episode.actions[step]).tolist()), 1)
        return [hold for hold in holds_of(step, actions, (1,) if task.settings.whole_moves else lengths) if hold != own]

    def _like(self, hold: Hold, step: int) -> list[Hold]:
        """The usual candidates at a step, and those that resemble a known rescue."""
        actions = self._manager.task.actions
        if not actions.continuous:
            return self._candidates(step, 0, tuple(sorted({*_ROUNDS[0].lengths, hold.length})))
        nearby = nearby_actions(actions, hold.action, derive(self._key(step), "like"), _CHILDREN)
        similar = holds_of(step, [np.array(hold.action), *nearby], (hold.length, 2 * hold.length))
        return similar + self._candidates(step, 0, (hold.length,))

    def _offspring(self, trials: Trials, step: int, number: int) -> list[Hold]:
        """The local search in a Box. An override that only put the failure off may lie near one that avoids it."""
        actions = self._manager.task.actions
        reach = max(2, (self._episode.length - step) // 3)
        near = [hold for hold in trials.screened.tried if abs(hold.step - step) <= reach] if actions.continuous else []
        before = np.append(0, np.cumsum(self._episode.rewards))
        near.sort(key=lambda hold: -before[hold.step] - trials.screened.returns(hold)[0])
        holds = []
        for i, parent in enumerate(near[: _PARENTS * bool(number)]):
            nearby = nearby_actions(actions, parent.action, derive(self._key(step), number, i), _CHILDREN)
            holds += holds_of(step, [np.array(parent.action), *nearby], [parent.length])
        return holds

    def _key(self, step: int) -> np.ndarray:
        return derive(self._manager.seed, "overrides", self._episode.seed, step)
