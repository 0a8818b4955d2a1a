"""Plays episodes: the reported ones until enough have failed, and private ones to find and test the patterns."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from whyrl._core.diagnosis.patterns import Sample
from whyrl._core.diagnosis.replay import Replay, replay
from whyrl._core.failure import FailureRule
from whyrl._core.judge.failure import resolve_rule
from whyrl._core.records import Episode
from whyrl._core.report.failure import ending_of
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.schedule import phases
from whyrl._core.schedule.scheduler import Goal
from whyrl._core.seeds import private_episode_seeds

_FEWEST_EPISODES = 20  # For the rate and the default rule, unless the user asks for fewer.
_MOST_FOR_RULE = 100
_EVIDENCE_STEPS = 4000
_FEWEST_AS_EVIDENCE = 5
_MOST_NUMBERS = 4_000_000  # Of the observations kept for choosing a rule, and as many for testing it.
_TESTED_FAILURES = 40
_TESTED_SUCCESSES = 100
_WITHOUT_SUCCESS = 120  # Episodes, after which none is expected any more.
_MOST_PRIVATE = 3000


class Samples(list[Sample]):
    """It takes no more than fits in memory, and keeps room for both failures and successes."""

    def add(self, manager: RolloutManager, episode: Episode, ending: str | None) -> None:
        held = sum(sample.rows.size for sample in self if bool(sample.ending) == bool(ending))
        if manager.task.subject.observation_names and held < _MOST_NUMBERS / 2:
            self.append(
                Sample(episode.seed, manager.task.layout.numbers(episode.observations).astype(np.float32), ending)
            )


class FailureHunt(Goal):
    title = "Playing episodes"
    weight = phases.HUNT
    may_change = False

    def __init__(
        self,
        manager: RolloutManager,
        seeds: Sequence[int],
        wanted: int,
        given: FailureRule | None,
        stops_early: bool,
        named: bool,
    ) -> None:
        """With `stops_early` it ends once `wanted` have failed. `named` seeds may all be failures."""
        self.rule: FailureRule | None = None
        self.played: list[Episode] = []  # Without their observations.
        self.failed: list[bool] = []  # Once the rule is settled.
        self.failures: list[Replay] = []  # The first of them, whole.
        self.samples = Samples()
        self.wanted = wanted
        self._manager = manager
        self._seeds = seeds
        self._given = given
        self._stops_early = stops_early
        self._named = named
        self._unjudged: list[Episode] = []
        self._for_rule = min(len(seeds), _FEWEST_EPISODES if stops_early else _MOST_FOR_RULE)

    @property
    def kept(self) -> list[Episode]:
        return [failure.episode for failure in self.failures]

    @property
    def count(self) -> int:
        return len(self.played)

    @property
    def all_played(self) -> bool:
        is_enough = self._stops_early and self.rule is not None and sum(self.failed) >= self.wanted
        return is_enough or len(self.played) == len(self._seeds)

    @property
    def waiting(self) -> list[int]:
        """The seeds of failures that are still to be played again, to be kept whole."""
        seeds = [episode.seed for episode, failed in zip(self.played, self.failed, strict=False) if failed]
        return seeds[len(self.failures) : self.wanted]

    def uncertainty(self) -> float:
        return float(not self.all_played or self.rule is None or bool(self.waiting))

    def least_steps(self) -> float:
        return self._manager.typical_length

    def advance(self, steps: float) -> None:
        if self.rule is None and (len(self.played) >= self._for_rule or len(self._unjudged) >= self._manager.most_held):
            self.settle_rule()
        elif self.waiting:
            self.failures.append(replay(self._manager, self.waiting[0]))
        else:
            count = self._manager.episodes_within(steps)
            self._play(count if self.rule else min(count, self._for_rule - len(self.played)))

    def settle_rule(self) -> FailureRule:
        """On the episodes played so far, unless it is settled already."""
        if self.rule is None:
            manager = self._manager
            evidence = self._unjudged
            if self._named and not self._given:
                count = manager.episodes_within(_EVIDENCE_STEPS, _FEWEST_AS_EVIDENCE, _FEWEST_EPISODES)
                others = manager.play(private_episode_seeds(0, "evidence", count), "evidence", observations=False)
                evidence = [*others, *evidence[: _FEWEST_AS_EVIDENCE if others else None]]
            self.rule = resolve_rule(manager, self._given, evidence)
            self._judge(self.rule)
        return self.rule

    def _play(self, count: int) -> None:
        with self._manager.budget.on_top():
            for episode in self._manager.play_each_reported(self._seeds[len(self.played) :][:count]):
                self.played.append(replace(episode, observations=episode.observations[:0].copy()))
                self._unjudged.append(episode)
                if self.rule:
                    self._judge(self.rule)

    def _judge(self, rule: FailureRule) -> None:
        for episode in self._unjudged:
            ending = ending_of(rule, episode)
            self.failed.append(ending is not None)
            self.samples.add(self._manager, episode, ending)
        self._unjudged = []


class PatternEpisodes(Goal):
    """One in three helps to choose the rules, beside the reported episodes. The others test them."""

    title = "Playing episodes for the patterns"
    weight = phases.PATTERNS

    def __init__(self, manager: RolloutManager, hunt: FailureHunt) -> None:
        self.choosing = Samples()
        self.testing = Samples()
        self._manager = manager
        self._hunt = hunt
        self._seeds = private_episode_seeds(manager.seed, "patterns", _MOST_PRIVATE)
        self._played = 0
        self._failures = 0

    def uncertainty(self) -> float:
        if not (self._hunt.failures and self._manager.task.subject.observation_names) or self._played == _MOST_PRIVATE:
            return 0
        successes = self._played - self._failures
        if not successes:
            return float(self._played < _WITHOUT_SUCCESS)
        reached = min(self._failures / _TESTED_FAILURES, successes / _TESTED_SUCCESSES) * 2 / 3
        return float(np.clip(1 - reached, 0.1, 1)) if reached < 1 else 0

    def least_steps(self) -> float:
        return 2 * self._manager.typical_length

    def advance(self, steps: float) -> None:
        assert self._hunt.rule
        count = self._manager.episodes_within(steps, 2, self._manager.most_held)
        for episode in self._manager.play(self._seeds[self._played :][:count], "patterns"):
            ending = ending_of(self._hunt.rule, episode)
            (self.testing if self._played % 3 else self.choosing).add(self._manager, episode, ending)
            self._played += 1
            self._failures += ending is not None
