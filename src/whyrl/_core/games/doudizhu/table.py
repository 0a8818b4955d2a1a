"""One seat of DouDizhu. Action i is the i-th legal move, shortest and lowest first; a win pays 1."""

from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces

from whyrl._core.errors import import_extra
from whyrl._core.games.doudizhu import art
from whyrl._core.games.doudizhu.rules import HISTORY_SHAPE, MOST_MOVES, SEATS, STATE_SIZES, Deal, spoken
from whyrl._core.games.opponents import Playing, View, illegal, play_alone
from whyrl._core.games.table import CopiedCheaply, Seating
from whyrl._core.records import Turn
from whyrl._core.sim.batch_step import Stepped
from whyrl._core.sim.traits import Traits

_MOST_TURNS = 54  # Someone plays a card in every round.


class DouDizhu(CopiedCheaply):
    deal: Deal

    def __init__(self, seating: Seating) -> None:
        import_extra("douzero", "games")
        self.take_seats(
            SEATS,
            seating,
            Traits(decided_within=_MOST_TURNS, stakes=(0, 1), turn_based=True, hidden=True, unseen_seconds=250e-6),
        )
        self.action_space = spaces.Discrete(MOST_MOVES)
        self.observation_space = spaces.Dict(
            x=spaces.Box(0, 1, (STATE_SIZES[self.seat],), np.int8), z=spaces.Box(0, 1, HISTORY_SHAPE, np.int8)
        )

    def action_masks(self) -> np.ndarray:
        legal = np.zeros(MOST_MOVES, bool)
        if self.deal.landlord_won is None:
            legal[: len(self.deal.legal_moves())] = True
        return legal

    def _turn(self, action: Any) -> Playing[Stepped]:
        if not 0 <= action < len(moves := self.deal.legal_moves()):
            raise illegal("The agent", action)
        self.deal = self.deal.after(moves[action])
        yield from self._let_others_move()
        outcome = self.deal.landlord_won
        return self.deal.observation(self.seat), float(outcome == (self.seat == 0)), outcome is not None, False, {}

    def resample_hidden(self, rng: np.random.Generator) -> None:
        self.deal = self.deal.redealt(self.seat, rng)

    def move_names(self) -> dict[int, str]:
        return dict(enumerate(map(spoken, self.deal.legal_moves())))

    def turns(self) -> list[Turn]:
        return [Turn(i % 3 == self.seat, spoken(move)) for i, move in enumerate(self.deal.moves)]

    def render(self) -> Any:
        return art.draw(self.deal, self.seat)

    def _begin(self, seed: int | None) -> Any:
        self.deal = Deal.shuffled(self.np_random)
        play_alone(self._let_others_move())
        # The landlord may play out all its cards at once.
        return self.deal.observation(self.seat) if self.deal.landlord_won is None else self._begin(seed)

    def _let_others_move(self) -> Playing[None]:
        while self.deal.landlord_won is None and (mover := self.deal.mover) != self.seat:
            moves = self.deal.legal_moves()
            choice = yield from self._move_of(mover, partial(self._observe, mover), self.action_masks())
            self.deal = self.deal.after(moves[choice])

    def _observe(self, seat: int, view: View) -> Any:
        return self.deal.observation(seat)
