"""Holds the simulator's restore against the very episodes that are reported."""

from collections.abc import Callable
from typing import Protocol

from whyrl._core.errors import StartAgain
from whyrl._core.records import Episode
from whyrl._core.rollout.manager import AUDITED_EPISODES, RolloutManager
from whyrl._core.schedule import phases
from whyrl._core.schedule.scheduler import Goal


class Reported(Protocol):
    @property
    def kept(self) -> list[Episode]: ...

    @property
    def may_change(self) -> bool:
        """Whether a later episode may yet take the place of a kept one."""


class Audit(Goal):
    title = "Checking the restore"
    weight = phases.AUDIT

    def __init__(self, manager: RolloutManager, episodes: Reported, start_again: Callable[[], None]) -> None:
        """`start_again` must drop every saved state, and all that was measured from one."""
        self._manager = manager
        self._episodes = episodes
        self._start_again = start_again
        self._audited = 0

    def uncertainty(self) -> float:
        return float(not self._episodes.may_change and self._audited < min(AUDITED_EPISODES, len(self._episodes.kept)))

    def least_steps(self) -> float:
        return self._manager.world.audit_steps(self._next.length)

    def advance(self, steps: float) -> None:
        with self._manager.budget.up_front(int(self.least_steps())):
            held = self._manager.audit_all([self._next])
        self._audited += 1
        if not self._manager.world.can_restore:
            raise StartAgain("the restore failed a later self-check")
        if not held:
            self._start_again()

    @property
    def _next(self) -> Episode:
        return self._episodes.kept[self._audited]
