"""What `diff` wants to learn once both agents have played, as goals for the scheduler."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from whyrl._core.diagnosis.replay import replay
from whyrl._core.diff_records import Regression
from whyrl._core.diffing.gaps import ROUNDING, gaps_along
from whyrl._core.diffing.handover import HandoverSearch
from whyrl._core.diffing.matchup import Matchup
from whyrl._core.diffing.pairs import Pair
from whyrl._core.diffing.regions import Deciding, Visits, kind_of
from whyrl._core.failure import FailureRule
from whyrl._core.records import Episode
from whyrl._core.rollout.manager import AUDITED_EPISODES, RolloutManager
from whyrl._core.schedule import phases
from whyrl._core.schedule.scheduler import Goal
from whyrl._core.seeds import derive, private_episode_seeds

MOST_SEARCHED = 200
_SHOWN = 12
_WANTED = {"differing": 30, "broken": 45, "success": 90}  # Private episodes of each kind.
_WITHOUT_SUCCESS = 60  # Episodes, after which none is expected any more.
_MOST_PRIVATE = 2000


class Regressions(Goal):
    """One broken episode after another, so that a small budget settles some of them and not half of each."""

    title = "Handing over control"
    weight = phases.HANDOVERS
    may_change = False

    def __init__(
        self, manager: RolloutManager, matchup: Matchup, rule: FailureRule, broken: list[tuple[Pair, str]]
    ) -> None:
        """`broken` holds each pair with the ending of the new agent's episode."""
        self.found = [Regression(pair.new.seed, ending) for pair, ending in broken]
        self.deciding: dict[int, Deciding] = {}
        self.kept: list[Episode] = []  # For the audit.
        self.is_done = False
        self._manager = manager
        self._matchup = matchup
        self._rule = rule
        self._work = self._investigate([pair for pair, _ in broken] if manager.world.can_restore else [])

    def uncertainty(self) -> float:
        return float(not self.is_done)

    def advance(self, steps: float) -> None:
        self.is_done = next(self._work, "done") == "done"

    def _investigate(self, pairs: list[Pair]) -> Iterator[None]:
        # Its actions are all replaced, so the quicker agent serves.
        replaying = self._manager.with_agent(self._manager.task.agent.quick)
        for i, pair in enumerate(pairs[: _SHOWN if self._matchup.obstacle else MOST_SEARCHED]):
            failure = replay(replaying, pair.new.seed, before=pair.new.actions)
            if i < _SHOWN:
                success = replay(replaying, pair.old.seed, before=pair.old.actions)
                self.found[i] = replace(self.found[i], old=success.playback, new=failure.playback)
            yield
            if self._matchup.obstacle or pair.gaps is None:
                continue
            self.kept += [failure.episode] * (i < AUDITED_EPISODES)
            # The step at which the two episodes part counts too, as rounding alone may have parted them.
            steps = np.union1d(np.flatnonzero(pair.gaps >= ROUNDING), [_parting(pair)])
            search = HandoverSearch(self._manager, self._matchup.new_agent, self._rule, failure, steps)
            yield from search.run()
            own = search.disagreement
            self.found[i] = replace(self.found[i], cause=search.cause, disagreement=own, rerun=search.rerun)
            if own:
                rows = failure.playback.observations[steps[(own.step <= steps) & (steps < own.step + own.span)]]
                self.deciding[pair.new.seed] = Deciding(rows, pair.new.length - own.step)


def _parting(pair: Pair) -> int:
    both = min(pair.old.length, pair.new.length)
    return int((pair.old.actions[:both] != pair.new.actions[:both]).reshape(both, -1).any(axis=1).argmax())


class HeldOutEpisodes(Goal):
    """Private episodes of the new agent. One in three helps to choose the rules, and the others test them.

    The old agent plays only those that the new one fails.
    """

    title = "Playing episodes for the regions"
    weight = phases.REGIONS

    def __init__(self, manager: RolloutManager, matchup: Matchup, rule: FailureRule, regressions: Regressions) -> None:
        self.choosing = Visits()
        self.testing = Visits()
        self._old = manager
        self._new = manager.with_agent(matchup.new_agent)
        self._rule = rule
        self._regressions = regressions
        self._seeds = private_episode_seeds(manager.seed, "regions", _MOST_PRIVATE)
        self._counts: Counter[str] = Counter()

    def uncertainty(self) -> float:
        counts = self._counts
        wanted = ["differing"]
        if self._regressions.deciding:
            wanted += ["broken", "success"] if counts["success"] or counts["played"] < _WITHOUT_SUCCESS else ["broken"]
        reached = min(counts[kind] / _WANTED[kind] for kind in wanted)
        return 0 if reached >= 1 or counts["played"] == _MOST_PRIVATE else max(0.1, 1 - reached)

    def least_steps(self) -> float:
        return self._old.typical_length * (_WANTED["differing"] if self._old.world.has_arrays else 4)

    def advance(self, steps: float) -> None:
        manager = self._old
        seeds = self._seeds[self._counts["played"] :][: manager.episodes_within(steps, 1, manager.most_held)]
        played = self._new.play(seeds, "regions")
        kinds = self._kinds({episode.seed: self._rule.failed(episode) for episode in played})
        played = [episode for episode in played if episode.seed in kinds]
        keys = derive(manager.seed, "regions", np.array([episode.seed for episode in played]))
        measured = gaps_along(manager.task.agent.quick, manager.task.actions, played, keys)
        for number, (episode, gaps) in enumerate(zip(played, measured, strict=True), self._counts["played"]):
            (self.testing if number % 3 else self.choosing).add(manager.task, episode, gaps, kinds[episode.seed])
            self._counts.update([kinds[episode.seed], *["differing"] * bool((gaps >= ROUNDING).any())])
        self._counts["played"] += len(seeds)

    def _kinds(self, failed: Mapping[int, bool]) -> dict[int, str]:
        """By seed. One that the budget did not let the old agent play is left out."""
        kinds = {seed: "success" for seed, verdict in failed.items() if not verdict}
        if again := [seed for seed in failed if seed not in kinds]:
            for episode in self._old.play(again, "regions", observations=self._rule.needs_observations):
                kinds[episode.seed] = kind_of(self._rule.failed(episode), new_failed=True)
        return kinds
