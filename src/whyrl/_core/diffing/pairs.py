"""Plays each reported episode with both agents, and holds them to one failure rule."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from whyrl._core.agents.agent import Agent
from whyrl._core.diffing.gaps import gaps_along
from whyrl._core.diffing.matchup import Matchup, likeness, plays_otherwise, sees_noise
from whyrl._core.diffing.regions import Visits
from whyrl._core.failure import FailureRule
from whyrl._core.judge.failure import resolve_rule, with_better_returns
from whyrl._core.records import Episode
from whyrl._core.report.failure import ending_of
from whyrl._core.rollout.dispatch import Job
from whyrl._core.rollout.interventions import blind_always
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.rollout.worker import episode_key
from whyrl._core.schedule import phases
from whyrl._core.schedule.scheduler import Goal
from whyrl._core.seeds import private_episode_seeds
from whyrl._core.sim.env_factory import EnvFactory

PLAYS_OF_A_SEED = 3  # One by each agent, and one to see that their environments agree.
_STEPS_OF_A_JOB = 1000  # Of one agent.
_FIRST_FOR_RULE = 10
_MOST_FOR_RULE = 100
_RANDOM_EPISODES = 3


class Pair(NamedTuple):
    old: Episode
    new: Episode
    gaps: np.ndarray | None  # None where the old agent cannot be asked about the new one's episode.

    @property
    def is_alike(self) -> bool:
        return np.array_equal(self.old.actions, self.new.actions)


@dataclass(frozen=True)
class _Seating:
    """What a job needs of a matchup."""

    new: Agent
    guest_env: EnvFactory
    new_is_host: bool
    apart: bool
    repeats: bool
    can_ask: bool


class PairedEpisodes(Goal):
    title = "Playing both agents"
    weight = phases.NAMED_EPISODES

    def __init__(
        self, manager: RolloutManager, matchup: Matchup, seeds: Sequence[int], given: FailureRule | None
    ) -> None:
        self.pairs: list[Pair] = []  # Without their observations.
        self.visits = Visits()
        self.rule: FailureRule | None = None
        self._manager = manager
        self._seeds = seeds
        self._given = given
        self._endings: list[tuple[str | None, str | None]] = []
        self._random_returns: list[float] = []
        self._seating = _Seating(
            matchup.new_agent,
            matchup.guest.env_factory,
            matchup.new_is_host,
            bool(matchup.apart),
            matchup.repeats,
            not matchup.cannot_ask,
        )
        # A worker's copy of such an agent would read another instance, or remember other calls.
        self._stays_here = any(
            task.world.start.agent_reads_env or task.world.start.agent_keeps_state
            for task in (matchup.old, matchup.new)
        )

    def uncertainty(self) -> float:
        return float(len(self.pairs) < len(self._seeds))

    def least_steps(self) -> float:
        return PLAYS_OF_A_SEED * self._manager.typical_length

    def advance(self, steps: float) -> None:
        manager = self._manager
        with manager.budget.on_top():
            if not self.pairs:
                seeds = private_episode_seeds(0, "worst case", _RANDOM_EPISODES)
                played = manager.play(seeds, "worst case", blind_always, observations=False)
                self._random_returns = [episode.return_ for episode in played]
            self._play(self._seeds[len(self.pairs) : None if self.pairs else _FIRST_FOR_RULE])
            # A first rule is settled early, since that takes steps and the budget may end before the episodes do.
            if not self._given:
                rule = self._inferred_rule()
                self.rule = self.rule if self.rule and manager.budget.exhausted else rule

    def endings(self) -> tuple[list[str | None], list[str | None]]:
        """Of the old agent's episodes and of the new one's, with None for a success. This settles the rule."""
        if not self._given:
            rule = self.rule or self._inferred_rule()
            for returns in self.returns():
                rule = with_better_returns(rule, returns)
            self.rule = rule
            self._endings = [(ending_of(rule, pair.old), ending_of(rule, pair.new)) for pair in self.pairs]
        return [old for old, _ in self._endings], [new for _, new in self._endings]

    def returns(self) -> tuple[list[float], list[float]]:
        return [pair.old.return_ for pair in self.pairs], [pair.new.return_ for pair in self.pairs]

    def surprise(self) -> float:
        """How much a failure too rare to have been sampled could change an episode's return.

        Without it, an agent that pays a little in every episode to avoid a rare disaster would look worse.
        """
        if all(pair.is_alike for pair in self.pairs):
            return 0.0
        old, new = self.returns()
        # It may forfeit the whole return. Until a failure has shown its size, it may also be as bad as random play.
        floors = [0.0]
        if self._random_returns and not any(map(any, self._endings)):
            floors.append(float(np.mean(self._random_returns)))
        return float(np.ptp([*old, *new, *floors]))

    def _inferred_rule(self) -> FailureRule:
        """From the better agent, since one that always fails does not show what success is like."""
        first = self.pairs[:_MOST_FOR_RULE]
        sides = [pair.old for pair in first], [pair.new for pair in first]
        return resolve_rule(self._manager, None, max(sides, key=lambda own: sum(one.return_ for one in own)))

    def _play(self, seeds: Sequence[int]) -> None:
        manager = self._manager
        # The first go singly, so that a small budget still gives an interval.
        size = manager.episodes_within(_STEPS_OF_A_JOB, high=manager.most_held) if self.pairs else 1
        groups = [seeds[first : first + size] for first in range(0, len(seeds), size)]
        jobs = [
            Job(partial(_play_pairs, manager, self._seating, own), PLAYS_OF_A_SEED * len(own) * manager.step_limit)
            for own in groups
        ]
        for pairs in manager.workers.run(jobs, here=self._stays_here):
            for pair in pairs:
                self._add(pair)

    def _add(self, pair: Pair) -> None:
        manager = self._manager
        if self._given:
            self.rule = self.rule or resolve_rule(manager, self._given, [pair.old, pair.new])
            self._endings.append((ending_of(self.rule, pair.old), ending_of(self.rule, pair.new)))
        if pair.gaps is not None:
            self.visits.add(manager.task, pair.new, pair.gaps, "alike" if pair.is_alike else "unlike")
        old, new = (replace(manager.noted(own), observations=np.empty(0), legal=None) for own in pair[:2])
        self.pairs.append(Pair(old, new, pair.gaps))


def _play_pairs(manager: RolloutManager, seating: _Seating, seeds: Sequence[int]) -> list[Pair]:
    task = manager.task
    host = manager.world.single
    guest = manager.world.alone(seating.guest_env)
    pairs = []
    for seed in seeds:
        old = manager.play_alone(seed, host, task.agent).episode()
        new = manager.play_alone(seed, guest if seating.apart else host, seating.new).episode()
        if seating.repeats:
            # The guest's episode must be the one that it plays in its own environment, and comparable with the host's.
            own = old if seating.new_is_host else new
            manager.budget.require(own.length)
            layout = None if seating.apart or sees_noise(task) else seating.guest_env.layout
            if (found := likeness(own, task.layout, host if seating.apart else guest, layout)) != "same":
                raise plays_otherwise(seed, found)
        pairs.append(Pair(old, new, np.zeros(new.length, np.float32) if seating.can_ask else None))
    unlike = [pair for pair in pairs if seating.can_ask and not (pair.is_alike and seating.repeats)]
    keys = episode_key([pair.new.seed for pair in unlike])
    measured = gaps_along(task.agent.quick, task.actions, [pair.new for pair in unlike], keys)
    by_seed = {pair.new.seed: gaps for pair, gaps in zip(unlike, measured, strict=True)}
    return [pair._replace(gaps=by_seed.get(pair.new.seed, pair.gaps)) for pair in pairs]
