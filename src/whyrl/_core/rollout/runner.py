"""Plays episodes and branches, in jobs whose shape depends on nothing but the request."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from whyrl._core.agents.agent import Agent
from whyrl._core.errors import InputError
from whyrl._core.networks import one_thread
from whyrl._core.records import Episode
from whyrl._core.rollout.budget import Budget, progress_bar
from whyrl._core.rollout.interventions import Intervention, Tick
from whyrl._core.rollout.recording import Point, Recorder, Trajectory
from whyrl._core.rollout.task import Task
from whyrl._core.seeds import derive, private_episode_seeds, seeded_globals
from whyrl._core.sim.keepers import Diverged
from whyrl._core.sim.placing import Place
from whyrl._core.sim.simulator import Outcome, Simulator

MAX_UNLIMITED_STEPS = 30_000  # Of an episode without a time limit. Atari's own limit is 27,000 agent steps.
_STEPS_PER_PROGRESS_UPDATE = 64
_AUDITED_EPISODES = 5
_MOST_OBSERVATION_BYTES = 2**28

Watcher = Callable[[Tick, Outcome, np.ndarray], None]  # Also given the observations that followed.


class Branches(NamedTuple):
    returns: np.ndarray  # Discounted.
    drew: np.ndarray
    trajectories: list[Trajectory]  # Without observations, and only if asked for.


class OutOfBudget(Exception):
    pass


class Runner:
    def __init__(self, task: Task, seed: int, budget: Budget) -> None:
        self.task, self.seed, self.budget = task, seed, budget
        self.world = task.world
        self._episode_steps, self._episodes = self.world.start.probes[0].length, 1
        self._longest_seen = self._episode_steps
        self._branch_steps: dict[int, tuple[float, int]] = {}  # By horizon: their sum and their number.

    def with_agent(self, agent: Agent) -> "Runner":
        """On the same budget."""
        twin = copy.copy(self)
        twin.task = self.task.with_agent(agent)
        return twin

    @property
    def typical_length(self) -> float:
        """Of the episodes that the agent has played unhindered so far."""
        return self._episode_steps / self._episodes

    @property
    def longest(self) -> int:
        """Where bulk episodes are cut: a disturbed agent may be stuck for good."""
        return self.task.time_limit or min(MAX_UNLIMITED_STEPS, max(1000, 10 * self._longest_seen))

    @property
    def most_held(self) -> int:
        """The episodes whose observations may be in memory at once. It only binds for pictures."""
        return max(2, int(_MOST_OBSERVATION_BYTES / self.world.observation_bytes / self.typical_length))

    def episodes_within(self, steps: float, low: int = 1, high: int = 10**6) -> int:
        return int(np.clip(steps / self.typical_length, low, high))

    def branch_steps(self, steps: np.ndarray, horizon: int) -> np.ndarray:
        """What a branch from each of these steps is expected to cost."""
        total, count = self._branch_steps.get(horizon, (min(horizon, self.typical_length), 1))
        return total / count + self.world.replays * steps

    def typical_branch_steps(self, horizon: int) -> float:
        """What a branch from the middle of a typical episode is expected to cost."""
        return float(self.branch_steps(np.array(self.typical_length / 2), horizon))

    def play_alone(self, seed: int, sim: Simulator, agent: Agent, intervene: Intervention | None = None) -> Trajectory:
        """In a real environment, one observation at a time, so that users can replay it in their own script."""
        recorder, limit = Recorder(), self.task.time_limit or MAX_UNLIMITED_STEPS
        with seeded_globals(seed, "reported"):
            sim.reset([seed])
            memory, keys = agent.blank_memory(1), episode_key(seed)
            try:
                self.roll(sim, agent, memory, keys, np.arange(1), intervene, limit, recorder.add)
            except OutOfBudget:
                raise self.budget.too_small("to play the episodes") from None
        [played] = recorder.trajectories([seed])
        if not played.ended:
            raise never_ended(played)
        return played

    def play_reported(self, seed: int) -> Episode:
        played = self.play_alone(seed, self.world.single, self.task.agent)
        self._count([played])
        self._longest_seen = max(self._longest_seen, played.length)
        return played.episode()

    def play_privately(self, seed: int) -> Episode:
        """In the real environment, so that it can be revisited, and cut as bulk episodes are. Raises OutOfBudget."""
        recorder, agent, sim = Recorder(), self.task.agent.quick, self.world.single
        sim.reset([seed])
        self.roll(sim, agent, agent.blank_memory(1), episode_key(seed), np.arange(1), None, self.longest, recorder.add)
        return recorder.trajectories([seed])[0].episode()

    def play_each_reported(self, seeds: Sequence[int]) -> Iterator[Episode]:
        with self.budget.stage(title="Playing episodes"):
            for done, seed in enumerate(seeds, 1):
                yield self.play_reported(seed)
                self.budget.show(done / len(seeds))

    def play(
        self,
        seeds: Sequence[int],
        purpose: str,
        intervene: Intervention | None = None,
        save: Callable[[Tick], np.ndarray] | None = None,
        observations: bool = True,
        watch: Watcher | None = None,
    ) -> list[Trajectory]:
        """Many episodes side by side. `save` marks the lanes whose state to keep as points.

        Without `observations` they are not recorded, which for pictures saves gigabytes.
        Where the budget runs out, the episodes of that job and of later ones are left out.
        """
        sim, agent, played = self.world.lanes, self.task.agent.quick, []

        def saving(tick: Tick) -> None:
            if intervene:
                intervene(tick)
            for row in np.flatnonzero(save(tick)).tolist() if save else ():
                lane = int(tick.lanes[row])
                recorder.points[lane].append(_point(sim, row, seeds[lane], tick.step, tick.memory))

        for first in range(0, len(seeds), sim.max_lanes):
            chunk, recorder = seeds[first : first + sim.max_lanes], Recorder(observations)
            keys, lanes = derive(self.seed, purpose, np.array(chunk)), first + np.arange(len(chunk))
            sim.reset(chunk)
            try:
                self.roll(
                    sim, agent, agent.blank_memory(len(chunk)), keys, lanes, saving, self.longest, recorder.add, watch
                )
            except OutOfBudget:
                break
            played += recorder.trajectories(seeds)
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
        """Private episodes, with about so many of their states saved by lot."""
        episodes, states = (
            min(episodes, self.most_held) if observations else episodes,
            min(states, self.world.most_states),
        )
        share, seeds = states / (episodes * self.typical_length), private_episode_seeds(self.seed, purpose, episodes)
        return self.play(seeds, purpose, intervene, lambda tick: tick.coin("save") < share, observations)

    def audit(self, episodes: Sequence[Episode]) -> None:
        """Hold the restore against reported episodes too: as many as a fifth of the budget surely covers."""
        worst = np.cumsum([self.world.audit_steps(episode.length) for episode in episodes[:_AUDITED_EPISODES]])
        if count := int(np.searchsorted(worst, self.budget.left / 5)):
            self.world.audit(episodes[:count])

    def revisit(self, episode: Episode, steps: Sequence[int]) -> list[Point]:
        """Points at the given steps of a reported episode. `single` is left at the latest. Raises OutOfBudget."""
        sim, wanted, points = self.world.single, set(steps), {}
        if max(wanted) > self.budget.left:
            raise OutOfBudget
        memories = remembered(self.task.agent, episode, max(wanted))
        sim.reset([episode.seed])
        for step, memory in enumerate(memories):
            if step:
                sim.step(episode.actions[step - 1 : step])
            if not np.array_equal(sim.observations, episode.observations[step : step + 1]):
                raise Diverged(episode.seed, step)
            if step in wanted:
                points[step] = _point(sim, 0, episode.seed, step, memory)
        return [points[step] for step in steps]

    def place(self, seed: int, place: Place) -> Point:
        """A point in a given state, at the start of an episode. `single` is left there."""
        self.world.single.reset([seed])
        self.world.single.place(place)
        return _point(self.world.single, 0, seed, 0, self.task.agent.blank_memory(1))

    def branch(
        self,
        points: Sequence[Point],
        picks: np.ndarray,
        keys: np.ndarray,
        intervene: Intervention | None,
        horizon: int,
        gamma: float,
        record: bool = False,
        redraw: bool = True,
        value: Callable[[np.ndarray], np.ndarray] | None = None,
        watch: Watcher | None = None,
        partly: bool = False,
    ) -> Branches:
        """Lane i goes on from `points[picks[i]]` with the chance of `keys[i]`.

        Without `redraw` the simulator keeps the episode's own chance. `value` stands in for what follows the horizon.
        Where the budget runs out this raises OutOfBudget or, with `partly`, leaves the remaining returns NaN.
        """
        sim, seeds = self.world.lanes, [points[pick].seed for pick in picks] if record else []
        branches = Branches(np.zeros(len(picks)), np.zeros(len(picks), bool), [])

        def add(tick: Tick, outcome: Outcome, after: np.ndarray) -> None:
            branches.returns[tick.lanes] += gamma**tick.step * outcome.rewards
            if value and tick.step == horizon - 1:
                branches.returns[tick.lanes] += gamma**horizon * value(after) * ~outcome.terminated

        for first in range(0, len(picks), sim.max_lanes):
            lanes, recorder = np.arange(first, min(len(picks), first + sim.max_lanes)), Recorder(False)
            try:
                memory = self._restore(points, picks[lanes], keys[lanes] if redraw else None)
                restored = self.budget.spent
                self.roll(
                    sim,
                    self.task.agent.quick,
                    memory,
                    keys[lanes],
                    lanes,
                    intervene,
                    horizon,
                    add,
                    watch,
                    recorder.add if record else None,
                )
            except OutOfBudget:
                if not partly:
                    raise
                branches.returns[first:] = np.nan
                break
            total, count = self._branch_steps.get(horizon, (0, 0))
            self._branch_steps[horizon] = total + self.budget.spent - restored, count + len(lanes)
            branches.drew[lanes] = sim.drew()
            branches.trajectories.extend(recorder.trajectories(seeds))
        return branches

    def _restore(self, points: Sequence[Point], picks: np.ndarray, keys: np.ndarray | None) -> np.ndarray:
        """Returns the agent's memory."""
        used, picks = np.unique(picks, return_inverse=True)
        starts = [points[i] for i in used]
        if self.world.replays and sum(starts[i].step for i in picks) > self.budget.left:
            raise OutOfBudget
        self.world.lanes.restore([point.state for point in starts], picks)
        if keys is not None:
            self.world.lanes.redraw(keys)
        return np.stack([point.memory for point in starts])[picks]

    def _count(self, episodes: Sequence[Episode]) -> None:
        self._episode_steps += sum(episode.length for episode in episodes)
        self._episodes += len(episodes)

    def roll(
        self,
        sim: Simulator,
        agent: Agent,
        memory: np.ndarray,
        keys: np.ndarray,
        lanes: np.ndarray,
        intervene: Intervention | None,
        limit: int,
        *watchers: Watcher | None,
    ) -> None:
        """The one loop in which an agent steps a simulator."""
        task = self.task
        for step in range(limit):
            if len(lanes) > self.budget.left:
                raise OutOfBudget
            step_keys = derive(keys, step)
            chosen, next_memory = agent.act(sim.observations, memory, sim.legal, step_keys)
            actions, untouched = task.actions.checked(chosen), np.zeros(len(lanes), bool)
            tick = Tick(step, lanes, sim.observations, sim.legal, memory, step_keys, actions, untouched, task.actions)
            if intervene:
                intervene(tick)
            outcome = sim.step(tick.actions)
            for watch in filter(None, watchers):
                watch(tick, outcome, sim.observations)
            if step % _STEPS_PER_PROGRESS_UPDATE == 0:
                self.budget.show()
            memory, going = next_memory, ~(outcome.terminated | outcome.truncated)
            if not going.any():
                return
            if not going.all():
                sim.keep(going)
                lanes, keys, memory = lanes[going], keys[going], memory[going]


