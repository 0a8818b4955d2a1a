"""What all games with other players share: seats, and opponents whose memory and luck belong to the simulator."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, Self

import gymnasium as gym
import numpy as np

from whyrl._core.actions import ActionSet
from whyrl._core.agents.agent import Agent
from whyrl._core.errors import InputError
from whyrl._core.layout import Layout
from whyrl._core.sim.traits import Traits

MOST_DEALS = 1000

# What a seat is shown: the game's own observation, that with the moves so far, or that without its action mask.
View = Literal["own", "history", "bare"]


class Opponent:
    """Holds no state, so all copies of a game share it. Slots keep the search for generators out of its networks."""

    __slots__ = ("_actions", "_layout", "agent", "view")

    def __init__(self, agent: Agent | None, env: gym.Env, view: View = "own") -> None:
        """`env` is the game as seen from its seat. Without an agent it plays at random."""
        self.agent = agent and agent.quick
        self.view = view
        self._layout = Layout.of(env.observation_space)
        self._actions = ActionSet(env.action_space)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def move(
        self,
        observe: Callable[[View], Any],
        memory: np.ndarray | None,
        legal: np.ndarray | None,
        rng: np.random.Generator,
    ) -> tuple[Any, np.ndarray | None]:
        agent = self.agent
        legal = None if legal is None else legal[None]
        # A game whose players never draw must be seen to involve no randomness.
        keys = np.array([0 if agent and agent.repeatable else rng.bit_generator.random_raw()], np.uint64)
        if agent:
            memory = agent.blank_memory(1) if memory is None else memory
            actions, memory = agent.act(self._layout.stack([observe(self.view)]), memory, legal, keys)
        else:
            actions = self._actions.random(keys, legal)
        actions = self._actions.checked(actions)
        if not self._actions.allows(actions, legal)[0]:
            raise illegal("An opponent", actions[0])
        return self._actions.layout.unstack(actions)[0], memory


def never_moves(seat: object) -> InputError:
    return InputError(f"The seat {seat} never got a turn in {MOST_DEALS:,} games. Choose another --seat.")


def illegal(who: str, action: Any) -> InputError:
    return InputError(
        f"{who} chose the illegal move {action}. Have it give a score for every action, as a torch.nn.Module or "
        "through whyrl.Policy, and whyrl takes the best legal one."
    )


@dataclass(frozen=True)
class Seating:
    seat: int | str | None = None  # None is the game's usual one.
    view: View = "own"
    opponents: Mapping[int, Opponent] = field(default_factory=dict)  # By seat. None are needed to look at the spaces.


class Game(gym.Env):
    """One seat of a game. A step is the agent's move and all that follows up to its next one."""

    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["rgb_array"]}  # type: ignore[misc]

    catalog_name: str | None = None

    def take_seats(self, names: Sequence[str], seating: Seating, traits: Traits, usual: int = 0) -> None:
        self.seats = tuple(names)
        self.view = seating.view
        self._opponents = seating.opponents
        self.seat = usual if seating.seat is None else seat_number(seating.seat, self.seats)
        thinking = sum(
            opponent.agent.row_seconds + opponent.agent.call_seconds
            for opponent in self._opponents.values()
            if opponent.agent
        )
        self.traits = replace(traits, unseen_seconds=traits.unseen_seconds + thinking)
        self._memories: dict[int, np.ndarray | None] = {}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._memories = {}
        return self._begin(seed), {}

    def _begin(self, seed: int | None) -> Any:
        """Plays up to the agent's first move, and gives its observation."""
        raise NotImplementedError

    def _move_of(self, seat: int, observe: Callable[[View], Any], legal: np.ndarray | None) -> Any:
        action, memory = self._opponents[seat].move(observe, self._memories.get(seat), legal, self.np_random)
        self._memories = self._memories | {seat: memory}
        return action


class CopiedCheaply(Game):
    """For a game that replaces its fields and never changes one in place."""

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = copy.copy(self)
        twin._np_random = np.random.default_rng(0)  # Much quicker than a deep copy.
        twin._np_random.bit_generator.state = self.np_random.bit_generator.state
        return twin


def seat_number(seat: int | str, names: Sequence[str]) -> int:
    numbers = [str(number) for number in range(len(names))]
    for known in (names, numbers):
        if (typed := str(seat).strip()) in known:
            return known.index(typed)
    named = f", or one of {', '.join(names)}" if list(names) != numbers else ""
    raise InputError(f"The game has no seat {seat!r}. Give a --seat from 0 to {len(names) - 1}{named}.")
