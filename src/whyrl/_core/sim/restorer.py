"""Chooses the fastest way to restore that proves exact, and gives it up at the first mismatch."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from whyrl._core.errors import brief
from whyrl._core.records import Episode
from whyrl._core.sim.forked_lanes import ForkedLanes
from whyrl._core.sim.probes import BRIEF, FEWEST_PROBES, THOROUGH, Depth
from whyrl._core.sim.self_check import Checker, Mismatch
from whyrl._core.sim.simulator import State
from whyrl._core.sim.traces import Diverged
from whyrl._core.sim.ways import Way, WayMaker

_AUDIT_POINTS_PER_EPISODE = 2


class Restorer:
    way: Way
    checked_points: int

    def __init__(self, maker: WayMaker) -> None:
        self.maker = maker
        self.drew = False  # Whether a checked episode drew from one of the environment's generators.
        self._candidates = maker.candidates()
        self._move_on()

    def __getstate__(self) -> dict[str, Any]:
        """For a worker, which makes its own simulators."""
        own = {name: value for name, value in vars(self).items() if name != "_candidates"}
        return own | {"way": self.way.description}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.way = next(way for way in self.maker.candidates() if way.description == state["way"])

    @property
    def can_restore(self) -> bool:
        return self.way.method != "none"

    def verify(self, episodes: Sequence[Episode], depth: Depth) -> None:
        """Moves on to slower ways until one is exact on these episodes too."""
        while self.can_restore:
            if points := self._exact_points(self._checker(episodes, depth)):
                self.checked_points = max(self.checked_points, points)  # Two checks may share points.
                return
            self._move_on()

    def audit(self, episodes: Sequence[Episode]) -> None:
        """Verifies on reported episodes. Their points count only for a way that they have led to."""
        depth = replace(THOROUGH, points=_AUDIT_POINTS_PER_EPISODE * len(episodes))
        if self.can_restore and not self._exact_points(self._checker(episodes, depth)):
            self._move_on()
            self.verify(episodes, depth)

    def reject(self, reason: str) -> None:
        self.maker.rejected.append(f"{self.way.description}: {reason}")
        self._move_on()

    def audit_steps(self, length: int) -> int:
        """The most that auditing an episode costs, unless it fails."""
        restores = _AUDIT_POINTS_PER_EPISODE + 3
        replayed = restores if self.way.method == "replay" else 0
        return length * (3 + replayed) + min(length, THOROUGH.window) * (restores + 1)

    def check_copy(self, sending: Callable[[list[State]], list[State]]) -> None:
        """In a worker: it must retrace the original's probes, from states that were sent. Raises Mismatch."""
        self._brief_checker().restores(self.way.single, self.way.lanes, sending)

    def rest(self) -> None:
        if isinstance(self.way.lanes, ForkedLanes):
            self.way.lanes.rest()

    def _move_on(self) -> None:
        """To the next way that passes the brief check."""
        for way in self._candidates:
            self.way = way
            self.maker.env_factory.copies = way.copies
            checker = self._brief_checker()
            self.checked_points = self._exact_points(checker) if self.can_restore else 0
            self.clocked_seconds = checker.restore_seconds if self.checked_points else 0.0
            if self.checked_points:
                return

    def _exact_points(self, checker: Checker) -> int:
        """The number of points at which the present way proved exact; 0 if it failed at any."""
        single = self.way.single
        lanes = self.way.lanes
        try:
            if self.way.in_batches:
                checker.same_info(single, lanes)
            if isinstance(lanes, ForkedLanes):
                checker.restores_twice(single, lanes.always_forking())
            return checker.restores(single, lanes)
        except Mismatch as mismatch:
            self.maker.rejected.append(f"{self.way.description}: after a restore, {mismatch}")
        except Diverged as divergence:
            self.maker.rejected.append(f"{self.way.description}: {divergence.reason}")
        except Exception as error:  # A broken copy fails in any way at all.
            self.maker.rejected.append(f"{self.way.description}: {brief(error)}")
        finally:
            self.drew |= checker.drew
            self.rest()
        return 0

    def _brief_checker(self) -> Checker:
        """On the shorter probes, since a replay pays for every step up to each point."""
        return self._checker(self.maker.start.probes[1:FEWEST_PROBES], BRIEF)

    def _checker(self, episodes: Sequence[Episode], depth: Depth) -> Checker:
        return Checker(episodes, self.maker.env_factory.layout, depth, self.way.tolerance)
