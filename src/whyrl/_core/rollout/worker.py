"""The work of one job: lanes that an agent steps side by side, in this process."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from whyrl._core.agents.agent import Agent
from whyrl._core.errors import InputError
from whyrl._core.generators import global_positions
from whyrl._core.records import Episode
from whyrl._core.rollout.interventions import Intervention, StepBatch
from whyrl._core.rollout.ledger import Ledger
from whyrl._core.rollout.recording import Recorder, Snapshot, Trajectory
from whyrl._core.rollout.task import Task
from whyrl._core.schedule.budget import Budget
from whyrl._core.seeds import derive, seeded_globals
from whyrl._core.sim.simulator import Outcome, Simulator

MAX_UNLIMITED_STEPS = 30_000  # Of an episode without a time limit. Atari's own limit is 27,000 agent steps.
_STEPS_PER_PROGRESS_UPDATE = 64
_LARGEST_KEPT_BYTES = 30 * 2**20

Watcher = Callable[[StepBatch, Outcome, np.ndarray], None]  # Also given the observations that followed.


class Playing(NamedTuple):
    """How the episodes of `RolloutManager.play` go."""

    purpose: str
    limit: int
    intervene: Intervention | None
    save: Callable[[StepBatch], np.ndarray] | None
    observations: bool
    watch: Watcher | None


class Judge(Protocol):
    """Says whether a rollout from a saved state ends in a success."""

    @property
    def needs_observations(self) -> bool: ...

    def __call__(self, start: Snapshot, rollout: Trajectory) -> bool: ...


class Measure(NamedTuple):
    """What counts of a rollout from a saved state."""

    horizon: int
    gamma: float
    reseed: bool = True  # Without it, the simulator keeps the episode's own randomness.
    by_part: bool = False
    value: Callable[[np.ndarray], np.ndarray] | None = None  # Stands in for what follows the horizon.
    succeeded: Judge | None = None
    # A shorter horizon and its gamma. Two more columns then hold the return within it, and the part beyond it.
    early: tuple[int, float] | None = None


class Branches(NamedTuple):
    returns: np.ndarray  # [lanes, columns]: the discounted return, and then what else the measure asks for.
    drew: np.ndarray  # Whether each lane used the simulator's new randomness.
    by_step: list[np.ndarray]  # The parts, summed over the lanes.
    trajectories: list[Trajectory]  # Without observations, and only if asked for.
    steps: int  # After the restore.
    rewards: tuple[float, float]  # The lowest and the highest of any step.
    furthest: int  # The most steps that an episode came to, those before the restore included.


class RolloutWorker:
    def __init__(self, task: Task, seed: int, budget: Budget) -> None:
        self.task = task
        self.seed = seed
        self.budget = budget
        self.world = task.world

    @property
    def step_limit(self) -> int:
        """Of an episode that is played alone."""
        return self.task.time_limit or MAX_UNLIMITED_STEPS

    def play_alone(
        self,
        seed: int,
        sim: Simulator,
        agent: Agent,
        intervene: Intervention | None = None,
        watch: Watcher | None = None,
        cut_at: int | None = None,
    ) -> Trajectory:
        """In a real environment, one observation at a time, so that users can replay it. Raises OutOfBudget.

        Without `cut_at`, an episode that does not end is an error.
        """
        recorder = Recorder()
        with seeded_globals(seed, "reported"):
            sim.reset([seed])
            memory = agent.blank_memory(1)
            keys = episode_key(seed)
            self.roll(sim, agent, memory, keys, np.arange(1), intervene, cut_at or self.step_limit, recorder.add, watch)
        [played] = recorder.trajectories([seed])
        if not (played.ended or cut_at):
            raise never_ended(played)
        return played

    def _play_reported(self, seeds: Sequence[int], cut_at: int | None = None) -> list[Episode]:
        return [self.play_alone(seed, self.world.single, self.task.agent, cut_at=cut_at).episode() for seed in seeds]

    def _play_lanes(self, how: Playing, seeds: Mapping[int, int]) -> list[Trajectory]:
        """`seeds` are by lane."""
        sim = self.world.lanes
        agent = self.task.agent.quick
        recorder = Recorder(how.observations)

        def saving(batch: StepBatch) -> None:
            if how.intervene:
                how.intervene(batch)
            for row in np.flatnonzero(how.save(batch)).tolist() if how.save else ():
                lane = int(batch.lanes[row])
                snapshot = take_snapshot(sim, row, seeds[lane], batch.step, batch.memory, recorder.infos.get(lane, {}))
                recorder.snapshots[lane].append(snapshot)

        keys = derive(self.seed, how.purpose, np.array(list(seeds.values())))
        memory = agent.blank_memory(len(seeds))
        with seeded_globals(int(keys[0])):
            sim.reset(list(seeds.values()))
            self.roll(sim, agent, memory, keys, np.array(list(seeds)), saving, how.limit, recorder.add, how.watch)
        return recorder.trajectories(seeds)

    def branch(
        self,
        starts: Sequence[Snapshot],
        picks: np.ndarray,
        keys: np.ndarray,
        intervene: Intervention | None,
        measure: Measure,
        record: bool = False,
        watchers: Sequence[Watcher | None] = (),
    ) -> Branches:
        """Lane i goes on from `starts[picks[i]]` with the randomness of `keys[i]`. Only `Comparison` calls this."""
        sim = self.world.lanes
        lanes = np.arange(len(picks))
        returns = np.zeros(len(picks))
        split = np.zeros((2 * bool(measure.early), len(picks)))
        extremes = []
        reached = np.array([snapshot.step for snapshot in starts])[picks]
        judge = measure.succeeded
        recorder = Recorder(bool(judge and judge.needs_observations))
        ledger = Ledger(self.world.parts, len(picks), measure.gamma) if measure.by_part else None

        def add(batch: StepBatch, outcome: Outcome, after: np.ndarray) -> None:
            rows = slice(None) if len(batch.lanes) == len(returns) else batch.lanes
            returns[rows] += measure.gamma**batch.step * outcome.rewards
            reached[rows] += 1
            extremes.append((outcome.rewards.min(), outcome.rewards.max()))
            if measure.early:
                is_late = batch.step >= measure.early[0]
                gamma = measure.gamma if is_late else measure.early[1]
                split[int(is_late), rows] += gamma**batch.step * outcome.rewards
            if measure.value and batch.step == measure.horizon - 1:
                returns[rows] += measure.gamma**measure.horizon * measure.value(after) * ~outcome.terminated

        self.budget.require(sum(starts[pick].step for pick in picks) if self.world.replays else 0)
        with seeded_globals(int(keys[0])):
            sim.restore([snapshot.state for snapshot in starts], picks)
            if measure.reseed:
                sim.reseed(keys)
            memory = np.stack([snapshot.memory for snapshot in starts])[picks]
            restored = self.budget.spent
            watching = add, *watchers, ledger, recorder.add if record or judge else None
            # A draw that is too rare for the self-check to have seen shows only here.
            undrawn = None if self.world.has_arrays else global_positions()
            agent = self.task.agent.quick
            last_actions = _last_actions(starts, picks)
            self.roll(sim, agent, memory, keys, lanes, intervene, measure.horizon, *watching, last_actions=last_actions)
            drew_globally = undrawn is not None and global_positions() != undrawn
            self.task.agent.review()
        trajectories = recorder.trajectories([starts[pick].seed for pick in picks])
        columns = [returns, *split, *([ledger.totals] if ledger else [])]
        if judge:
            columns.append(np.array([judge(starts[pick], own) for pick, own in zip(picks, trajectories, strict=True)]))
        return Branches(
            np.column_stack(columns),
            sim.drew() | drew_globally if measure.reseed else np.zeros(len(picks), bool),
            ledger.by_step if ledger else [],
            trajectories if record else [],
            self.budget.spent - restored,
            (float(np.min(extremes)), float(np.max(extremes))),
            int(reached.max()),
        )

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
        last_actions: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> None:
        """The one loop in which an agent steps a simulator. `last_actions` marks lanes that go on, and gives theirs."""
        task = self.task
        _keep_freed_memory()
        for step in range(limit):
            self.budget.require(len(lanes))
            step_keys = derive(keys, step)
            chosen, next_memory = agent.act(sim.observations, memory, sim.legal, step_keys)
            actions = task.actions.checked(chosen)
            untouched = np.zeros(len(lanes), bool)
            if not step:
                previous = actions.copy()
                if last_actions:
                    previous[last_actions[0]] = last_actions[1]
            seen = sim.observations, sim.legal, memory
            batch = StepBatch(step, lanes, *seen, step_keys, actions, untouched, task.actions, agent, previous)
            if intervene:
                intervene(batch)
            outcome = sim.step(batch.actions)
            for watch in filter(None, watchers):
                watch(batch, outcome, sim.observations)
            if step % _STEPS_PER_PROGRESS_UPDATE == 0:
                self.budget.show()
            memory = next_memory
            previous = batch.actions
            going = ~(outcome.terminated | outcome.truncated)
            if not going.any():
                return
            if not going.all():
                sim.keep(going)
                lanes = lanes[going]
                keys = keys[going]
                memory = memory[going]
                previous = previous[going]


def _last_actions(starts: Sequence[Snapshot], picks: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    known = [start.last_action for start in starts if start.last_action is not None]
    if not known:
        return None
    has_one = np.array([start.last_action is not None for start in starts])
    rows = np.cumsum(has_one) - 1
    return has_one[picks], np.stack(known)[rows[picks[has_one[picks]]]]


@functools.cache
def _keep_freed_memory() -> None:
    """Spares a convolutional network a third of its time, which it would spend faulting its buffers in at each step.

    glibc hands freed memory back to the system, except in amounts up to the largest block that it has seen freed.
    """
    np.empty(_LARGEST_KEPT_BYTES, np.uint8)


def never_ended(episode: Episode) -> InputError:
    return InputError(
        f"The episode with seed {episode.seed} did not end within {episode.length:,} steps. "
        "Give it a time limit with --max-steps N (in Python, max_steps=N)."
    )


def episode_key(seed: int | Sequence[int]) -> np.ndarray:
    """An agent that is played alone draws from this and the step."""
    return derive(seed, "reported")


def take_snapshot(
    sim: Simulator, row: int, seed: int, step: int, memory: np.ndarray, info: Mapping[Any, Any] | None = None
) -> Snapshot:
    legal = None if sim.legal is None else sim.legal[row].copy()
    scalars = {str(key): value for key, value in (info or {}).items() if np.isscalar(value)}
    return Snapshot(seed, step, sim.save(row), memory[row].copy(), sim.observations[[row]], legal, info=scalars)
