"""The risk along a failed episode, and whether it shows bad luck."""

from collections.abc import Iterator

import numpy as np

from whyrl._core.diagnosis.overrides import Hold
from whyrl._core.diagnosis.search import RescueSearch
from whyrl._core.diagnosis.trials import LEAST_GAIN, Trials
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.schedule import phases
from whyrl._core.schedule.scheduler import Goal
from whyrl._core.stats import share_interval

_EVEN_STEPS = 6
_GROWTH = 2.5
_FEWEST_SAMPLES = 4  # Of a step that is shown.
_SAMPLES_FOR_LUCK = 16
_USUALLY = 0.5


class RiskCurve(Goal):
    """The share of the agent's own rollouts that fail, from each of some steps."""

    title = "Measuring the risk"
    weight = phases.RISK

    def __init__(self, manager: RolloutManager, search: RescueSearch) -> None:
        self._manager = manager
        self._search = search
        self._samples = 0  # At every step of the grid.
        self._turn: int | None = None
        self._turn_work: Iterator[None] | None = self._find_turn()

    def uncertainty(self) -> float:
        trials = self._search.trials
        if not trials or trials.is_exact:
            return 0
        if self._samples < trials.most_samples:
            return 1 if self._samples < _SAMPLES_FOR_LUCK else _SAMPLES_FOR_LUCK / 2 / self._samples
        return float(self._search.is_exhausted and self._turn_work is not None)

    def advance(self, steps: float) -> None:
        trials = self._trials
        if self._samples >= trials.most_samples:
            assert self._turn_work
            if next(self._turn_work, "ended"):
                self._turn_work = None
            return
        wanted = min(max(_FEWEST_SAMPLES, 2 * self._samples), trials.most_samples)
        short = [Hold.none(step) for step in self._grid() if trials.raced.count(Hold.none(step)) < wanted]
        count = self._manager.episodes_within(2 * steps / wanted)
        trials.raced.sample(short[:count], wanted)
        self._samples = wanted if count >= len(short) else self._samples

    def measured(self) -> dict[int, float]:
        """By step. Where nothing varies, the failure was certain all along."""
        if not (trials := self._search.trials):
            return {}
        if trials.is_exact:
            return dict.fromkeys(sorted({0, self._search.failure.episode.length - 1}), 1.0)
        own = [hold for hold in trials.raced.tried if not hold.length and trials.raced.count(hold) >= _FEWEST_SAMPLES]
        return {hold.step: self._risk(hold.step) for hold in sorted(own)}

    def unlucky_step(self) -> int | None:
        """The step whose random outcome decided the episode, where the agent still usually succeeded.

        That is the last step, or else one after which no override helped.
        """
        if self._samples >= _SAMPLES_FOR_LUCK and max(self.measured().values()) <= _USUALLY:
            return self._search.failure.episode.length - 1
        return self._turn

    @property
    def _trials(self) -> Trials:
        assert self._search.trials
        return self._search.trials

    def _grid(self) -> list[int]:
        steps = self._search.steps
        even = steps[np.searchsorted(steps, np.linspace(0, steps[-1], _EVEN_STEPS))]
        return sorted({*even.tolist(), *self._search.backwards(_GROWTH)}, reverse=True)

    def _risk(self, step: int) -> float:
        return float(1 - self._trials.raced.successes(Hold.none(step)).mean())

    def _find_turn(self) -> Iterator[None]:
        """A risk that rose bit by bit is not put down to luck, since the agent was acting all the while."""
        trials = self._trials
        steps = self._search.steps
        while True:
            measured = self.measured()
            safe = max((step for step, risk in measured.items() if risk <= _USUALLY), default=None)
            if safe is None or not self._manager.world.draws:
                return
            if safe == steps[-1]:
                self._turn = None if trials.better else safe
                return
            risky = min(step for step in measured if step > safe)
            between = steps[(steps > safe) & (steps < risky)]
            unsure = [step for step in (safe, risky) if trials.raced.count(Hold.none(step)) < trials.most_samples]
            if not (len(between) or unsure):
                break
            trials.raced.sample(
                [Hold.none(step) for step in unsure or [int(between[len(between) // 2])]], trials.most_samples
            )
            yield
        if (yield from self._search.try_reactions(risky)):
            return
        before, after = (trials.raced.successes(Hold.none(step)) for step in (safe, risky))
        is_jump = share_interval(int(before.sum()), len(before)).low > share_interval(int(after.sum()), len(after)).high
        if risky == safe + 1 and is_jump:
            yield from trials.attempt(self._search.single_actions(safe), 1.5 * LEAST_GAIN, screen=False)
            self._turn = None if trials.better else safe
