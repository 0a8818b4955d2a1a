"""A plain function from one observation to one action."""

from collections.abc import Callable
from typing import Any

import numpy as np

from whyrl._core.actions import ActionSet
from whyrl._core.agents.agent import Agent
from whyrl._core.agents.outputs import ActionScale, scaled
from whyrl._core.costs import nominal_seconds
from whyrl._core.errors import InputError, brief
from whyrl._core.generators import GLOBAL_GENERATORS, global_positions, seed_generator
from whyrl._core.layout import Layout
from whyrl._core.seeds import seeded_globals

_SEEDING_SECONDS = 10e-6


def used_generators(work: Callable[[], object]) -> list[str]:
    """Runs `work`, and names each global generator that it drew from."""
    before = global_positions()
    work()
    return [name for name, was, now in zip(GLOBAL_GENERATORS, before, global_positions(), strict=True) if now != was]


class FunctionAgent(Agent):
    repeatable = False  # It may draw random numbers, however rarely.
    opaque = True

    def __init__(
        self,
        function: Callable[[Any], Any],
        layout: Layout,
        example: np.ndarray,
        actions: ActionSet,
        action_scale: ActionScale | None,
    ) -> None:
        """`example` is a batch of one real observation."""
        self._function = function
        self._layout = layout
        self._actions = actions
        self._action_scale = action_scale
        observation = layout.unstack(example)[0]
        with seeded_globals("trial call"):
            try:
                self._drawn_from = used_generators(lambda: function(observation))
            except Exception as error:
                raise InputError(
                    f"The agent function failed on the environment's first observation ({brief(error)}). "
                    f"It must take one observation of {layout} and return one action."
                ) from error
            self.row_seconds = (
                0.5e-6 + _SEEDING_SECONDS * len(self._drawn_from) + nominal_seconds(lambda: function(observation))
            )

    def _seeded_call(self, observation: Any, key: int) -> Any:
        """The two arms of a branch then share the function's random draws."""
        for name in self._drawn_from:
            seed_generator(GLOBAL_GENERATORS[name], key)
        return self._function(observation)

    def act(
        self, observations: np.ndarray, memory: np.ndarray, legal: np.ndarray | None, keys: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        # A function may hand back the same buffer every time, so arrays are copied as they come.
        seen = self._layout.unstack(observations)
        answers = map(self._seeded_call, seen, keys.tolist()) if self._drawn_from else map(self._function, seen)
        actions = [action.copy() if isinstance(action, np.ndarray) else action for action in answers]
        try:
            batch = np.array(actions)
        except (ValueError, TypeError, RuntimeError) as error:
            raise InputError(
                f"The agent function returned {str(actions[0])[:80]}, which is not an action. "
                "Return the action alone, as a number or a NumPy array."
            ) from error
        return scaled(batch, self._action_scale, self._actions), memory
