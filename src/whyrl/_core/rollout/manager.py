"""Plays episodes and saves their states, in jobs whose shape depends on nothing but the request."""

import copy
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np

from whyrl._core.agents.agent import Agent
from whyrl._core.errors import StartAgain
from whyrl._core.networks import one_thread
from whyrl._core.records import Episode
from whyrl._core.rollout.dispatch import Dispatcher, Job, dispatching
from whyrl._core.rollout.interventions import Intervention, StepBatch
from whyrl._core.rollout.recording import Recorder, Snapshot, Trajectory
from whyrl._core.rollout.task import Task
from whyrl._core.rollout.worker import (
    MAX_UNLIMITED_STEPS,
    Playing,
    RolloutWorker,
    Watcher,
    episode_key,
    take_snapshot,
)
from whyrl._core.schedule import phases
from whyrl._core.schedule.budget import Budget, Limits, OutOfBudget
from whyrl._core.schedule.clock import Clock
from whyrl._core.schedule.progress import progress_bar
from whyrl._core.seeds import derive, private_episode_seeds, seeded_globals
from whyrl._core.sim.placing import Place
from whyrl._core.sim.traces import Diverged, Trace

# A few long episodes still make several jobs.
_JOBS_OF_A_PLAY = 4
_FEWEST_LANES = 8
_STEPS_OF_A_JOB = 1000  # Of reported episodes.
_MEASURED_EPISODES = 8
AUDITED_EPISODES = 5
_HIDDEN_STATE_SHARE = 0.2  # Of the self-check's time, and on top of it.
MOST_OBSERVATION_BYTES = 2**28
_CHECK_SECONDS = 15.0
_CHECK_SHARE = 0.1  # Of the time.


