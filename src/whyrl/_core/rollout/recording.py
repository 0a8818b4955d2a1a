"""Turns the step batches of lanes that ran side by side into one trajectory a lane."""

import copy
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple

import numpy as np

from whyrl._core.records import Episode
from whyrl._core.rollout.interventions import StepBatch
from whyrl._core.sim.placing import Place
from whyrl._core.sim.simulator import Outcome, State


class History(NamedTuple):
    """What leads from the reset to a state."""

    place: Place | None
    actions: np.ndarray


@dataclass(frozen=True)
class Snapshot:
    """A saved state of simulator and agent, before the action of `step`."""

    seed: int
    step: int
    state: State
    memory: np.ndarray
    observation: np.ndarray  # A batch of one.
    legal: np.ndarray | None
    history: History | None = None
    last_action: np.ndarray | None = None  # None at the first step.
    info: dict[str, Any] = field(default_factory=dict)  # The latest scalar of each key so far, for a failure rule.

    def after(self, actions: np.ndarray, place: Place | None = None) -> "Snapshot":
        """With its history, from the actions of its whole episode."""
        last_action = actions[self.step - 1] if self.step else None
        return replace(self, history=History(place, actions[: self.step]), last_action=last_action)


@dataclass(frozen=True, eq=False)
class Trajectory(Episode):
    ended: bool  # False where a horizon or the budget cut it short.
    overridden: np.ndarray = field(repr=False)
    last_observation: np.ndarray = field(repr=False)  # A batch of one: what followed the last action.
    snapshots: list[Snapshot] = field(repr=False)

    def episode(self) -> Episode:
        return Episode(**{entry.name: getattr(self, entry.name) for entry in fields(Episode)})


class Recorder:
    def __init__(self, with_observations: bool = True) -> None:
        self.snapshots: dict[int, list[Snapshot]] = defaultdict(list)
        self.infos: dict[int, dict[str, Any]] = defaultdict(dict)  # By lane: the latest value of each key.
        self._with_observations = with_observations
        self._rows: list[tuple[np.ndarray, ...]] = []
        self._last: dict[int, np.ndarray] = {}
        self._latest: tuple[np.ndarray, np.ndarray] | None = None

    def add(self, batch: StepBatch, outcome: Outcome, after: np.ndarray) -> None:
        seen = batch.observations
        ended = outcome.terminated | outcome.truncated
        if not self._with_observations:
            seen = after = np.empty((len(after), 0))
        legal = np.empty((len(seen), 0), bool) if batch.legal is None else batch.legal
        self._rows.append(
            (batch.lanes, seen, legal, batch.actions, batch.overridden, outcome.rewards, outcome.terminated, ended)
        )
        self._latest = batch.lanes, after
        if any(outcome.infos):
            for lane, info in zip(batch.lanes.tolist(), outcome.infos, strict=True):
                self.infos[lane].update(info or {})
        for row in np.flatnonzero(ended):
            self._last[int(batch.lanes[row])] = after[[row]]

    def trajectories(self, seeds: Sequence[int] | Mapping[int, int]) -> list[Trajectory]:
        """`seeds` is indexed by lane."""
        if self._latest is None:
            return []
        last = {int(lane): self._latest[1][[row]] for row, lane in enumerate(self._latest[0])} | self._last
        lanes, *columns = map(np.concatenate, zip(*self._rows, strict=True))
        order = np.argsort(lanes, kind="stable")
        ids, starts = np.unique(lanes[order], return_index=True)
        by_lane = zip(ids.tolist(), *(np.split(column[order], starts[1:]) for column in columns), strict=True)
        return [
            Trajectory(
                *(seeds[lane], float(rewards.sum()), len(rewards), bool(terminated[-1]), seen, actions, rewards),
                *(legal if legal.size else None, bool(ended[-1]), overridden, last[lane]),
                [snapshot.after(actions) for snapshot in self.snapshots[lane]],
                info=_plain_entries(self.infos.get(lane, {})),
            )
            for lane, seen, legal, actions, overridden, rewards, terminated, ended in by_lane
        ]


def _plain_entries(info: Mapping[Any, Any]) -> dict[str, Any]:
    """Copies of the data in `info`. An engine's own objects could not be sent back from a worker."""
    return {str(key): copy.deepcopy(value) for key, value in info.items() if _is_plain(value)}


def _is_plain(value: Any) -> bool:
    if isinstance(value, dict):
        return all(map(_is_plain, value.values()))
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    if isinstance(value, np.ndarray):
        return value.dtype != object
    return value is None or isinstance(value, int | float | str | np.generic)
