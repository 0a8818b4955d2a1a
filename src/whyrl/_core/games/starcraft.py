"""A thin adapter for PySC2. It is tested on PySC2's mock environment, and has never been run against the game."""

import itertools
import sys
from typing import Any

import numpy as np
from gymnasium import spaces

from whyrl._core.agents.agent import Agent
from whyrl._core.errors import InputError
from whyrl._core.games.opponents import illegal
from whyrl._core.games.table import Game, Seating
from whyrl._core.sim.traits import Traits

_PACKAGES = ("pysc2", "pysc2_evolved")
_OBSERVED = ("feature_screen", "feature_minimap", "player")


def _package_of(thing: Any, module: str, name: str) -> str | None:
    loaded = [package for package in _PACKAGES if f"{package}.{module}" in sys.modules]
    return next((one for one in loaded if isinstance(thing, getattr(sys.modules[f"{one}.{module}"], name))), None)


def is_starcraft(env: Any) -> bool:
    return bool(_package_of(env, "env.environment", "Base"))


def is_starcraft_agent(agent: Any) -> bool:
    return bool(_package_of(agent, "agents.base_agent", "BaseAgent"))


class StarCraft(Game):
    """An action is a function's number, and then a value for every argument that any function takes."""

    metadata = {"render_modes": []}  # type: ignore[misc]  # noqa: RUF012

    def __init__(self, raw: Any, seating: Seating) -> None:
        if len(raw.observation_spec()) != 1 or not set(_OBSERVED) <= raw.observation_spec()[0].keys():
            raise InputError("The PySC2 environment must have one agent, and feature_dimensions. Make the others bots.")
        self.raw = raw
        [shapes] = raw.observation_spec()
        [self._spec] = raw.action_spec()
        self.take_seats(["0"], seating, Traits(forward_only="StarCraft II cannot be saved"))
        self._call = sys.modules[f"{_package_of(raw, 'env.environment', 'Base')}.lib.actions"].FunctionCall
        self._sizes = [len(self._spec.functions), *(size for kind in self._spec.types for size in kind.sizes)]
        self._starts = list(itertools.accumulate((len(kind.sizes) for kind in self._spec.types), initial=1))
        self.action_space = spaces.MultiDiscrete(self._sizes)
        self.observation_space = spaces.Dict(
            {key: spaces.Box(0, 2**31 - 1, shapes[key], np.int32) for key in _OBSERVED}
        )

    def action_masks(self) -> np.ndarray:
        legal = np.arange(sum(self._sizes)) >= self._sizes[0]
        legal[np.asarray(self.latest.observation["available_actions"])] = True
        return legal

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if not self.action_masks()[function := int(action[0])]:
            raise illegal("The agent", function)
        arguments = [action[self._slots(kind)].tolist() for kind in self._spec.functions[function].args]
        [self.latest] = self.raw.step([self._call(function, arguments)])
        ended = self.latest.last()
        return self._observe(), float(self.latest.reward), ended, False, {}

    def flattened(self, call: Any) -> np.ndarray:
        action = np.zeros(len(self._sizes), int)
        action[0] = call.function
        for kind, values in zip(self._spec.functions[int(call.function)].args, call.arguments, strict=True):
            action[self._slots(kind)] = [int(value) for value in values]
        return action

    def _slots(self, kind: Any) -> slice:
        return slice(*self._starts[kind.id : kind.id + 2])

    def _begin(self, seed: int | None) -> Any:
        [self.latest] = self.raw.reset()
        return self._observe()

    def _observe(self) -> dict[str, np.ndarray]:
        return {key: np.array(self.latest.observation[key], np.int32) for key in _OBSERVED}


class StarCraftAgent(Agent):
    """A PySC2 agent reads the game's whole time step, and keeps its own memory: here no state is ever restored."""

    repeatable = False

    def __init__(self, agent: Any, game: StarCraft) -> None:
        agent.setup(game.raw.observation_spec()[0], game.raw.action_spec()[0])
        self._agent = agent
        self._game = game
        self._answered = None
        self._action = np.zeros(0)

    def act(
        self, observations: np.ndarray, memory: np.ndarray, legal: np.ndarray | None, keys: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        if (latest := self._game.latest) is not self._answered:
            if latest.first():
                self._agent.reset()
            self._answered, self._action = latest, self._game.flattened(self._agent.step(latest))
        return np.tile(self._action, (len(observations), 1)), memory
