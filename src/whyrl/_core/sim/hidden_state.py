"""Looks for what an environment has settled, an agent cannot see, and a reseed does not reach.

Rollouts from a saved state all share it, so they judge the agent with hindsight.
"""

import copy
import itertools
import types
from collections import defaultdict
from collections.abc import Iterator
from numbers import Real
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch

from whyrl._core.actions import ActionSet
from whyrl._core.layout import Layout
from whyrl._core.references import Entries, Reference, assign, data_and_code_in, data_in, is_users, names_in, walk
from whyrl._core.seeds import FIRST_PRIVATE_SEED, derive, private_episode_seeds, seeded_globals
from whyrl._core.sim import rng
from whyrl._core.sim.simulator import StepCounter

FIRST_STEPS = 4  # State that is drawn on the way is looked for after so many.
_EPISODES = 48
_FEWEST_TO_COMPARE = 3  # Pairs of episodes that look the same.
_EPISODES_PER_ENTRY = 3  # Of the observation, for a regression on it.
_EXPLAINED = 0.3  # The share of a field's variance that the observations must predict.
_COLUMNS = 16  # Of a field that is an array.
_PLANS = 3
_PLAN_STEPS = 60
_TRIALS = 3
_SHORTEST_SERIES = 16
_ROUGH = 0.05  # The share of a series' second differences that change sign. A ramp or a slow wave has fewer.

Path = tuple[Any, ...]


class _Visit(NamedTuple):
    seed: int
    step: int
    seen: np.ndarray  # Every observation so far.
    fields: dict[Path, Any]


class HiddenStateSearch:
    def __init__(self, env: gym.Env, actions: ActionSet, step_counter: StepCounter) -> None:
        self._env = env
        self._layout = Layout.of(env.observation_space)
        self._actions = actions
        self._step_counter = step_counter
        self._last_step = 0.0

    def run(self, length: int, episodes: float, steps: float) -> str | None:
        """What it found, to complete "The environment ...". It may start so many episodes and take so many steps."""
        self._last_step = self._step_counter.steps + steps
        self._env.reset(seed=FIRST_PRIVATE_SEED)
        read = _read_by_step(self._env)
        if name := self._series(read, length):
            return f"reads the series {name!r}, whose future is the same in every rollout"
        seeds = private_episode_seeds(0, "hidden state", int(min(episodes, _EPISODES)))
        for step in (0, min(FIRST_STEPS, length - 1))[: 1 + (length > 1)]:
            visits = [visit for seed in seeds if (visit := self._visit(seed, step))]
            pairs = _lookalikes(visits)
            for path, own, other in _unseen_fields(visits, pairs):
                # Later on, a field may only record the past, so there it must be shown to matter.
                if self._matters(own, other, path) if step else _name(path) in read:
                    return f"draws {_name(path)!r} at random, and the observation does not show it"
            if any(self._matters(own, other) for own, other in pairs[:_TRIALS]):
                return "gave equal observations with different futures"
        return None

    def _series(self, read: set[str], length: int) -> str | None:
        """The name of a table with a rough value for every step, such as recorded demand or prices."""
        env = self._env
        indexed_otherwise = {getattr(space, "n", None) for space in (env.observation_space, env.action_space)}
        for path, _, value in walk(rng.layers(env), _own_entries):
            is_array = isinstance(value, np.ndarray | torch.Tensor) and value.ndim > 0
            is_table = is_array or isinstance(value, list | tuple) or hasattr(type(value), "iloc")
            rows = len(value) if is_table and _name(path) in read else 0
            has_every_step = rows >= max(length, _SHORTEST_SERIES) and rows not in indexed_otherwise
            if has_every_step and _is_rough(value) and not self._is_a_log(path):
                return _name(path)
        return None

    def _is_a_log(self, path: Path) -> bool:
        """Whether steps write to it."""
        before, after = (self._visit(FIRST_PRIVATE_SEED, step) for step in (0, 1))
        return bool(before and after and not np.array_equal(before.fields.get(path, 0), after.fields.get(path, 0)))

    def _visit(self, seed: int, step: int) -> _Visit | None:
        """Every episode gets the same actions. None if it ends first."""
        seen = [self._env.reset(seed=seed)[0]]
        seen = [self._layout.stack(seen)]
        for observation, _, ended in self._play("approach", step):
            if ended:
                return None
            seen.append(self._layout.stack([observation]))
        fields = {own.path: copy.deepcopy(own.value) for own in self._fields() if _numbers(own.value) is not None}
        return _Visit(seed, step, self._layout.numbers(np.concatenate(seen)), fields)

    def _fields(self) -> Iterator[Reference]:
        """Those of the user's own layers."""
        stack = rng.layers(self._env)

        def entries(holder: Any) -> Entries:
            is_data = isinstance(holder, dict) or (isinstance(holder, list | tuple) and _numbers(holder) is None)
            return data_in(holder) if is_data or is_users(type(holder)) else ()

        return (own for own in walk(stack, entries) if not str(own.key).startswith("_np_random"))

    def _matters(self, own: _Visit, other: _Visit, path: Path | None = None) -> bool:
        """Whether some actions compare differently in the other episode, or with one of its fields put into this."""
        if self._step_counter.steps + 2 * _PLANS * _PLAN_STEPS > self._last_step:
            return False
        plans = range(_PLANS)
        try:
            here = [self._return(own, plan) for plan in plans]
            there = [self._return(own, plan, path, other) if path else self._return(other, plan) for plan in plans]
            if np.allclose(np.diff(here), np.diff(there)):
                return False
            # Randomness that no seed reaches also makes futures differ, but it is drawn anew in every rollout.
            return here == [self._return(own, plan) for plan in plans]
        except Exception:  # One field alone may not fit the rest.
            return False

    def _return(self, visit: _Visit, plan: int, path: Path | None = None, donor: _Visit | None = None) -> float:
        self._visit(visit.seed, visit.step)
        if donor and path:
            field = next(own for own in self._fields() if own.path == path)
            assign(field.holder, field.key, copy.deepcopy(donor.fields[path]))
        rng.reseed(self._env, 0)
        with seeded_globals("hidden state"):
            return sum(reward for _, reward, _ in self._play(f"plan {plan}", _PLAN_STEPS))

    def _play(self, plan: str, steps: int) -> Iterator[tuple[Any, float, bool]]:
        env = self._env
        for step in range(steps):
            legal = None
            if env.has_wrapper_attr("action_masks"):
                legal = np.array(env.get_wrapper_attr("action_masks")(), bool).reshape(1, -1)
            [action] = self._actions.layout.unstack(self._actions.random(derive(plan, step), legal))
            observation, reward, *ends, _ = env.step(action)
            self._step_counter.steps += 1
            yield observation, float(np.asarray(reward, float).sum()), any(ends)
            if any(ends):
                return


