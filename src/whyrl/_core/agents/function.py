"""A plain function from one observation to one action."""

import pickle
import random
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from whyrl._core.agents.agent import Agent
from whyrl._core.costs import nominal_seconds
from whyrl._core.errors import InputError, brief
from whyrl._core.layout import Layout
from whyrl._core.seeds import seeded_globals

# How to read each one's state, and how to seed it.
_GLOBAL_GENERATORS: list[tuple[Callable[[], Any], Callable[[int], Any]]] = [
    (random.getstate, random.seed),
    (lambda: pickle.dumps(np.random.get_state()), np.random.seed),
    (lambda: torch.get_rng_state().tolist(), torch.default_generator.manual_seed),
]
_SEEDING_SECONDS = 10e-6


def used_generators(work: Callable[[], object]) -> list[Callable[[int], Any]]:
    """Runs `work`, and gives a way to seed each global generator that it drew from."""
    before = [state() for state, _ in _GLOBAL_GENERATORS]
    work()
    return [seed for (state, seed), was in zip(_GLOBAL_GENERATORS, before, strict=True) if state() != was]


class FunctionAgent(Agent):
    repeatable = False  # It may draw random numbers, however rarely.
    opaque = True

    def __init__(self, function: Callable[[Any], Any], layout: Layout, example: np.ndarray) -> None:
        """`example` is a batch of one real observation."""
        self._function = function
        self._layout = layout
        observation = layout.unstack(example)[0]
        with seeded_globals("trial call"):
            try:
                self._seeders = used_generators(lambda: function(observation))
            except Exception as error:
                raise InputError(
                    f"The agent function failed on the environment's first observation ({brief(error)}). "
                    f"It must take one observation of {layout} and return one action."
                ) from error
            self.row_seconds = (
                0.5e-6 + _SEEDING_SECONDS * len(self._seeders) + nominal_seconds(lambda: function(observation))
            )

    def _seeded_call(self, observation: Any, key: int) -> Any:
        """The two arms of a branch then share the function's random draws."""
        for seed in self._seeders:
            seed(key % 2**32)
        return self._function(observation)

    def act(
        self, observations: np.ndarray, memory: np.ndarray, legal: np.ndarray | None, keys: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        # A function may hand back the same buffer every time, so arrays are copied as they come.
        seen = self._layout.unstack(observations)
        answers = map(self._seeded_call, seen, keys.tolist()) if self._seeders else map(self._function, seen)
        actions = [action.copy() if isinstance(action, np.ndarray) else action for action in answers]
        try:
            return np.array(actions), memory
        except (ValueError, TypeError, RuntimeError) as error:
            raise InputError(
                f"The agent function returned {str(actions[0])[:80]}, which is not an action. "
                "Return the action alone, as a number or a NumPy array."
            ) from error