class RolloutManager(RolloutWorker):
    def __init__(self, task: Task, seed: int, budget: Budget, workers: Dispatcher) -> None:
        super().__init__(task, seed, budget)
        self.workers = workers
        self._episodes = int(self.world.start.probes[0].ended)  # A mere guess must not stay in the mean.
        self._episode_steps = self._episodes * self.world.first_length
        self._longest_seen = self.world.first_length
        self._branch_steps: dict[int, tuple[float, int]] = {}  # By horizon: their sum and their number.

    def with_agent(self, agent: Agent) -> "RolloutManager":
        """On the same budget."""
        twin = copy.copy(self)
        twin.task = self.task.with_agent(agent)
        return twin

    @property
    def typical_length(self) -> float:
        """Of the episodes that the agent has played unhindered so far."""
        return self._episode_steps / self._episodes if self._episodes else self.world.first_length

    @property
    def longest(self) -> int:
        """Where bulk episodes are cut: a disturbed agent may be stuck for good."""
        return self.task.time_limit or min(MAX_UNLIMITED_STEPS, max(1000, 10 * self._longest_seen))

    @property
    def most_held(self) -> int:
        """The episodes whose observations may be in memory at once. It only binds for pictures."""
        return max(2, int(MOST_OBSERVATION_BYTES / self.world.observation_bytes / self.typical_length))

    @property
    def is_stochastic(self) -> bool:
        """For planning only: whether the agent's arm must be played again is decided rollout by rollout."""
        return self.world.draws or not self.task.agent.repeatable

    def episodes_within(self, steps: float, low: int = 1, high: int = 10**6) -> int:
        return int(np.clip(steps / self.typical_length, low, high))

    def measure_length(self) -> None:
        """Until an episode has ended, the typical length is a guess, which can be many times too long."""
        if not self._episodes:
            with self.budget.phase(phases.MEASURING_LENGTH):
                count = self.episodes_within(self.budget.allowance, high=_MEASURED_EPISODES)
                self.play(private_episode_seeds(self.seed, "length", count), "length", observations=False)

    def branch_steps(self, steps: np.ndarray, horizon: int) -> np.ndarray:
        """What a branch from each of these steps is expected to cost."""
        total, count = self._branch_steps.get(horizon, (min(horizon, self.typical_length), 1))
        return total / count + self.world.replays * steps

    def typical_branch_steps(self, horizon: int) -> float:
        """What a branch from the middle of a typical episode is expected to cost."""
        return float(self.branch_steps(np.array(self.typical_length / 2), horizon))

    def note_branches(self, horizon: int, rollouts: int, steps: int) -> None:
        if rollouts:
            total, count = self._branch_steps.get(horizon, (0, 0))
            self._branch_steps[horizon] = total + steps, count + rollouts

    def play_reported(self, seed: int) -> Episode:
        return self.noted(*self._play_reported([seed]))

    def play_privately(self, seed: int) -> Episode:
        """In the real environment, so that it can be revisited, and cut as bulk episodes are. Raises OutOfBudget."""
        recorder = Recorder()
        agent = self.task.agent.quick
        sim = self.world.single
        sim.reset([seed])
        self.roll(sim, agent, agent.blank_memory(1), episode_key(seed), np.arange(1), None, self.longest, recorder.add)
        return recorder.trajectories([seed])[0].episode()

    def play_each_reported(self, seeds: Sequence[int], cut_at: int | None = None) -> Iterator[Episode]:
        groups = _groups(seeds, self.episodes_within(_STEPS_OF_A_JOB, high=self.most_held))
        jobs = [Job(partial(self._play_reported, own, cut_at), len(own) * self.step_limit) for own in groups.values()]
        self.budget.announce("Playing episodes")
        for done, episode in enumerate(itertools.chain.from_iterable(self.workers.run(jobs)), 1):
            yield self.noted(episode)
            self.budget.show(done / len(seeds) if math.isinf(self.budget.total) else None)

    def play(
        self,
        seeds: Sequence[int],
        purpose: str,
        intervene: Intervention | None = None,
        save: Callable[[StepBatch], np.ndarray] | None = None,
        observations: bool = True,
        watch: Watcher | None = None,
    ) -> list[Trajectory]:
        """Many episodes side by side. `save` marks the lanes whose state to keep as snapshots.

        Without `observations` they are not recorded, which for pictures saves gigabytes.
        Where the budget runs out, the episodes of that job and of later ones are left out.
        Only with a `watch` do the jobs surely run in this process.
        """
        how = Playing(purpose, self.longest, intervene, save, observations, watch)
        width = self.world.lanes.max_lanes
        if not self.world.has_arrays:
            width = min(width, max(_FEWEST_LANES, math.ceil(len(seeds) / _JOBS_OF_A_PLAY)))
        jobs = [
            Job(partial(self._play_lanes, how, dict(enumerate(own, first))), len(own) * how.limit)
            for first, own in _groups(seeds, width).items()
        ]
        played: list[Trajectory] = []
        with suppress(OutOfBudget):
            for episodes in self.run(jobs, watch):
                played += episodes
        if not intervene:
            self._count(played)
        return played

    def play_saving(
        self,
        purpose: str,
        episodes: int,
        states: float,
        intervene: Intervention | None = None,
        observations: bool = False,
    ) -> list[Trajectory]:
        """Private episodes, with about so many of their states saved at random."""
        episodes = min(episodes, self.most_held) if observations else episodes
        states = min(states, self.world.most_states)
        share = states / (episodes * self.typical_length)
        seeds = private_episode_seeds(self.seed, purpose, episodes)
        return self.play(seeds, purpose, intervene, lambda batch: batch.coin("save") < share, observations)

    def audit(self, episodes: Sequence[Episode]) -> None:
        """Holds the restore against reported episodes too: as many as its phase surely covers."""
        worst = np.cumsum([self.world.audit_steps(episode.length) for episode in episodes[:AUDITED_EPISODES]])
        if count := int(np.searchsorted(worst, self.budget.share(phases.AUDITING))):
            self.audit_all(episodes[:count])

    def audit_all(self, episodes: Sequence[Episode]) -> bool:
        """Whether the way of restoring held. If not, the world has moved to another, and earlier snapshots are void."""
        lanes = self.world.lanes
        self.world.audit(episodes)
        if self.world.lanes is not lanes:
            self.workers.close()  # They restore in the way that has just failed.
        return self.world.lanes is lanes

    def revisit(self, episode: Episode, steps: Sequence[int]) -> list[Snapshot]:
        """Snapshots at the given steps of a reported episode. `single` is left at the latest. Raises OutOfBudget."""
        sim = self.world.single
        wanted = set(steps)
        snapshots = {}
        info: dict[Any, Any] = {}
        self.budget.require(max(wanted))
        memories = remembered(self.task.agent, episode, max(wanted))
        sim.reset([episode.seed])
        for step, memory in enumerate(memories):
            if step:
                for own in sim.step(episode.actions[step - 1 : step]).infos:
                    info.update(own or {})
            if not np.array_equal(sim.observations, episode.observations[step : step + 1]):
                trace = Trace(episode.seed, self.task.actions.layout.unstack(episode.actions))
                raise Diverged(trace, f"a replay had diverged by step {step}")
            if step in wanted:
                snapshots[step] = take_snapshot(sim, 0, episode.seed, step, memory, info).after(episode.actions)
        return [snapshots[step] for step in steps]

    def place(self, seed: int, place: Place) -> Snapshot:
        """A snapshot in a given state, at the start of an episode. `single` is left there."""
        self.world.single.reset([seed])
        self.world.single.place(place)
        snapshot = take_snapshot(self.world.single, 0, seed, 0, self.task.agent.blank_memory(1))
        return snapshot.after(np.zeros(0), place)

    def run(self, jobs: Sequence[Job], watch: Watcher | None) -> Iterator[Any]:
        return self.workers.run(jobs, here=watch is not None, quick=self.world.has_arrays)

    def noted(self, episode: Episode) -> Episode:
        self._count([episode])
        self._longest_seen = max(self._longest_seen, episode.length)
        return episode

    def _count(self, episodes: Sequence[Episode]) -> None:
        self._episode_steps += sum(episode.length for episode in episodes)
        self._episodes += len(episodes)