def _own_entries(holder: Any) -> Entries:
    return data_and_code_in(holder) if not isinstance(holder, gym.envs.registration.EnvSpec | gym.Space) else ()


def _read_by_step(env: gym.Env) -> set[str]:
    """The names that the user's `step` mentions, or any function that it mentions in turn."""
    functions = defaultdict(list)
    for path, _, value in walk(rng.layers(env), _own_entries):
        if isinstance(value, types.FunctionType) and is_users(value):
            functions[_name(path)].append(value)
    read: set[str] = set()
    new = {"step", "reward", "func"}  # A RewardWrapper's and a TransformReward's are called by Gymnasium's `step`.
    while new:
        read |= new
        new = {name for own in new for function in functions[own] for name in names_in(function.__code__)} - read
    return read


def _name(path: Path) -> str:
    """Of the variable that holds it. Positions and a method's own parts are passed over."""
    return next((key for key in reversed(path) if isinstance(key, str) and key not in ("__func__", "fget")), "")


def _numbers(value: Any) -> np.ndarray | None:
    """Some of a field's entries, if it is made of numbers."""
    if not isinstance(value, Real | np.bool_ | np.ndarray | list | tuple):
        return None
    try:
        flat = np.ravel(np.asarray(value, float))
    except (ValueError, TypeError):
        return None
    return np.nan_to_num(np.resize(flat[:: 1 + len(flat) // (_COLUMNS + 1)], _COLUMNS)) if len(flat) else None


def _is_rough(table: Any) -> bool:
    numeric = table.select_dtypes("number") if hasattr(table, "select_dtypes") else table
    try:
        columns = np.asarray(numeric, float)
    except (ValueError, TypeError, RuntimeError):
        return False
    if columns.ndim > 2 or columns.shape[-1] >= len(columns) > 0 < columns.ndim - 1:  # Such as a map.
        return False
    bends = np.diff(columns.reshape(len(columns), -1), 2, axis=0).round(9)
    return bool(((bends[1:] * bends[:-1] < 0).mean(axis=0) > _ROUGH).any())


def _lookalikes(visits: list[_Visit]) -> list[tuple[_Visit, _Visit]]:
    groups = defaultdict(list)
    for visit in visits:
        groups[visit.seen.tobytes()].append(visit)
    return [pair for group in groups.values() for pair in itertools.pairwise(group)]


def _unseen_fields(visits: list[_Visit], pairs: list[tuple[_Visit, _Visit]]) -> Iterator[tuple[Path, _Visit, _Visit]]:
    """Fields that vary between episodes in a way that the observations do not tell, each with two such episodes."""
    for path in visits[0].fields if visits else ():
        if not all(path in visit.fields for visit in visits):
            continue
        compared = pairs if len(pairs) >= _FEWEST_TO_COMPARE else list(itertools.pairwise(visits))
        values = np.array([_numbers(visit.fields[path]) for visit in visits])
        by_seed = {visit.seed: own for visit, own in zip(visits, values, strict=True)}
        differing = [(a, b) for a, b in compared if (by_seed[a.seed] != by_seed[b.seed]).any()]
        if differing and (compared is pairs or _is_unpredictable(values, visits)):
            yield path, *differing[0]


def _is_unpredictable(values: np.ndarray, visits: list[_Visit]) -> bool:
    """From the first or the latest observation, by a line or by the nearest neighbour, with each episode left out.

    A whole number may encode anything, and many entries fit anything, so neither is judged.
    """
    values = values[:, np.ptp(values, axis=0) > 0]
    explained = np.full(values.shape[1], -np.inf)
    for step in {0, visits[0].step}:
        seen = np.array([visit.seen[step] for visit in visits])
        seen = seen[:, np.ptp(seen, axis=0) > 0]
        if step == visits[0].step and (seen.shape[1] * _EPISODES_PER_ENTRY > len(seen) or not (seen % 1).any()):
            return False
        seen = (seen - seen.mean(axis=0)) / seen.std(axis=0)
        for inputs in (seen, *seen.T[:, :, None]):
            design = np.column_stack([inputs, np.ones(len(seen))])
            hat = design @ np.linalg.pinv(design)
            by_line = (values - hat @ values) / np.maximum(1 - hat.diagonal(), 1e-9)[:, None]
            distances = np.linalg.norm(inputs[:, None] - inputs, axis=2) + np.diag(np.full(len(seen), np.inf))
            for errors in (by_line, values - values[distances.argmin(axis=1)]):
                explained = np.maximum(explained, 1 - (errors**2).mean(axis=0) / values.var(axis=0))
    return bool((explained < _EXPLAINED).any())
