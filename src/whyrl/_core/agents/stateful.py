"""Finds a memory or a generator inside the user's own agent, and takes it over so that the agent is stateless."""

import copy
import types
from collections import deque
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

import numpy as np

from whyrl._core.agents.agent import Agent
from whyrl._core.agents.variables import Path, Variables
from whyrl._core.errors import StartAgain
from whyrl._core.generators import is_generator, seed_generator
from whyrl._core.seeds import derive, seeded_globals

# Calls that are all watched, the calls after which few are, and how much rarer the watching then becomes.
_FIRST_CALLS = 8
_EARLY_CALLS = 512
_RARER = 64
_REVIEWED_CALLS = 256
_SIZE_PER_CALL = 100  # Of the variables: what may be compared for each early call.
_BATCH_ROUNDING = 1e-4
_SEEDING_SECONDS = 25e-6

Inputs = tuple[np.ndarray, np.ndarray, np.ndarray | None, np.ndarray]


class MemoryFound(StartAgain):
    def __init__(self, agent: "StatefulAgent", paths: Collection[Path]) -> None:
        super().__init__(agent, paths)
        self.agent = agent
        self.paths = paths

    def __str__(self) -> str:
        return "the agent keeps state between calls"


class StatefulAgent(Agent):
    """Behaves as the agent inside, until a variable that its calls change is seen to change an action.

    From then on a lane's memory holds those variables, and each episode starts with them as they were loaded.
    A counter, a log or a cache changes no action, so alone it is left as it is.
    """

    def __init__(self, source: Any, build: Callable[[], Agent]) -> None:
        """`source` is the user's function or object. `build` may call it."""
        self._source = source
        self._variables = Variables(source)
        self.inner = agent = build()
        self.repeatable = agent.repeatable
        self.opaque = agent.opaque
        self.memory_size = agent.memory_size
        self.normalizer = agent.normalizer
        self.call_seconds = agent.call_seconds
        self.row_seconds = agent.row_seconds
        self._blank: dict[Path, Any] = {}
        self._generators: list[Path] = []
        self._not_its_own: set[Path] = set()
        self._changed: set[Path] | None = self._variables.changed()  # None unless the last call was watched.
        self._recent: deque[tuple[Inputs, np.ndarray]] = deque(maxlen=_REVIEWED_CALLS)  # Of the first lane.
        self._calls = 0
        self._next_watch = 0
        self._take_over([path for path in self._changed if is_generator(self._variables.value(path))])
        self.row_seconds += _SEEDING_SECONDS * len(self._generators)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_changed": None, "_recent": deque(maxlen=_REVIEWED_CALLS)}

    @property
    def restored_variables(self) -> list[str]:
        return sorted({str(path[-1]) for path in self._blank})

    def blank_memory(self, lanes: int) -> np.ndarray:
        inner = self.inner.blank_memory(lanes)
        return _boxed([(row, self._blank) for row in inner]) if self._blank else inner

    def take_note(self, found: MemoryFound) -> None:
        """Of what a worker's copy has found."""
        self._take_over([path for path in found.paths if self._variables.knows(path)])

    def act(
        self, observations: np.ndarray, memory: np.ndarray, legal: np.ndarray | None, keys: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Raises MemoryFound, after which all earlier memories are void."""
        if self._blank and memory.dtype != object:
            raise MemoryFound(self, list(self._blank))
        self._calls += len(observations)
        is_watched = self._calls >= self._next_watch
        if is_watched and self._changed is not None:
            self._disown(self._variables.changed() - self._changed)
        self._changed = None
        first = _row((observations, memory, legal, keys), 0)
        actions, after = self._act(observations, memory, legal, keys)
        self._recent.append((first, actions[:1].copy()))
        if is_watched:
            self._watch()
        return actions, after

    def review(self) -> None:
        """A memory may matter only after a rare action, which the watched calls have missed."""
        recent = list(self._recent)
        self._recent.clear()
        self._examine(self._variables.changed(), recent)

    def _act(
        self, observations: np.ndarray, memory: np.ndarray, legal: np.ndarray | None, keys: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        if not (self._blank or self._generators):
            return self.inner.act(observations, memory, legal, keys)
        rows = [self._act_alone(*_row((observations, memory, legal, keys), i)) for i in range(len(keys))]
        actions, memories = zip(*rows, strict=True)
        return np.concatenate(actions), np.concatenate(memories)

    def _act_alone(
        self, observation: np.ndarray, memory: np.ndarray, legal: np.ndarray | None, key: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        variables = self._variables
        for number, path in enumerate(self._generators):  # The two arms of a branch then share its draws.
            if variables.knows(path) and is_generator(generator := variables.value(path)):
                seed_generator(generator, int(derive(key, "agent", number)[0]))
        if not self._blank:
            return self.inner.act(observation, memory, legal, key)
        inner, values = memory[0, 0]
        with variables.set_to(self._blank | values):
            action, [inner] = self.inner.act(observation, inner[None], legal, key)
            return action, _boxed([(inner, {path: _detached(variables.value(path)) for path in self._blank})])

    def _watch(self) -> None:
        every = 1 + self._variables.size // _SIZE_PER_CALL
        if self._calls > _FIRST_CALLS:
            self._next_watch = self._calls + every * (1 if self._calls < _EARLY_CALLS else _RARER)
        self._changed = self._variables.changed()
        self._examine(self._changed, [self._recent[-1]])

    def _examine(self, changed: set[Path], calls: list[tuple[Inputs, np.ndarray]]) -> None:
        new = changed.difference(self._blank, self._generators)
        new = {path for path in new if not self._not_its_own & {path, path[:-1]}}
        generators = [path for path in new if is_generator(self._variables.value(path))]
        if generators or (new and calls and self._acts_on(new, calls)):
            self._take_over(generators or new)
            raise MemoryFound(self, generators or new)

    def _acts_on(self, paths: set[Path], calls: list[tuple[Inputs, np.ndarray]]) -> bool:
        """Makes the calls again, starting with those variables as they were loaded."""

        def answers(seed: int) -> np.ndarray:
            with seeded_globals("watch", seed), self._variables.set_to(self._variables.as_loaded(paths)):
                return np.concatenate([self._act(*inputs)[0] for inputs, _ in calls])

        try:
            again = answers(0)
            # Under a second seed, since a rare draw from a global generator could also change an action.
            return not _agree(again, np.concatenate([action for _, action in calls])) and _agree(again, answers(1))
        except Exception:  # They cannot be copied or put back.
            self._not_its_own |= paths
            return False

    def _disown(self, paths: set[Path]) -> None:
        """What changes between two calls is the environment's, and so is the rest of an object that holds it."""
        for path in paths:
            is_code = isinstance(self._variables.holder(path), types.FunctionType | types.ModuleType | type)
            self._not_its_own.add(path if is_code else path[:-1])

    def _take_over(self, paths: Collection[Path]) -> None:
        variables = self._variables
        generators = {path for path in paths if is_generator(variables.value(path))}
        self._generators = sorted(generators.union(self._generators), key=str)
        self.repeatable &= not self._generators
        if not (new := set(paths).difference(generators, self._blank)):
            return
        self._blank = self._blank | variables.as_loaded(sorted(new, key=str))
        self._recent.clear()
        self.memory_size = 1
        if callable(reset := getattr(getattr(self._source, "__self__", self._source), "reset", None)):
            with suppress(TypeError), variables.set_to(self._blank):  # One that needs arguments is not called.
                reset()
                self._blank = {path: copy.deepcopy(variables.value(path)) for path in self._blank}


def _row(inputs: Inputs, i: int) -> Inputs:
    observations, memory, legal, keys = inputs
    return observations[[i]], memory[[i]], None if legal is None else legal[[i]], keys[[i]]


def _boxed(entries: list[Any]) -> np.ndarray:
    return np.fromiter(entries, object, len(entries))[:, None]


def _detached(value: Any) -> Any:
    """A tensor that is part of a graph cannot be copied."""
    if type(value) in (tuple, list):
        return type(value)(map(_detached, value))
    return value.detach() if getattr(value, "grad_fn", None) else value


def _agree(first: np.ndarray, second: np.ndarray) -> bool:
    return np.allclose(first.astype(float), second.astype(float), atol=_BATCH_ROUNDING)
