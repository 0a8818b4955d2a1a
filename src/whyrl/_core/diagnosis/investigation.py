"""What `diagnose` wants to learn, as goals for the scheduler, and the records of what they found."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from whyrl._core.diagnosis.cues import find_cues
from whyrl._core.diagnosis.overrides import Hold
from whyrl._core.diagnosis.patterns import find_patterns
from whyrl._core.diagnosis.replay import Replay
from whyrl._core.diagnosis.risk import RiskCurve
from whyrl._core.diagnosis.sampling import FailureHunt, PatternEpisodes
from whyrl._core.diagnosis.search import RescueSearch
from whyrl._core.diagnosis.trials import Trials
from whyrl._core.diagnosis_records import Cause, Failure, Improvement, Override, Pattern, Rescue, SearchExtent
from whyrl._core.judge.audit import Audit
from whyrl._core.report import words
from whyrl._core.report.failure import ending_of
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.schedule.budget import BudgetTooSmall
from whyrl._core.schedule.scheduler import Goal, schedule


class _Case(NamedTuple):
    search: RescueSearch
    risk: RiskCurve


class Investigation:
    def __init__(self, manager: RolloutManager, hunt: FailureHunt) -> None:
        self._manager = manager
        self._hunt = hunt
        self._cases: list[_Case] = []
        self._searches: list[RescueSearch] = []
        self._audit = Audit(manager, hunt, self._start_again)
        self._episodes = PatternEpisodes(manager, hunt)

    def run(self) -> tuple[list[Failure], list[Pattern]]:
        """Until every search has ended, or the budget or the time does."""
        task = self._manager.task
        schedule(self._manager.budget, self._goals, self._manager.world.has_arrays)
        if not self._hunt.played:
            raise BudgetTooSmall("to play an episode")
        self._hunt.settle_rule()
        self._open_cases()
        failures = [self._failure(case) for case in self._cases]
        choosing = self._hunt.samples + self._episodes.choosing
        names = task.subject.observation_names
        return failures, find_patterns(
            failures, choosing, self._episodes.testing, names, task.layout.kind == "discrete"
        )

    def _start_again(self) -> None:
        self._cases.clear()
        self._searches.clear()

    def _goals(self) -> list[Goal]:
        if not self._manager.world.can_restore:
            return [self._hunt, self._episodes]
        self._open_cases()
        return [self._hunt, self._audit, self._episodes, *(goal for case in self._cases for goal in case)]

    def _open_cases(self) -> None:
        for failure in self._hunt.failures[len(self._cases) :]:
            search = RescueSearch(self._manager, failure, self._hunt.settle_rule(), self._searches, self._hunt.wanted)
            self._searches.append(search)
            self._cases.append(_Case(search, RiskCurve(self._manager, search)))

    def _failure(self, case: _Case) -> Failure:
        search, curve = case
        episode = search.failure.episode
        trials = search.trials
        chosen = search.chosen()
        rescue = improvement = None
        cues = []
        if trials and chosen:
            played = trials.rescues[chosen]
            rescue = self._rescue(search, trials, chosen, played)
            usual = np.concatenate([search.failure.playback.observations, *(own.rows for own in self._hunt.samples)])
            snapshot = search.snapshots[chosen.step]
            cues = find_cues(self._manager.task, snapshot, episode.actions[chosen.step], rescue.actions[0], usual)
        if trials and (hold := trials.gainful if chosen else trials.better or trials.gainful):
            improvement = Improvement(**vars(self._override(search, trials, hold)), **trials.gain(hold))
        unlucky_step = None if rescue else curve.unlucky_step()
        cause: Cause = "mistake" if rescue else "unresolved" if unlucky_step is None else "luck"
        risks = curve.measured()
        tried = trials.screened.tried if trials else []
        return Failure(
            seed=episode.seed,
            return_=episode.return_,
            length=episode.length,
            ending=ending_of(self._hunt.settle_rule(), episode) or "failed, though not when it was played again",
            cause=cause,
            risk=np.interp(np.arange(episode.length), list(risks), list(risks.values())) if risks else np.zeros(0),
            risk_steps=list(risks),
            last_chance=search.last_chance,
            rescue=rescue,
            improvement=improvement,
            unlucky_step=unlucky_step,
            cues=cues,
            search=SearchExtent(
                len(tried),
                min((hold.step for hold in tried), default=None),
                max((hold.length for hold in tried), default=0),
                not search.uncertainty(),
            ),
            playback=search.failure.playback,
        )

    def _rescue(self, search: RescueSearch, trials: Trials, hold: Hold, played: Replay) -> Rescue:
        episode = played.episode
        actions = episode.actions[hold.step : hold.step + hold.length]
        override = self._override(search, trials, hold._replace(length=len(actions)), hold)
        return Rescue(
            **vars(replace(override, actions=actions)),
            return_=episode.return_,
            length=episode.length,
            replay=played.executed,
            playback=played.playback,
        )

    def _override(self, search: RescueSearch, trials: Trials, hold: Hold, measured: Hold | None = None) -> Override:
        """`measured` is the longer hold behind one that the episode's end cut short."""
        task = self._manager.task
        measured = measured or hold
        action = np.array(hold.action, task.actions.space.dtype).reshape(task.actions.layout.shape)
        moves = search.move_names.get(hold.step)
        new, old = (
            words.action(task.subject, own, moves) for own in (action, search.failure.episode.actions[hold.step])
        )
        held = f"{new} for {hold.length} steps from step {hold.step}"
        return Override(
            hold.step,
            np.repeat(action[None], hold.length, axis=0),
            f"{new} instead of {old} at step {hold.step}" if hold.length == 1 else held,
            trials.saved(measured),
            float(trials.confirmed.successes(measured, arm=1).mean()),
            trials.confirmed.count(measured),
        )
