"""The one estimator: states, arms and a measure in, and paired samples out."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from whyrl._core.rollout.dispatch import Job
from whyrl._core.rollout.interventions import Intervention
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.rollout.recording import Snapshot, Trajectory
from whyrl._core.rollout.replay_check import Candidate, Checked, ReplayPlan, Tape, most_telling, replay, widen
from whyrl._core.rollout.worker import Branches, Measure, RolloutWorker, Watcher
from whyrl._core.schedule import phases
from whyrl._core.schedule.budget import OutOfBudget
from whyrl._core.seeds import derive
from whyrl._core.stats import Means

_FEWEST_LANES = 4  # Of a job, so that a call of the agent is worth its cost.
_JOBS_TO_REPLAY = 3
_JOBS_OF_A_BATCH = 32  # So many workers can share one.


@dataclass(frozen=True)
class Arm:
    """One way to go on from a state.

    `intervention` is called for each job, with each lane's state and repeat, and gives what changes the agent's
    actions there. Without one, the agent plays on alone. `applies` marks the states at which the arm can be played.
    """

    intervention: Callable[[np.ndarray, np.ndarray], Intervention] | None = None
    applies: np.ndarray | None = None
    recorded: int = 0  # So many of each state's first rollouts are kept whole.

    @classmethod
    def of(cls, intervene: Intervention, recorded: int = 0) -> "Arm":
        """The same intervention in every lane."""
        return cls(lambda states, repeats: intervene, recorded=recorded)

    @property
    def is_plain(self) -> bool:
        """Whether only the agent's own return is wanted, which without randomness one rollout gives."""
        return self.intervention is None and self.applies is None and not self.recorded


AGENT = Arm()


class Collector(Protocol):
    """Sees every step of a comparison, wherever its jobs run."""

    def for_job(self) -> Watcher:
        """A new watcher, which goes with a job and comes back with its result."""

    def add(self, watcher: Any) -> None:
        """Called with those watchers, in the order of their jobs."""


class Rollout(NamedTuple):
    returns: np.ndarray  # The sample that it belongs to: `[arms, columns]`.
    key: int
    trajectory: Trajectory


class _Lanes(NamedTuple):
    """The samples of one job."""

    states: np.ndarray
    repeats: np.ndarray
    keys: np.ndarray
    fixed: np.ndarray  # The agent's own return where it is already known, and else NaN.
    to_replay: list[int]  # A state for each rollout that is to be replayed from the reset.
    checked: Checked  # Of those states.


class _Played(NamedTuple):
    returns: np.ndarray  # [lanes, arms, columns]
    fixed: np.ndarray
    drew: bool
    by_step: list[list[np.ndarray]]  # For each arm.
    trajectories: dict[int, Trajectory]  # By lane.
    rollouts: int
    steps: int  # After the restores.
    rewards: tuple[float, float]
    furthest: int
    checked: Checked
    collected: Watcher | None


