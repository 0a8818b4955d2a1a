"""Finds rescues of many failures at once, for a small part of what `diagnose` spends on proving one."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from whyrl._core.diagnosis.outcomes import WholeEpisodeJudge, overriding, variation_in
from whyrl._core.diagnosis.overrides import Hold, candidate_actions, holds_of
from whyrl._core.failure import FailureRule
from whyrl._core.retrain.harvest import Situations
from whyrl._core.rollout.comparison import Arm, Comparison
from whyrl._core.rollout.interventions import StepBatch
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.rollout.recording import Snapshot, Trajectory
from whyrl._core.rollout.worker import Measure, Watcher
from whyrl._core.schedule.budget import OutOfBudget
from whyrl._core.seeds import derive
from whyrl._core.sim.simulator import Outcome

_LENGTHS = (1, 4, 12)
_CANDIDATES = 12  # At one step.
_RACERS = 3
_ROUNDS = 3  # In each, a rescue must succeed and the agent alone must fail.
_RESCUES_EACH = 2
_WORTH_TRYING = 0.5  # A distance from the end, as long as it gives rescues this often, relative to the best one.
_LEVELS_BEFORE_END = 6  # The shortest distance is the episode's length halved so often.
_OUTLIVED = 100  # The fewest steps by which a rollout must outlive a termination, where it is not played to its end.


class Demonstration(NamedTuple):
    """Steps of rescues."""

    situations: Situations
    actions: np.ndarray


class _Try(NamedTuple):
    start: Snapshot
    hold: Hold


class _Search:
    """Of one failure. At level k, an override starts 2**k steps before the end."""

    def __init__(self, failure: Trajectory) -> None:
        self.failure = failure
        self.rescues = 0
        self.untried: dict[int, Snapshot] = {}
        top = failure.length.bit_length()
        for level in range(max(top - _LEVELS_BEFORE_END, 0), top + 1):
            latest = max(failure.length - 2**level, 0)
            start = next(own for own in reversed(failure.snapshots) if own.step <= latest)
            if all(start.step != own.step for own in self.untried.values()):
                self.untried[level] = start


@dataclass(frozen=True)
class _Judges:
    by_seed: Mapping[int, WholeEpisodeJudge]
    needs_observations: bool

    def __call__(self, start: Snapshot, rollout: Trajectory) -> bool:
        judge = self.by_seed[start.seed]
        return judge(start, rollout) if rollout.ended else judge.episode.terminated


class RescueFinder:
    """It learns how long before the end this agent's failures can be saved, and looks there first."""

    def __init__(self, rule: FailureRule) -> None:
        self._rule = rule
        self._tried: Counter[int] = Counter()  # By level, as the next is.
        self._rescued: Counter[int] = Counter()

    def find(self, manager: RolloutManager, failures: Sequence[Trajectory], purpose: str) -> list[Demonstration]:
        """As far as the budget goes."""
        judges = {own.seed: WholeEpisodeJudge.of(self._rule, own.episode()) for own in failures}
        judge = _Judges(judges, self._rule.needs_observations)
        searches = [_Search(failure) for failure in failures]
        shown: list[Demonstration] = []
        with suppress(OutOfBudget):
            while searches:
                levels = [max(search.untried, key=self._success_rate) for search in searches]
                starts = [search.untried.pop(level) for search, level in zip(searches, levels, strict=True)]
                horizon = max(self._horizon(manager, judges[start.seed], start) for start in starts)
                rescues = _race(manager, starts, Measure(horizon, 1.0, succeeded=judge), purpose)
                shown += _demonstrations(manager, list(rescues.values()), purpose)
                for search, level in zip(searches, levels, strict=True):
                    self._tried[level] += 1
                    self._rescued[level] += search.failure.seed in rescues
                    search.rescues += search.failure.seed in rescues
                searches = list(filter(self._goes_on, searches))
        return shown

    def _success_rate(self, level: int) -> float:
        return (self._rescued[level] + 0.5) / (self._tried[level] + 1)

    def _goes_on(self, search: _Search) -> bool:
        worthwhile = _WORTH_TRYING * max(map(self._success_rate, self._tried))
        return search.rescues < _RESCUES_EACH and any(self._success_rate(own) >= worthwhile for own in search.untried)

    def _horizon(self, manager: RolloutManager, judge: WholeEpisodeJudge, start: Snapshot) -> int:
        """A rescue that only postpones a fall shows up as a new failure in a later harvest."""
        failure = judge.episode
        cause = self._rule.cause(failure)
        if not (cause and cause.kind in ("terminated", "fall", "penalty")):
            return manager.longest
        distance = failure.length - start.step
        return distance + max(distance, _OUTLIVED)


