"""`whyrl.why_map`: the same question at many states."""

import itertools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np

from whyrl._core.arguments import typed
from whyrl._core.arguments.checks import episode_seeds, require_run
from whyrl._core.arguments.counterfactual_query import CounterfactualQuery, QueryState
from whyrl._core.contrast.answer import Answerer
from whyrl._core.contrast.measure import measure
from whyrl._core.contrast.question import AdversaryMode
from whyrl._core.durations import Duration
from whyrl._core.errors import InputError, did_you_mean, require_int, require_number
from whyrl._core.planning import Plan, within_limits
from whyrl._core.report import why_map as report
from whyrl._core.result import Result
from whyrl._core.rollout.manager import RolloutManager, running
from whyrl._core.rollout.noise import action_noise
from whyrl._core.rollout.task import Task
from whyrl._core.schedule import phases
from whyrl._core.schedule.budget import BudgetTooSmall, Limits, OutOfBudget
from whyrl._core.seeds import seeded_globals
from whyrl._core.sim.parts import WHOLE
from whyrl._core.why_records import Contrast, CriticCheck, MappedState, MapSettings, Status

MAX_STATES = 20_000
_EPISODES = 10
_MOST_REPEATS = 64
_USUAL_REPEATS = 8
_FEWEST_TO_TELL = 5  # With fewer rollouts of a stochastic task, every state would be a tie, whatever they showed.
_PLOTTED_AS_THEY_ARE = 4  # A larger observation's first two entries say little, so its map is by step and episode.


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MapResult(Result):
    _command = "why_map"

    settings: MapSettings
    axes: list[str]
    shares: dict[str, float]  # By status, of the states where the two actions differ.
    dominant_shares: dict[str, float]  # Of the explained states, by dominant part.
    critic_check: CriticCheck | None
    states: list[MappedState]

    def _page(self) -> str:
        return report.page(self.findings, self.warnings, self.subject, self.settings, self.axes, self.states)


def why_map(
    task: Task,
    *,
    instead_of: Any,
    episodes: int | None = None,
    along: Any = None,
    noise: float = 0.0,
    grid: Mapping[str | int, Sequence[float]] | None = None,
    state: Any = None,
    span: int = 1,
    alpha: float | None = None,
    mass: float = 1.0,
    friction: float = 1.0,
    gamma: float | None = None,
    horizon: int | None = None,
    simulate: bool = True,
    seed: int = 0,
    budget: int | None = None,
    time: Duration | None = None,
    workers: int | None = None,
    ray: str | None = None,
) -> MapResult:
    """Run `why` at many states: those of some episodes, or those of a grid.

    The `episodes` are played by the agent or `along` another agent, with action `noise`. `grid` gives values for one or
    two entries of the observation, by name or position. The other entries are those of `state`, or else of the
    episode's start. The remaining arguments are those of `why`.
    """
    require_run(task, seed, budget, time)
    require_number("noise", noise, 0, 1)
    if (episodes, along, noise) != (None, None, 0) if grid is not None else state is not None:
        raise InputError("Give a grid, perhaps with a state; or else episodes, along and noise. Not some of each.")
    seeds = episode_seeds(seed, _EPISODES if episodes is None else episodes)
    query = CounterfactualQuery(
        task, instead_of, along, span, alpha, gamma, horizon, {"mass": mass, "friction": friction}, simulate
    )
    task = query.task
    names = query.task.subject.observation_names
    axes = None if grid is None else _axes(grid, names)
    placed = None if axes is None else _grid_states(task, seed, axes, state)
    query.afresh().check_simulator(placed)

    def plan() -> Plan:
        if placed is None:
            playing = 2 * len(seeds) * task.world.first_length
            return Plan(f"compare two actions along {len(seeds):,} episodes", query.default_steps(1), playing)
        rollouts = 2 * _USUAL_REPEATS * len(placed) * min(query.horizon, task.world.first_length)
        return Plan(f"compare two actions in {len(placed):,} states", max(query.default_steps(1), rollouts))

    def work(limits: Limits) -> MapResult:
        own = query.afresh()
        own.check_simulator(placed)
        with running(task, seed, limits, workers=workers, ray=ray) as manager:
            if placed is None:
                return _map(own, manager, _along(own, manager, seeds, noise), None, len(seeds), noise)
            return _map(own, manager, [QueryState(row) for row in placed[:, None]], axes, None, noise)

    return within_limits(task, plan, work, budget, time, workers)


