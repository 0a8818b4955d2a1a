"""One seat of any of OpenSpiel's games. Chance nodes are drawn from the environment's own generator."""

import itertools
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from gymnasium import spaces

from whyrl._core.errors import InputError, brief, did_you_mean, import_extra
from whyrl._core.games.opponents import Playing, View, illegal, play_alone
from whyrl._core.games.spiel import art
from whyrl._core.games.table import MOST_DEALS, CopiedCheaply, Seating, never_moves
from whyrl._core.records import Turn
from whyrl._core.seeds import generator
from whyrl._core.sim.batch_step import Stepped
from whyrl._core.sim.traits import Traits

PREFIX = "openspiel/"
_LONGEST_GAME = 30_000
_MOST_MOVES_TO_REDEAL = 64  # Of the opponents.
_TRIED_GAMES = 3


def load_game(name: str) -> Any:
    """`name` may hold parameters, as in "breakthrough(rows=6,columns=6)"."""
    pyspiel = import_extra("pyspiel", "games")
    if (short := name.partition("(")[0]) not in (known := pyspiel.registered_names()):
        raise InputError(
            f"OpenSpiel has no game {short!r}.{did_you_mean(short, known)} pyspiel.registered_names() lists them all."
        )
    try:
        return pyspiel.load_game(name)
    except (pyspiel.SpielError, IndexError, ValueError) as error:
        raise InputError(f"OpenSpiel could not make {name} ({brief(error)}). Check its parameters.") from error


@cache
def _resamples(name: str) -> bool:
    """Whether OpenSpiel can draw a state from a player's information state, as tried along a few random games."""
    pyspiel = import_extra("pyspiel", "games")
    rng = generator("resamples")
    for _ in range(_TRIED_GAMES):
        state = load_game(name).new_initial_state()
        while not state.is_terminal():
            if (mover := state.current_player()) >= 0:
                try:
                    other = state.resample_from_infostate(mover, rng.random)
                    if other.information_state_string(mover) != state.information_state_string(mover):
                        return False
                except pyspiel.SpielError:
                    return False
            state.apply_action(int(rng.choice(state.legal_actions())))
    return True


