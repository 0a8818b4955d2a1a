"""`whyrl.sweep`: under which mass, friction, noise or delay does an agent fail?"""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from whyrl._core.arguments.checks import episode_seeds, require_run
from whyrl._core.arguments.fail_when import FailWhen, parse_fail_when
from whyrl._core.arguments.sweep_axes import curve_levels, grid_axes
from whyrl._core.cautions import task_warnings
from whyrl._core.durations import Duration
from whyrl._core.errors import InputError, require_int
from whyrl._core.failure import FailureRule
from whyrl._core.judge.failure import resolve_rule
from whyrl._core.loading.conditions import disturbance
from whyrl._core.planning import Plan, within_limits
from whyrl._core.records import Episode, FailureSummary, Subject
from whyrl._core.report import sweep as report
from whyrl._core.report import words
from whyrl._core.report.failure import summarize
from whyrl._core.result import Result
from whyrl._core.rollout import noise
from whyrl._core.rollout.dispatch import Job
from whyrl._core.rollout.manager import RolloutManager, running
from whyrl._core.rollout.task import Task
from whyrl._core.schedule.budget import Limits, OutOfBudget
from whyrl._core.sim.conditions import Spread
from whyrl._core.stats import mean_interval
from whyrl._core.why_records import Cell, SweepSettings

MAX_AGENTS = 32
_EPISODES = 10
_ROOM = 1.5  # For further episodes that are longer than the first ones.
_NO_PHYSICS = "There is no grid, as the environment has no mass or friction. Name a parameter with --axis."
_OWN_NOISE = (
    "Observation noise is scaled to the spread of each agent's own observations, so a steadier agent gets less of it. "
    "To compare two agents under the same noise, give whyrl diff an --observation-noise."
)

Played = tuple[dict[str, Any], list[Episode]]  # A setting, and the episodes under it.


class _Judged(NamedTuple):
    setting: dict[str, Any]
    episodes: list[Episode]  # Without observations and actions.
    failed: list[bool]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SweepResult(Result):
    """`subject` is that of the first agent."""

    _command = "sweep"

    settings: SweepSettings
    nominal: list[Cell]  # One for each agent.
    grid: list[Cell]
    curves: list[Cell]
    failure: FailureSummary | None = None  # Of the first agent, as it is.
    other_subjects: list[Subject] = field(default_factory=list)  # Of the further agents.

    def _page(self) -> str:
        return report.page(
            self.findings,
            self.warnings,
            [self.subject, *self.other_subjects],
            self.settings,
            self.nominal,
            self.grid,
            self.curves,
            self.failure,
        )