def _map(
    query: CounterfactualQuery,
    manager: RolloutManager,
    query_states: list[QueryState],
    axes: dict[int, list[float]] | None,
    episodes: int | None,
    noise: float,
) -> MapResult:
    task = query.task
    names = task.subject.observation_names
    shared: list[AdversaryMode] = ["adversary"] * 2
    try:
        snapshots = query.snapshots(manager, query_states)
        question, critic = query.question(manager, query_states, snapshots)
        with manager.budget.phase(phases.MAP_ROLLOUTS):
            samples = None if query.unmeasured else measure(manager, snapshots, question, shared, "map", _MOST_REPEATS)
    except OutOfBudget:
        raise BudgetTooSmall("to measure every state") from None
    rollouts = samples.returns.shape[1] if samples and samples.by_chance else None
    if rollouts is not None and rollouts < _FEWEST_TO_TELL:
        raise BudgetTooSmall("to tell the two actions apart in every state")
    contrasts = Answerer(task, snapshots, question, critic).contrasts(shared, samples)

    shown = list(axes or range(2 if 2 <= len(names) <= _PLOTTED_AS_THEY_ARE else 0))
    states = [
        _mapped(task, query_state, contrast, shown, question.span)
        for query_state, contrast in zip(query_states, contrasts, strict=True)
    ]
    statuses = Counter(one.status for one in states if not one.same_action)
    dominant = Counter(one.dominant for one in states if one.dominant)
    shares = {status: statuses[status] / max(1, statuses.total()) for status in get_args(Status)}
    dominant_shares = {name: count / dominant.total() for name, count in dominant.most_common()}
    check = _critic_check(states) if samples and states[0].critic_alone else None
    settings = MapSettings(
        **query.settings(bool(samples and samples.by_chance), manager.seed, int(manager.budget.total)),
        episodes=episodes,
        noise=float(noise),
        grid={names[entry]: values for entry, values in axes.items()} if axes else None,
    )
    return MapResult(
        findings=report.findings(task.subject, states, shares, dominant_shares, check, rollouts),
        warnings=query.warnings,
        subject=task.subject,
        steps_used=manager.budget.spent,
        settings=settings,
        axes=[names[entry] for entry in shown] or ["step", "episode"],
        shares=shares,
        dominant_shares=dominant_shares,
        critic_check=check,
        states=states,
    )


def _axes(grid: Any, names: list[str]) -> dict[int, list[float]]:
    if not isinstance(grid, Mapping) or not 1 <= len(grid) <= 2:
        raise InputError(f"grid gives values for one or two of the observation's entries: {', '.join(names)}.")
    if not names:
        raise InputError(
            "A grid needs an environment whose observation has named entries. Give --env, or drop the grid."
        )
    axes = {}
    for key, given in grid.items():
        if key not in names and key not in range(len(names)):
            raise InputError(
                f"The observation has no entry {key!r}.{did_you_mean(str(key), names)} It has {', '.join(names)}."
            )
        values = typed.entries(given)
        if not values or not np.isfinite(np.array(values, float)).all():
            raise InputError(f"The grid's values for {key!r} must be finite numbers, not {given!r}.")
        axes[names.index(key) if key in names else int(key)] = np.unique(np.array(values)).tolist()
    require_int("The number of states on the grid", math.prod(map(len, axes.values())), 1, MAX_STATES)
    return axes


def _grid_states(task: Task, seed: int, axes: dict[int, list[float]], state: Any) -> np.ndarray:
    if state is None:
        with seeded_globals(seed, "reported"):
            task.world.single.reset([int(seed)])
        state = task.layout.numbers(task.world.single.observations)
    base = typed.state(state, task)
    cells = list(itertools.product(*axes.values()))
    states = np.repeat(base.reshape(1, -1), len(cells), axis=0)
    states[:, list(axes)] = cells
    if states.dtype.kind != "f" and (states[:, list(axes)] != cells).any():
        raise InputError(f"A state of {task.layout} holds whole numbers. Give only those on the grid.")
    return states.reshape(len(cells), *base.shape[1:])


def _along(query: CounterfactualQuery, manager: RolloutManager, seeds: list[int], noise: float) -> list[QueryState]:
    """Every step, or every few where the budget would not reach."""
    with manager.budget.on_top(2):  # They are played again to save their states.
        episodes = [query.play(manager, seed, action_noise(noise) if noise else None) for seed in seeds]
    steps = sum(episode.length for episode in episodes)
    each = 2 * _USUAL_REPEATS * float(manager.branch_steps(np.array(steps / len(episodes) / 2), query.horizon))
    room = MAX_STATES if query.unmeasured else np.clip(manager.budget.share(phases.MAP_STATES) / each, 1, MAX_STATES)
    stride = math.ceil(steps / room)
    # The stride runs on across episodes, or a long one would only ever take their first steps.
    starts = itertools.accumulate((episode.length for episode in episodes), initial=0)
    return [
        QueryState(episode.observations[[step]], episode, step)
        for episode, start in zip(episodes, starts, strict=False)
        for step in range(-start % stride, episode.length, stride)
    ]


def _mapped(task: Task, query_state: QueryState, contrast: Contrast, shown: list[int], span: int) -> MappedState:
    numbers = task.layout.numbers(query_state.observation)[0]
    seed = query_state.episode.seed if query_state.episode else None
    reading = contrast.status, contrast.reasons, contrast.costs, contrast.dominant, contrast.total, contrast.tie
    at = numbers[shown].tolist() if shown else [float(query_state.step), float(seed or 0)]
    step = query_state.step if query_state.episode else None
    observation = numbers[: len(task.subject.observation_names)]
    # Over a span, the later actions may differ where the first do not.
    is_same = np.array_equal(contrast.action, contrast.instead_of) and (span == 1 or contrast.total == 0)
    return MappedState(
        *reading, seed, step, at, observation, contrast.difference, contrast.critic, contrast.critic_alone, is_same
    )


def _critic_check(states: list[MappedState]) -> CriticCheck:
    guessed = [(state.critic_alone.dominant, state.dominant) for state in states if state.critic_alone]
    # A critic of the whole reward names no part, so it can only agree that the agent's action is the better.
    agreeing = [guess == measured or (guess == WHOLE and bool(measured)) for guess, measured in guessed if guess]
    covered = [guess is not None for guess, measured in guessed if measured]
    agreement, coverage = (float(np.mean(hits)) if hits else None for hits in (agreeing, covered))
    return CriticCheck(len(agreeing), agreement, len(covered), coverage)