class Comparison:
    """Plays every arm from a state with the same randomness, as often as it is asked to.

    `returns[sample, arm, 0]` is a discounted return. Under `measure.by_part`, the columns of `Parts` follow it,
    and under `measure.succeeded` a last one is 1 for a success.
    Some rollouts are replayed from the reset, and sampling raises Diverged if one goes otherwise there.
    Each `purpose` has randomness of its own, so a moment that was picked under one is measured afresh under another.
    """

    def __init__(
        self,
        manager: RolloutManager,
        snapshots: Sequence[Snapshot],
        arms: Sequence[Arm],
        measure: Measure,
        purpose: str,
        watch: Watcher | None = None,
        reported: bool = False,
    ) -> None:
        """With a `watch`, which sees every step, the rollouts stay in this process.

        More of them are replayed where the figures are `reported` than where they only guide a search.
        """
        self.collector: Collector | None = None
        self._watch = watch
        self.snapshots: list[Snapshot] = []
        self.count = np.zeros(0, int)  # By state.
        self.recorded: list[list[Rollout]] = []  # By state.
        self.drew = False  # Whether any rollout used the simulator's randomness.
        self.by_step: list[list[np.ndarray]] = [[] for _ in arms]  # Each arm's parts, summed over the samples.
        self.rewards = math.inf, -math.inf  # The lowest and the highest of any step.
        self.furthest = 0  # The most steps that any rollout's episode came to.
        columns = 1 + 2 * bool(measure.early) + bool(measure.succeeded)
        columns += manager.world.parts.width if measure.by_part else 0
        self.states = np.zeros(0, int)  # By sample, as the next two are.
        self.keys = np.zeros(0, np.uint64)
        self.returns = np.zeros((0, len(arms), columns))
        self._manager = manager
        self._arms = arms
        self._measure = measure
        self._purpose = purpose
        share = phases.REPLAYS_OF_REPORTED if reported else phases.REPLAYS
        # State that the copies share shows only once an earlier rollout has changed it.
        first_jobs = 1 if manager.world.is_stock else _JOBS_TO_REPLAY
        self._replays = ReplayPlan(share, [len(arms)] * first_jobs if reported and len(snapshots) == 1 else [])
        self._steps = np.zeros(0, int)
        self._state_keys = np.zeros(0, np.uint64)
        self._listings: Counter[tuple[int, int]] = Counter()
        # The agent's return where its rollout used no randomness. Playing that one again would tell nothing new.
        self._fixed = np.zeros((0, columns))
        self.add(snapshots)

    def add(self, snapshots: Sequence[Snapshot]) -> np.ndarray:
        """More states, whose numbers are returned. One that is listed twice gets other randomness the second time."""
        labels = np.zeros((3, len(snapshots)), int)
        for i, snapshot in enumerate(snapshots):
            labels[:, i] = snapshot.seed, snapshot.step, self._listings[snapshot.seed, snapshot.step]
            self._listings[snapshot.seed, snapshot.step] += 1
        if not self._measure.reseed:  # The states of an episode then share its randomness, and that of their arms.
            labels[1:] = 0
        added = len(self.snapshots) + np.arange(len(snapshots))
        self.snapshots += snapshots
        self.recorded += [[] for _ in snapshots]
        self.count = np.append(self.count, np.zeros(len(snapshots), int))
        self._steps = np.append(self._steps, [snapshot.step for snapshot in snapshots]).astype(int)
        self._state_keys = np.append(self._state_keys, derive(self._manager.seed, self._purpose, *labels))
        self._fixed = np.vstack([self._fixed, np.full((len(snapshots), self._fixed.shape[1]), np.nan)])
        return added

    def forget(self, states: Sequence[int] | np.ndarray) -> None:
        """Frees the memory of states that will not be sampled again."""
        for state in states:
            self.snapshots[state] = replace(self.snapshots[state], state=None)
            self.recorded[state] = []

    def recall(self, states: np.ndarray, returns: Sequence[float]) -> None:
        """The agent's own return from these states, known from an episode that would play the same again."""
        self._fixed[states, 0] = returns

    def means(self, values: np.ndarray) -> Means:
        """`values` has one entry for each sample."""
        return Means.of(values, self.states, len(self.snapshots))

    def of_state(self, state: int) -> np.ndarray:
        """`[repeats, arms, columns]`."""
        return self.returns[self.states == state]

    def costs(self) -> np.ndarray:
        """The steps that one more sample at each state should take."""
        rollouts = np.zeros(len(self.snapshots))
        for arm in self._arms:
            if arm.intervention or arm.recorded or self._manager.is_stochastic:
                rollouts += 1 if arm.applies is None else arm.applies
            else:
                rollouts += np.isnan(self._fixed[:, 0]) & (self.count == 0)
        return np.maximum(rollouts * self._manager.branch_steps(self._steps, self._measure.horizon), 1)

    def sample(self, repeats: np.ndarray | int) -> None:
        """So many more samples at each state. Raises OutOfBudget, and keeps the jobs that were finished by then."""
        self._play(*self._listed(repeats))

    def sample_within(self, repeats: np.ndarray | int) -> None:
        """The same, as far as the phase's allowance goes. Where it runs out, all states lose alike."""
        states, turns = self._listed(repeats)
        wanted = np.broadcast_to(repeats, self.count.shape)
        order = np.argsort((turns - self.count[states]) / wanted[states], kind="stable")
        states = states[order]
        turns = turns[order]
        with suppress(OutOfBudget):
            while len(states) and (size := self._batch_size(states)):
                self._play(states[:size], turns[:size])
                states = states[size:]
                turns = turns[size:]

    def _listed(self, repeats: np.ndarray | int) -> tuple[np.ndarray, np.ndarray]:
        wanted = np.broadcast_to(repeats, self.count.shape)
        states = np.repeat(np.arange(len(wanted)), wanted)
        return states, self.count[states] + np.arange(len(states)) - np.repeat(np.cumsum(wanted) - wanted, wanted)

    def _batch_size(self, states: np.ndarray) -> int:
        """Costs are estimates, so a batch takes only half of the allowance, until one job would finish it."""
        lanes = self._manager.world.lanes.max_lanes
        allowance = self._manager.budget.allowance
        steps = np.cumsum(self.costs()[states[: _JOBS_OF_A_BATCH * lanes]])
        fitting, safe = np.searchsorted(steps, [allowance, allowance / 2], side="right")
        return int(max(safe, min(fitting, _FEWEST_LANES if not self._manager.world.has_arrays else lanes)))

    def _play(self, states: np.ndarray, repeats: np.ndarray) -> None:
        manager = self._manager
        keys = derive(self._state_keys[states], repeats)
        costs = self.costs()
        jobs = [rows for rows in self._rows_by_job(states) if len(rows)]
        parts = [self._lanes(states[rows], repeats[rows], keys[rows], costs) for rows in jobs]
        returns = np.empty((len(states), *self.returns.shape[1:]))
        finished = np.zeros(len(states), bool)
        try:
            results = manager.run([self._job(lanes) for lanes in parts], self._watch)
            for played, lanes, rows in zip(results, parts, jobs, strict=True):
                self._note(lanes, played)
                returns[rows] = played.returns
                finished[rows] = True
        finally:
            self.states = np.concatenate([self.states, states[finished]])
            self.keys = np.concatenate([self.keys, keys[finished]])
            self.returns = np.concatenate([self.returns, returns[finished]])
            self.count = np.bincount(self.states, minlength=len(self.snapshots))

    def _lanes(self, states: np.ndarray, repeats: np.ndarray, keys: np.ndarray, costs: np.ndarray) -> _Lanes:
        manager = self._manager
        to_replay = []
        if manager.world.restores_need_replays:
            rollout = float(manager.branch_steps(np.array(0), self._measure.horizon))
            known = [state for state in np.unique(states).tolist() if self.snapshots[state].history]
            replay_steps = {state: self._steps[state] + rollout for state in known}
            to_replay = self._replays.states_for(states, costs[states].sum(), replay_steps)
        places = itertools.product(to_replay, range(len(self._arms)))
        checked = {place: self._replays.checked[place] for place in places if place in self._replays.checked}
        return _Lanes(states, repeats, keys, self._fixed[states], to_replay, checked)

    def _rows_by_job(self, states: np.ndarray) -> list[np.ndarray]:
        """Where states are replayed, the jobs take them in turns, so that each one's lie just after the last one's."""
        jobs = self._job_count(len(states))
        rows = np.arange(len(states))
        if not self._manager.world.replays:
            return np.array_split(rows, jobs)
        by_state = np.argsort(states, kind="stable")
        turns = rows % jobs
        turns = turns[np.lexsort((turns, states[by_state]))]  # A state's earlier repeats go to the earlier jobs.
        return [by_state[turns == job] for job in range(jobs)]

    def _job_count(self, samples: int) -> int:
        """An even number where there are enough samples, as most machines have an even number of cores."""
        world = self._manager.world
        needed = max(1, math.ceil(samples / world.lanes.max_lanes))
        if world.has_arrays or samples < 2 * _FEWEST_LANES:
            return needed
        return needed + needed % 2

    def _job(self, lanes: _Lanes) -> Job:
        manager = self._manager
        snapshots = {int(state): self.snapshots[state] for state in np.unique(lanes.states)}
        if not manager.world.has_arrays:  # A history is long to send.
            snapshots |= {
                state: replace(own, history=None) for state, own in snapshots.items() if state not in lanes.to_replay
            }
        replayed = manager.world.replays * self._steps[lanes.states].sum()
        most_steps = len(self._arms) * (len(lanes.states) * self._measure.horizon + replayed)
        most_steps += sum(self._steps[state] + self._measure.horizon for state in lanes.to_replay)
        watchers = self._watch, self.collector.for_job() if self.collector else None
        return Job(partial(_play_arms, manager, snapshots, self._arms, self._measure, *watchers, lanes), most_steps)

    def _note(self, lanes: _Lanes, played: _Played) -> None:
        known = ~np.isnan(played.fixed[:, 0])
        self._fixed[lanes.states[known]] = played.fixed[known]
        self._manager.note_branches(self._measure.horizon, played.rollouts, played.steps)
        self.drew |= played.drew
        self._manager.world.rollouts_drew |= played.drew
        self.rewards = _widest([self.rewards, played.rewards])
        self.furthest = max(self.furthest, played.furthest)
        self._replays.note(played.checked)
        if self.collector:
            self.collector.add(played.collected)
        self.by_step = list(map(_summed, self.by_step, played.by_step))
        for lane, trajectory in played.trajectories.items():
            self.recorded[lanes.states[lane]].append(Rollout(played.returns[lane], int(lanes.keys[lane]), trajectory))


