"""Opens an environment in any of the forms that users give it, as its agent was trained in it."""

import copy
import re
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym

from whyrl._core.agents.origin import EnvRecord, Variant
from whyrl._core.catalog.game_specs import GAMES, is_game
from whyrl._core.errors import InputError, brief, require_int
from whyrl._core.games.pong import make_pong
from whyrl._core.loading.games import Players, open_game
from whyrl._core.loading.imports import import_attribute, import_module, names_attribute
from whyrl._core.sim import env_factory as sources
from whyrl._core.sim.engines import engine_of
from whyrl._core.sim.env_factory import EnvFactory
from whyrl._core.sim.parts import Naming, Split
from whyrl._core.sim.rng import layers
from whyrl._core.sim.wrappers import freeze_statistics, has_blank_statistics, has_running_statistics, known_wrapper

MAX_TIME_LIMIT = 1_000_000
_NUMBER = re.compile(r"[-+]?[\d.]+(e[-+]?\d+)?")


@dataclass(frozen=True)
class EnvRequest:
    """What the user said of the environment, as in `whyrl.load`."""

    env: Any
    env_kwargs: dict[str, Any] | None = None
    max_steps: int | None = None
    players: Players = field(default_factory=Players)


class Opened(NamedTuple):
    name: str
    env_factory: EnvFactory
    substitutions: tuple[str, ...]
    warnings: tuple[str, ...]
    changes_score: bool  # Whether its returns are on another scale than those that training recorded.
    variants: tuple[Variant, ...]


@dataclass
class _Notes:
    """What the user is to be told, gathered while one environment is opened."""

    substitutions: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def open_environment(request: EnvRequest, recorded: EnvRecord, agent_sees: tuple[int, ...] = ()) -> Opened:
    """`agent_sees` is the shape of the observations in training, where that is known."""
    env = request.env
    arguments = request.env_kwargs or {}
    if request.max_steps is not None:
        require_int("max_steps", request.max_steps, 1, MAX_TIME_LIMIT)
    if not isinstance(arguments, dict):
        raise InputError(f"env_kwargs must be a dict of the environment's arguments, not {arguments!r}.")
    notes = _Notes()
    name, env_factory = _open_env(env, arguments, recorded, request.players, notes)
    notes.substitutions += env_factory.notes
    _refuse_quoted_numbers(env_factory, arguments)
    _apply_wrappers(env_factory, recorded, notes, env_is_users=not is_id(env))
    prepared = engine_of(env_factory.first).prepare(env_factory, agent_sees)
    notes.warnings += prepared.warnings
    notes.substitutions += prepared.substitutions
    if recorded.env_name and recorded.env_kwargs and not arguments and not isinstance(env, str | None):
        notes.warnings.append(
            f"The agent was trained with the arguments {recorded.env_kwargs}. Check that yours has them."
        )
    if missing := [name for name in recorded.unrecorded_kwargs if name not in arguments]:
        notes.warnings.append(
            f"The agent was trained with values for {', '.join(missing)} that its files could not hold. "
            "Check that your environment has them, or give them as env_kwargs."
        )
    if has_running_statistics(env_factory.first):
        env_factory.wrap(freeze_statistics)
        notes.substitutions.append("The running statistics of the environment's wrappers were frozen.")
    elif has_blank_statistics(env_factory.first):
        notes.warnings.append(
            "The environment's NormalizeObservation holds no statistics from training, so the agent may play far worse "
            "than it can. Set its obs_rms to that of training."
        )
    variants = []
    if request.max_steps and (own_limit := env_factory.time_limit):
        if request.max_steps < own_limit:
            variants.append(Variant("its episodes were longer in training", "max_steps", None))
        if request.max_steps > own_limit:
            notes.warnings.append(f"--max-steps cannot lengthen episodes, so they still end after {own_limit:,} steps.")
    if request.max_steps:
        env_factory.wrap(partial(gym.wrappers.TimeLimit, max_episode_steps=int(request.max_steps)))
    if (env_factory.time_limit or 0) > MAX_TIME_LIMIT:
        raise InputError(f"The time limit is above {MAX_TIME_LIMIT:,} steps. Set a lower one with --max-steps.")
    versions = sources.other_versions(name) if is_id(env) and name in gym.registry else []
    variants += [Variant(f"it needs the version {other}", "env", other) for other in versions]
    told = tuple(notes.substitutions), tuple(notes.warnings)
    return Opened(name, env_factory, *told, prepared.changes_score or env_factory.changes_score, tuple(variants))


