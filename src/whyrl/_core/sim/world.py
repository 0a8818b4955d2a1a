"""An environment's simulators, with the fastest way of restoring that the self-check finds exact."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal

import gymnasium as gym
import numpy as np

from whyrl._core.actions import ActionSet
from whyrl._core.agents.agent import Agent
from whyrl._core.agents.stateful import MemoryFound
from whyrl._core.errors import StartAgain, until_sound
from whyrl._core.networks import one_thread
from whyrl._core.records import Episode, Restore
from whyrl._core.seeds import seeded_globals
from whyrl._core.sim import fields, names
from whyrl._core.sim.arrays.lanes import ArrayLanes
from whyrl._core.sim.engines import engine_of
from whyrl._core.sim.env_factory import EnvFactory
from whyrl._core.sim.gym_lanes import GymLanes
from whyrl._core.sim.hidden_state import FIRST_STEPS, HiddenStateSearch
from whyrl._core.sim.parts import Parts, Split
from whyrl._core.sim.placing import placing_fault
from whyrl._core.sim.pricing import Timing, longest_guess, nominal_step_seconds
from whyrl._core.sim.probes import BRIEF, DEEPER, Depth
from whyrl._core.sim.restorer import Restorer
from whyrl._core.sim.rng import layers, resampling_methods
from whyrl._core.sim.self_check import Checker, Mismatch
from whyrl._core.sim.simulator import Outcome, Simulator, State, StepCounter
from whyrl._core.sim.starts import Start, StartFinder
from whyrl._core.sim.traces import Diverged
from whyrl._core.sim.ways import WayMaker

_USUAL_LENGTH = 1000  # Of an episode about which nothing is known.
_MOST_STATE_BYTES = 2**29
_STOCK_PACKAGES = (  # Beside the engine's own.
    *(f"whyrl._core.games.{game}" for game in ("pong", "spiel", "doudizhu", "humanoids", "smax")),
    "whyrl._core.sim.",
    "gymnasium.wrappers",
    "sb3_contrib.",
    "stable_baselines3.",
)


class World:
    """`single` is the real environment, for reported episodes. `lanes` is for bulk work, and takes its states.

    Making one runs the brief self-check, whose size is fixed. All that shapes a run's numbers comes from that.
    `deepen` runs a longer one where there is time, and changes nothing unless it finds a fault.
    """

    def __init__(self, env_factory: EnvFactory, agent: Agent, actions: ActionSet, split: Split) -> None:
        self.env_factory = env_factory
        self.step_counter = StepCounter()
        self._split = split
        self._finder = StartFinder(env_factory, agent, actions, self.step_counter)
        self._referee: gym.Env | None = None
        self._check_steps = 0
        self.rollouts_drew = False  # Randomness that is too rare for the self-check. This changes only words.
        self.hindsight: str | None = None  # What the agent cannot know and no rollout redraws, if any was found.
        with self._checking():
            start = until_sound(lambda: self._finder.find(BRIEF))
            self._timing = Timing.of(start.recording, agent.quick)
            self._build_on(start)
        self.observation_bytes = start.probes[0].observations[:1].nbytes
        state_bytes = 2 * self.observation_bytes + agent.blank_memory(1).nbytes + fields.array_bytes(env_factory.first)
        self.most_states = _MOST_STATE_BYTES // state_bytes  # That may be saved at once.
        self._depths_left: Sequence[Depth] = DEEPER
        self._sought_hidden_state = False

    def __getstate__(self) -> dict[str, Any]:
        """For a worker, which never deepens the check."""
        own = {name: value for name, value in vars(self).items() if name not in ("_finder", "parts")}
        return own | {"_referee": None}

    def deepen(self, seconds: float) -> None:
        """Runs the largest self-check that is expected to fit in `seconds`, unless one as large has run.

        It may reject ways to restore, and find randomness or a failure to repeat. Dealing with a fault may take longer.
        No budget is charged. `single`, `lanes` and `start` may be new afterwards, so no saved state may be in use.
        """
        length = longest_guess(self.start.probes, self.env_factory.time_limit, _USUAL_LENGTH)
        fitting = [
            depth
            for depth in self._depths_left
            if self._timing.of_check(depth, length, self._clocked_restore_seconds, self.replays) <= seconds
        ]
        if fitting and self.can_restore:
            with self._checking():
                until_sound(lambda: self._check_at(fitting[-1]))
            self._depths_left = DEEPER[DEEPER.index(fitting[-1]) + 1 :]

    def seek_hidden_state(self, seconds: float) -> None:
        """Sets `hindsight`, which changes a result's words and none of its numbers. No budget is charged."""
        env = self.env_factory.first
        if self._sought_hidden_state or self.is_stock or resampling_methods(env) or not self.can_restore:
            return
        self._sought_hidden_state = True
        affordable = seconds / (self._timing.reset + FIRST_STEPS * self._timing.step), seconds / self._timing.step
        with self._checking():
            search = HiddenStateSearch(self._restorer.maker.make_single(), self._finder.actions, self.step_counter)
            self.hindsight = search.run(self.first_length, *affordable)

    def mend(self, cause: StartAgain) -> None:
        """Deals with a fault that a run has met. All saved states are void afterwards."""
        with self._checking():
            if isinstance(cause, MemoryFound):
                cause.agent.take_note(cause)
                self._find_again()
            elif isinstance(cause, Diverged):
                self._finder.traces.append(cause.trace)
                found = until_sound(lambda: self._finder.find(BRIEF, self.start.single_use))
                if found.substitutions or found.problem:
                    self._find_again(found)
                else:  # The environment repeats, so the way to restore it is to blame.
                    self._restorer.reject(str(cause))

    def referee(self) -> gym.Env:
        """An instance that is never restored, and that is no copy of another if it can be helped."""
        if self.is_lone_instance:
            return self.env_factory.first
        if self._referee is None or self.start.single_use:
            is_new = self.env_factory.makes_new or self.start.single_use
            self._referee = self.env_factory.another() if is_new else self.env_factory.first
        return self._referee

    def rest(self) -> None:
        """Ends the process in which the latest rollouts ran, if they had one."""
        self._restorer.rest()

    def audit(self, episodes: Sequence[Episode]) -> None:
        """Check the restore on the episodes about to be explained too, and move to a slower way if it fails."""
        self._restorer.audit(episodes)

    def audit_steps(self, length: int) -> int:
        """The most that auditing an episode costs, unless it fails."""
        return self._restorer.audit_steps(length)

    def check_copy(self, sending: Callable[[list[State]], list[State]]) -> None:
        """In a worker: it must retrace the original's episodes, from states that were sent. Raises Mismatch."""
        self._restorer.check_copy(sending)

    @property
    def single(self) -> GymLanes:
        return self._restorer.way.single

    @property
    def lanes(self) -> Simulator:
        return self._restorer.way.lanes

    @property
    def can_restore(self) -> bool:
        return self._restorer.can_restore

    @property
    def has_arrays(self) -> bool:
        return isinstance(self.lanes, ArrayLanes)

    @property
    def replays(self) -> bool:
        """Whether restoring step t costs t steps."""
        return self._restorer.way.method == "replay"

    @property
    def is_lone_instance(self) -> bool:
        """Whether all work must be done in the first instance, as another cannot restore its states."""
        is_alone = self._restorer.way.method == "own" and self.lanes is self.single and not self.start.single_use
        return is_alone or self.start.saves_starts

    @property
    def restores_need_replays(self) -> bool:
        """Whether a rollout could differ from its replay. A lone replay cannot, and arrays are stock dynamics."""
        return self.can_restore and not (self.has_arrays or (self.replays and self.lanes is self.single))

    @property
    def is_stock(self) -> bool:
        """Only stock code is known to hide no randomness."""
        env = self.env_factory.first
        packages = _STOCK_PACKAGES + engine_of(env).stock_packages
        return self.has_arrays or all(type(layer).__module__.startswith(packages) for layer in layers(env))

    @property
    def shows_all(self) -> bool:
        """Whether the environment is known to keep nothing from the agent that would give a rollout hindsight."""
        env = self.env_factory.first
        filters = (gym.wrappers.FilterObservation, gym.wrappers.TransformObservation)
        return self.is_stock and not engine_of(env).hides_state and not any(type(own) in filters for own in layers(env))

    @cached_property
    def copies_differ(self) -> bool:
        """Whether further instances must be copies of the user's own, and play otherwise than it does."""
        if self.env_factory.makes_new or self.start.problem or self.start.saves_starts:
            return False
        twin = self.alone(self.env_factory.changed({}, lambda env: None))
        try:
            with self._checking():
                Checker(self.start.probes, self.env_factory.layout, BRIEF).replays(twin)
        except Mismatch:
            return True
        return False

    @property
    def draws(self) -> bool:
        """Whether steps were seen to use randomness that can be reseeded."""
        if isinstance(self.lanes, ArrayLanes):
            return self.lanes.draws
        return self.start.draws or self._restorer.drew

    @property
    def restore(self) -> Restore:
        way = self._restorer.way
        otherwise: Literal["none", "given-seed"] = "none" if self.is_stock else "given-seed"
        return Restore(
            way.method,
            way.description,
            "redrawn" if self.draws or (self.rollouts_drew and not self.is_stock) else otherwise,
            list(self._restorer.maker.rejected),
            self._restorer.checked_points,
            self._check_steps,
        )

    @property
    def first_length(self) -> int:
        """A first guess at the length of the agent's episodes."""
        return longest_guess(self.start.probes[:1], self.env_factory.time_limit, _USUAL_LENGTH)

    def step_seconds(self, rollout_steps: float) -> float:
        """The nominal time of a step, with its share of a restore."""
        way = self._restorer.way
        return way.step_seconds + way.restore_seconds / rollout_steps

    def clocked_step_seconds(self, rollout_steps: float) -> float:
        """The measured time of a real step in bulk work, with the agent and its share of a restore."""
        timing = self._timing
        acting = timing.agent_in_batch if self.lanes.max_lanes > 1 else timing.agent_alone
        saving = self._restorer.way.step_seconds / self._restorer.maker.step_seconds  # By stepping in batches.
        return acting + saving * timing.step + self._clocked_restore_seconds / rollout_steps

    @property
    def clocked_alone_seconds(self) -> float:
        """The measured time of a real step that the agent plays one observation at a time."""
        return self._timing.agent_alone + self._timing.step

    @cached_property
    def parts(self) -> Parts:
        return Parts(self.env_factory.first, self._split, self.start.recording.sample)

    @property
    def names_moves(self) -> bool:
        return names.names_moves(self.env_factory.first)

    def move_names(self) -> dict[int, str]:
        """Of the legal moves where `single` stands, in a game that names them."""
        return names.move_names(self.single.lanes[0].env)

    @cached_property
    def placing_fault(self) -> str | None:
        """Why the environment cannot be put into a given state, if it cannot."""
        return placing_fault(self._restorer.maker.make_single(), self.start.probes, self.step_counter)

    def alone(self, env_factory: EnvFactory, wrapper: Callable[[gym.Env], gym.Env] | None = None) -> GymLanes:
        """One lane that only steps forward, of this environment or of a changed one."""
        single_use = self.start.single_use
        make = env_factory.another if single_use else lambda: env_factory.first
        wrapped = (lambda: wrapper(make())) if wrapper else make
        return GymLanes(wrapped, env_factory.layout, self.step_counter, 1, None, single_use)

    def apart(self, most: int) -> list[Simulator]:
        """Simulators whose lanes start and end each in its own time. Instances that share their state give one."""
        if isinstance(lanes := self.lanes, ArrayLanes):
            return [copy.copy(lanes) for _ in range(most)]
        assert isinstance(lanes, GymLanes)
        return [lanes.another() for _ in range(most)] if lanes.max_lanes > 1 else [lanes]

    def step_apart(self, sims: Sequence[Any], actions: np.ndarray) -> Outcome:
        """One step of each of those."""
        if self.has_arrays:
            return ArrayLanes.step_together(sims, actions)
        *columns, infos = zip(
            *(sim.step(action) for sim, action in zip(sims, actions[:, None], strict=True)), strict=True
        )
        rewards, terminated, truncated = map(np.concatenate, columns)
        return Outcome(rewards, terminated, truncated, [info for [info] in infos])

    def shared_by_lanes(self) -> list[Any]:
        """What all copies of the environment refer to, such as its spaces and its opponents."""
        pairs = (
            zip(layers(self.env_factory.first), layers(self.env_factory.clone()), strict=True)
            if self.env_factory.copies
            else ()
        )
        shared = (value for own, other in pairs for name, value in vars(own).items() if vars(other).get(name) is value)
        return [value for value in shared if not isinstance(value, int | float | str | None)]

    @property
    def _clocked_restore_seconds(self) -> float:
        """A replay's steps count as steps, which leaves its reset."""
        return self._timing.reset if self.replays else self._restorer.clocked_seconds

    @contextmanager
    def _checking(self) -> Iterator[None]:
        """These steps are counted apart from any run's."""
        before = self.step_counter.steps
        try:
            with one_thread(), seeded_globals("self-check"):
                yield
        finally:
            self._check_steps += self.step_counter.steps - before
            self.step_counter.steps = before

    def _find_again(self, found: Start | None = None) -> None:
        """The environment may have a new wrapper, or the agent a memory, under which the probes play differently."""
        known = self.start
        start = until_sound(lambda: self._finder.find(BRIEF, (found or known).single_use))
        if found:
            start.problem = found.problem or start.problem
            start.agent_reads_env |= found.agent_reads_env
            start.substitutions = found.substitutions + start.substitutions
        start.substitutions = known.substitutions + start.substitutions
        self._sought_hidden_state = False
        self._build_on(start)

    def _build_on(self, start: Start) -> None:
        self.start = start
        self._referee = None
        self._agent_memory = self._finder.agent and self._finder.agent.memory_size
        step_seconds = nominal_step_seconds(self.env_factory.first, start.prices)
        needs_info = self._split != Split() and bool(start.recording.sample[0].outcome.infos[0])
        maker = WayMaker(self.env_factory, self.step_counter, start, step_seconds, self.first_length, needs_info)
        self._restorer = Restorer(maker)

    def _check_at(self, depth: Depth) -> None:
        known = self.start
        # Calling such an agent would make the numbers depend on whether there was time for this check.
        finder = replace(self._finder, agent=None) if known.agent_keeps_state else self._finder
        found = finder.find(depth, known.single_use)
        remembers = self._agent_memory != (self._finder.agent and self._finder.agent.memory_size)
        if found.substitutions or found.problem or remembers or found.agent_reads_env > known.agent_reads_env:
            self._find_again(found)
        self.start.agent_keeps_state |= found.agent_keeps_state
        self.start.draws |= found.draws
        self._restorer.verify(found.probes, depth)