class SpielGame(CopiedCheaply):
    def __init__(self, game: Any, seating: Seating) -> None:
        pyspiel = import_extra("pyspiel", "games")
        kind = game.get_type()
        if kind.dynamics != pyspiel.GameType.Dynamics.SEQUENTIAL:
            raise InputError(
                f"{kind.short_name} is not turn-based. If its players move at once, name it as "
                f"'{PREFIX}turn_based_simultaneous_game(game={kind.short_name}())'."
            )
        hidden = kind.information != pyspiel.GameType.Information.PERFECT_INFORMATION
        # As in OpenSpiel's own rl_environment: with hidden information, a player must recall what it has seen.
        self._recalls = kind.provides_information_state_tensor
        if not (self._recalls or kind.provides_observation_tensor):
            raise InputError(f"{kind.short_name} offers no observation as numbers, so no explainer can read it.")
        self.game = game
        self._game_seed: int | None = None
        self._has_moved = False  # The first move is also paid what the seat earned before it.
        self._state = game.new_initial_state()
        stakes = (-1, 1) if (game.num_players(), game.min_utility(), game.max_utility()) == (2, -1, 1) else None
        traits = Traits(
            decided_within=min(game.max_game_length(), _LONGEST_GAME),
            stakes=stakes,
            turn_based=True,
            hidden=hidden,
            unseen_seconds=200e-6,
        )
        self.take_seats([str(seat) for seat in range(game.num_players())], seating, traits)
        try:
            self._shape = game.information_state_tensor_shape() if self._recalls else game.observation_tensor_shape()
            self.action_space = spaces.Discrete(game.num_distinct_actions())
        except pyspiel.SpielError as error:
            raise InputError(f"{kind.short_name} has no numbered actions or observations ({brief(error)}).") from error
        self._can_redeal = hidden and self.view != "history" and _resamples(str(game))
        self.observation_space = spaces.Box(-np.inf, np.inf, self._shape)
        if self.view == "history":
            history = spaces.Box(-1, 2**31 - 1, (game.max_history_length(),), np.int32)
            self.observation_space = spaces.Dict(observation=self.observation_space, history=history)

    def action_masks(self) -> np.ndarray:
        legal = np.zeros(self.game.num_distinct_actions(), bool)
        legal[self._state.legal_actions()] = True
        return legal

    def _turn(self, action: Any) -> Playing[Stepped]:
        if int(action) not in self._state.legal_actions():
            raise illegal("The agent", action)
        before = self._state.player_return(self.seat) if self._has_moved else 0.0
        self._has_moved = True
        self._state = self._state.child(int(action))
        yield from self._let_others_move()
        reward = self._state.player_return(self.seat) - before
        return self._observe(self.seat, self.view), reward, self._state.is_terminal(), False, {}

    @property
    def resample_hidden(self) -> Callable[[np.random.Generator], None] | None:
        return self._redeal if self._can_redeal else None

    def _redeal(self, rng: np.random.Generator) -> None:
        """A deal that fits what this seat has seen, and if possible one in which the others move as they did.

        A bet says something about a hand, so a deal drawn without that condition would misjudge a fold.
        """
        moves_left = _MOST_MOVES_TO_REDEAL
        while moves_left > 0:
            self._state = self._state.resample_from_infostate(self.seat, rng.random)
            self._memories = {}
            for position, played in zip(self._positions(), self._state.history(), strict=False):
                mover = position.current_player()
                if mover in self._opponents and mover != self.seat and self._opponents[mover].agent:
                    moves_left -= 1
                    observe = partial(self._observe, mover, state=position)
                    legal = np.array(position.legal_actions_mask(), bool)
                    if play_alone(self._move_of(mover, observe, legal)) != played:
                        break
            else:
                return

    def move_names(self) -> dict[int, str]:
        return {action: self._state.action_to_string(action) for action in self._state.legal_actions()}

    def turns(self) -> list[Turn]:
        return [
            Turn(before.current_player() == self.seat, before.action_to_string(action))
            for before, action in zip(self._positions(), self._state.history(), strict=False)
        ]

    def render(self) -> Any:
        return art.draw(self._positions(), self.seat)

    def _positions(self) -> list[Any]:
        history = self._state.history()
        return list(itertools.accumulate(history, lambda state, move: state.child(move), initial=self._first_state()))

    def _first_state(self) -> Any:
        """A game with sampled chance draws from a generator of its own, which only its parameters can seed."""
        if self._game_seed is None:
            return self.game.new_initial_state()
        parameters = self.game.get_parameters() | {"rng_seed": self._game_seed}
        game = import_extra("pyspiel", "games").load_game(self.game.get_type().short_name, parameters)
        return game.new_initial_state()

    def _begin(self, seed: int | None) -> Any:
        self._has_moved = False
        for _ in range(MOST_DEALS):  # A game may end before this seat's first turn.
            if "rng_seed" in self.game.get_parameters():
                self._game_seed = int(self.np_random.integers(2**31 - 1))
            self._state = self._first_state()
            play_alone(self._let_others_move())
            if not self._state.is_terminal():
                return self._observe(self.seat, self.view)
        raise never_moves(self.seat)

    def _let_others_move(self) -> Playing[None]:
        while not self._state.is_terminal() and (mover := self._state.current_player()) != self.seat:
            if self._state.is_chance_node():
                outcomes, chances = zip(*self._state.chance_outcomes(), strict=True)
                action = outcomes[self.np_random.choice(len(outcomes), p=np.divide(chances, sum(chances)))]
            else:
                action = yield from self._move_of(mover, partial(self._observe, mover), self.action_masks())
            self._state = self._state.child(action)

    def _observe(self, seat: int, view: View, state: Any = None) -> Any:
        state = self._state if state is None else state
        tensor = state.information_state_tensor if self._recalls else state.observation_tensor
        seen = np.array(tensor(seat), np.float32).reshape(self._shape)
        if view != "history":
            return seen
        history = np.full(self.game.max_history_length(), -1, np.int32)
        moves = state.history()
        history[: len(moves)] = moves
        return {"observation": seen, "history": history}
