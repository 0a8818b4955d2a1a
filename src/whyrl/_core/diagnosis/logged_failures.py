"""Goes through a log's episodes until enough have failed."""

from dataclasses import replace

import numpy as np

from whyrl._core.diagnosis.replay import Replay, replay
from whyrl._core.diagnosis.sampling import FailureHunt
from whyrl._core.diagnosis_records import Failure, Playback, SearchExtent
from whyrl._core.failure import FailureRule
from whyrl._core.log_records import LogEntry
from whyrl._core.logs.failures import Judged, has_failed, judged, rule_from_simulator
from whyrl._core.logs.replay import Replayed, Replayer
from whyrl._core.logs.selection import Selection
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.rollout.task import Task


class LoggedFailures(FailureHunt):
    title = "Replaying the log"

    def __init__(
        self, manager: RolloutManager, selection: Selection, wanted: int, given: FailureRule | None, stops_early: bool
    ) -> None:
        super().__init__(manager, selection.indices, wanted, given, stops_early, named=True)
        self.entries: list[LogEntry] = []  # Of every episode that was read.
        self.judged: list[Judged] = []
        self.origins: list[LogEntry] = []  # Of `failures`.
        self.unchecked: list[Failure] = []  # Those that the simulator did not bear out.
        self._replayer = Replayer(selection, manager)

    @property
    def count(self) -> int:
        return len(self.entries)

    @property
    def all_played(self) -> bool:
        is_enough = self._stops_early and len(self.failures) >= self.wanted
        return is_enough or len(self.entries) == len(self._seeds)

    @property
    def waiting(self) -> list[int]:
        return []

    def advance(self, steps: float) -> None:
        rule = self.settle_rule()
        until = self._manager.budget.spent + steps
        with self._manager.budget.on_top():
            while not self.all_played:
                self._take_up(self._replayer.replay(self._seeds[len(self.entries)]), rule)
                if self._manager.budget.spent >= until:
                    return

    def settle_rule(self) -> FailureRule:
        self.rule = self.rule or rule_from_simulator(self._manager, self._given)
        return self.rule

    def _take_up(self, replayed: Replayed, rule: FailureRule) -> None:
        """Where the log stops early, the agent plays on."""
        manager = self._manager
        entry = replayed.entry
        whole: Replay | None = None
        if replayed.stands_for_log and (episode := replayed.episode):
            if not entry.complete or (has_failed(rule, replayed) and len(self.failures) < self.wanted):
                whole = replay(manager, episode.seed, before=episode.actions)
                episode = whole.episode
                replayed = replace(replayed, entry=replace(entry, complete=True), episode=episode)
            self.samples.add(manager, episode, None)
        self.entries.append(entry)
        if not (verdict := judged(rule, replayed)):
            return
        self.judged.append(verdict)
        if verdict.failed and whole and len(self.failures) < self.wanted:
            self.failures.append(whole)
            self.origins.append(entry)
        elif verdict.failed and replayed.recorded and len(self.unchecked) < self.wanted:
            has_names = bool(manager.task.subject.observation_names)
            self.unchecked.append(unchecked_failure(manager.task, replayed, verdict, has_names))


def unchecked_failure(task: Task, replayed: Replayed, verdict: Judged, has_names: bool) -> Failure:
    episode = replayed.recorded
    assert episode
    is_shown = has_names and replayed.last_observation is not None
    seen = task.layout.numbers(episode.observations) if is_shown else np.zeros((episode.length, 0))
    return Failure(
        seed=episode.seed,
        return_=episode.return_,
        length=episode.length,
        ending=verdict.ending,
        cause="unchecked",
        risk=np.zeros(0),
        risk_steps=[],
        last_chance=None,
        rescue=None,
        improvement=None,
        unlucky_step=None,
        cues=[],
        search=SearchExtent(0, None, 0, True),
        playback=Playback(seen.astype(np.float32), episode.actions, episode.rewards, {}),
        log_episode=replayed.entry.episode,
    )
