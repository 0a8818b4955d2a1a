"""An environment's simulators, with the fastest way of restoring that the self-check finds exact."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Literal

import gymnasium as gym
import numpy as np

from whyrl._core.actions import ActionSet
from whyrl._core.agents.agent import Agent
from whyrl._core.costs import nominal_seconds
from whyrl._core.errors import brief
from whyrl._core.records import Episode, Restore
from whyrl._core.sim import atari, fields, mujoco_state
from whyrl._core.sim.arrays.dynamics import dynamics_for
from whyrl._core.sim.arrays.lanes import ArrayLanes, Capture
from whyrl._core.sim.env_factory import EnvFactory
from whyrl._core.sim.gym_lanes import GymLanes, Snapshotter
from whyrl._core.sim.parts import Parts, Split, sample_steps
from whyrl._core.sim.placing import placing_fault
from whyrl._core.sim.profile import profile
from whyrl._core.sim.rng import layers
from whyrl._core.sim.self_check import WINDOW, Checker, Mismatch
from whyrl._core.sim.simulator import Outcome, Simulator, State, StepCounter
from whyrl._core.sim.snapshotters import Copy, Replay, deep_copy, lost_field, sized_copy
from whyrl._core.sim.starts import find_start

_GYM_LANES = 64
_CHECK_POINTS, _COPY_POINTS = 36, 4
_AUDIT_POINTS_PER_EPISODE = 2
_ARRAY_TOLERANCE = 1e-5
_ARRAY_STEP_SECONDS = 0.3e-6
_RESTORE_SECONDS = 0.3e-3
_COPY_PREFERENCE = 4  # A copy spends no budget, so it is kept unless a replay is this much quicker.
_MOST_COPY_BYTES = 2**17
_MOST_STATE_BYTES = 2**29
_STOCK_PACKAGES = (
    *(f"whyrl._core.games.{game}" for game in ("pong", "spiel", "doudizhu", "humanoids", "smax")),
    "whyrl._core.sim.atari",
    "ale_py.",
    "gymnasium.envs.mujoco",
    "gymnasium.wrappers",
    "sb3_contrib.",
    "stable_baselines3.",
)


@dataclass(frozen=True)
class _Way:
    method: Literal["array", "mujoco", "atari", "copy", "replay", "none"]
    description: str
    single: GymLanes
    lanes: Simulator
    step_seconds: float
    restore_seconds: float = _RESTORE_SECONDS


class World:
    """`single` is the real environment, for reported episodes. `lanes` is for bulk work, and takes its states."""

    def __init__(self, env_factory: EnvFactory, agent: Agent, actions: ActionSet, split: Split) -> None:
        self.env_factory, self._split = env_factory, split
        self.step_counter = StepCounter()
        self.start = find_start(env_factory, agent, actions, self.step_counter)
        self._profile = profile(self._make_single(), self.start.probes[:3], actions.layout)
        self._sample = sample_steps(self.alone(env_factory), self.start.probes)
        self.observation_bytes = self.start.probes[0].observations[:1].nbytes
        state_bytes = 2 * self.observation_bytes + agent.blank_memory(1).nbytes + fields.array_bytes(env_factory.first)
        self.most_states = _MOST_STATE_BYTES // state_bytes  # That may be saved at once.
        self._rejected: list[str] = []
        self._ways = self._candidates()
        self._choose([])
        self._check_steps = self.step_counter.steps

    def __getstate__(self) -> dict[str, Any]:
        """For a worker, which makes its own simulators."""
        own = {name: value for name, value in vars(self).items() if name not in ("_ways", "parts")}
        return own | {"_way": self._way.description}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._way = next(way for way in self._candidates() if way.description == state["_way"])

    def shared_by_lanes(self) -> list[Any]:
        """What all copies of the environment refer to, such as its spaces and its opponents."""
        pairs = (
            zip(layers(self.env_factory.first), layers(self.env_factory.clone()), strict=True)
            if self.env_factory.copies
            else ()
        )
        shared = (value for own, other in pairs for name, value in vars(own).items() if vars(other).get(name) is value)
        return [value for value in shared if not isinstance(value, int | float | str | None)]

    def check_copy(self, sending: Callable[[list[State]], list[State]]) -> None:
        """In a worker: it must retrace the original's episodes, from states that were sent. Raises Mismatch."""
        self._checker(self.start.probes[:2]).restores(self.single, self.lanes, _COPY_POINTS, sending=sending)

    @cached_property
    def parts(self) -> Parts:
        return Parts(self.env_factory.first, self._split, self._sample)

    @cached_property
    def placing_fault(self) -> str | None:
        """Why the environment cannot be put into a given state, if it cannot."""
        return placing_fault(self._make_single(), self.start.probes, self.step_counter)

    def alone(self, env_factory: EnvFactory) -> GymLanes:
        """One lane that only steps forward, of this environment or of a changed one."""
        single_use = self.start.single_use
        make = env_factory.another if single_use else lambda: env_factory.first
        return GymLanes(make, env_factory.layout, self.step_counter, 1, None, single_use)

    @property
    def single(self) -> GymLanes:
        return self._way.single

    @property
    def lanes(self) -> Simulator:
        return self._way.lanes

    @property
    def can_restore(self) -> bool:
        return self._way.method != "none"

    @property
    def has_arrays(self) -> bool:
        return self._way.method == "array"

    @property
    def replays(self) -> bool:
        """Whether restoring step t costs t steps."""
        return self._way.method == "replay"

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

    @property
    def names_moves(self) -> bool:
        return hasattr(self.env_factory.first.unwrapped, "move_names")

    def move_names(self) -> dict[int, str]:
        """Of the legal moves where `single` stands, in a game that names them."""
        core: Any = self.single.lanes[0].env.unwrapped
        return core.move_names() if self.names_moves else {}

    def step_seconds(self, rollout_steps: float) -> float:
        """The nominal time of a step, with its share of a restore."""
        return self._way.step_seconds + self._way.restore_seconds / rollout_steps

    @property
    def draws(self) -> bool:
        """Whether steps were seen to use chance that can be redrawn."""
        return self.lanes.draws if isinstance(self.lanes, ArrayLanes) else self._profile.draws

    @property
    def restore(self) -> Restore:
        way = self._way
        # Only stock code is known to hide no randomness.
        stock = all(type(layer).__module__.startswith(_STOCK_PACKAGES) for layer in layers(self.env_factory.first))
        luck: Literal["none", "redrawn", "given-seed"] = "none" if stock or way.method == "array" else "given-seed"
        return Restore(
            way.method,
            way.description,
            "redrawn" if self.draws else luck,
            list(self._rejected),
            self._points,
            self._check_steps,
        )

    def audit_steps(self, length: int) -> int:
        """The most that auditing an episode costs, unless it fails."""
        restores = _AUDIT_POINTS_PER_EPISODE + 3
        return length * (3 + self.replays * restores) + min(length, WINDOW) * (restores + 1)

    def audit(self, episodes: Sequence[Episode]) -> None:
        """Check the restore on the episodes about to be explained too, and move to a slower way if it fails."""
        if self.can_restore and not self._exact_points(episodes, _AUDIT_POINTS_PER_EPISODE * len(episodes)):
            self._choose(episodes)

    def _choose(self, further_episodes: Sequence[Episode]) -> None:
        for way in self._ways:
            self._way, self.env_factory.copies = way, way.method in ("mujoco", "atari", "copy")
            episodes = [*self.start.probes, *further_episodes]
            self._points = self._exact_points(episodes, _CHECK_POINTS) if self.can_restore else 0
            if self._points:
                return

    def _exact_points(self, episodes: Sequence[Episode], points: int) -> int:
        """The number of points at which the current way proved exact; 0 if it failed at any."""
        way = self._way
        try:
            return self._checker(episodes).restores(way.single, way.lanes, points)
        except Mismatch as mismatch:
            self._rejected.append(f"{way.description}: after a restore, {mismatch}")
        except Exception as error:  # A broken copy fails in any way at all.
            self._rejected.append(f"{way.description}: {brief(error)}")
        return 0

    def _checker(self, episodes: Sequence[Episode]) -> Checker:
        return Checker(episodes, self.env_factory.layout, _ARRAY_TOLERANCE if self.has_arrays else 0.0)

    def _candidates(self) -> Iterator[_Way]:
        """Fastest first. The last one needs no check."""
        env_factory, seconds = self.env_factory, self._profile.nominal_seconds
        if self.start.problem:
            self._rejected.append(f"playing a seed's episode again: {self.start.problem}")
        elif self.start.agent_reads_env:
            self._rejected.append("lanes side by side: the agent reads the environment, not only its observation")
            alone = self._one(Replay(env_factory.layout))
            yield _Way("replay", "a replay from the seed, one lane at a time", alone, alone, seconds)
        else:
            needs_info = self._split != Split() and self._sample[0].outcome.infos[0]
            if not needs_info and (dynamics := dynamics_for(env_factory.first)):
                single, arrays = (
                    self._one(Capture(dynamics)),
                    ArrayLanes(env_factory.first, dynamics, self.step_counter),
                )
                restore_seconds = 25e-6 if dynamics.draws else 0.0
                yield _Way(
                    "array", "an array version of the dynamics", single, arrays, _ARRAY_STEP_SECONDS, restore_seconds
                )
            if mujoco_state.is_mujoco(env_factory.first):
                native = mujoco_state.MujocoState()
                clones = self._many(native, env_factory.clone)
                yield _Way("mujoco", "MuJoCo's own state", self._one(native), clones, seconds)
            if atari.is_atari(env_factory.first):
                console = atari.AtariState()
                clones = self._many(console, env_factory.clone)
                yield _Way(
                    "atari", "the emulator's own state", self._one(console), clones, seconds, 3 * _RESTORE_SECONDS
                )
            elif copy_seconds := self._price_copy():
                copies = self._many(Copy(), partial(deep_copy, env_factory.first))
                yield _Way("copy", "a copy of the environment", self._one(Copy()), copies, seconds, copy_seconds)
            replay = Replay(env_factory.layout)
            alone = self._one(replay)
            yield _Way("replay", "a replay from the seed", alone, self._many(replay, env_factory.another), seconds)
            yield _Way("replay", "a replay from the seed, one lane at a time", alone, alone, seconds)
        # Nothing here can repeat anyway, so the clock may set the budget: the simulator may run in real time.
        alone = self.alone(env_factory)
        yield _Way("none", "no exact way was found", alone, alone, max(seconds, self._profile.clocked_seconds), 0.0)

    def _price_copy(self) -> float | None:
        """None where a copy fails, loses a field, is large, or is slower than a replay."""
        env, label = self.env_factory.first, "a copy of the environment"
        try:
            twin, size = sized_copy(env)
            losses = [lost_field(*pair) for pair in zip(layers(env), layers(twin), strict=True)]
        except Exception as error:
            self._rejected.append(f"{label}: {brief(error)}")
            return None
        if lost := next(filter(None, losses), None):
            self._rejected.append(f"{label}: it loses the field {lost!r}")
            return None
        if size > _MOST_COPY_BYTES:
            self._rejected.append(f"{label}: it is too large to hold thousands of")
            return None
        seconds = _RESTORE_SECONDS + nominal_seconds(partial(deep_copy, env)) / 2
        replay_seconds = _RESTORE_SECONDS + self._profile.nominal_seconds * self.start.probes[0].length / 2
        if seconds > _COPY_PREFERENCE * replay_seconds:
            self._rejected.append(f"{label}: it is slower than a replay")
            return None
        return seconds

    def _make_single(self) -> gym.Env:
        return self.env_factory.another() if self.start.single_use else self.env_factory.first

    def _one(self, snapshotter: Snapshotter | None) -> GymLanes:
        return GymLanes(
            self._make_single, self.env_factory.layout, self.step_counter, 1, snapshotter, self.start.single_use
        )

    def _many(self, snapshotter: Snapshotter, make: Callable[[], gym.Env]) -> GymLanes:
        make = self.env_factory.another if self.start.single_use else make
        width = atari.LANES if atari.is_atari(self.env_factory.first) else _GYM_LANES
        return GymLanes(make, self.env_factory.layout, self.step_counter, width, snapshotter, self.start.single_use)