def _race(manager: RolloutManager, starts: Sequence[Snapshot], measure: Measure, purpose: str) -> dict[int, _Try]:
    """By seed, the shortest override that held. New randomness keeps luck and hindsight from being imitated."""
    tries = [_Try(start, hold) for start in starts for hold in _holds(manager, start, purpose)]
    seeds = np.array([own.start.seed for own in tries])
    lengths = np.array([own.hold.length for own in tries])
    is_alone = lengths == 0
    variation = variation_in(manager)
    comparison = _comparison(manager, tries, measure, f"{purpose} race", jitter=variation == "jitter")
    racing = ~is_alone
    for _ in range(1 if variation == "none" else _ROUNDS):
        comparison.sample(racing.astype(int))
        racing &= comparison.means(comparison.returns[:, 0, -1]).mean == 1
        order = np.lexsort((-comparison.means(comparison.returns[:, 0, 0]).mean, lengths))
        for seed in np.unique(seeds):
            racers = order[(racing & (seeds == seed))[order]]
            racing[racers[_RACERS:]] = False
        comparison.sample((is_alone & np.isin(seeds, seeds[racing])).astype(int))
        needs_no_rescue = is_alone & (comparison.means(comparison.returns[:, 0, -1]).mean > 0)
        racing &= ~np.isin(seeds, seeds[needs_no_rescue])
    return {tries[i].start.seed: tries[i] for i in order[::-1] if racing[i]}


def _holds(manager: RolloutManager, start: Snapshot, purpose: str) -> list[Hold]:
    """The agent alone, and then the candidates."""
    task = manager.task
    key = derive(manager.seed, purpose, start.seed, start.step)
    lengths = (1,) if task.settings.whole_moves else _LENGTHS
    holds = holds_of(start.step, candidate_actions(task.actions, start.legal, key), lengths)
    chosen = np.random.default_rng(key).permutation(len(holds))[:_CANDIDATES]
    return [Hold.none(start.step), *(holds[i] for i in chosen)]


def _demonstrations(manager: RolloutManager, rescues: Sequence[_Try], purpose: str) -> list[Demonstration]:
    shown: list[Demonstration] = []

    def watch(batch: StepBatch, outcome: Outcome, after: np.ndarray) -> None:
        if batch.overridden.any():
            situations = Situations(batch.observations, batch.memory, batch.legal)
            shown.append(Demonstration(situations.rows(batch.overridden), batch.actions[batch.overridden]))

    if rescues:
        measure = Measure(max(own.hold.length for own in rescues), 1.0)
        _comparison(manager, rescues, measure, f"{purpose} show", watch=watch).sample(1)
    return shown


def _comparison(
    manager: RolloutManager,
    tries: Sequence[_Try],
    measure: Measure,
    purpose: str,
    jitter: bool = False,
    watch: Watcher | None = None,
) -> Comparison:
    arm = Arm(partial(overriding, [own.hold for own in tries], manager.task.actions, jitter, True))
    return Comparison(manager, [own.start for own in tries], [arm], measure, purpose, watch)
