"""`whyrl.attack`: what do a few well-timed mistakes cost?"""

import math
from dataclasses import asdict, dataclass, replace

from whyrl._core.arguments.checks import episode_seeds, require_run
from whyrl._core.arguments.explainer_request import Method, Request, request
from whyrl._core.arguments.fail_when import FailWhen, parse_fail_when
from whyrl._core.cautions import task_warnings
from whyrl._core.durations import Duration
from whyrl._core.errors import require_int, require_number
from whyrl._core.failure import FailureRule
from whyrl._core.judge.attack import Attacker, Baseline, Strike
from whyrl._core.judge.failure import task_for_rule
from whyrl._core.judge.worst_action import worst_strike
from whyrl._core.perturbation import Perturbation
from whyrl._core.planning import Plan, within_limits
from whyrl._core.records import MAX_EPISODES, AttackSettings, Damage, EffectSettings, FailureSummary
from whyrl._core.report import attack as report
from whyrl._core.report.failure import summarize
from whyrl._core.result import Result
from whyrl._core.rollout.defaults import default_budget
from whyrl._core.rollout.manager import RolloutManager, running
from whyrl._core.rollout.task import Task
from whyrl._core.schedule import phases
from whyrl._core.schedule.budget import BudgetTooSmall, Limits
from whyrl._core.workflows.fit import FIT_EFFORT

_EPISODES = (20, 500)
_SEARCH_EFFORT = 2.5  # For the thresholds and the worst action.
_ARMS = 4  # The test episodes are played without an attack, and under each of three.
_LONGER_UNDER_ATTACK = 1.2


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class AttackResult(Result, Damage):
    """The result of `attack`. `drop`, `ratio` and so on describe the attack timed by importance, as in the paper."""

    _command = "attack"

    settings: AttackSettings
    mean_return: float  # Without the attack.
    worst: Damage | None  # The worst action found instead of a perturbed one. It needs restores.
    untimed: Damage | None  # As many perturbed actions, at random times.
    passed: bool | None  # Whether all of the drop's interval is within `max_drop`.
    failure: FailureSummary | None = None  # Without the attack.

    def _page(self) -> str:
        return report.page(
            self.findings, self.warnings, self.subject, self.settings, self, self.worst, self.untimed, self.failure
        )


def attack(
    task: Task,
    method: Method | None = None,
    *,
    ratio: float = 0.1,
    episodes: int | None = None,
    max_drop: float | None = None,
    fail_when: FailWhen | None = None,
    seed: int = 0,
    budget: int | None = None,
    time: Duration | None = None,
    span: int | None = None,
    gamma: float | None = None,
    horizon: int | None = None,
    exclude_own: bool = False,
    perturb: str | None = None,
    workers: int | None = None,
    ray: str | None = None,
) -> AttackResult:
    """Replace the agent's action whenever importance passes a threshold, in at most `ratio` of the steps.

    The threshold is calibrated on other episodes. By default 500 episodes are attacked, or fewer in a slow
    simulator. `max_drop` sets `passed`, and `fail_when` is as in `check`. The other arguments are those of `explain`.
    """
    require_run(task, seed, budget, time)
    require_number("ratio", ratio, 0, 1, above_low=True)
    if max_drop is not None:
        require_number("max_drop", max_drop, 0, math.inf)
    if episodes is not None:
        require_int("episodes", episodes, 2, MAX_EPISODES)
    given = parse_fail_when(fail_when)
    task = task_for_rule(task, given)
    asked = request(task, method, span=span, gamma=gamma, horizon=horizon, exclude_own=exclude_own, perturb=perturb)

    limit = None if max_drop is None else float(max_drop)
    played = _ARMS * _LONGER_UNDER_ATTACK  # For each test episode.

    def plan() -> Plan:
        searching = default_budget(task, FIT_EFFORT + _SEARCH_EFFORT)
        testing = min(phases.ATTACK_TEST_ARM.share * searching, _EPISODES[1] * task.world.first_length)
        fewest = (episodes or _EPISODES[0]) * task.world.first_length
        return Plan("attack the agent", searching + (0 if episodes else played * testing), played * fewest)

    def work(limits: Limits) -> AttackResult:
        with running(task, seed, limits, workers=workers, ray=ray) as manager:
            with manager.budget.on_top(played * (episodes or _EPISODES[0])):
                manager.play_reported(int(seed))  # Bulk play would cut an episode that never ends. This refuses it.
            count = episodes or manager.episodes_within(manager.budget.share(phases.ATTACK_TEST_ARM), *_EPISODES)
            return _attack(manager, replace(asked), episode_seeds(seed, count), ratio, limit, given)

    return within_limits(task, plan, work, budget, time, workers)


