"""How an agent fares on some episodes, and which of a repair's agents is handed back."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from whyrl._core.agents.agent import Agent
from whyrl._core.diff_records import PairedChange
from whyrl._core.failure import FailureRule
from whyrl._core.judge.paired import paired_change
from whyrl._core.records import Episode
from whyrl._core.repair_records import Evaluation
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.schedule.budget import BudgetTooSmall
from whyrl._core.stats import mean_interval, resampled, share_interval


class Judged(NamedTuple):
    episodes: list[Episode]  # Without observations.
    returns: np.ndarray
    failed: list[bool]

    @classmethod
    def of(cls, played: Iterable[Episode], rule: FailureRule) -> "Judged":
        episodes = []
        failed = []
        for episode in played:
            failed.append(rule.failed(episode))
            episodes.append(replace(episode, observations=np.empty(0)))
        return cls(episodes, np.array([episode.return_ for episode in episodes]), failed)

    def change_to(self, new: "Judged") -> PairedChange:
        seeds = [episode.seed for episode in self.episodes]
        return paired_change(seeds, self.returns, new.returns, self.failed, new.failed)


def validation_episodes(
    manager: RolloutManager, agent: Agent, seeds: Sequence[int], observations: bool = False
) -> Iterable[Episode]:
    at_once = manager.most_held if observations else len(seeds)
    for first in range(0, len(seeds), at_once):
        wanted = seeds[first : first + at_once]
        played = manager.with_agent(agent).play(wanted, "validation", observations=observations)
        if len(played) < len(wanted):
            raise BudgetTooSmall("to evaluate the agents")
        yield from played


def evaluation(returns: np.ndarray, failed: Sequence[bool], seed: int) -> Evaluation:
    tenth = max(1, len(returns) // 10)
    worst = resampled(lambda rows: np.sort(returns[rows])[:tenth].mean(), len(returns), seed)
    assert worst
    return Evaluation(
        **vars(mean_interval(returns)),
        failure_rate=share_interval(sum(failed), len(returns)),
        worst_tenth=worst,
        returns=returns.tolist(),
    )


def is_acceptable(paired: PairedChange) -> bool:
    """A significantly higher return, or significantly fewer failures at no significant cost in return."""
    return paired.change.low > 0 or (paired.failure_change.high < 0 <= paired.change.high)


def best_acceptable(original: Judged, arms: Mapping[str, Judged]) -> str | None:
    """Of two that neither is better than the other, the earlier one."""
    best = None
    for name, arm in arms.items():
        if is_acceptable(original.change_to(arm)) and (best is None or _is_better(arms[best].change_to(arm))):
            best = name
    return best


def _is_better(paired: PairedChange) -> bool:
    """Where the two measures disagree, the one that is significant decides."""
    returns = paired.change
    failures = paired.failure_change
    if returns.mean > 0:
        return failures.mean <= 0 or (returns.low > 0 >= failures.low)
    return failures.high < 0 <= returns.high