def remembered(agent: Agent, episode: Episode, until: int) -> Iterator[np.ndarray]:
    """The agent's memory before each step up to `until`, had it watched this episode."""
    yield (memory := agent.blank_memory(1))
    for step in range(until):
        if agent.memory_size:
            legal = None if episode.legal is None else episode.legal[[step]]
            _, memory = agent.act(episode.observations[[step]], memory, legal, derive(episode_key(episode.seed), step))
        yield memory


def samples_actions(manager: RolloutManager, agent: Agent) -> bool:
    """The user's own code is not known to be repeatable, and mostly is. It counts only if it was seen to sample."""
    if not agent.opaque:
        return not agent.repeatable
    if agent.repeatable or manager.world.start.agent_reads_env:
        return False
    probe = manager.world.start.probes[0]
    memory = agent.blank_memory(probe.length)
    with seeded_globals("samples actions"):
        first, second = (
            agent.act(probe.observations, memory, probe.legal, derive(i, np.arange(probe.length)))[0] for i in (0, 1)
        )
    return not np.array_equal(first, second)


def _groups(entries: Any, size: int) -> dict[int, Any]:
    """By the position of each one's first entry."""
    return {first: entries[first : first + size] for first in range(0, len(entries), size)}


def check_thoroughly(task: Task, clock: Clock | None) -> None:
    seconds = min(_CHECK_SECONDS, _CHECK_SHARE * clock.seconds) if clock else _CHECK_SECONDS
    task.world.deepen(seconds)
    task.world.seek_hidden_state(_HIDDEN_STATE_SHARE * seconds)


@contextmanager
def running(
    task: Task, seed: int, budget: Limits | float = math.inf, workers: int | None = 1, ray: str | None = None
) -> Iterator[RolloutManager]:
    """Everything inside gives the same numbers for the same seed, and leaves the caller's random state alone."""
    limits = budget if isinstance(budget, Limits) else Limits(budget)
    if not limits.clock:  # A run with a clock has been through the thorough self-check, as far as its time allowed.
        check_thoroughly(task, None)
    with progress_bar() as progress, one_thread():
        steps = Budget(task.world.step_counter, limits, progress)
        with dispatching(task, steps, workers, ray) as dispatcher, seeded_globals(seed, "run"):
            try:
                yield RolloutManager(task, int(seed), steps, dispatcher)
            except StartAgain as cause:
                task.world.mend(cause)
                raise
            finally:
                task.world.rest()
