"""Tests whether the overrides in a logged failure caused it."""

from collections.abc import Generator, Iterator

import numpy as np
from scipy.stats import fisher_exact

from whyrl._core.diagnosis.outcomes import Outcomes, WholeEpisodeJudge, variation_in
from whyrl._core.diagnosis.overrides import Hold
from whyrl._core.diagnosis.replay import Replay, replay
from whyrl._core.diagnosis.trials import LEAST_GAIN, succeeds_more_often
from whyrl._core.failure import FailureRule
from whyrl._core.log_records import runs
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.rollout.recording import Snapshot
from whyrl._core.schedule import phases
from whyrl._core.schedule.scheduler import Goal

_LEVEL = 0.002  # Of one look at a sign test, as for a rescue.
_KEPT_LEVEL = 0.01
_SAMPLES = (12, 24, 48, 96, 192)
_REPORTED_SAMPLES = 48
_MOST_OVERRIDES = 12  # Of more, the nearest ones are tested together.
_HELD_GAP = 10  # Steps at which an operator's held action may happen to be the agent's.
_NEAR_GAP = 5  # Overrides so close are tested together if none is the cause alone.
_CHANCES_LEFT = 0.5
_RESCUE_TRIES = 12
_RISK_STEPS = 6
_RISK_SAMPLES = 12


