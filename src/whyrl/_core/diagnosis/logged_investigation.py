"""The diagnosis of logged failures: first their overrides, and then, if those are innocent, the agent."""

from dataclasses import replace

import numpy as np

from whyrl._core.diagnosis.blame import Blame
from whyrl._core.diagnosis.investigation import Case, Investigation
from whyrl._core.diagnosis.logged_failures import LoggedFailures
from whyrl._core.diagnosis.overrides import Hold
from whyrl._core.diagnosis.risk import RiskCurve
from whyrl._core.diagnosis.search import RescueSearch
from whyrl._core.diagnosis_records import Failure, LoggedOverride, Pattern, Rescue, SearchExtent
from whyrl._core.report import words
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.schedule.scheduler import Goal


class LoggedInvestigation(Investigation):
    _hunt: LoggedFailures

    def __init__(self, manager: RolloutManager, hunt: LoggedFailures) -> None:
        super().__init__(manager, hunt)
        self._blames: list[Blame] = []  # One for each case.

    def _start_again(self) -> None:
        super()._start_again()
        self._blames.clear()

    def _goals(self) -> list[Goal]:
        if not self._can_search:
            return [self._hunt]
        self._open_cases()
        goals: list[Goal] = [self._hunt, self._audit, *self._blames]
        for blame, case in zip(self._blames, self._cases, strict=True):
            goals += case if blame.is_finished and not blame.cause else ()
        return goals

    def _open_cases(self) -> None:
        hunt = self._hunt
        for failure, entry in list(zip(hunt.failures, hunt.origins, strict=True))[len(self._cases) :]:
            search = RescueSearch(self._manager, failure, hunt.settle_rule(), self._searches, hunt.wanted)
            self._searches.append(search)
            self._cases.append(Case(search, RiskCurve(self._manager, search)))
            self._blames.append(Blame(self._manager, failure, entry.overrides or [], hunt.settle_rule()))

    def _patterns(self, failures: list[Failure]) -> list[Pattern]:
        """Those would be about the agent's own episodes, and not about the log's."""
        return []

    def _failure(self, case: Case) -> Failure:
        position = self._cases.index(case)
        blame = self._blames[position]
        entry = self._hunt.origins[position]
        overrides = [self._tested(blame, hold) for hold in blame.overrides]
        failure = replace(super()._failure(case), log_episode=entry.episode, overrides=overrides)
        if blame.cause:
            risks = blame.risks()
            return replace(
                failure,
                cause="override",
                risk=np.interp(np.arange(failure.length), list(risks), list(risks.values())) if risks else np.zeros(0),
                risk_steps=list(risks),
                last_chance=blame.last_chance if blame.rescue else None,
                rescue=self._handing_back(blame, blame.rescue) if blame.rescue else None,
                search=SearchExtent(0, None, 0, blame.is_finished),
            )
        # Luck is read from the risk along the episode, which an override raises too.
        may_be_override = entry.overrides is None or failure.unlucky_step in blame.steps
        if failure.cause == "luck" and (may_be_override or any(own.harmful for own in overrides)):
            failure = replace(failure, cause="unresolved", unlucky_step=None)
        return replace(failure, cues=[]) if failure.rescue and failure.rescue.step in blame.steps else failure

    def _tested(self, blame: Blame, hold: Hold) -> LoggedOverride:
        names = {
            words.action(self._manager.task.subject, blame.failure.episode.actions[step], blame.failure.moves[step])
            for step in range(hold.step, hold.step + hold.length)
        }
        alone, logged, rollouts = blame.shares(hold) or (None, None, 0)
        action = names.pop() if len(names) == 1 else None
        is_cause = hold == blame.cause
        return LoggedOverride(hold.step, hold.length, action, alone, logged, rollouts, blame.is_harmful(hold), is_cause)

    def _handing_back(self, blame: Blame, cause: Hold) -> Rescue:
        played = blame.handed_back(cause.step)
        episode = played.episode
        shares = blame.shares(cause)
        assert shares
        return Rescue(
            cause.step,
            episode.actions[cause.step : cause.step + cause.length],
            f"the agent's own actions from step {cause.step} on",
            *shares,
            return_=episode.return_,
            length=episode.length,
            replay=played.executed,
            playback=played.playback,
        )
