"""A deal and its observations. DouZero decides which moves are legal.

A set of cards is an integer with a byte for each of 15 ranks, which holds its count. Sets then add and subtract as
numbers do, many times faster than small arrays would.
"""

import functools
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np

from whyrl._core.errors import import_extra

SEATS = ("landlord", "landlord_down", "landlord_up")  # In the order of play.
RANKS = ("3", "4", "5", "6", "7", "8", "9", "10", "J", "Q", "K", "A", "2", "black-joker", "red-joker")
MOST_MOVES = 1024  # A hand of 20 cards has fewer than 600.
STATE_SIZES = (319, 430, 430)
HISTORY_SHAPE = (5, 162)

Cards = int

_PASS = 0
_DOUZERO_CARDS = (*range(3, 15), 17, 20, 30)
_FROM_DOUZERO = {card: 256**rank for rank, card in enumerate(_DOUZERO_CARDS)}
_RANK_OF_CARD = np.array([*np.repeat(range(13), 4), 13, 14])
_FIRST_OF_RANK = np.searchsorted(_RANK_OF_CARD, range(len(RANKS)))
_FLAGS_OF_COUNT = [bytes([1] * count + [0] * (4 - count)) for count in range(5)]
_BOMBS = {*(4 * 256**rank for rank in range(13)), 256**13 + 256**14}
_REMEMBERED_MOVES = 15


def counts(cards: Cards) -> list[int]:
    """By rank."""
    return list(cards.to_bytes(len(RANKS), "little"))


def as_flags(sets: Iterable[Cards]) -> np.ndarray:
    """DouZero's 54 flags for each."""
    return _array(map(_flags, sets)).reshape(-1, 54)


def spoken(move: Cards) -> str:
    return " ".join(np.repeat(RANKS, counts(move))) or "pass"


def moves_seen(states: np.ndarray) -> list[tuple[Cards, ...]]:
    """The legal moves, in the order of the actions, from each of a seat's observations `x`."""
    places = (0, 2 if states.shape[1] == STATE_SIZES[0] else 4)
    held = (np.add.reduceat(states[:, 54 * i : 54 * (i + 1)] > 0, _FIRST_OF_RANK, 1, np.int8) for i in places)
    return [_legal_moves(*(int.from_bytes(row, "little") for row in rows)) for rows in zip(*held, strict=True)]


def _size(cards: Cards) -> int:
    return cards % 255  # The sum of its digits in base 256.


def _of_ranks(ranks: np.ndarray) -> Cards:
    return sum(256**rank for rank in ranks.tolist())


@functools.lru_cache(4096)
def _flags(cards: Cards) -> bytes:
    held = cards.to_bytes(len(RANKS), "little")
    return b"".join([_FLAGS_OF_COUNT[count] for count in held[:13]]) + held[13:]


@functools.cache
def _one_hot(position: int, size: int) -> bytes:
    return bytes(i == position for i in range(size))


def _array(pieces: Iterable[bytes]) -> np.ndarray:
    return np.frombuffer(bytearray().join(pieces), np.int8)


def _for_douzero(cards: Cards) -> list[int]:
    return [card for card, count in zip(_DOUZERO_CARDS, counts(cards), strict=True) if count for _ in range(count)]


@functools.cache
def _referee() -> Any:
    game = import_extra("douzero.env.game", "games").GameEnv({})
    game.acting_player_position = "landlord"
    return game


@functools.lru_cache(2**15)
def _legal_moves(hand: Cards, to_beat: Cards) -> tuple[Cards, ...]:
    game = _referee()
    game.info_sets["landlord"].player_hand_cards = _for_douzero(hand)
    game.card_play_action_seq = [_for_douzero(to_beat)] if to_beat else []
    moves = sorted(sorted(set(map(tuple, game.get_legal_card_play_actions()))), key=len)
    return tuple(sum(map(_FROM_DOUZERO.__getitem__, move)) for move in moves)


class Deal(NamedTuple):
    hands: tuple[Cards, ...]  # By seat.
    moves: tuple[Cards, ...] = ()
    bombs: int = 0

    @classmethod
    def shuffled(cls, rng: np.random.Generator) -> Self:
        return cls(tuple(map(_of_ranks, np.split(rng.permutation(_RANK_OF_CARD), [20, 37]))))

    @property
    def mover(self) -> int:
        return len(self.moves) % 3

    @property
    def landlord_won(self) -> bool | None:
        """None while the game goes on."""
        return None if all(self.hands) else not self.hands[0]

    def legal_moves(self) -> tuple[Cards, ...]:
        return _legal_moves(self.hands[self.mover], self._to_beat())

    def after(self, move: Cards) -> "Deal":
        hands = list(self.hands)
        hands[self.mover] -= move
        return Deal(tuple(hands), (*self.moves, move), self.bombs + (move in _BOMBS))

    def redealt(self, seat: int, rng: np.random.Generator) -> "Deal":
        """The cards that `seat` cannot see, shuffled between the other two."""
        first, second = (other for other in range(len(SEATS)) if other != seat)
        hands = list(self.hands)
        unseen = rng.permutation(np.repeat(np.arange(len(RANKS)), counts(hands[first] + hands[second])))
        held = _size(hands[first])
        hands[first] = _of_ranks(unseen[:held])
        hands[second] = _of_ranks(unseen[held:])
        return self._replace(hands=tuple(hands))

    def last_move(self, seat: int) -> Cards:
        return own[-1] if (own := self.moves[seat::3]) else _PASS

    def observation(self, seat: int) -> dict[str, np.ndarray]:
        """DouZero's `x_no_action` and `z`."""
        hands = self.hands
        others = (2, 1) if seat == 0 else (0, 3 - seat)
        played = [sum(self.moves[other::3]) for other in others]
        middle = [self._to_beat(), *played] if seat == 0 else [*played, self._to_beat(), *map(self.last_move, others)]
        cards = map(_flags, [hands[seat], sum(hands) - hands[seat], *middle])
        left = [_one_hot(_size(hands[other]) - 1, 17 if other else 20) for other in others]
        history = ((_PASS,) * _REMEMBERED_MOVES + self.moves)[-_REMEMBERED_MOVES:]
        return {"x": _array([*cards, *left, _one_hot(self.bombs, 15)]), "z": as_flags(history).reshape(HISTORY_SHAPE)}

    def _to_beat(self) -> Cards:
        return next(filter(None, self.moves[:-3:-1]), _PASS)
