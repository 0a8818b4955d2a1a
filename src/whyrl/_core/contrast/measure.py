"""Plays both actions in the simulator, and adds up each part of the reward that follows."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from whyrl._core.contrast.question import AdversaryMode, Question
from whyrl._core.rollout.comparison import Arm, Comparison
from whyrl._core.rollout.late_effects import LateEffect, LateEffects, Lengthening, to_the_end
from whyrl._core.rollout.ledger import Ledger
from whyrl._core.rollout.manager import RolloutManager, samples_actions
from whyrl._core.rollout.recording import Recorder, Snapshot, Trajectory
from whyrl._core.rollout.worker import Measure
from whyrl._core.schedule import phases
from whyrl._core.schedule.scheduler import Goal, coarse_to_fine, schedule, uncertainty_of
from whyrl._core.stats import mean_interval, telling

_JITTERS = 24
_FEWEST_REPEATS = 3
_REPEATS_TO_BE_EXACT = 16  # In code that may draw from a generator that cannot be found.
_SCREENING_REPEATS = (4, 16)
_REPEATS_TO_STOP = 256  # Before a narrow interval is believed. A rare outcome may be the whole reason.


@dataclass
class Samples:
    """Columns are those of `Parts`. Without randomness, the first repeat is exact and the others are jittered."""

    returns: np.ndarray  # [points, repeats, the agent's action and the alternative, columns]
    arrivals: np.ndarray  # [steps, columns]: the mean difference that each step brings.
    keys: np.ndarray  # [points, repeats]
    by_chance: bool

    def centre(self, values: np.ndarray) -> np.ndarray:
        """Over the repeats, along the first axis."""
        return values.mean(axis=0) if self.by_chance else values[0]

    def interval(self, returns: np.ndarray) -> tuple[float, float]:
        """Of the difference, from `[repeats, 2]` returns: that of its mean, or where 95% of the jittered ones lie."""
        differences = returns[:, 0] - returns[:, 1]
        if self.by_chance:
            mean = mean_interval(differences, float(np.abs(differences).max() or np.ptp(returns)))
            return mean.low, mean.high
        low, high = np.quantile(differences, (0.025, 0.975))
        return float(min(low, differences[0])), float(max(high, differences[0]))


def is_stochastic(manager: RolloutManager, question: Question) -> bool:
    """As far as can be told beforehand."""
    agents = filter(None, (manager.task.agent, question.alternative.agent))
    at_random = question.adversary is not None and question.adversary.design.probabilistic
    return manager.world.draws or at_random or any(samples_actions(manager, agent) for agent in agents)


def measure(
    manager: RolloutManager,
    snapshots: Sequence[Snapshot],
    question: Question,
    adversary_modes: Sequence[AdversaryMode],
    purpose: str,
    most: int,
    jitter: bool = True,
) -> Samples:
    """Until the difference is clear, within the allowance. Raises OutOfBudget if that covers too few repeats.

    `adversary_modes` has one for each action. `most` repeats are for randomness. Fewer show how a jitter spreads,
    and there is no jittering a discrete action.
    """
    counted = Measure(question.horizon, question.gamma, by_part=True)

    def sampled(by_chance: bool, repeats: int) -> Comparison:
        arms = _arms(question, adversary_modes, jitters=not by_chance)
        both = Comparison(manager, snapshots, arms, counted, purpose, reported=True)
        goal = _Difference(both, repeats, until_random=not by_chance)
        manager.budget.announce(goal.title)
        both.sample(min(repeats, _FEWEST_REPEATS))
        schedule(manager.budget, lambda: [goal], manager.world.has_arrays)
        return both

    is_continuous = manager.task.actions.continuous
    by_chance = is_stochastic(manager, question)
    if not by_chance:
        is_known_exact = manager.world.is_stock or len(snapshots) > 1  # Many states are many repeats.
        repeats = _JITTERS if is_continuous else _FEWEST_REPEATS if is_known_exact else _REPEATS_TO_BE_EXACT
        both = sampled(False, min(most, repeats) if jitter else 1)
        # Randomness that the self-check never met.
        by_chance = both.drew or (not is_continuous and _disagree(both))
    if by_chance:
        both = sampled(True, most)
    firsts = np.cumsum(both.count) - both.count
    rows = np.argsort(both.states, kind="stable")[firsts[:, None] + np.arange(both.count.min())]
    arrivals = _arrivals(both.by_step) / len(both.states)
    return Samples(both.returns[rows][..., 1:], arrivals, both.keys[rows], by_chance)


def late_effect(
    manager: RolloutManager, snapshots: Sequence[Snapshot], question: Question, lengthening: Lengthening
) -> LateEffect | None:
    """One that changes the answer at one of the states, if the allowance shows any."""
    by_chance = is_stochastic(manager, question)
    is_exact = not (by_chance or manager.task.actions.continuous)
    arms = _arms(question, ["adversary"] * 2, jitters=not by_chance)
    whole = to_the_end(manager, question.horizon, question.gamma, lengthening)
    is_doubtful = not manager.world.is_stock  # State that a restore misses may matter only this late.
    check = LateEffects(Comparison(manager, snapshots, arms, whole, "whole episode", reported=is_doubtful), is_exact)
    states = np.argsort(coarse_to_fine(len(snapshots))).tolist()
    samples = int(manager.budget.share(phases.LATE_SCREENING) / (2 * manager.typical_branch_steps(whole.horizon)))

    def goals() -> list[Goal]:
        is_random = by_chance or check.whole.drew
        each = int(np.clip(samples // len(states), *_SCREENING_REPEATS)) if is_random else 1
        check.screening = dict.fromkeys(states[: max(1, samples // each)], each)
        return [check]

    with manager.budget.phase(phases.LATE_CONFIRMING):
        schedule(manager.budget, goals, manager.world.has_arrays)
    return check.found()


def _arms(question: Question, adversary_modes: Sequence[AdversaryMode], jitters: bool) -> list[Arm]:
    def arm(instead: bool, mode: AdversaryMode) -> Arm:
        return Arm(lambda states, repeats: question.arm(instead, mode, states, (repeats > 0) & jitters))

    return [arm(bool(instead), mode) for instead, mode in enumerate(adversary_modes)]


def _disagree(both: Comparison) -> bool:
    """Whether the repeats at any state differ, by more than rounding."""
    returns = both.returns[..., 0]
    firsts = np.unique(both.states, return_index=True)[1]
    return not np.allclose(returns, returns[firsts[both.states]])


class _Difference(Goal):
    """Between the two actions, part by part. Every state gets the same number of repeats."""

    title = "Playing both actions"
    weight = phases.CONTRAST

    def __init__(self, both: Comparison, most: int, until_random: bool) -> None:
        self._both = both
        self._most = most
        self._until_random = until_random

    def uncertainty(self) -> float:
        if self._until_random and self._both.drew:
            return 0
        repeats = self._both.count.min()
        if repeats < _REPEATS_TO_STOP or repeats >= self._most:
            return float(repeats < self._most)
        differences = self._both.returns[:, 0] - self._both.returns[:, 1]
        if np.allclose(differences, differences[0]):  # Only an outcome that is still unseen could show the randomness.
            return 1
        widest = max(self._both.means(own).half_widths(np.abs(own).max()).max() for own in differences.T)
        return uncertainty_of(widest, np.abs(self._both.means(differences[:, 0]).mean).min())

    def least_steps(self) -> float:
        return float(self._both.costs().sum())

    def advance(self, steps: float) -> None:
        self._both.sample(min(int(steps / self.least_steps()), self._most - int(self._both.count.min())))


def play_for_real(
    manager: RolloutManager,
    reach: Callable[[], Snapshot],
    question: Question,
    adversary_modes: Sequence[AdversaryMode],
    samples: Samples,
) -> list[Trajectory]:
    """Both futures of one point in the real environment, one observation at a time, as a user's own script would.

    Without randomness they become the samples' exact ones. With it, they replay the most telling repeat.
    """
    sim = manager.world.single
    lane = np.zeros(1, int)
    ledgers = []
    futures = []
    key = samples.keys[0, [shown_repeat(manager, samples)]]
    for instead, adversary_mode in enumerate(adversary_modes):
        snapshot = reach()
        recorder = Recorder(False)
        ledger = Ledger(manager.world.parts, 1, question.gamma)
        if samples.by_chance:
            sim.reseed(key)
        arm = question.arm(bool(instead), adversary_mode, lane, np.zeros(1, bool))
        watchers = recorder.add, ledger
        manager.roll(sim, manager.task.agent, snapshot.memory[None], key, lane, arm, question.horizon, *watchers)
        ledgers.append(ledger)
        futures += recorder.trajectories([snapshot.seed])
    if not samples.by_chance:
        samples.returns[0, 0] = [ledger.totals[0] for ledger in ledgers]
        samples.arrivals = _arrivals([ledger.by_step for ledger in ledgers])
    return futures


def shown_repeat(manager: RolloutManager, samples: Samples) -> int:
    own, instead = manager.world.parts.reward(samples.returns[0]).T
    return telling(own - instead, (own - instead).mean()) if samples.by_chance else 0


def _arrivals(by_step: list[list[np.ndarray]]) -> np.ndarray:
    return np.array([own - instead for own, instead in itertools.zip_longest(*by_step, fillvalue=0)])
