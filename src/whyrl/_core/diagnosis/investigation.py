"""What `diagnose` wants to learn, as goals for the scheduler, and the records of what they found."""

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


class Case(NamedTuple):
    search: RescueSearch
    risk: RiskCurve


class Investigation:
    def __init__(self, manager: RolloutManager, hunt: FailureHunt) -> None:
        self._manager = manager
        self._hunt = hunt
        self._cases: list[Case] = []
        self._searches: list[RescueSearch] = []
        self._audit = Audit(manager, hunt, self._start_again)
        self._episodes = PatternEpisodes(manager, hunt)

    def run(self) -> tuple[list[Failure], list[Pattern]]:
        """Until every search has ended, or the budget or the time does."""
        schedule(self._manager.budget, self._goals, self._manager.world.has_arrays)
        if not self._hunt.count:
            raise BudgetTooSmall("to play an episode")
        self._hunt.settle_rule()
        self._open_cases()
        failures = [self._failure(case) for case in self._cases]
        return failures, self._patterns(failures)

    def _patterns(self, failures: list[Failure]) -> list[Pattern]:
        task = self._manager.task
        choosing = self._hunt.samples + self._episodes.choosing
        names = task.subject.observation_names
        return find_patterns(failures, choosing, self._episodes.testing, names, task.layout.kind == "discrete")

    def _start_again(self) -> None:
        self._cases.clear()
        self._searches.clear()

    @property
    def _can_search(self) -> bool:
        return self._manager.world.can_restore and not self._manager.world.start.agent_keeps_state

    def _goals(self) -> list[Goal]:
        if not self._can_search:
            return [self._hunt, self._episodes]
        self._open_cases()
        return [self._hunt, self._audit, self._episodes, *(goal for case in self._cases for goal in case)]

    def _open_cases(self) -> None:
        for failure in self._hunt.failures[len(self._cases) :]:
            search = RescueSearch(self._manager, failure, self._hunt.settle_rule(), self._searches, self._hunt.wanted)
            self._searches.append(search)
            self._cases.append(Case(search, RiskCurve(self._manager, search)))

    def _failure(self, case: Case) -> Failure:
        search, curve = case
        episode = search.failure.episode
        trials = search.trials
        chosen = search.chosen()
        rescue = improvement = None
        cues = []
        if trials and chosen:
            rescue = self._rescue(search.failure, trials, chosen)
            usual = np.concatenate([search.failure.playback.observations, *(own.rows for own in self._hunt.samples)])
            snapshot = search.snapshots[chosen.step]
            cues = find_cues(self._manager.task, snapshot, episode.actions[chosen.step], rescue.actions[0], usual)
        if trials and (hold := trials.gainful if chosen else trials.better or trials.gainful):
            improvement = self._improvement(search.failure, trials, hold)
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

    def _rescue(self, failure: Replay, trials: Trials, hold: Hold) -> Rescue:
        played = trials.rescues[hold]
        episode = played.episode
        actions = episode.actions[hold.step : hold.step + hold.length]  # The episode's end may cut the hold short.
        return Rescue(
            **vars(self._override(failure, trials, hold, actions, played.moves)),
            return_=episode.return_,
            length=episode.length,
            replay=played.executed,
            playback=played.playback,
        )

    def _improvement(self, failure: Replay, trials: Trials, hold: Hold) -> Improvement:
        space = self._manager.task.actions
        actions = np.array(hold.actions, space.space.dtype).reshape(-1, *space.layout.shape)
        moves = failure.moves[: hold.step + 1] + [{}] * hold.length  # Later positions differ from the episode's.
        override = self._override(failure, trials, hold, actions, moves)
        gain = trials.gain(hold)
        return Improvement(**vars(override), gain=gain.mean, low=gain.low, high=gain.high)

    def _override(
        self, failure: Replay, trials: Trials, hold: Hold, actions: np.ndarray, moves: list[dict[int, str]]
    ) -> Override:
        subject = self._manager.task.subject
        step = hold.step
        names = [words.action(subject, action, own) for action, own in zip(actions, moves[step:], strict=False)]
        own = words.action(subject, failure.episode.actions[step], moves[step])
        if len(names) == 1:
            description = f"{names[0]} instead of {own} at step {step}"
        elif hold.then:
            description = f"{names[0]} instead of {own} at step {step} and then {', '.join(names[1:])}"
        else:
            description = f"{names[0]} for {len(names)} steps from step {step}"
        alone = float(trials.confirmed.successes(hold, arm=1).mean())
        return Override(step, actions, description, trials.saved(hold), alone, trials.confirmed.count(hold))
