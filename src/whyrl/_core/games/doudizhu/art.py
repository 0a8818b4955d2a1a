"""Draws each player's hand and last move. The other players' rows are grey."""

import numpy as np
from PIL import ImageDraw

from whyrl._core.games.canvas import GREY, HEIGHT, INK, OWN, PAPER, WIDTH, blank, font
from whyrl._core.games.doudizhu.rules import RANKS, SEATS, Cards, Deal, counts

_CARD_WIDTH = 35
_CARD_HEIGHT = 66
_ROW = HEIGHT // 3
_JOKERS = {"black-joker": INK, "red-joker": "#c8372d"}


def draw(deal: Deal, seat: int) -> np.ndarray:
    image, pen = blank()
    for row in range(3):
        owner = (seat + row) % 3
        top = row * _ROW
        pen.rectangle((0, top, WIDTH, top + _ROW - 4), GREY if row else PAPER)
        name = SEATS[owner] if owner == 0 else f"farmer {owner}"
        label = f"{name}\n{'last played' if len(deal.moves[owner::3]) else ''}"
        pen.text((10, top + 14), label, INK if row else OWN, font(24))
        if move := deal.last_move(owner):
            _cards(pen, move, 160, top + 12, INK if row else OWN)
        elif len(deal.moves[owner::3]):
            pen.text((160, top + 38), "pass", INK, font(28, "DejaVuSans-Bold"))
        _cards(pen, deal.hands[owner], 10, top + 98, "#80858d")
    return np.asarray(image)


def _cards(pen: ImageDraw.ImageDraw, cards: Cards, left: int, top: int, edge: str) -> None:
    pitch = min(_CARD_WIDTH, (WIDTH - left - 8) // max(sum(counts(cards)), 1))
    for i, rank in enumerate(np.repeat(RANKS, counts(cards)).tolist()):
        x = left + i * pitch
        pen.rounded_rectangle((x, top, x + _CARD_WIDTH - 2, top + _CARD_HEIGHT), 6, "white", edge, 2)
        face = "★" if rank in _JOKERS else rank
        size = 22 if rank == "10" else 28
        pen.text((x + _CARD_WIDTH / 2 - 1, top + 26), face, _JOKERS.get(rank, INK), font(size, "DejaVuSans-Bold"), "mm")