def sweep(
    tasks: Task | Sequence[Task],
    *,
    mass: Sequence[float] | None = None,
    friction: Sequence[float] | None = None,
    axes: Mapping[str, Sequence[Any]] | None = None,
    action_noise: Sequence[float] | None = None,
    observation_noise: Sequence[float] | None = None,
    delay: Sequence[int] | None = None,
    episodes: int | None = None,
    fail_when: FailWhen | None = None,
    seed: int = 0,
    budget: int | None = None,
    time: Duration | None = None,
    workers: int | None = None,
    ray: str | None = None,
) -> SweepResult:
    """Play each task's agent, on the same seeds, over a grid of physics and along curves of noise and delay.

    The grid has up to two axes: `mass` and `friction` multiply the environment's own, and `axes` gives values for
    any constructor argument or attribute. By default both multipliers run from 0.5 to 1.5, where the environment
    has them. An empty list leaves a curve out. Each setting gets `episodes`: 10, or as many as `budget` covers.
    `fail_when` is as in `check`; the same rule applies to all agents.
    """
    tasks = list(tasks) if isinstance(tasks, list | tuple) else [tasks]  # type: ignore[list-item]
    require_int("The number of agents", len(tasks), 1, MAX_AGENTS)
    for task in tasks:
        require_run(task, seed, budget, time)
    given = parse_fail_when(fail_when)
    factors, values = grid_axes(tasks[0], {"mass": mass, "friction": friction}, axes or {})
    curves = curve_levels(
        tasks[0], {"action_noise": action_noise, "observation_noise": observation_noise, "delay": delay}
    )
    settings_each = 1 + math.prod(map(len, (factors | values).values())) + sum(map(len, curves.values()))
    wanted = len(episode_seeds(seed, _EPISODES if episodes is None else episodes))

    def steps_a_seed() -> int:
        """At most, with every episode at its full length."""
        return (settings_each + 1) * sum(task.time_limit or task.world.first_length for task in tasks)

    def plan() -> Plan:
        return Plan(
            f"play {wanted:,} episodes under each of {settings_each:,} settings",
            wanted * steps_a_seed(),
            seconds=math.inf,
            step_seconds=tasks[0].world.clocked_alone_seconds,
            sizes_itself=True,
            scales=False,
            is_complete=lambda result: result.settings.episodes == wanted,
        )

    def work(limits: Limits) -> SweepResult:
        scaling = noise.SPREAD_EPISODES * steps_a_seed() / (settings_each + 1) * ("observation_noise" in curves)
        count = episodes or int(np.clip((limits.steps - scaling) / steps_a_seed(), 1, _EPISODES))
        open_run = partial(running, seed=seed, workers=workers, ray=ray)

        def swept(count: int, spent: int) -> SweepResult:
            return _sweep(tasks, open_run, limits, spent, episode_seeds(seed, count), factors, values, curves, given)

        result = swept(count, 0)
        # That many were sure to fit. Episodes that end early leave room for more.
        spent = result.steps_used
        if (more := int(min(wanted, count * (limits.steps - spent) / (_ROOM * spent)))) > count:
            counters = {task.world.step_counter: task.world.step_counter.steps for task in tasks}
            try:
                result = swept(more, spent)
            except OutOfBudget:
                result = replace(result, steps_used=spent + sum(own.steps - before for own, before in counters.items()))
        if result.settings.episodes < wanted:
            each = words.count(result.settings.episodes, "episode")
            result.warnings.append(f"Only {each} for each setting fitted the --budget or --time, in place of {wanted}.")
        if mass is friction is None and not result.settings.axes:
            result.warnings.append(_NO_PHYSICS)
        if len(tasks) > 1 and any(curves.get("observation_noise", ())):
            result.findings.insert(-1, _OWN_NOISE)
        return result

    return within_limits(tasks[0], plan, work, budget, time, workers)


def _sweep(
    tasks: list[Task],
    open_run: Callable[..., AbstractContextManager[RolloutManager]],
    limits: Limits,
    spent: int,
    seeds: list[int],
    factors: dict[str, list[Any]],
    values: dict[str, list[Any]],
    curves: dict[str, list[Any]],
    given: FailureRule | None,
) -> SweepResult:
    played: list[list[_Judged]] = []
    warnings: list[str] = []

    for task in tasks:
        with open_run(task, budget=limits.less(spent)) as manager:
            nominal = list(manager.play_each_reported(seeds))
            if given and not played:
                resolve_rule(manager, given, nominal)
            manager.budget.announce(f"Sweeping {task.names[0]}")
            cells = [_judged(({}, nominal), given)]
            work = _grid(manager, seeds, factors, values) + _along_curves(manager, seeds, curves, nominal)
            for cell in manager.workers.run([Job(own, len(seeds) * manager.step_limit) for own in work]):
                cells.append(_judged(cell, given))
                manager.budget.show(len(cells) / (1 + len(work)))
            played.append(cells)
            if len(played) == len(tasks):
                best = max((own[0].episodes for own in played), key=lambda own: np.mean(_returns(own)))
                rule = given or resolve_rule(manager, None, best)
        spent += manager.budget.spent
        warnings += task_warnings(task, _returns(nominal))

    if not given:
        played = [[_judged((cell.setting, cell.episodes), rule) for cell in own] for own in played]
    judged = [cell for own in played for cell in own]
    bar = rule.failing_below(
        [value for cell in judged for value in _returns(cell.episodes)],
        [verdict for cell in judged for verdict in cell.failed],
    )
    failure = summarize(rule, played[0][0].episodes, played[0][0].failed)
    every = [[_cell(name, cell) for cell in own] for name, own in zip(_names(tasks), played, strict=True)]
    on_grid = len(every[0]) - sum(map(len, curves.values()))
    tables = [
        [cell for own in every for cell in own[rows]] for rows in (slice(1), slice(1, on_grid), slice(on_grid, None))
    ]
    settings = SweepSettings(factors | values, list(factors), curves, bar, seeds[0], len(seeds), limits.budget)
    return SweepResult(
        findings=[*report.findings(settings, *tables), failure.rule],
        warnings=list(dict.fromkeys(warnings)) + _idle_axes(settings, tables[1]),
        subject=tasks[0].subject,
        steps_used=spent,
        settings=settings,
        nominal=tables[0],
        grid=tables[1],
        curves=tables[2],
        failure=failure,
        other_subjects=[task.subject for task in tasks[1:]],
    )


