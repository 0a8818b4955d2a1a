"""The ways to restore an environment, among which its engine chooses."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain

import gymnasium as gym

from whyrl._core.costs import nominal_seconds
from whyrl._core.errors import brief
from whyrl._core.sim.arrays.dynamics import Dynamics
from whyrl._core.sim.arrays.lanes import ArrayLanes, Capture
from whyrl._core.sim.batch_step import can_step_in_batch
from whyrl._core.sim.copying import deep_copy, handle_in, lost_field, reads_itself, sized_copy
from whyrl._core.sim.engines import engine_of
from whyrl._core.sim.env_factory import EnvFactory
from whyrl._core.sim.forked_lanes import ForkedLanes
from whyrl._core.sim.forks import CAN_FORK
from whyrl._core.sim.gym_lanes import GymLanes, Snapshotter
from whyrl._core.sim.own_state import METHODS, OwnState, missing_methods
from whyrl._core.sim.rng import layers
from whyrl._core.sim.simulator import Simulator, StepCounter
from whyrl._core.sim.snapshotters import Copy, Refusal, Replay
from whyrl._core.sim.starts import Start

_ARRAY_TOLERANCE = 1e-5
_ARRAY_STEP_SECONDS = 0.3e-6
_ARRAY_RESEED_SECONDS = 25e-6
_RESTORE_SECONDS = 0.3e-3
_COPY_PREFERENCE = 4  # A copy spends no budget, so it is kept unless a replay is this much quicker.
_MOST_COPY_BYTES = 2**17
_OWN_STATE_LANES = 16  # A simulator that cannot be copied is often slow to start.
OWN_STATE = "its own clone_state and restore_state"
_COPY = "a copy of the environment"
_REPLAY = "a replay from the seed"


@dataclass(frozen=True)
class Way:
    method: str
    description: str  # Unique among an environment's ways.
    single: GymLanes
    lanes: Simulator
    step_seconds: float  # Nominal, as is the next.
    restore_seconds: float = _RESTORE_SECONDS
    copies: bool = False  # Whether lanes are copies of the first instance, rather than new ones.
    tolerance: float = 0.0
    in_batches: bool = False  # Whether `lanes` step by other code than the environment's own.


@dataclass
class WayMaker:
    """Makes no instance of the environment: lanes do that when they are first used."""

    env_factory: EnvFactory
    step_counter: StepCounter
    start: Start
    step_seconds: float
    episode_length: int
    needs_info: bool
    rejected: list[str] = field(default_factory=list)  # Ways that were ruled out, each with the reason.

    @property
    def env(self) -> gym.Env:
        return self.env_factory.first

    def candidates(self) -> Iterator[Way]:
        """Fastest first. The last one cannot restore, and needs no check."""
        if self.start.problem:
            self.rejected.append(f"playing a seed's episode again: {self.start.problem}")
        elif self.start.agent_reads_env:
            self.rejected.append("parallel instances: the agent reads the environment, not only its observation")
            yield from self._alone()
        elif self.start.saves_starts:
            yield from self._alone()
        else:
            ways = engine_of(self.env).ways(self)
            if name := reads_itself(self.env):
                self.rejected.append(f"{_COPY}: a function reads the original through its variable {name!r}")
                ways = chain(self.by_own_state(), self.by_replay()) if self.env_factory.makes_new else self._alone()
            for way in ways:
                yield from self._in_batches(way)
                yield way
        alone = self._one(Refusal(self.rejected[-1]))
        yield Way("none", "no exact restore method was found", alone, alone, self.step_seconds, 0.0)

    def by_snapshot(
        self,
        method: str,
        description: str,
        snapshotter: Snapshotter,
        restore_seconds: float = _RESTORE_SECONDS,
        make: Callable[[], gym.Env] | None = None,
    ) -> Way:
        """An engine's own way. Its lanes come from `make`, or else from the engine's `cloner`."""
        lanes = self._many(snapshotter, make or self.env_factory.clone)
        return Way(method, description, self._one(snapshotter), lanes, self.step_seconds, restore_seconds, copies=True)

    def by_arrays(self, dynamics: Dynamics) -> Iterator[Way]:
        if self.needs_info:  # Which an array version does not give.
            return
        yield Way(
            "array",
            "a vectorised version of the dynamics",
            self._one(Capture(dynamics)),
            ArrayLanes(self.env, dynamics, self.step_counter),
            _ARRAY_STEP_SECONDS,
            _ARRAY_RESEED_SECONDS if dynamics.draws else 0.0,
            tolerance=_ARRAY_TOLERANCE,
        )

    def by_own_state(self) -> Iterator[Way]:
        if not missing_methods(self.env):
            lanes = self._many(OwnState(), self._started_instance, most=_OWN_STATE_LANES)
            copies = not self.env_factory.makes_new
            yield Way("own", OWN_STATE, self._one(OwnState()), lanes, self.step_seconds, copies=copies)
        yield from self._by_lone_own_state()

    def by_copy(self) -> Iterator[Way]:
        if seconds := self._copy_seconds:
            lanes = self._many(Copy(), partial(deep_copy, self.env))
            yield Way("copy", _COPY, self._one(Copy()), lanes, self.step_seconds, seconds, copies=True)

    def by_replay(self) -> Iterator[Way]:
        replay = Replay(self.env_factory.layout)
        make = self.env_factory.another
        if CAN_FORK:
            yield Way(
                "replay", _REPLAY, self._one(replay), self._many(replay, make, kind=ForkedLanes), self.step_seconds
            )
        plain = f"{_REPLAY}, without forks" if CAN_FORK else _REPLAY
        yield Way("replay", plain, self._one(replay), self._many(replay, make), self.step_seconds)
        yield self._by_lone_replay()

    def make_single(self) -> gym.Env:
        return self.env_factory.another() if self.start.single_use else self.env

    def _in_batches(self, way: Way) -> Iterator[Way]:
        batch_step = engine_of(self.env).batch_step(self.env) if can_step_in_batch(self.env) else None
        if batch_step and isinstance(way.lanes, GymLanes) and way.lanes is not way.single:
            yield replace(
                way,
                description=f"{way.description}, stepped in batches",
                lanes=way.lanes.in_batches(batch_step),
                step_seconds=min(batch_step.seconds, way.step_seconds),
                in_batches=True,
            )

    def _alone(self) -> Iterator[Way]:
        yield from self._by_lone_own_state()
        yield self._by_lone_replay()

    def _by_lone_own_state(self) -> Iterator[Way]:
        """For states that only the instance that saved them can restore, and for a simulator that allows only one."""
        if not (missing := missing_methods(self.env)):
            alone = self._one(OwnState())
            yield Way("own", f"{OWN_STATE}, one instance at a time", alone, alone, self.step_seconds)
        elif len(missing) < len(METHODS):
            self.rejected.append(f"{OWN_STATE}: it has no {missing[0]}")

    def _started_instance(self) -> gym.Env:
        env = self.env_factory.another()
        env.reset(seed=self.start.probes[0].seed)
        return env

    def _by_lone_replay(self) -> Way:
        alone = self._one(Replay(self.env_factory.layout))
        return Way("replay", f"{_REPLAY}, one instance at a time", alone, alone, self.step_seconds)

    @cached_property
    def _copy_seconds(self) -> float | None:
        """None where a copy fails, loses a field, is large, or is slower than a replay. Workers inherit the answer."""
        if handle := handle_in(self.env):
            self.rejected.append(f"{_COPY}: it would close the original's {handle}")
            return None
        try:
            twin, size = sized_copy(self.env)
            losses = [lost_field(*pair) for pair in zip(layers(self.env), layers(twin), strict=True)]
        except Exception as error:
            self.rejected.append(f"{_COPY}: {brief(error)}")
            return None
        if lost := next(filter(None, losses), None):
            self.rejected.append(f"{_COPY}: it loses the field {lost!r}")
            return None
        if size > _MOST_COPY_BYTES:
            self.rejected.append(f"{_COPY}: it is too large to hold thousands of")
            return None
        seconds = _RESTORE_SECONDS + nominal_seconds(partial(deep_copy, self.env)) / 2
        replay_seconds = _RESTORE_SECONDS + self.step_seconds * self.episode_length / 2
        if seconds > _COPY_PREFERENCE * replay_seconds:
            self.rejected.append(f"{_COPY}: it is slower than a replay")
            return None
        return seconds

    def _one(self, snapshotter: Snapshotter) -> GymLanes:
        layout = self.env_factory.layout
        return GymLanes(self.make_single, layout, self.step_counter, 1, snapshotter, self.start.single_use)

    def _many(
        self,
        snapshotter: Snapshotter,
        make: Callable[[], gym.Env],
        most: int | None = None,
        kind: type[GymLanes] = GymLanes,
    ) -> GymLanes:
        make = self.env_factory.another if self.start.single_use else make
        width = most or engine_of(self.env).lanes
        return kind(make, self.env_factory.layout, self.step_counter, width, snapshotter, self.start.single_use)