def _play_arms(
    worker: RolloutWorker,
    snapshots: dict[int, Snapshot],
    arms: Sequence[Arm],
    measure: Measure,
    watch: Watcher | None,
    collecting: Watcher | None,
    lanes: _Lanes,
) -> _Played:
    """One job. It plays all the arms of its samples, so that no sample is ever kept without its pair."""
    returns = np.full((len(lanes.states), len(arms), lanes.fixed.shape[1]), np.nan)
    fixed = lanes.fixed.copy()
    played: list[list[Branches]] = [[] for _ in arms]
    trajectories: dict[int, Trajectory] = {}
    candidates: dict[int, list[Candidate]] = {state: [] for state in lanes.to_replay}

    def play(number: int, rows: np.ndarray) -> Branches:
        arm = arms[number]
        states = lanes.states[rows]
        kept = lanes.repeats[rows] < arm.recorded
        used, picks = np.unique(states, return_inverse=True)
        intervene = arm.intervention(states, lanes.repeats[rows]) if arm.intervention else None
        starts = [snapshots[state] for state in used.tolist()]
        tape = Tape(np.isin(states, lanes.to_replay)) if lanes.to_replay else None
        watchers = watch, collecting, tape
        branches = worker.branch(starts, picks, lanes.keys[rows], intervene, measure, bool(kept.any()), watchers)
        for lane, steps in tape.steps.items() if tape else ():
            key = int(lanes.keys[rows[lane]]) if measure.reseed else None
            candidates[states[lane]].append(Candidate(number, branches.returns[lane, 0], key, steps))
        returns[rows, number] = branches.returns
        trajectories.update((int(rows[i]), branches.trajectories[i]) for i in np.flatnonzero(kept))
        played[number].append(branches)
        return branches

    def play_agent(number: int) -> None:
        """Once at each state. Only where that used randomness is it played for the other samples too."""
        _, firsts, groups = np.unique(lanes.states, return_index=True, return_inverse=True)
        if not (worker.world.draws and measure.reseed) and len(rows := firsts[np.isnan(fixed[firsts, 0])]):
            play_and_fix(number, rows)
            fixed[:] = fixed[firsts][groups]
        returns[:, number] = np.where(np.isnan(fixed), returns[:, number], fixed)
        if len(rows := np.flatnonzero(np.isnan(returns[:, number, 0]))):
            play_and_fix(number, rows)

    def play_and_fix(number: int, rows: np.ndarray) -> None:
        branches = play(number, rows)
        fixed[rows[~branches.drew]] = branches.returns[~branches.drew]

    for number, arm in enumerate(arms):
        rows = np.arange(len(lanes.states)) if arm.applies is None else np.flatnonzero(arm.applies[lanes.states])
        if arm.is_plain and worker.task.agent.repeatable:
            play_agent(number)
        elif len(rows):
            play(number, rows)
    checked = dict(lanes.checked)
    for state in lanes.to_replay:
        if rollout := most_telling(state, candidates[state], checked):
            replay(worker, snapshots[state], rollout)
            widen(checked, (state, rollout.arm), rollout.return_)
    every = list(itertools.chain.from_iterable(played))
    return _Played(
        returns,
        fixed,
        any(branches.drew.any() for branches in every),
        [_summed(*(branches.by_step for branches in own)) for own in played],
        trajectories,
        sum(len(branches.returns) for branches in every),
        sum(branches.steps for branches in every),
        _widest([branches.rewards for branches in every]),
        max((branches.furthest for branches in every), default=0),
        checked,
        collecting,
    )


def _widest(ranges: list[tuple[float, float]]) -> tuple[float, float]:
    return min((low for low, _ in ranges), default=math.inf), max((high for _, high in ranges), default=-math.inf)


def _summed(*series: list[np.ndarray]) -> list[np.ndarray]:
    """Step by step, of series of any lengths."""
    return [np.sum([row for row in rows if row is not None], axis=0) for rows in itertools.zip_longest(*series)]
