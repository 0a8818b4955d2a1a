"""Pairs an agent that has been read with its environment."""

import json
from dataclasses import replace
from typing import Any

from stable_baselines3.common.vec_env import VecEnv

from whyrl._core.agents.origin import Origin, Setup, Source
from whyrl._core.catalog.game_specs import is_listed_opponent
from whyrl._core.errors import InputError
from whyrl._core.loading import vectorized
from whyrl._core.loading.environments import EnvRequest, Opened, open_environment, split
from whyrl._core.loading.formats.base import AgentFormat, BuildOptions, Built
from whyrl._core.loading.stand_in import LoggedEnvironment
from whyrl._core.logs.opening import open_log
from whyrl._core.repair_records import Recipe
from whyrl._core.rollout.task import Task
from whyrl._core.seeds import seeded_globals
from whyrl._core.sim.env_factory import EnvFactory
from whyrl._core.storage import PathLike


def make_task(
    found: AgentFormat,
    name: str,
    request: EnvRequest,
    options: BuildOptions,
    parts: Any,
    signals: Any,
    log: PathLike | None = None,
) -> Task:
    request = _with_defaults(request, found)
    options = found.with_defaults(options)
    if isinstance(request.env, VecEnv):
        found = found.behind(request.env)
        request = replace(request, env=vectorized.single_env(request.env))
    with seeded_globals("load"):
        opened = _opened(request, found, log)
        try:
            built = found.build(opened.env_factory, options)
        except InputError as error:  # A version that stands in for a retired one may well be the cause.
            error.args = (" ".join([str(error), *(own for own in opened.substitutions if "stands in" in own)]),)
            raise
    task = Task(
        built.agent,
        opened.env_factory,
        _origin(found, request, options, opened, built),
        name,
        opened.name,
        options.stochastic or found.samples,
        split(parts or found.environment.parts, signals),
    )
    task.warnings += [*found.warnings, *opened.warnings, *built.warnings]
    return task


def _opened(request: EnvRequest, found: AgentFormat, log: PathLike | None) -> Opened:
    """Only an environment that the user did not name may be done without."""
    try:
        return open_environment(request, found.environment, found.training.observation_shape)
    except InputError as error:
        if log is None or request.env is not None or request.env_kwargs:
            raise
        opened = open_log(log)
        stand_in = LoggedEnvironment(opened, found.spaces(), str(error))
        recorded = f" The log was recorded in {opened.env_id}." if opened.env_id else ""
        warning = f"There is no simulator, so nothing can be checked. {error}{recorded}"
        return Opened(opened.env_id or "the log's environment", EnvFactory(stand_in, None), (), (warning,), False, ())


def _with_defaults(request: EnvRequest, found: AgentFormat) -> EnvRequest:
    """The recorded seat and opponent apply only in the recorded environment."""
    players = request.players._replace(view=found.view)
    if request.env is not None:
        return replace(request, players=players)
    if players.seat is None:
        players = players._replace(seat=found.environment.seat)
    if players.opponent is None:
        players = players._replace(opponent=found.environment.opponent)
    return replace(request, env=found.default_env(), players=players)


def _origin(found: AgentFormat, request: EnvRequest, options: BuildOptions, opened: Opened, built: Built) -> Origin:
    training = replace(found.training, returns=()) if opened.changes_score else found.training
    statistics = options.normalization or built.setup.normalization
    setup = Setup(
        substitutions=(*found.substitutions, *opened.substitutions, *built.setup.substitutions),
        normalization=str(statistics) if statistics and not options.skips_statistics else None,
        variants=(*built.setup.variants, *opened.variants),
    )
    recipe = replace(_recipe(found, request), output=options.output, action_scale=options.action_scale)
    source = Source(found.base_format(), recipe, found.files)
    return Origin(training, found.environment, setup, source)


def _recipe(found: AgentFormat, request: EnvRequest) -> Recipe:
    """Only a name that needs no code is recorded. Otherwise the user gives the environment again."""
    recorded = found.environment
    wrappers = list(recorded.wrappers)
    if request.max_steps:
        wrappers.append(("gymnasium.wrappers.TimeLimit", {"max_episode_steps": request.max_steps}))
    recipe = Recipe(found.catalog_name, wrappers=wrappers, frame_stack=recorded.frame_stack)

    env = recorded.env_id if request.env is None else request.env
    env_kwargs = recorded.env_kwargs | (request.env_kwargs or {})
    players = request.players
    is_plain_name = isinstance(env, str) and ":" not in env
    has_plain_kwargs = json.loads(json.dumps(env_kwargs, default=lambda _: None)) == env_kwargs
    has_listed_opponent = players.opponent is None or is_listed_opponent(players.opponent)
    if not (is_plain_name and has_plain_kwargs and has_listed_opponent):
        return recipe
    seat = None if players.seat is None else str(players.seat)
    return replace(recipe, env_id=env, env_kwargs=env_kwargs, seat=seat, opponent=players.opponent)
