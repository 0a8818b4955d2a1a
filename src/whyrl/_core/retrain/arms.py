"""Trains one arm of a repair, a strategy or a control, in periods, and keeps its best checkpoint."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from whyrl._core.agents.agent import Agent
from whyrl._core.failure import FailureRule
from whyrl._core.importance.explainer import Explainer
from whyrl._core.repair_records import LearningCurve, RepairSettings
from whyrl._core.retrain.amending import Correcting, Tabulating
from whyrl._core.retrain.evaluation import validation_episodes
from whyrl._core.retrain.fine_tuner import FineTuner, Weights
from whyrl._core.retrain.moments import Found, find_moments, half_lost, steps_to_find
from whyrl._core.retrain.repairable import fine_tuning_of
from whyrl._core.retrain.rescuing import Rescuing
from whyrl._core.retrain.restart_env import TrainingPhase
from whyrl._core.retrain.tuning import TunedPolicy
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.schedule import phases
from whyrl._core.seeds import private_episode_seeds, seeded_globals

PERIODS = 10
RESCUE = "rescue"
GUIDED = ("patch", "rice", "correct", "table")
CONTROLS = ("plain", "random-starts")
AMENDING = ("correct", "table")
_RESTARTED = {"patch": 1.0, "rice": 0.5, "random-starts": 0.5, "plain": 0.0, RESCUE: 0.0}  # Shares of the episodes.
_MOMENTS_A_PERIOD = 200
_CLEARLY_WORSE = 2  # Standard errors.
_PERIODS_KEPT = 3  # Older moments belong to an agent that has since changed.


def shortfall(courses: dict[str, LearningCurve]) -> str | None:
    if all(len(course.steps) == PERIODS for course in courses.values()):
        return None
    reached = ", ".join(f"{course.steps[-1]:,} for {name}" for name, course in courses.items())
    return f"Episodes grew so long that the budget ended training early. The steps taken were {reached}."


def lack_of_moments(manager: RolloutManager, settings: RepairSettings, explaining: int) -> str | None:
    """`explaining` steps are charged to the strategy."""
    room = phases.MOST_FINDING.share * (settings.steps_each - explaining) / PERIODS
    if not manager.world.can_restore or room >= steps_to_find(manager):
        return None
    name = settings.strategy if settings.strategy in GUIDED else "random-starts"
    return (
        f"A period of training was too short to find states in episodes of {manager.typical_length:,.0f} steps, so "
        f"{name} had few or none to work on. Give a larger --budget."
    )


@dataclass
class ArmState:
    """All that a checkpoint holds of an arm."""

    course: LearningCurve = field(default_factory=LearningCurve)
    latest: Weights = field(default_factory=dict)
    best: Weights = field(default_factory=dict)


class Arm:
    def __init__(
        self, manager: RolloutManager, name: str, settings: RepairSettings, rule: FailureRule, state: ArmState
    ) -> None:
        self._manager = manager
        self._name = name
        self._settings = settings
        self._rule = rule
        self._state = state
        with seeded_globals(manager.seed, "fine-tuner"):
            self._fine_tuner = self._make_fine_tuner()
        if state.latest:
            self._fine_tuner.load(state.latest)

    def periods(
        self,
        explainer: Explainer | None,
        spent: int,
        failing_below: float,
        most: int | None,
        later_arms: int,
    ) -> Iterator[None]:
        """`spent` went on the explanation. Pauses after each period."""
        manager = self._manager
        settings = self._settings
        course = self._state.course
        recent = list[list[Found]]()
        seeds = private_episode_seeds(manager.seed, "selecting", settings.selecting_episodes)
        for period in range(len(course.steps), count := most or PERIODS):
            spent = course.steps[-1] if course.steps else spent
            before = manager.budget.spent
            steps = (settings.steps_each - spent) / (count - period)
            purpose = f"repair {period}"
            with manager.budget.steps(steps, f"Training: {self._name}"), seeded_globals(manager.seed, purpose):
                found, ordinary = self._find(explainer, purpose, failing_below)
                recent = [*recent[1 - _PERIODS_KEPT :], found]
                found = found if self._amends else [entry for own in recent for entry in own]
                found = half_lost(found) if self._name == "patch" else found
                moments = [entry.moment for entry in found]
                needed = [entry.needed for entry in found]
                share = _RESTARTED.get(self._name, 1.0)
                progress = (period / count, (period + 1) / count)
                self._fine_tuner.learn(
                    TrainingPhase(purpose, moments, share, self._name == "rice", progress, needed, ordinary)
                )
            course.steps.append(spent + manager.budget.spent - before)
            trained = manager.budget.spent
            self._select(np.array([own.return_ for own in validation_episodes(manager, self._fine_tuner.agent, seeds)]))
            yield
            if not self._affords_another(count, later_arms, (manager.budget.spent - trained) / len(seeds)):
                return

    def _select(self, returns: np.ndarray) -> None:
        """So few episodes cannot show that failures have grown rarer, so `rescue` keeps what is not clearly worse."""
        course = self._state.course
        period = len(course.returns)
        course.returns.append(float(returns.mean()))
        if self._name == RESCUE:
            error = np.sqrt(2 * returns.var(ddof=1) / len(returns))
            course.kept = period if returns.mean() >= max(course.returns) - _CLEARLY_WORSE * error else course.kept
        self._state.latest = self._fine_tuner.weights()
        if course.best == period:
            self._state.best = self._state.latest

    def _affords_another(self, count: int, later_arms: int, length: float) -> bool:
        """With as much for each later arm, and the judging. Episodes of this `length` may outgrow the plan."""
        settings = self._settings
        steps = self._state.course.steps
        original = self._manager.typical_length
        arms = len({settings.strategy, *CONTROLS})
        selecting = settings.selecting_episodes * length
        period = (settings.steps_each - steps[-1]) / max(1, count - len(steps)) + selecting
        later = later_arms * (steps[-1] + len(steps) * selecting + period)
        judging = (original + length) * settings.accepting_episodes + (original + arms * length) * settings.episodes
        return period + later + judging <= self._manager.budget.left

    def best_agent(self) -> Agent:
        self._fine_tuner.load(self._state.best)
        return self._fine_tuner.agent

    @property
    def _amends(self) -> bool:
        return isinstance(self._fine_tuner, Correcting | Tabulating)

    def _find(self, explainer: Explainer | None, purpose: str, failing_below: float) -> tuple[list[Found], np.ndarray]:
        manager = self._manager
        fine_tuner = self._fine_tuner
        most = 0.0 if self._name in ("plain", RESCUE) else _MOMENTS_A_PERIOD
        # Without room for one episode there would be no restarts, and the arm would be plain fine-tuning.
        steps = max(manager.budget.share(phases.FINDING_RESTARTS), steps_to_find(manager))
        if isinstance(fine_tuner, Correcting | Tabulating):
            most = manager.budget.allowance / fine_tuner.steps_a_moment()
            steps = math.inf
        with manager.budget.steps(min(steps, manager.budget.share(phases.MOST_FINDING))):
            return find_moments(
                manager.with_agent(fine_tuner.agent), self._name, explainer, purpose, most, self._rule, failing_below
            )

    def _make_fine_tuner(self) -> FineTuner:
        manager = self._manager
        agent = self._manager.task.agent
        steps = self._settings.steps_each / PERIODS
        if self._name == "table":
            return Tabulating(manager, self._settings)
        fine_tuning = fine_tuning_of(manager.task)
        if self._name == "correct" or fine_tuning is None:
            return Correcting(manager, self._settings)
        fine_tuner = fine_tuning.make(manager, agent, steps)
        if self._name != RESCUE:
            return fine_tuner
        assert isinstance(fine_tuner, TunedPolicy)
        return Rescuing(manager, fine_tuner, self._rule)
