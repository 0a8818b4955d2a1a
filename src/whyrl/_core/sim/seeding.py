"""Wrappers that make `reset(seed)` reach the generators that an environment leaves alone."""

import copy
import random
from collections.abc import Callable
from typing import Any, Self

import gymnasium as gym
import numpy as np
import torch

from whyrl._core.generators import (
    GLOBAL_GENERATORS,
    global_positions,
    is_generator,
    position_of,
    seed_generator,
    set_state,
    state_of,
)
from whyrl._core.references import Entries, Reference, data_and_code_in, look_up, walk
from whyrl._core.seeds import derive
from whyrl._core.sim.rng import generators, layers, reseed


def shared_generators(env: gym.Env) -> dict[str, Reference]:
    """Those that its code reaches in a module, a class or a closure, so that all its copies draw from the same."""
    stack = layers(env)[::-1]
    known = {id(generator) for generator in generators(env).values()} | {id(torch.default_generator)}

    def entries(holder: Any) -> Entries:
        is_another_env = isinstance(holder, gym.Env) and not any(holder is layer for layer in stack)
        return () if is_another_env or isinstance(holder, _Shared) else data_and_code_in(holder)

    found = {}
    for reference in walk(stack, entries):
        if is_generator(reference.value) and id(reference.value) not in known:
            known.add(id(reference.value))
            found[str(reference.path)] = reference
    return found


def shared_fingerprint(env: gym.Env) -> list[Any]:
    """Changes whenever anything draws from a global generator, or from one of `shared_generators`."""
    return global_positions() + [position_of(reference.value) for reference in shared_generators(env).values()]


class _Shared:
    """Where the shared generators are. Copies of an environment keep this, and another process looks again."""

    __slots__ = ("references",)

    def __init__(self) -> None:
        self.references: dict[str, Reference] | None = None

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _Shared, ()

    def live(self, env: gym.Env) -> dict[str, Any]:
        """Looked up each time, since a reset may put a new generator in the place of one."""
        if self.references is None:
            self.references = shared_generators(env)
        found = {path: (look_up(own.holder, own.key), own.value) for path, own in self.references.items()}
        return GLOBAL_GENERATORS | {path: now if is_generator(now) else was for path, (now, was) in found.items()}


class PrivateGlobals(gym.Wrapper):
    """For an environment that draws from global or shared generators: it keeps their states for itself."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self._shared = _Shared()
        self._own: dict[str, Any] = {
            "numpy": np.random.RandomState(0),
            "python": random.Random(0),
            "torch": torch.Generator(),
        }

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        for name, shared in self._shared.live(self.env).items():
            if name not in self._own:
                self._own[name] = copy.deepcopy(shared)
            own_seed = seed or 0 if name in GLOBAL_GENERATORS else int(derive(seed or 0, name)[0])
            seed_generator(self._own[name], own_seed)
        result = self._privately(lambda: self.env.reset(seed=seed, **({"options": options} if options else {})))
        if not self._shared.references:  # One that is made on first use exists only now.
            self._shared.references = shared_generators(self.env)
            self._own = {path: copy.deepcopy(own.value) for path, own in self._shared.references.items()} | self._own
        return result

    def step(self, action: Any) -> Any:
        return self._privately(lambda: self.env.step(action))

    def _privately(self, work: Callable[[], Any]) -> Any:
        borrowed = {name: shared for name, shared in self._shared.live(self.env).items() if name in self._own}
        states = {name: state_of(shared) for name, shared in borrowed.items()}
        for name, shared in borrowed.items():
            set_state(shared, state_of(self._own[name]))
        try:
            return work()
        finally:
            now = self._shared.live(self.env)
            for name, shared in borrowed.items():
                set_state(self._own[name], state_of(now[name]))
                set_state(shared, states[name])


class SeedEverything(gym.Wrapper):
    """For an environment with a generator of its own that `reset(seed)` leaves alone."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self.env.unwrapped.np_random = np.random.default_rng(seed)  # Gymnasium would make it only on first use.
        reseed(self.env, int(derive("reset", seed or 0)[0]))
        return self.env.reset(seed=seed, **({"options": options} if options else {}))