class Blame(Goal):
    """Each override is played from its own logged state, against the agent left alone there.

    In both arms the agent plays on afterwards, so neither a later override nor an earlier one can be held against it.
    """

    title = "Testing the overrides"
    weight = phases.NAMED_EPISODES  # The search for other rescues waits for it.

    def __init__(self, manager: RolloutManager, failure: Replay, steps: list[int], rule: FailureRule) -> None:
        self.failure = failure
        self.steps = steps
        self.overrides = [self._hold(first, last) for first, last in self._spans(0)]
        self.last_chance: int | None = None
        self.is_finished = not steps
        self._cause: Hold | None = None
        self._rescue: Hold | None = None
        self._harmful: set[Hold] = set()
        self._manager = manager
        self._rule = rule
        self._snapshots: dict[int, Snapshot] = {}
        judge = WholeEpisodeJudge.of(rule, failure.episode)
        self._pairs = Outcomes(manager, self._snapshots, judge, "blame", paired=True)
        self._alone = Outcomes(manager, self._snapshots, judge, "risk")
        self._handed_back: dict[int, Replay] = {}
        self._work = self._investigate()

    @property
    def cause(self) -> Hold | None:
        return self._cause if self._cause and self.is_harmful(self._cause) else None

    @property
    def rescue(self) -> Hold | None:
        """The part of the cause without which the episode succeeds as it happened."""
        return self._rescue if self.cause and self._rescue and self.is_harmful(self._rescue) else None

    def uncertainty(self) -> float:
        return 0 if self.is_finished else 0.1 if self.cause else 1

    def advance(self, steps: float) -> None:
        until = self._manager.budget.spent + steps
        for _ in self._work:
            if self._manager.budget.spent >= until:
                return
        self.is_finished = True

    def shares(self, hold: Hold) -> tuple[float, float, int] | None:
        """Of successes: left alone, and with the logged actions. Then the rollouts of each."""
        if not (count := self._pairs.count(hold)):
            return None
        return float(self._pairs.successes(hold, arm=1).mean()), float(self._pairs.successes(hold).mean()), count

    def is_harmful(self, hold: Hold) -> bool:
        return hold in self._harmful and self._agent_wins(hold, _KEPT_LEVEL)

    def handed_back(self, step: int) -> Replay:
        """The episode as it happened, with the agent left alone from this step on."""
        if step > self.steps[-1]:
            return self.failure
        step = min(own for own in self.steps if own >= step)  # Until then, the logged actions are the agent's.
        if step not in self._handed_back:
            episode = self.failure.episode
            self._handed_back[step] = replay(self._manager, episode.seed, before=episode.actions[:step])
        return self._handed_back[step]

    def risks(self) -> dict[int, float]:
        """By step: the share of the agent's own rollouts that fail."""
        measured = {hold.step: 1 - float(self._alone.successes(hold).mean()) for hold in self._alone.tried}
        if measured and (cause := self.cause) and (shares := self.shares(cause)):
            measured[cause.step] = 1 - shares[0]
        return dict(sorted(measured.items()))

    @property
    def _is_exact(self) -> bool:
        return variation_in(self._manager) == "none" and not self._pairs.drew

    def _investigate(self) -> Iterator[None]:
        joined = [self._hold(first, last) for first, last in self._spans(_NEAR_GAP)]
        for holds in (self.overrides, joined):
            yield from self._find_turn(holds)
        for holds in (self.overrides, joined):
            yield from self._find_doom(holds)
        if (cause := self.cause) and cause not in self.overrides:
            others = [hold for hold in self.overrides if not 0 <= hold.step - cause.step < cause.length]
            self.overrides = sorted([*others, cause])
        for hold in self.overrides:
            yield from self._test(hold)
        if cause := self.cause:
            yield from self._find_rescue(cause)
            if not self._is_exact:
                self._pairs.sample(sorted({cause, self._rescue or cause}), _REPORTED_SAMPLES)
            yield from self._find_last_chance(cause)
            self._measure_risk(cause)

    def _find_turn(self, holds: list[Hold]) -> Iterator[None]:
        """The latest that turns the episode as it happened into a failure, and that does so reliably."""
        for hold in reversed(holds):
            if self.cause:
                return
            turns = self._is_saved_from(hold.step) and not self._is_saved_from(hold.step + hold.length)
            yield
            if turns and (yield from self._test(hold)) and self._left_it_worse_off(hold, 1.0):
                self._cause = self._rescue = hold
                self.last_chance = hold.step

    def _find_doom(self, holds: list[Hold]) -> Iterator[None]:
        """Under the episode's own randomness the agent may fail too, though the override took most of its chances."""
        for hold in reversed(holds):
            if self.cause:
                return
            if not self._is_saved_from(hold.step + hold.length) and (yield from self._test(hold)):
                self._cause = hold if self._left_it_worse_off(hold, _CHANCES_LEFT) else None

    def _left_it_worse_off(self, hold: Hold, most_left: float) -> bool:
        """A risky override that the episode got through unharmed is not the cause of a later failure."""
        end = Hold.none(hold.step + hold.length)
        if self._is_exact or end.step == self.failure.episode.length:
            return True
        self._pairs.sample([hold], _REPORTED_SAMPLES)
        self._save([end.step])
        self._alone.sample([end], self._pairs.count(hold))
        before, after = self._pairs.successes(hold, arm=1), self._alone.successes(end)
        table = [[own.sum(), (~own).sum()] for own in (before, after)]
        is_lower = fisher_exact(table, alternative="greater").pvalue <= _KEPT_LEVEL
        return bool(is_lower and after.mean() <= most_left * before.mean())

    def _find_rescue(self, cause: Hold) -> Iterator[None]:
        last = cause.step + cause.length - 1
        for step in [step for step in self.steps if cause.step < step <= last][:_RESCUE_TRIES]:
            if self._rescue:
                return
            if self._is_saved_from(step) and (yield from self._test(hold := self._hold(step, last))):
                self._rescue = hold
                self.last_chance = step
            yield

    def _test(self, hold: Hold) -> Generator[None, None, bool]:
        """Whether the agent does significantly better alone."""
        self._save([hold.step])
        for samples in (1, *_SAMPLES):
            if hold in self._harmful:
                break
            self._pairs.sample([hold], samples)
            if self._agent_wins(hold, _LEVEL):
                self._harmful.add(hold)
            yield
            alone, logged, count = self.shares(hold) or (0, 0, 0)
            if self._is_exact or (count > _SAMPLES[0] and alone - logged < LEAST_GAIN):
                break
        return hold in self._harmful

    def _agent_wins(self, hold: Hold, level: float) -> bool:
        logged, alone = (self._pairs.successes(hold, arm) for arm in (0, 1))
        return succeeds_more_often(alone, logged, level, self._is_exact)

    def _find_last_chance(self, cause: Hold) -> Iterator[None]:
        """By halving, the latest step of the override at which handing back still works."""
        last = cause.step + cause.length - 1
        later = [step for step in self.steps if self._rescue and self._rescue.step < step <= last]
        while later:
            step = later[len(later) // 2]
            if self._is_saved_from(step) and (yield from self._test(self._hold(step, last))):
                self.last_chance = step
                later = [own for own in later if own > step]
            else:
                later = [own for own in later if own < step]
            yield

    def _measure_risk(self, cause: Hold) -> None:
        end = self.failure.episode.length - 1
        even = np.linspace(0, end, _RISK_STEPS).astype(int).tolist()
        steps = sorted({*even, self.last_chance or 0, min(cause.step + cause.length, end)})
        self._save(steps)
        self._alone.sample([Hold.none(step) for step in steps], 1 if self._is_exact else _RISK_SAMPLES)

    def _is_saved_from(self, step: int) -> bool:
        return not self._rule.failed(self.handed_back(step).episode)

    def _save(self, steps: list[int]) -> None:
        if new := [step for step in steps if step not in self._snapshots]:
            self._snapshots.update(zip(new, self._manager.revisit(self.failure.episode, new), strict=True))

    def _hold(self, first: int, last: int) -> Hold:
        action, *then = (tuple(np.ravel(own).tolist()) for own in self.failure.episode.actions[first : last + 1])
        return Hold(first, action, last - first + 1, tuple(then))

    def _spans(self, gap: int) -> list[tuple[int, int]]:
        """The first and the last step of each override. Those at most `gap` steps apart count as one."""
        actions = self.failure.episode.actions
        spans: list[tuple[int, int]] = []
        for run in runs(self.steps):
            apart = run[0] - spans[-1][1] - 1 if spans else np.inf
            is_held = apart <= _HELD_GAP and (actions[spans[-1][1] : run[0]] == actions[run[0]]).all()
            spans.append((spans.pop()[0] if is_held or apart <= gap else run[0], run[-1]))
        while len(spans) > _MOST_OVERRIDES:
            i = min(range(1, len(spans)), key=lambda i: spans[i][0] - spans[i - 1][1])
            spans[i - 1 : i + 1] = [(spans[i - 1][0], spans[i][1])]
        return spans
