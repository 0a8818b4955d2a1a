"""A plain function from one observation to one action."""

from collections.abc import Callable
from typing import Any

import numpy as np

from whyrl._core.agents.agent import Agent
from whyrl._core.costs import nominal_seconds
from whyrl._core.errors import InputError, brief
from whyrl._core.layout import Layout
from whyrl._core.seeds import seeded_globals


class FunctionAgent(Agent):
    repeatable = False  # It may draw random numbers, however rarely.

    def __init__(self, function: Callable[[Any], Any], layout: Layout, example: np.ndarray) -> None:
        """`example` is a batch of one real observation."""
        self._function = function
        self._layout = layout
        observation = layout.unstack(example)[0]
        with seeded_globals("trial call"):
            try:
                function(observation)
            except Exception as error:
                raise InputError(
                    f"The agent function failed on the environment's first observation ({brief(error)}). "
                    f"It must take one observation of {layout} and return one action."
                ) from error
            self.row_seconds = 0.5e-6 + nominal_seconds(lambda: function(observation))

    def act(
        self, observations: np.ndarray, memory: np.ndarray, legal: np.ndarray | None, keys: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        # A function may hand back the same buffer every time, so arrays are copied as they come.
        answers = map(self._function, self._layout.unstack(observations))
        actions = [action.copy() if isinstance(action, np.ndarray) else action for action in answers]
        try:
            return np.array(actions), memory
        except (ValueError, TypeError, RuntimeError) as error:
            raise InputError(
                f"The agent function returned {str(actions[0])[:80]}, which is not an action. "
                "Return the action alone, as a number or a NumPy array."
            ) from error
