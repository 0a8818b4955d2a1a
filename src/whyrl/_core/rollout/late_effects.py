"""Holds a comparison over a horizon against the same one over the whole episode."""

from typing import NamedTuple

import numpy as np

from whyrl._core.records import Interval
from whyrl._core.rollout.comparison import Comparison
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.rollout.worker import Measure
from whyrl._core.schedule import phases
from whyrl._core.schedule.scheduler import Goal
from whyrl._core.stats import Means, mean_interval, p_value

_FALSE_ALARMS = 0.005  # Shared by the states. It is low, since each is looked at whenever its samples double.
_SUSPICIOUS = 0.02
_PROMISING = 0.5  # Of one sample's spread. A smaller mean would take too many samples to prove.
_STEADY = 2.0
_FEWEST_TO_HURRY = 4
_MOST_SAMPLES = 128
_OVERLOOKED = 0.05  # The share of an effect, at most, that arrives within the horizon.
_NEGLIGIBLE = 0.01  # Of the return.


class Lengthening(NamedTuple):
    """What takes the place of the horizon where late rewards change the answer."""

    gamma: float = 1.0
    allowed: bool = False  # Whether the user has left the horizon open.


class LateEffect(NamedTuple):
    seed: int
    step: int
    whole: Interval  # The first arm's return to the episode's end, less the second's.
    proven: bool
    span: int = 1  # Of the random actions, where the second arm takes some. A run may go on to choose another.


def to_the_end(manager: RolloutManager, horizon: int, gamma: float, lengthening: Lengthening) -> Measure:
    return Measure(manager.longest, lengthening.gamma, early=(horizon, gamma))


class LateEffects(Goal):
    """Looks for a state where late rewards reverse the answer, or make a large effect where none was seen."""

    title = "Checking the whole episode"

    def __init__(self, whole: Comparison, exact: bool = False) -> None:
        """`whole` has two arms, and measures `to_the_end`. If it is `exact`, one sample tells all."""
        self.whole = whole
        self.screening: dict[int, int] = {}  # The samples that each state should get at least, the most urgent first.
        # The effect within the horizon at each state where that is clear. By default these samples decide it.
        self.claims: dict[int, float] | None = None
        self.largest_claim = 0.0  # At any state. A smaller late effect is not worth a longer horizon.
        self._expected_exact = exact

    @property
    def _exact(self) -> bool:
        return self._expected_exact and not self.whole.drew

    @property
    def weight(self) -> float:  # type: ignore[override]
        """A claim that is about to be reversed is as urgent as the claim itself."""
        states = self._promising()
        is_urgent = (self._claimed()[states] != 0) & (self.whole.count[states] >= _FEWEST_TO_HURRY)
        return phases.MOMENTS if is_urgent.any() else phases.LATE_EFFECTS

    def uncertainty(self) -> float:
        found = self.found()
        return float(not (found and found.proven) and bool(self._wanted()))

    def least_steps(self) -> float:
        return float(self.whole.costs()[next(iter(self._wanted()))])

    def advance(self, steps: float) -> None:
        """The samples of a promising state double, and other states are screened with what is left."""
        costs = self.whole.costs()
        wanted = self._wanted()
        repeats = np.zeros(len(costs), int)
        for state, samples in wanted.items():
            repeats[state] = min(samples, max(steps // costs[state], not repeats.any()))
            steps -= repeats[state] * costs[state]
        self.whole.sample(repeats)

    def found(self) -> LateEffect | None:
        """The most certain one, if any is at least suspicious."""
        doubts = {state: self._doubt(state) for state in np.flatnonzero(self._contrary()).tolist()}
        level = _FALSE_ALARMS / max(1, int(np.count_nonzero(self.whole.count)))
        claimed = self._claimed()
        suspects = [state for state, doubt in doubts.items() if doubt <= (_SUSPICIOUS if claimed[state] else level)]
        if not suspects:
            return None
        state = min(suspects, key=lambda own: doubts[own])
        snapshot = self.whole.snapshots[state]
        return LateEffect(snapshot.seed, snapshot.step, self._intervals(state)[0], doubts[state] <= level)

    def _wanted(self) -> dict[int, int]:
        """Further samples by state, the most urgent first."""
        count = self.whole.count
        promising = {state: count[state] for state in self._promising().tolist()}
        short = {state: least - count[state] for state, least in self.screening.items() if count[state] < least}
        return promising | {state: max(samples, promising.get(state, 0)) for state, samples in short.items()}

    def _promising(self) -> np.ndarray:
        """The states that seem contrary, and those where a steady late effect may yet outweigh a noisy claim."""
        whole, _, late = self._means()
        claimed = self._claimed()
        may_reverse = (claimed * late.mean < 0) & (claimed * whole.mean < 2 * np.sqrt(whole.variance))
        is_steady = _stands_out(late, _STEADY) & (whole.count >= _FEWEST_TO_HURRY)
        is_open = (whole.count < _MOST_SAMPLES) & (not self._exact)
        return np.flatnonzero(
            is_open & ((self._contrary() & _stands_out(whole, _PROMISING)) | (may_reverse & is_steady))
        )

    def _contrary(self) -> np.ndarray:
        """By state, going by the means alone."""
        means = self._means()
        whole, early, late = (own.mean for own in means)
        signs = np.sign(whole)
        claimed = self._claimed()
        largest_seen = np.abs(whole[claimed == signs]).max(initial=self.largest_claim)
        is_notable = np.abs(whole) > np.maximum(largest_seen, _NEGLIGIBLE * self._size(0))
        seen_early = signs * early - np.sqrt(means[1].variance)
        is_overlooked = (claimed == 0) & is_notable & (seen_early < _OVERLOOKED * np.abs(whole))
        is_screened = np.isin(np.arange(len(whole)), list(self.screening))
        return is_screened & (signs * late > 0) & ((claimed == -signs) | is_overlooked)

    def _claimed(self) -> np.ndarray:
        if self.claims is None:
            early = self._means()[1]
            is_clear = np.abs(early.mean) > np.maximum(_NEGLIGIBLE * self._size(1), np.sqrt(early.variance))
            return np.sign(early.mean) * is_clear
        claimed = np.zeros(len(self.whole.count))
        claimed[list(self.claims)] = list(self.claims.values())
        return np.sign(claimed)

    def _means(self) -> list[Means]:
        """Of the whole difference, the early one and the late one."""
        return [self.whole.means(column) for column in (self.whole.returns[:, 0] - self.whole.returns[:, 1]).T]

    def _size(self, column: int) -> np.ndarray:
        return np.abs(self.whole.means(self.whole.returns[:, 0, column]).mean)

    def _intervals(self, state: int) -> list[Interval]:
        returns = self.whole.of_state(state)
        columns = (returns[:, 0] - returns[:, 1]).T
        if self._exact:
            return [Interval(*[float(column[0])] * 3) for column in columns]
        return [mean_interval(column, float(np.abs(column).max())) for column in columns]

    def _doubt(self, state: int) -> float:
        """That the whole effect is as it seems, and that its late part is."""
        count = int(self.whole.count[state])
        if count < 2 or self._exact:
            return float(not self._exact)
        whole, _, late = self._intervals(state)
        return max(p_value(whole, count), p_value(late, count))


def _stands_out(means: Means, spreads: float) -> np.ndarray:
    """Whether each mean is so many standard deviations of one sample."""
    return np.abs(means.mean) >= spreads * np.sqrt(means.variance * means.count)
