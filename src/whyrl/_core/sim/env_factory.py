"""Where instances of the user's environment come from."""

import warnings
from collections.abc import Callable, Iterable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec, find_highest_version, get_env_id, parse_env_id

from whyrl._core.errors import InputError, brief, did_you_mean, install_line, users_traceback
from whyrl._core.layout import Layout
from whyrl._core.sim import registration
from whyrl._core.sim.engines import ENGINES, engine_of
from whyrl._core.sim.porting import Port, without_logs
from whyrl._core.sim.rng import layers

Maker = Callable[[bool, dict[str, Any]], gym.Env]  # Takes whether to render, and arguments to change.

UNRECORDED = "The agent does not record its environment. Name it with --env, such as --env CartPole-v1."


class Absent(gym.Env):
    """Stands for an environment that is not at hand, so that a critic can still be asked."""

    def __init__(self, observations: Layout, actions: gym.Space) -> None:
        if observations.kind != "box":
            raise InputError(UNRECORDED)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, observations.shape)
        self.action_space = actions

    def reset(self, **_: Any) -> Any:
        raise InputError(UNRECORDED)


class EnvFactory:
    def __init__(self, first: gym.Env, make: Maker | None, constructor: Callable[..., Any] | None = None) -> None:
        """Without `make`, other instances are cloned from `first`. `constructor` shows which arguments it takes."""
        self.first = first
        self.constructor = constructor
        self.layout = Layout.of(first.observation_space)
        self.copies = False  # Whether lanes are copies of `first`, rather than new instances.
        self.notes: list[str] = []  # What was done to make it a plain environment.
        self.changes_score = False  # Whether its returns are on another scale than those that its Monitor recorded.
        self._make = make
        self._wrappers: list[Callable[[gym.Env], gym.Env]] = []

    def wrap(self, wrapper: Callable[[gym.Env], gym.Env]) -> None:
        self._wrappers.append(wrapper)
        self.first = wrapper(self.first)
        self.layout = Layout.of(self.first.observation_space)

    @property
    def makes_new(self) -> bool:
        """Whether `another` runs the constructor. If not, it can only clone the user's instance."""
        return self._make is not None

    def another(self, rendering: bool = False) -> gym.Env:
        if self._make is None:
            return _clone(self.first)
        env = self._make(rendering, {})
        for wrapper in self._wrappers:
            env = wrapper(env)
        return env

    def clone(self) -> gym.Env:
        return _clone(self.first)

    def changed(self, arguments: dict[str, Any], edit: Callable[[gym.Env], None]) -> "EnvFactory":
        """Another factory, whose instances are made with these arguments and then edited."""
        make = self._make

        def edited(rendering: bool, further: dict[str, Any]) -> gym.Env:
            env = make(rendering, arguments | further) if make else _clone(self.first)
            if env.unwrapped is self.first.unwrapped:  # A factory may hand out one and the same instance.
                env = _clone(env)
            edit(env)
            return env

        try:
            twin = EnvFactory(edited(False, {}), edited, self.constructor)
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"The changed environment could not be made ({brief(error)}). Check the values."
            ) from error
        for wrapper in self._wrappers if make else ():
            twin.wrap(wrapper)
        return twin

    def __getstate__(self) -> dict[str, Any]:
        """For a worker."""
        spec = gym.registry.get(getattr(self.first.unwrapped.spec, "id", ""))  # It may be registered in a notebook.
        return vars(self) | {"first": (None if self._make and not self.copies else _cloner(self.first), spec)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        clone, spec = state["first"]
        if spec:
            gym.registry.setdefault(spec.id, spec)
        self.first = clone() if clone else self.another()

    @property
    def time_limit(self) -> int | None:
        limits = [layer._max_episode_steps for layer in layers(self.first) if isinstance(layer, gym.wrappers.TimeLimit)]
        return min(limits, default=None)


def _clone(env: gym.Env) -> gym.Env:
    return _cloner(env)()


def _cloner(env: gym.Env) -> Callable[[], gym.Env]:
    return engine_of(env).cloner(env)


def from_instance(env: Any) -> EnvFactory:
    return _ported(env, None, None)


def _ported(first: Any, make: Callable[..., Any] | None, constructor: Callable[..., Any] | None) -> EnvFactory:
    port = Port(first)

    def make_ported(rendering: bool, changes: dict[str, Any]) -> gym.Env:
        with without_logs():
            return port(make and make(rendering, changes))

    env_factory = EnvFactory(port.first, make_ported if make else None, constructor)
    env_factory.notes = port.notes
    env_factory.changes_score = port.changes_score
    return env_factory


def made(factory: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    try:
        with without_logs():
            return factory(**arguments)
    except InputError:
        raise
    except Exception as error:
        raise _not_made("The environment", error, arguments) from error


def _not_made(name: str, error: Exception, arguments: dict[str, Any]) -> InputError:
    """A wrong argument fails before the user's code is reached. Anything else is shown where it happened."""
    shown = users_traceback(error)
    remedy = "Check --env and --env-kwargs." if arguments or not shown else "Its own code failed."
    return InputError(f"{name} could not be made ({brief(error)}). {remedy}{shown}")


def from_factory(first: Any, factory: Callable[..., Any], arguments: dict[str, Any]) -> EnvFactory:
    return _ported(first, lambda rendering, changes: factory(**arguments | changes), factory)


def from_id(env_id: str, arguments: dict[str, Any]) -> EnvFactory:
    """`env_id` is registered: see `current_id`."""
    arguments = {name: value for name, value in arguments.items() if name != "render_mode"}

    def make(rendering: bool, changes: dict[str, Any]) -> gym.Env:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # An older version may be just what the agent needs.
            options = {"render_mode": "rgb_array"} if rendering else {}
            return gym.make(env_id, **{"disable_env_checker": True, **arguments, **changes, **options})

    try:
        with without_logs():
            first = make(False, {})
        return _ported(first, make, type(first.unwrapped))
    except InputError:
        raise
    except Exception as error:
        package = str(gym.spec(env_id).entry_point).partition(":")[0]
        extras = (pair for engine in ENGINES for pair in engine.extras.items())
        extra = next((extra for prefix, extra in extras if package.startswith(prefix)), None)
        if extra and isinstance(error, ImportError | gym.error.DependencyNotInstalled):
            raise InputError(f"{env_id} needs the {extra} extra; {install_line(extra)}") from error
        raise _not_made(env_id, error, arguments) from error


def current_id(env_id: str, other_names: Iterable[str] = ()) -> str:
    """The id itself, or the latest version where Gymnasium has retired this one. Imports nothing it names."""
    if env_id not in gym.registry:
        for engine in ENGINES:
            engine.register(env_id)
        registration.import_maker_of(env_id)
    spec = gym.registry.get(env_id)
    if spec and _is_usable(spec):
        return env_id
    try:
        namespace, name, version = parse_env_id(env_id)
        latest = find_highest_version(namespace, name)
    except gym.error.Error:
        latest = None
    if latest is not None and (version is None or version < latest):
        return get_env_id(namespace, name, latest)
    raise InputError(
        f"Unknown environment {env_id!r}.{did_you_mean(env_id, [*gym.registry, *other_names])} "
        "For one of your own, or from another package, give --env module:factory or --env module:Id-v0; "
        "for one of OpenSpiel's, --env openspiel/NAME."
    )


def other_versions(env_id: str) -> list[str]:
    namespace, name, _ = parse_env_id(env_id)
    specs = [spec for spec in gym.registry.values() if (spec.namespace, spec.name) == (namespace, name)]
    return [spec.id for spec in reversed(specs) if spec.id != env_id and _is_usable(spec)]


def _is_usable(spec: EnvSpec) -> bool:
    """Some retired versions stay registered, with a function that only raises an error, or that needs mujoco-py."""
    is_stub = callable(spec.entry_point) and spec.entry_point.__module__ == "gymnasium.envs"
    return not (is_stub or str(spec.entry_point).startswith("gymnasium_robotics.envs.mujoco."))
