"""Holds rollouts from restored states against an instance that reaches the same state from its reset."""

import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from whyrl._core.rollout.interventions import StepBatch
from whyrl._core.rollout.recording import Snapshot
from whyrl._core.rollout.worker import RolloutWorker
from whyrl._core.seeds import seeded_globals
from whyrl._core.sim.gym_lanes import Reseed
from whyrl._core.sim.simulator import Outcome
from whyrl._core.sim.traces import Diverged, Trace

Checked = dict[tuple[int, int], tuple[float, float]]  # By state and arm: the range of the returns replayed so far.


class Step(NamedTuple):
    action: np.ndarray
    result: tuple[int, float, bool]  # A checksum of the next observation, the reward, and whether it ended.


class Tape:
    """A watcher that keeps the steps of some lanes."""

    def __init__(self, kept: np.ndarray) -> None:
        self.steps: dict[int, list[Step]] = defaultdict(list)
        self._kept = kept

    def __call__(self, batch: StepBatch, outcome: Outcome, after: np.ndarray) -> None:
        ended = outcome.terminated | outcome.truncated
        for row in np.flatnonzero(self._kept[batch.lanes]).tolist():
            result = _checksum(after[row : row + 1]), float(outcome.rewards[row]), bool(ended[row])
            self.steps[int(batch.lanes[row])].append(Step(batch.actions[row], result))


class Candidate(NamedTuple):
    arm: int
    return_: float
    key: int | None  # That it was reseeded with.
    steps: list[Step]


class ReplayPlan:
    """Decides in which jobs a rollout is replayed, so that replays take `share` of a comparison's steps."""

    def __init__(self, share: float, at_once: Sequence[int]) -> None:
        """Each of the first jobs replays up to as many rollouts as `at_once` says, whatever they cost."""
        self.checked: Checked = {}
        self._share = share
        self._at_once = list(at_once)
        self._credit = 0.0
        self._turns: dict[int, int] = defaultdict(int)

    def states_for(self, states: np.ndarray, job_steps: float, costs: Mapping[int, float]) -> list[int]:
        """One entry for each replay. `costs` holds the states that can be replayed."""
        self._credit += self._share * job_steps
        samples = np.bincount(states)
        chosen: list[int] = []
        at_once = self._at_once.pop(0) if self._at_once else 0
        while costs and len(chosen) < 2 * len(states):
            state = min(costs, key=lambda own: (self._turns[own], -samples[own]))
            if costs[state] > self._credit and len(chosen) >= at_once:
                break
            self._credit -= costs[state]
            self._turns[state] += 1
            chosen.append(state)
        return chosen

    def note(self, checked: Checked) -> None:
        for place, (low, high) in checked.items():
            widen(self.checked, place, low)
            widen(self.checked, place, high)


def widen(checked: Checked, place: tuple[int, int], return_: float) -> None:
    low, high = checked.get(place, (return_, return_))
    checked[place] = min(low, return_), max(high, return_)


def most_telling(state: int, candidates: Sequence[Candidate], checked: Checked) -> Candidate | None:
    """The return that lies furthest outside those replayed before, since a rare branch makes an extreme one."""

    def novelty(candidate: Candidate) -> tuple[float, int, float]:
        low, high = checked.get((state, candidate.arm), (np.inf, -np.inf))
        return max(low - candidate.return_, candidate.return_ - high), candidate.arm, -candidate.return_

    best = max(candidates, key=novelty, default=None)
    return best if best and novelty(best)[0] > 0 else None


def replay(worker: RolloutWorker, snapshot: Snapshot, rollout: Candidate) -> None:
    """Raises Diverged, or OutOfBudget."""
    assert snapshot.history is not None
    task = worker.task
    place, before = snapshot.history
    after = np.stack([step.action for step in rollout.steps])
    events: list[Any] = [place] if place else []
    events += task.actions.layout.unstack(before) if len(before) else []
    lead = 1 + len(events)
    events += [] if rollout.key is None else [Reseed(rollout.key)]
    trace = Trace(snapshot.seed, events + task.actions.layout.unstack(after))
    worker.budget.require(len(before) + len(after))
    results = []
    with seeded_globals("replay", snapshot.seed):
        for position, shown in enumerate(trace.play(worker.world.referee())):
            worker.world.step_counter.steps += shown.reward is not None
            if position >= lead:
                results.append((_checksum(task.layout.stack([shown.observation])), shown.reward, shown.ended))
    if results != [step.result for step in rollout.steps]:
        raise Diverged(trace, f"a rollout from step {snapshot.step} gave another outcome when replayed from the reset")


def _checksum(observation: np.ndarray) -> int:
    return zlib.crc32(observation.tobytes())
