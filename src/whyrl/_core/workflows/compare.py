"""`whyrl.compare`: which explainer can I trust on this agent?"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

from whyrl._core.arguments.checks import episode_seeds, require_run
from whyrl._core.arguments.explainer_request import Method, Request, find_method, request
from whyrl._core.cautions import horizon_warnings, task_warnings
from whyrl._core.durations import Duration
from whyrl._core.errors import InputError, require_int
from whyrl._core.importance.methods import METHODS
from whyrl._core.judge.ranking import fewest_episodes, recommended, strict_confidence
from whyrl._core.judge.scoring import score_methods
from whyrl._core.planning import Plan, within_limits
from whyrl._core.records import CompareSettings, Interval, Scores
from whyrl._core.report import compare as report
from whyrl._core.report import words
from whyrl._core.result import Result
from whyrl._core.rollout.defaults import default_budget
from whyrl._core.rollout.manager import RolloutManager, running
from whyrl._core.rollout.task import Task
from whyrl._core.schedule import phases
from whyrl._core.schedule.budget import Limits
from whyrl._core.workflows.fit import FIT_EFFORT

DEFAULT_METHODS = ("branch", "statemask", "value", "random")
MAX_EPISODES = 10_000
_TEST_EFFORT = 0.6  # A method.
_DEFAULT_SECONDS = 600.0


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CompareResult(Result):
    _command = "compare"

    settings: CompareSettings
    recommended: str | None
    no_better_than_random: list[str]
    retest: Interval | None  # The measured effects' agreement with a second measurement of them.
    episodes_tested: dict[str, int]  # By test. A small budget covers fewer than were played.
    methods: dict[str, Scores]

    def _page(self) -> str:
        records = self.subject, self.settings, self.methods, self.recommended, self.retest, self.episodes_tested
        return report.page(self.findings, self.warnings, *records)


def compare(
    task: Task,
    methods: Sequence[Method] | None = None,
    *,
    episodes: int = 100,
    seed: int = 0,
    budget: int | None = None,
    time: Duration | None = None,
    span: int | None = None,
    gamma: float | None = None,
    horizon: int | None = None,
    exclude_own: bool = False,
    perturb: str | None = None,
    w: float | None = None,
    workers: int | None = None,
    ray: str | None = None,
) -> CompareResult:
    """Fit each method on the same budget, and test them all on the same held-out episodes.

    `methods` holds names, fitted explainers, their folders, or your own functions; `random` always takes part, as the
    control. `w` goes to the masks. The other arguments are those of `explain`.
    """
    require_run(task, seed, budget, time)
    require_int("episodes", episodes, 2, MAX_EPISODES)
    common = request(task, "random", span=span, gamma=gamma, horizon=horizon, exclude_own=exclude_own, perturb=perturb)
    asked = _requests(task, methods, w, common.settings.perturb)
    seeds = episode_seeds(seed, episodes)

    def plan() -> Plan:
        playing = (1 + _ranking_replays(task, asked)) * episodes * task.world.first_length
        work = f"compare {len(asked)} explainers on {episodes:,} episodes"
        return Plan(work, _default_steps(task, asked), playing, seconds=_DEFAULT_SECONDS)

    def work(limits: Limits) -> CompareResult:
        with running(task, seed, limits, workers=workers, ray=ray) as manager:
            return _compare(manager, asked, replace(common), seeds, w)

    return within_limits(task, plan, work, budget, time, workers)


def _default_steps(task: Task, asked: dict[str, Request]) -> int:
    to_fit = [name for name, entry in asked.items() if entry.needs_fitting and name != "random"]
    return default_budget(task, FIT_EFFORT) * len(to_fit) + default_budget(task, _TEST_EFFORT * len(asked))


def _ranking_replays(task: Task, asked: dict[str, Request]) -> int:
    """How often equal-length fidelity, which ranks the methods, plays each episode again."""
    arms = 1 if task.agent.repeatable and not task.world.draws else 2
    return (1 + arms * len(asked)) * task.world.can_restore


def _compare(
    manager: RolloutManager, asked: dict[str, Request], common: Request, seeds: list[int], w: float | None
) -> CompareResult:
    task = manager.task
    budget = manager.budget
    with budget.on_top(1 + _ranking_replays(task, asked)):
        played = list(manager.play_each_reported(seeds))
    ranking = _ranking_replays(task, asked) * sum(episode.length for episode in played)
    manager.audit(played)
    each = budget.share(phases.compared_fit(default_budget(task, FIT_EFFORT), _default_steps(task, asked) + ranking))
    with budget.steps(each):
        common.settle_span(manager)
    explainers = {}
    for name, entry in asked.items():
        with budget.steps(each):
            explainers[name] = replace(entry, settings=common.settings).explainer(manager)
    scores, retest, tested = score_methods(manager, explainers, played, common.settings, ranking)
    warnings = task_warnings(task, [episode.return_ for episode in played])
    warnings += horizon_warnings(task, played, common.settings.gamma, common.settings.horizon)
    warnings += [warning for entry in asked.values() for warning in entry.warnings(task)]
    most_tested = max(tested["fidelity"], tested["attack"])
    best = recommended(scores)
    if not best and most_tested < (fewest := fewest_episodes(strict_confidence(len(asked) - 1))):
        warnings.append(
            f"The tests covered at most {words.count(most_tested, 'episode')}, and it takes {fewest} to show that a "
            "method beats random importance. The intervals are too narrow as well. "
            "Give more --episodes, or a larger --budget or --time."
        )

    settings = CompareSettings(
        **asdict(common.settings),
        methods=list(asked),
        seed=manager.seed,
        episodes=len(seeds),
        budget=int(budget.total),
        w=None if w is None else float(w),
    )
    useless = [name for name, own in scores.items() if not own.beats_random_at and name != "random"]
    return CompareResult(
        findings=report.findings(task.subject, scores, best, useless),
        warnings=warnings,
        subject=task.subject,
        steps_used=manager.budget.spent,
        settings=settings,
        recommended=best,
        no_better_than_random=useless,
        retest=retest,
        episodes_tested=tested,
        methods=scores,
    )


def _requests(task: Task, methods: Sequence[Method] | None, w: float | None, perturb: str) -> dict[str, Request]:
    if methods is None:
        methods = [name for name in DEFAULT_METHODS if not METHODS[name]._lacks(task)]
    if isinstance(methods, str) or callable(methods) or not methods:
        raise InputError('methods must be a list of at least one, such as ["branch", "value"].')
    asked: dict[str, Request] = {}
    for method in [*methods, "random"]:
        found = find_method(task, method)
        takes_w = isinstance(found, str) and found in METHODS and "w" in METHODS[found]._options
        entry = request(task, found, perturb=perturb, w=w if takes_w else None)
        name = entry.name(task)
        if name in asked and isinstance(found, str):
            continue
        twins = sum(other.name(task) == name for other in asked.values())
        asked[f"{name} {twins + 1}" if twins else name] = entry
    if w is not None and all(entry.options.w is None for entry in asked.values()):
        raise InputError("w is a setting of the masks, and none is to be fitted. Drop it.")
    return asked
