"""Plays the episodes that the user asked for, and settles which of them failed."""

from collections.abc import Sequence
from dataclasses import replace

from whyrl._core.failure import FailureRule
from whyrl._core.judge.failure import resolve_rule
from whyrl._core.records import Episode
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.schedule.scheduler import Goal


class PlayedEpisodes(Goal):
    title = "Playing episodes"
    are_own = True  # Whether the agent chose every action, up to the episode's end.

    def __init__(
        self, manager: RolloutManager, seeds: Sequence[int], worst: int | None, given: FailureRule | None, weight: float
    ) -> None:
        """With `worst`, only so many of the lowest returns are kept whole."""
        self.weight = weight
        self.kept: list[Episode] = []
        self.played: list[Episode] = []  # Without their observations.
        self.rule: FailureRule | None = None  # Settled once all are played.
        self.failed: list[bool] = []  # By the rule, or until then by the user's.
        self.seeds = seeds
        self.worst = worst
        self._manager = manager
        self._given = given

    @property
    def to_keep(self) -> int:
        return self.worst or len(self.seeds)

    @property
    def all_played(self) -> bool:
        return len(self.played) == len(self.seeds)

    @property
    def may_change(self) -> bool:
        return bool(self.worst) and not self.all_played

    def uncertainty(self) -> float:
        return float(self.rule is None)

    def least_steps(self) -> float:
        return 1 if self.all_played else self._manager.typical_length

    def advance(self, steps: float) -> None:
        if self.all_played:
            self.settle_rule()
        else:
            self.play(self._manager.episodes_within(steps))

    def play(self, count: int) -> None:
        """Raises OutOfBudget, and keeps what was finished by then."""
        with self._manager.budget.on_top():
            for episode in self._manager.play_each_reported(self.seeds[len(self.played) :][:count]):
                self.kept.append(episode)
                self.played.append(replace(episode, observations=episode.observations[:0].copy()))
                self.failed.append(bool(self._given and self._given.failed(episode)))
                if self.worst:
                    self.kept = sorted(self.kept, key=lambda episode: episode.return_)[: self.worst]

    def settle_rule(self) -> FailureRule:
        """On the episodes played so far, unless it is settled already."""
        if self.rule is None:
            evidence = self.kept + self.played if self._given else self.played
            self.rule = resolve_rule(self._manager, self._given, evidence)
            if not self._given:
                self.failed = list(map(self.rule.failed, self.played))
        return self.rule

    def disappointing_seeds(self) -> set[int]:
        """Those that failed and, where the worst were asked for, all but the best."""
        best = max(episode.return_ for episode in self.played)
        return {
            episode.seed
            for episode, failed in zip(self.played, self.failed, strict=True)
            if failed or (self.worst and episode.return_ < best)
        }
