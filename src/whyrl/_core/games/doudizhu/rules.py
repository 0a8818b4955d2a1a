"""A set of cards is its count of each of 15 ranks. DouZero decides which moves are legal."""

import functools
from typing import NamedTuple, Self

import numpy as np

from whyrl._core.errors import import_extra

SEATS = ("landlord", "landlord_down", "landlord_up")  # In the order of play.
RANKS = ("3", "4", "5", "6", "7", "8", "9", "10", "J", "Q", "K", "A", "2", "black-joker", "red-joker")
MOST_MOVES = 1024  # A hand of 20 cards has fewer than 600.
STATE_SIZES = (319, 430, 430)
HISTORY_SHAPE = (5, 162)

_DOUZERO_CARDS = np.array([*range(3, 15), 17, 20, 30])
_RANK_OF_CARD = np.array([*np.repeat(range(13), 4), 13, 14])
_COPY_OF_CARD = np.array([*range(4)] * 13 + [0, 0])
_PASS = np.zeros(len(RANKS), np.int8)


def as_cards(counts: np.ndarray) -> np.ndarray:
    """DouZero's 54 flags."""
    return (counts[..., _RANK_OF_CARD] > _COPY_OF_CARD).astype(np.int8)


def _counts(ranks: np.ndarray) -> np.ndarray:
    return np.bincount(ranks, minlength=len(RANKS)).astype(np.int8)


@functools.lru_cache(4096)
def _legal_moves(hand: bytes, to_beat: bytes) -> np.ndarray:
    own, opponent = (np.repeat(_DOUZERO_CARDS, np.frombuffer(cards, np.int8)).tolist() for cards in (hand, to_beat))
    game = import_extra("douzero.env.game", "games").GameEnv({})
    game.acting_player_position = "landlord"
    game.info_sets["landlord"].player_hand_cards = own
    game.card_play_action_seq = [opponent] if opponent else []
    moves = sorted(set(map(tuple, game.get_legal_card_play_actions())), key=lambda move: (len(move), move))
    return np.array([_counts(np.searchsorted(_DOUZERO_CARDS, move)) for move in moves])


def moves_seen(state: np.ndarray) -> np.ndarray:
    """The legal moves, in the order of the actions, from a seat's observation `x`."""
    to_beat = 2 if len(state) == STATE_SIZES[0] else 4
    return _legal_moves(*(_counts(_RANK_OF_CARD[state[54 * i : 54 * (i + 1)] > 0]).tobytes() for i in (0, to_beat)))


def spoken(move: np.ndarray) -> str:
    return " ".join(np.repeat(RANKS, move)) or "pass"


class Deal(NamedTuple):
    hands: np.ndarray  # [seats, ranks]
    moves: np.ndarray  # [moves so far, ranks]
    bombs: int = 0

    @classmethod
    def shuffled(cls, rng: np.random.Generator) -> Self:
        hands = np.split(rng.permutation(_RANK_OF_CARD), [20, 37])
        return cls(np.array([_counts(hand) for hand in hands]), np.zeros((0, len(RANKS)), np.int8))

    @property
    def mover(self) -> int:
        return len(self.moves) % 3

    @property
    def landlord_won(self) -> bool | None:
        """None while the game goes on."""
        holding = self.hands.sum(axis=1)
        return None if holding.all() else not holding[0]

    def legal_moves(self) -> np.ndarray:
        return _legal_moves(self.hands[self.mover].tobytes(), self._to_beat().tobytes())

    def after(self, move: np.ndarray) -> "Deal":
        hands = self.hands.copy()
        hands[self.mover] -= move
        bomb = move.sum() == move.max() == 4 or move.sum() == move[-2:].sum() == 2
        return Deal(hands, np.vstack([self.moves, move]), self.bombs + bool(bomb))

    def redealt(self, seat: int, rng: np.random.Generator) -> "Deal":
        """The cards that `seat` cannot see, shuffled between the other two."""
        first, second = (other for other in range(len(SEATS)) if other != seat)
        unseen = rng.permutation(np.repeat(np.arange(len(RANKS)), self.hands[first] + self.hands[second]))
        hands = self.hands.copy()
        hands[[first, second]] = [_counts(hand) for hand in np.split(unseen, [self.hands[first].sum()])]
        return self._replace(hands=hands)

    def last_move(self, seat: int) -> np.ndarray:
        return own[-1] if len(own := self.moves[seat::3]) else _PASS

    def observation(self, seat: int) -> dict[str, np.ndarray]:
        """DouZero's `x_no_action` and `z`."""
        others = (2, 1) if seat == 0 else (0, 3 - seat)
        played = [self.moves[other::3].sum(axis=0) for other in others]
        middle = [self._to_beat(), *played] if seat == 0 else [*played, self._to_beat(), *map(self.last_move, others)]
        cards = as_cards(np.array([self.hands[seat], self.hands.sum(axis=0) - self.hands[seat], *middle]))
        left = [np.arange(17 if other else 20) == self.hands[other].sum() - 1 for other in others]
        history = np.zeros((15, len(RANKS)), np.int8)
        history[15 - len(self.moves[-15:]) :] = self.moves[-15:]
        state = np.concatenate([cards.ravel(), *left, np.arange(15) == self.bombs], dtype=np.int8)
        return {"x": state, "z": as_cards(history).reshape(HISTORY_SHAPE)}

    def _to_beat(self) -> np.ndarray:
        return next((move for move in self.moves[:-3:-1] if move.any()), _PASS)
