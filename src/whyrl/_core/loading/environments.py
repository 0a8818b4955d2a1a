"""Opens an environment in any of the forms that users give it, as its agent was trained in it."""

from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym

from whyrl._core.agents.agent import Origin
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
from whyrl._core.sim.wrappers import freeze_statistics, has_running_statistics, known_wrapper

MAX_TIME_LIMIT = 1_000_000


class Opened(NamedTuple):
    name: str
    env_factory: EnvFactory
    warnings: list[str]


def open_environment(
    env: Any, arguments: dict[str, Any] | None, max_steps: int | None, origin: Origin, players: Players
) -> Opened:
    if max_steps is not None:
        require_int("max_steps", max_steps, 1, MAX_TIME_LIMIT)
    if not isinstance(arguments or {}, dict):
        raise InputError(f"env_kwargs must be a dict of the environment's arguments, not {arguments!r}.")
    name, env_factory = _open_env(env, arguments or {}, origin, players)
    warnings = _apply_wrappers(env_factory, origin, env_is_users=not is_id(env))
    prepared = engine_of(env_factory.first).prepare(env_factory, origin.observation_space)
    warnings += prepared.warnings
    origin.substitutions += prepared.substitutions
    if prepared.changes_score:
        origin.recorded_returns = []
    if origin.env_name and origin.env_kwargs and not arguments and not isinstance(env, str | None):
        warnings.append(f"The agent was trained with the arguments {origin.env_kwargs}. Check that yours has them.")
    if has_running_statistics(env_factory.first):
        env_factory.wrap(freeze_statistics)
        origin.substitutions.append("The running statistics of the environment's wrappers were frozen.")
    if max_steps:
        env_factory.wrap(partial(gym.wrappers.TimeLimit, max_episode_steps=int(max_steps)))
    if (env_factory.time_limit or 0) > MAX_TIME_LIMIT:
        raise InputError(f"The time limit is above {MAX_TIME_LIMIT:,} steps. Set a lower one with --max-steps.")
    return Opened(name, env_factory, warnings)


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


def _open_env(env: Any, arguments: dict[str, Any], origin: Origin, players: Players) -> tuple[str, EnvFactory]:
    named = origin.env_id if env is None else env
    found: Any = import_attribute(env) if isinstance(env, str) and names_attribute(env) else named
    found = make_pong if isinstance(named, str) and named == "pong" else found
    factory = found if callable(found) else None
    if factory:
        if origin.env_kwargs and env == origin.env_name:
            arguments = _with_recorded(arguments, origin)
        found = sources.made(factory, arguments)
    elif arguments and (is_game(found) or not is_id(env)):
        raise InputError("env_kwargs go to a Gymnasium id or to a factory, and this environment is neither.")
    if is_game(found):
        return open_game(found, players, origin, partial(factory, **arguments) if factory else None)
    if factory or not is_id(env):
        env_factory = sources.from_factory(found, factory, arguments) if factory else sources.from_instance(found)
        name = named if isinstance(named, str) else _name(env_factory.first)
    else:
        name, env_factory = _open_registered(env, arguments, origin)
    players.refuse(found, name)
    return name, env_factory


def _open_registered(env: str | None, arguments: dict[str, Any], origin: Origin) -> tuple[str, EnvFactory]:
    if env and ":" in env:  # Typed by the user. An id from a file is looked up as it stands.
        module, _, env = env.partition(":")
        import_module(module)
    if not (asked := env or origin.env_id):
        raise InputError(sources.UNRECORDED)
    env_id = sources.current_id(asked, [*GAMES, "pong"])
    if env_id != asked:
        origin.substitutions.append(f"Gymnasium has no usable {asked}, so {env_id} stands in.")
    same_game = env_id.rpartition("-v")[0] == (origin.env_id or "").rpartition("-v")[0]
    if origin.env_kwargs and (same_game or env is None):
        arguments = _with_recorded(arguments, origin)
    return env_id, sources.from_id(env_id, arguments)


def _with_recorded(arguments: dict[str, Any], origin: Origin) -> dict[str, Any]:
    origin.substitutions.append(
        f"The recorded environment arguments were applied: {', '.join(map(str, origin.env_kwargs))}."
    )
    return origin.env_kwargs | arguments


def _apply_wrappers(env_factory: EnvFactory, origin: Origin, env_is_users: bool) -> list[str]:
    """The recorded wrappers that the environment lacks. Returns warnings."""
    warnings = []
    present = {type(layer).__name__ for layer in layers(env_factory.first)} if env_is_users else set()
    for path, arguments in origin.wrappers:
        if (name := path.rpartition(".")[2]) in present:
            continue
        if wrapper := known_wrapper(path, arguments):
            try:
                env_factory.wrap(wrapper)
            except Exception as error:
                raise InputError(
                    f"The agent's wrapper {name} does not fit this environment ({brief(error)})."
                ) from error
            origin.substitutions.append(f"The recorded wrapper {name} was applied.")
        elif env_is_users:
            warnings.append(f"The agent was trained under {path}, which your environment does not seem to have.")
        else:
            raise InputError(
                f"The agent was trained under the wrapper {path!r}, and whyrl imports no code that a file names. "
                "Apply it in a function of your own, and pass that as --env module:factory."
            )
    return warnings
