"""Lanes that are restored by replay, and that keep what they have replayed.

Rollouts run in a forked process, so the instances here stay parked where the rollouts began. The next restore then
replays only the steps between there and its own states. This changes no number: the budget counts each replay in full.
"""

import copy
import pickle
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from whyrl._core.generators import global_positions
from whyrl._core.sim.forks import Fork, ForkFailed
from whyrl._core.sim.gym_lanes import GymLanes, Lane, Reseed
from whyrl._core.sim.placing import Place
from whyrl._core.sim.simulator import Outcome, State
from whyrl._core.sim.traces import Diverged, Trace, play_events

_FORK_SECONDS = 0.05  # A fork of a process that holds PyTorch, with its page faults and a rollout's messages.
_LEAST_PATIENCE = 3.0  # Seconds to wait for a step, beside
_SLOWEST_STEP = 100  # so many times its usual time.


class _Position(NamedTuple):
    seed: int
    events: list[Any]
    key: bytes  # Of the events. That of an earlier position in the same episode is a prefix.
    steps: int

    @classmethod
    def of(cls, saved: tuple[int, list[Any], int]) -> "_Position":
        seed, events, count = saved
        events = events[:count]
        steps = sum(not isinstance(event, Reseed | Place) for event in events)
        return cls(seed, events, b"".join(map(_as_bytes, events)), steps)

    def leads_to(self, other: "_Position") -> bool:
        return self.seed == other.seed and len(self.events) <= len(other.events) and other.key.startswith(self.key)


def _as_bytes(event: Any) -> bytes:
    if isinstance(event, int):
        return b"%d," % event
    return event.tobytes() if isinstance(event, np.ndarray) else pickle.dumps(event)


class _Parking:
    """What `ForkedLanes` shares with its twin for the self-check."""

    def __init__(self) -> None:
        self.positions: dict[Lane, _Position] = {}
        self.fork: Fork | None = None
        self.forks_work = True
        self.replayed_steps = 0
        self.replay_seconds = 0.0


class ForkedLanes(GymLanes):
    """If anything fails in a fork, its calls are repeated here, and so are all later ones."""

    def __init__(self, *arguments: Any, **named: Any) -> None:
        super().__init__(*arguments, **named)
        self._parking = _Parking()
        self._least_seconds = _FORK_SECONDS
        self._calls: list[tuple[Any, ...]] = []  # Since the fork.

    def always_forking(self) -> "ForkedLanes":
        """On the same instances. The self-check's replays are too short to be worth a fork."""
        twin = copy.copy(self)
        twin._least_seconds = 0.0
        return twin

    def rest(self) -> None:
        if fork := self._parking.fork:
            self._parking.fork = None
            fork.close()

    def reset(self, seeds: Sequence[int], options: dict[str, Any] | None = None) -> None:
        self.rest()
        self._parking.positions.clear()
        super().reset(seeds, options)

    def restore(self, states: Sequence[State], picks: np.ndarray) -> None:
        self.rest()
        parking = self._parking
        positions = {pick: _Position.of(states[pick][0]) for pick in np.unique(picks).tolist()}
        wanted = [positions[pick] for pick in picks.tolist()]
        self._begin(self._nearest_lanes(wanted))
        self.observations = np.concatenate([states[pick][1] for pick in picks])
        for lane, position, observation in zip(self.lanes, wanted, self.observations[:, None], strict=True):
            self._move(lane, position, observation)
        self._read_legal()
        steps = sum(position.steps for position in wanted)
        self._step_counter.steps += steps
        self._calls = []
        self._at_fork = self.observations, self.legal
        self._undrawn = global_positions()
        if parking.forks_work and steps * self._step_seconds >= self._least_seconds:
            try:
                parking.fork = Fork(self._serve)
            except ForkFailed:
                parking.forks_work = False
        if not parking.fork:
            self._unpark()

    def save(self, lane: int) -> State:
        return self._call("save", lane)

    def reseed(self, keys: np.ndarray) -> None:
        self._call("reseed", keys)

    def drew(self) -> np.ndarray:
        return self._call("drew")

    def step(self, actions: np.ndarray) -> Outcome:
        return self._call("step", actions)

    def keep(self, lanes: np.ndarray) -> None:
        self._call("keep", lanes)

    @property
    def _step_seconds(self) -> float:
        """By the clock, which only decides where rollouts run."""
        return self._parking.replay_seconds / max(self._parking.replayed_steps, 1)

    def _nearest_lanes(self, wanted: list[_Position]) -> list[Lane]:
        """For each position, the instance that is parked closest before it, or else any other."""
        free = dict(sorted(self._parking.positions.items(), key=lambda entry: -entry[1].steps))
        chosen: dict[int, Lane] = {}
        for i in sorted(range(len(wanted)), key=lambda i: -wanted[i].steps):
            if lane := next((lane for lane, parked in free.items() if parked.leads_to(wanted[i])), None):
                chosen[i] = lane
                del free[lane]
        self._pool += [Lane(self._make()) for _ in range(len(wanted) - len(self._pool))]
        idle = [lane for lane in self._pool if lane not in self._parking.positions]
        others = iter([*idle, *reversed(free)])
        return [chosen.get(i) or next(others) for i in range(len(wanted))]

    def _move(self, lane: Lane, position: _Position, observation: np.ndarray) -> None:
        parking = self._parking
        began = time.perf_counter()
        trace = Trace(position.seed, position.events)
        if (parked := parking.positions.pop(lane, None)) and parked.leads_to(position):
            shown = list(play_events(lane.env, position.events[len(parked.events) :]))
        else:
            if self._single_use and lane.events is not None:
                lane.env.close()
                lane.env = self._make()
            shown = list(trace.play(lane.env))
        lane.seed = position.seed
        lane.events = list(position.events)
        if shown and not np.array_equal(self._layout.stack([shown[-1].observation]), observation):
            raise Diverged(trace, f"a replay had diverged by step {position.steps}")
        parking.positions[lane] = position
        parking.replayed_steps += len(shown)
        parking.replay_seconds += bool(shown) * (time.perf_counter() - began)

    def _unpark(self) -> None:
        for lane in self._started:
            self._parking.positions.pop(lane, None)

    def _call(self, name: str, *arguments: Any) -> Any:
        if fork := self._parking.fork:
            patience = _LEAST_PATIENCE + _SLOWEST_STEP * self._step_seconds * len(self.observations)
            try:
                result, self.observations, self.legal = fork.call(patience, name, *arguments)
            except ForkFailed:
                self._go_on_without_forks()
            else:
                self._calls.append((name, *arguments))
                self._step_counter.steps += len(self.observations) if name == "step" else 0
                return result
        return getattr(GymLanes, name)(self, *arguments)

    def _serve(self, name: str, *arguments: Any) -> tuple[Any, np.ndarray, np.ndarray | None]:
        result = getattr(GymLanes, name)(self, *arguments)
        if name == "drew":  # The parent cannot see what has happened to the child's global generators.
            result |= global_positions() != self._undrawn
        return result, self.observations, self.legal

    def _go_on_without_forks(self) -> None:
        self.rest()
        self._parking.forks_work = False
        self._unpark()
        self.observations, self.legal = self._at_fork
        counted = self._step_counter.steps
        for name, *arguments in self._calls:
            getattr(GymLanes, name)(self, *arguments)
        self._step_counter.steps = counted