def never_ended(episode: Episode) -> InputError:
    return InputError(
        f"The episode with seed {episode.seed} did not end within {episode.length:,} steps. "
        "Give it a time limit with --max-steps N (in Python, max_steps=N)."
    )


def episode_key(seed: int | Sequence[int]) -> np.ndarray:
    """An agent that is played alone draws from this and the step."""
    return derive(seed, "reported")


def remembered(agent: Agent, episode: Episode, until: int) -> Iterator[np.ndarray]:
    """The agent's memory before each step up to `until`, had it watched this episode."""
    yield (memory := agent.blank_memory(1))
    for step in range(until):
        if agent.memory_size:
            legal = None if episode.legal is None else episode.legal[[step]]
            _, memory = agent.act(episode.observations[[step]], memory, legal, derive(episode_key(episode.seed), step))
        yield memory


def _point(sim: Simulator, row: int, seed: int, step: int, memory: np.ndarray) -> Point:
    legal = None if sim.legal is None else sim.legal[row].copy()
    return Point(seed, step, sim.save(row), memory[row].copy(), sim.observations[[row]], legal)


@contextmanager
def running(task: Task, seed: int, budget: float = math.inf) -> Iterator[Runner]:
    """Everything inside gives the same numbers for the same seed, and leaves the caller's random state alone."""
    with progress_bar() as progress, one_thread(), seeded_globals(seed, "run"):
        yield Runner(task, int(seed), Budget(task, budget, progress))
