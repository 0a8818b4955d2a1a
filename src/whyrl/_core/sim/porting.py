"""Makes what users call an environment into one plain Gymnasium environment. Their own objects stay as they are."""

import copy
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import gymnasium as gym
from gymnasium import spaces
from stable_baselines3.common import monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor

from whyrl._core.errors import InputError
from whyrl._core.layout import Layout
from whyrl._core.references import names_in
from whyrl._core.seeds import seeded_globals
from whyrl._core.sim.rng import layers

# By name, so that those of other packages are known without importing them.
_RECORDERS = {"Monitor", "RecordVideo", "RecordEpisodeStatistics", "RenderCollection", "DataCollector"}
_RECORDING_PACKAGES = ("stable_baselines3.", "gymnasium.", "minari.")

NORMALIZERS = gym.wrappers.NormalizeObservation | gym.wrappers.NormalizeReward

Step = Callable[[gym.Env], gym.Env]


@contextmanager
def without_logs() -> Iterator[None]:
    """While the user's code makes an environment: a new Monitor would empty the log that it is pointed at."""
    with mock.patch.object(monitor, "ResultsWriter", lambda *_, **__: None):
        yield


class Port:
    """Works out on one instance what it needs, and does the same to every other."""

    def __init__(self, given: Any) -> None:
        self.notes: list[str] = []
        self._steps: list[Step] = []
        single = _single(given)
        self.changes_score = _changes_recorded_rewards(single)
        self.first = _without_recorders(single)
        if _is_old(self.first):
            self._add(_with_new_interface, "The environment has the old interface of gym, so it was wrapped.")
        if any(type(layer) is gym.wrappers.ClipAction for layer in layers(self.first)):
            self._add(with_bounds)
        if left_out := _unreadable_entries(self.first.observation_space):
            self._add(_OnlyNumbers, f"The observation's {', '.join(left_out)} is not numeric, so it was left out.")

    def __call__(self, given: Any) -> gym.Env:
        env = _without_recorders(_single(given))
        for step in self._steps:
            env = step(env)
        return env

    def __getstate__(self) -> dict[str, Any]:
        return {"_steps": self._steps}

    def _add(self, step: Step, *notes: str) -> None:
        self._steps.append(step)
        self.first = step(self.first)
        self.notes += notes


def _single(env: Any) -> gym.Env:
    while isinstance(env, gym.wrappers.vector.RecordEpisodeStatistics | VecMonitor):
        env = env.venv if isinstance(env, VecMonitor) else env.env
    if isinstance(env, gym.vector.SyncVectorEnv | DummyVecEnv):
        env = env.envs[0]
    elif isinstance(env, gym.vector.VectorEnv) or hasattr(env, "step_async"):
        raise InputError(
            f"whyrl cannot take one environment out of a {type(env).__name__}. "
            "Pass env as a Gymnasium id, or as a function that makes one environment with all its wrappers."
        )
    if not isinstance(env, gym.Env):
        if not all(hasattr(env, name) for name in ("reset", "step", "observation_space", "action_space")):
            raise InputError(f"The environment must be one gymnasium.Env, not a {type(env).__name__}.")
        env = _Adopted(env)
    if env.render_mode == "human" and any(map(_draws_by_itself, layers(env))):
        raise InputError('The environment draws every step on screen. Make it without render_mode="human".')
    return env


def _draws_by_itself(layer: gym.Env) -> bool:
    """Many environments have that mode by default, and draw only when `render` is called."""
    code = getattr(type(layer).step, "__code__", None)
    is_own = layer is layer.unwrapped or isinstance(layer, gym.wrappers.HumanRendering)
    return is_own and (not code or hasattr(layer, "ale") or any("render" in name for name in names_in(code)))


def _rebuilt(env: gym.Env, edit: Step) -> gym.Env:
    """Each layer is edited, from the inside out. A wrapper around one that has changed is copied."""
    if isinstance(env, gym.Wrapper) and (inner := _rebuilt(env.env, edit)) is not env.env:
        twin = object.__new__(type(env))
        vars(twin).update(vars(env), env=inner)
        env = twin
    return edit(env)


def _without_recorders(env: gym.Env) -> gym.Env:
    """whyrl's episodes must not end up in a log, a video or a dataset."""

    def silenced(layer: Any) -> Any:
        if type(layer).__name__ in _RECORDERS and type(layer).__module__.startswith(_RECORDING_PACKAGES):
            return layer.env
        if isinstance(layer, monitor.Monitor):  # The user's subclass may do more than record.
            layer = copy.copy(layer)
            vars(layer).update(results_writer=None, episode_returns=[], episode_lengths=[], episode_times=[])
            layer.allow_early_resets = True
        return layer

    return _rebuilt(env, silenced)


def _takes(method: Callable[..., Any], name: str) -> bool:
    parameters = inspect.signature(method).parameters
    return name in parameters or any(own.kind is own.VAR_KEYWORD for own in parameters.values())