def _refuse_quoted_numbers(env_factory: EnvFactory, arguments: dict[str, Any]) -> None:
    """Only where a first step fails with them, since an environment may want such text."""
    quoted = [name for name, value in arguments.items() if isinstance(value, str) and _NUMBER.fullmatch(value)]
    if not quoted:
        return
    env = env_factory.first
    try:
        env.reset(seed=0)
        env.step(copy.deepcopy(env.action_space).sample())
    except TypeError as error:
        raise InputError(
            f"The environment's argument {quoted[0]} is the text {arguments[quoted[0]]!r}, and a step fails with it "
            f"({brief(error)}). Write the number without quotes."
        ) from error


def split(parts: Any, signals: Any) -> Split:
    return Split(_naming("parts", parts), _naming("signals", signals))


def _naming(kind: str, given: Any) -> Naming:
    if isinstance(given, str):
        given = import_attribute(given) if names_attribute(given) else given.split(",")
    if given is None or callable(given):
        return given
    if not isinstance(given, list | tuple) or not all(isinstance(key, str) for key in given):
        raise InputError(f"{kind} takes keys of the environment's info, or a function, not {given!r}.")
    return [key for key in dict.fromkeys(key.strip() for key in given) if key] or None


def _name(env: gym.Env) -> str:
    return env.unwrapped.spec.id if env.unwrapped.spec else type(env.unwrapped).__name__


def is_id(env: Any) -> bool:
    return env is None or (isinstance(env, str) and not names_attribute(env))


def _open_env(
    env: Any, arguments: dict[str, Any], recorded: EnvRecord, players: Players, notes: _Notes
) -> tuple[str, EnvFactory]:
    named = recorded.env_id if env is None else env
    found: Any = import_attribute(env) if isinstance(env, str) and names_attribute(env) else named
    found = make_pong if isinstance(named, str) and named == "pong" else found
    factory = found if callable(found) else None
    if factory:
        if recorded.env_kwargs and env == recorded.env_name:
            arguments = _with_recorded(arguments, recorded, notes)
        found = sources.made(factory, arguments)
    elif arguments and (is_game(found) or not is_id(env)):
        raise InputError("env_kwargs go to a Gymnasium id or to a factory, and this environment is neither.")
    if is_game(found):
        name, env_factory, seating = open_game(found, players, partial(factory, **arguments) if factory else None)
        notes.substitutions += seating
        return name, env_factory
    if factory or not is_id(env):
        env_factory = sources.from_factory(found, factory, arguments) if factory else sources.from_instance(found)
        name = named if isinstance(named, str) else _name(env_factory.first)
    else:
        name, env_factory = _open_registered(env, arguments, recorded, notes)
    players.refuse(found, name)
    return name, env_factory


def _open_registered(
    env: str | None, arguments: dict[str, Any], recorded: EnvRecord, notes: _Notes
) -> tuple[str, EnvFactory]:
    if env and ":" in env:  # Typed by the user. An id from a file is looked up as it stands.
        module, _, env = env.partition(":")
        import_module(module)
    if not (asked := env or recorded.env_id):
        raise InputError(sources.UNRECORDED)
    env_id = sources.current_id(asked, [*GAMES, "pong"])
    if env_id != asked:
        notes.substitutions.append(f"Gymnasium has no usable {asked}, so {env_id} stands in.")
    same_game = env_id.rpartition("-v")[0] == (recorded.env_id or "").rpartition("-v")[0]
    if recorded.env_kwargs and (same_game or env is None):
        arguments = _with_recorded(arguments, recorded, notes)
    return env_id, sources.from_id(env_id, arguments)


def _with_recorded(arguments: dict[str, Any], recorded: EnvRecord, notes: _Notes) -> dict[str, Any]:
    notes.substitutions.append(
        f"The recorded environment arguments were applied: {', '.join(map(str, recorded.env_kwargs))}."
    )
    return recorded.env_kwargs | arguments


def _apply_wrappers(env_factory: EnvFactory, recorded: EnvRecord, notes: _Notes, env_is_users: bool) -> None:
    """The recorded wrappers that the environment lacks."""
    present = {type(layer).__name__ for layer in layers(env_factory.first)} if env_is_users else set()
    for path, arguments in recorded.wrappers:
        if (name := path.rpartition(".")[2]) in present:
            continue
        if wrapper := known_wrapper(path, arguments):
            try:
                env_factory.wrap(wrapper)
            except Exception as error:
                raise InputError(
                    f"The agent's wrapper {name} does not fit this environment ({brief(error)})."
                ) from error
            notes.substitutions.append(f"The recorded wrapper {name} was applied.")
        elif env_is_users:
            notes.warnings.append(f"The agent was trained under {path}, which your environment does not seem to have.")
        else:
            raise InputError(
                f"The agent was trained under the wrapper {path!r}, and whyrl imports no code that a file names. "
                "Apply it in a function of your own, and pass that as --env module:factory."
            )
