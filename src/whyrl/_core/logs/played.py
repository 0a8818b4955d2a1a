"""Logged episodes in the place of those that `explain` would play."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from whyrl._core.failure import FailureRule
from whyrl._core.judge.played import PlayedEpisodes
from whyrl._core.logs.failures import has_failed, rule_from_simulator, seed_of
from whyrl._core.logs.replay import Replayed, Replayer
from whyrl._core.logs.selection import Selection
from whyrl._core.records import ExplainedEpisode
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.schedule import phases
from whyrl._core.schedule.budget import BudgetTooSmall, OutOfBudget


def lowest_returns(selection: Selection, count: int) -> list[int]:
    """By the logged rewards. Without those, only a replay of every episode tells."""
    if selection.read(selection.indices[0]).rewards is None:
        return selection.indices
    returns = {index: selection.read(index).rewards.sum(dtype=float) for index in selection.indices}  # type: ignore[union-attr]
    return sorted(returns, key=returns.__getitem__)[:count]


def replay_all(selection: Selection, manager: RolloutManager, indices: Sequence[int]) -> list[Replayed]:
    """As far as the budget goes."""
    replayer = Replayer(selection, manager)
    replays = []
    manager.budget.announce("Replaying the log")
    with suppress(OutOfBudget), manager.budget.on_top():
        for index in indices:
            replays.append(replayer.replay(index))
    if not replays:
        raise BudgetTooSmall("to replay the log")
    return replays


def as_logged(episode: ExplainedEpisode, replayed: Replayed) -> ExplainedEpisode:
    return replace(episode, seed=seed_of(replayed.entry), log_episode=replayed.entry.episode)


class ReplayedEpisodes(PlayedEpisodes):
    are_own = False

    def __init__(
        self, manager: RolloutManager, replays: list[Replayed], worst: int | None, given: FailureRule | None
    ) -> None:
        """Each of `replays` stands for its log."""
        if worst:
            replays = sorted(replays, key=lambda own: own.entry.return_ or 0)[:worst]
        self.replays = replays
        episodes = [own.episode for own in replays if own.episode]
        super().__init__(manager, [own.seed for own in episodes], worst and len(episodes), given, phases.NAMED_EPISODES)
        self.kept = episodes
        self.played = [replace(own, observations=own.observations[:0].copy()) for own in episodes]

    def play(self, count: int) -> None:
        """They have been."""

    def settle_rule(self) -> FailureRule:
        if self.rule is None:
            self.rule = rule_from_simulator(self._manager, self._given)
            self.failed = [bool(has_failed(self.rule, own)) for own in self.replays]
        return self.rule

    def disappointing_seeds(self) -> set[int]:
        return {own.seed for own, failed in zip(self.played, self.failed, strict=True) if failed or self.worst}