def _is_old(env: gym.Env) -> bool:
    """Stock environments are not, and for others a trial tells."""
    own = [layer for layer in layers(env) if not type(layer).__module__.startswith(("gymnasium.", "whyrl.", "ale_py"))]
    if isinstance(env.unwrapped, _Adopted):
        return True
    if not all(_takes(layer.reset, name) for layer in own for name in ("seed", "options")):
        return True
    if not own:
        return False
    try:
        with seeded_globals("trial"), _statistics_held(env):
            if not _has_info(own[0].reset(seed=0)):
                return True
            space = copy.deepcopy(own[0].action_space)
            space.seed(0)
            return len(own[0].step(space.sample())) == 4
    except Exception:  # The action may be illegal. A real fault shows again in the self-check.
        return False


@contextmanager
def _statistics_held(env: gym.Env) -> Iterator[None]:
    learning = [own for own in layers(env) if isinstance(own, NORMALIZERS) and own.update_running_mean]
    for layer in learning:
        layer.update_running_mean = False
    try:
        yield
    finally:
        for layer in learning:
            layer.update_running_mean = True


def _changes_recorded_rewards(env: gym.Env) -> bool:
    """Whether a wrapper alters the rewards outside the Monitor, from which training took its returns."""
    stack = layers(env)
    outermost = next((i for i, layer in enumerate(stack) if isinstance(layer, monitor.Monitor)), 0)
    return any(isinstance(layer, gym.RewardWrapper | gym.wrappers.NormalizeReward) for layer in stack[:outermost])


def _has_info(result: Any) -> bool:
    return isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)


def _with_new_interface(env: gym.Env) -> gym.Env:
    """Just outside the user's own layers, since Gymnasium's wrappers need the new interface."""
    stack = layers(env)
    place = next((i for i, layer in enumerate(stack) if not type(layer).__module__.startswith("gymnasium.")), 0)
    return _rebuilt(env, lambda layer: _OldInterface(layer) if layer is stack[place] else layer)


class _OldInterface(gym.Wrapper):
    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        arguments: dict[str, Any] = {"options": options} if options else {}
        if _takes(self.env.reset, "seed"):
            arguments["seed"] = seed
        elif seed is not None:
            gym.Env.reset(self.unwrapped, seed=seed)
            if callable(own := getattr(self.unwrapped, "seed", None)):
                own(seed)
        result = self.env.reset(**arguments)
        return result if _has_info(result) else (result, {})

    def step(self, action: Any) -> Any:
        result: Any = self.env.step(action)
        if len(result) != 4:
            return result
        observation, reward, done, info = result
        truncated = bool(done and info.get("TimeLimit.truncated"))
        return observation, reward, bool(done) and not truncated, truncated, info


class _Adopted(gym.Env):
    """An environment of the old `gym` package, or any other class with its methods."""

    def __init__(self, held: Any) -> None:
        self.held = held
        self.observation_space = _space(held.observation_space)
        self.action_space = _space(held.action_space)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "held":
            raise AttributeError(name)
        return getattr(self.held, name)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        arguments = {"options": options} if options else {}
        if "seed" in inspect.signature(self.held.reset).parameters:
            return self.held.reset(seed=seed, **arguments)
        if callable(own := getattr(self.held, "seed", None)):
            own(seed)
        return self.held.reset(**arguments)

    def step(self, action: Any) -> Any:
        return self.held.step(action)


def _space(old: Any) -> gym.Space:
    makers: dict[str, Callable[[], gym.Space]] = {
        "Box": lambda: spaces.Box(old.low, old.high, dtype=old.dtype),
        "Discrete": lambda: spaces.Discrete(old.n, start=getattr(old, "start", 0)),
        "MultiDiscrete": lambda: spaces.MultiDiscrete(old.nvec),
        "MultiBinary": lambda: spaces.MultiBinary(old.n),
        "Dict": lambda: spaces.Dict([(key, _space(part)) for key, part in old.spaces.items()]),
        "Tuple": lambda: spaces.Tuple(map(_space, old.spaces)),
    }
    return old if isinstance(old, gym.Space) else makers.get(type(old).__name__, lambda: old)()


class BoundedActions(gym.Wrapper):
    """ClipAction declares any action valid. A random one must still come from the bounds that it clips to."""


def with_bounds(env: gym.Env) -> gym.Env:
    bounded = (layer.action_space for layer in layers(env) if layer.action_space.is_bounded())
    if not isinstance(env.action_space, spaces.Box) or env.action_space.is_bounded():
        return env
    outer = BoundedActions(env)
    outer.action_space = next(bounded, env.action_space)
    return outer


def _unreadable_entries(space: gym.Space) -> list[str]:
    """Of a Dict that has others too."""
    found = []
    for key, part in space.items() if isinstance(space, spaces.Dict) else ():
        try:
            Layout.of(part)
        except InputError:
            found.append(key)
    return found if isinstance(space, spaces.Dict) and len(found) < len(space) else []


class _OnlyNumbers(gym.ObservationWrapper):
    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        whole: Any = env.observation_space
        self._kept = [key for key in whole if key not in _unreadable_entries(whole)]
        self.observation_space = spaces.Dict([(key, whole[key]) for key in self._kept])

    def observation(self, observation: Any) -> Any:
        return {key: observation[key] for key in self._kept}