def _attack(
    manager: RolloutManager,
    asked: Request,
    seeds: list[int],
    ratio: float,
    limit: float | None,
    given: FailureRule | None,
) -> AttackResult:
    task = manager.task
    budget = manager.budget
    budget.announce("Playing episodes")
    baseline = Baseline(manager, seeds, given)
    if len(baseline.seeds) < len(seeds):
        raise BudgetTooSmall("to play the episodes")
    testing = _LONGER_UNDER_ATTACK * (_ARMS - 1) * len(seeds) * manager.typical_length
    with budget.holding_back(min(testing, budget.share(phases.ATTACK_TESTS))):
        with budget.phase(phases.ATTACK_FIT):
            asked.settle_span(manager)
            explainer = asked.explainer(manager)
        with budget.phase(phases.ATTACK_SCORES):
            attacker = Attacker(manager, explainer, Perturbation.of(asked.settings))
        with budget.phase(phases.ATTACK_THRESHOLD if task.world.can_restore else phases.ALL):
            [share] = attacker.calibrate([ratio], attacker.perturb, len(seeds))
        if not share:
            raise BudgetTooSmall(f"to find a threshold that keeps within a ratio of {ratio:g}", "Raise it or --ratio")
        worst = _worst(manager, attacker, share, ratio, len(seeds), asked.settings)
    budget.announce("Attacking")
    damage = attacker.test(baseline, share, attacker.perturb)
    if damage is None:
        raise BudgetTooSmall("to attack the episodes")
    worst_damage = worst and attacker.test(baseline, *worst)
    realised = damage.ratio
    at_random = manager.play(
        seeds,
        "attack test",
        lambda batch: attacker.perturb(batch, batch.coin("when") < realised),
        observations=baseline.needs_observations,
    )
    untimed = baseline.damage(at_random, None)
    warnings = task_warnings(task, baseline.returns.tolist()) + asked.warnings(task)

    settings = AttackSettings(
        **asdict(asked.settings),
        method=explainer.method,
        ratio=float(ratio),
        max_drop=limit,
        seed=manager.seed,
        episodes=len(damage.drops),
        budget=int(budget.total),
    )
    mean_return = float(baseline.returns[: len(damage.drops)].mean())
    failure = summarize(baseline.rule, baseline.episodes[: len(damage.drops)])
    return AttackResult(
        **vars(damage),
        findings=report.findings(settings, mean_return, damage, worst_damage, untimed, failure),
        warnings=warnings,
        subject=task.subject,
        steps_used=manager.budget.spent,
        settings=settings,
        mean_return=mean_return,
        worst=worst_damage,
        untimed=untimed,
        passed=None if limit is None else damage.high <= limit and not (untimed and untimed.low > limit),
        failure=failure,
    )


def _worst(
    manager: RolloutManager, attacker: Attacker, share: float, ratio: float, episodes: int, settings: EffectSettings
) -> tuple[float, Strike] | None:
    """The worst action found, with a threshold of its own."""
    if not manager.world.can_restore:
        return None
    with manager.budget.phase(phases.WORST_ACTION):
        strike = worst_strike(manager, attacker, share, settings)
    return strike and (attacker.calibrate([ratio], strike, episodes)[0], strike)
