"""What all games with other players share: seats, and opponents whose memory and luck belong to the simulator."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import gymnasium as gym
import numpy as np

from whyrl._core.errors import InputError
from whyrl._core.games.opponents import Opponent, Playing, View, play_alone, play_together
from whyrl._core.sim.batch_step import BatchStep, Stepped
from whyrl._core.sim.traits import Traits

MOST_DEALS = 1000
_RULES_SECONDS = 50e-6  # The Python of a step.
_USUAL_BATCH = 16  # Lanes end one by one, so most batches are narrower than the first.


def never_moves(seat: object) -> InputError:
    return InputError(f"The seat {seat} never got a turn in {MOST_DEALS:,} games. Choose another --seat.")


@dataclass(frozen=True)
class Seating:
    seat: int | str | None = None  # An index, or what the user typed. None is the game's usual one.
    view: View = "own"
    opponents: Mapping[int, Opponent] = field(default_factory=dict)  # By seat. None are needed to look at the spaces.


class Game(gym.Env):
    """One seat of a game. A step is the agent's move and all that follows up to its next one."""

    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["rgb_array"]}  # type: ignore[misc]

    catalog_name: str | None = None
    _LANES: ClassVar[int | None] = None

    def take_seats(self, names: Sequence[str], seating: Seating, traits: Traits, usual: int = 0) -> None:
        self.seats = tuple(names)
        self.view = seating.view
        self._opponents = seating.opponents
        seat = usual if seating.seat is None else seating.seat
        self.seat = seat if isinstance(seat, int) else seat_number(seat, self.seats)
        alone, in_batch = (
            traits.unseen_seconds + sum(opponent.seconds(lanes) for opponent in self._opponents.values())
            for lanes in (1, _USUAL_BATCH)
        )
        batch_step = BatchStep(_step_together, in_batch + _RULES_SECONDS, self._LANES) if self._opponents else None
        self.traits = replace(traits, unseen_seconds=alone, batch_step=batch_step)
        self._memories: dict[int, np.ndarray | None] = {}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if options:
            raise InputError("This game takes no options at a reset. Drop --reset-options.")
        super().reset(seed=seed)
        self._memories = {}
        return self._begin(seed), {}

    def step(self, action: Any) -> Stepped:
        return play_alone(self._turn(action))

    def _turn(self, action: Any) -> Playing[Stepped]:
        """A step. It gets the other seats' moves from `_move_of`."""
        raise NotImplementedError

    def _begin(self, seed: int | None) -> Any:
        """Plays up to the agent's first move, and gives its observation."""
        raise NotImplementedError

    def _move_of(self, seat: int, observe: Callable[[View], Any], legal: np.ndarray | None) -> Playing[Any]:
        question = self._opponents[seat].question(observe, self._memories.get(seat), legal, self.np_random)
        action, memory = yield question
        self._memories = self._memories | {seat: memory}
        return action


def _step_together(games: Sequence[Game], actions: np.ndarray) -> list[Stepped]:
    own = actions.tolist() if actions.ndim == 1 else actions
    return play_together([game._turn(action) for game, action in zip(games, own, strict=True)])


class CopiedCheaply(Game):
    """For a game that replaces its fields and never changes one in place."""

    _LANES = 256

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