def _grid(
    manager: RolloutManager, seeds: list[int], factors: dict[str, list[Any]], values: dict[str, list[Any]]
) -> list[Callable[[], Played]]:
    def play(setting: dict[str, Any]) -> Played:
        env_factory = manager.task.varied_factory(
            *({name: setting[name] for name in kind} for kind in (factors, values))
        )
        if env_factory.layout != manager.task.layout:
            raise InputError(
                f"With {setting} the observations become {env_factory.layout}, which the agent cannot take."
            )
        sim = manager.world.alone(env_factory)
        played = [manager.play_alone(seed, sim, manager.task.agent).episode() for seed in seeds]
        env_factory.first.close()
        return setting, played

    axes = factors | values
    return [partial(play, dict(zip(axes, own, strict=True))) for own in itertools.product(*axes.values()) if axes]


def _along_curves(
    manager: RolloutManager, seeds: list[int], curves: dict[str, list[Any]], nominal: list[Episode]
) -> list[Callable[[], Played]]:
    known = {episode.seed: episode for episode in nominal}
    spread: Spread = {}
    if any(curves.get("observation_noise", ())):
        spread = noise.usual_spread(manager.task.layout, lambda seed: known.get(seed) or manager.play_reported(seed))

    def play(name: str, level: Any) -> Played:
        sim = manager.world.alone(manager.task.env_factory, disturbance(name, level, spread) if level else None)
        return {name: level}, [manager.play_alone(seed, sim, manager.task.agent).episode() for seed in seeds]

    return [partial(play, name, level) for name, levels in curves.items() for level in levels]


def _judged(played: Played, rule: FailureRule | None) -> _Judged:
    """The default rule is known only once all agents have played, and reads neither observations nor actions."""
    setting, episodes = played
    failed = [rule.failed(episode) for episode in episodes] if rule else []
    nothing = np.empty(0)
    light = [replace(episode, observations=nothing, actions=nothing, legal=None) for episode in episodes]
    return _Judged(setting, light, failed)


def _returns(episodes: Sequence[Episode]) -> list[float]:
    return [episode.return_ for episode in episodes]


def _names(tasks: list[Task]) -> list[str]:
    names = [task.names[0] for task in tasks]
    return [name if names.count(name) == 1 else f"{name} ({i})" for i, name in enumerate(names, 1)]


def _cell(agent: str, judged: _Judged) -> Cell:
    returns = _returns(judged.episodes)
    interval = mean_interval(np.array(returns)) if len(returns) > 1 else None
    failing = [judged.episodes[i].seed for i in np.argsort(returns, kind="stable") if judged.failed[i]]
    low, high = (interval.low, interval.high) if interval else (None, None)
    return Cell(agent, judged.setting, float(np.mean(returns)), low, high, min(returns), failing, returns)


def _idle_axes(settings: SweepSettings, grid: list[Cell]) -> list[str]:
    warnings = []
    for axis, values in settings.axes.items():
        others = {
            (cell.agent, *(value for name, value in cell.values.items() if name != axis), *cell.returns)
            for cell in grid
        }
        if len(values) > 1 and len(others) * len(values) == len(grid):
            warnings.append(
                f"No return changed with {axis}. Unless the agent is that robust, the environment ignores it."
            )
    return warnings
