"""Draws a position. The opponent's last move is shaded grey, and the agent's is framed."""

import itertools
from typing import Any, NamedTuple

import numpy as np

from whyrl._core.games.canvas import GREY, HEIGHT, INK, LINE, OWN, PAPER, WIDTH, blank, font

_MARGIN = 40


class _Style(NamedTuple):
    planes: tuple[int, int]  # Of the observation, that hold each seat's pieces.
    upside_down: bool
    columns: str  # Labels, as in the names of the moves.
    rows: str


_STYLES = {
    "tic_tac_toe": _Style((2, 1), False, "012", "012"),
    "connect_four": _Style((0, 1), True, "0123456789", ""),
    "breakthrough": _Style((0, 1), False, "abcdefghij", "ranks"),
}


def draw(positions: list[Any], seat: int) -> np.ndarray:
    """`positions` leads up to the one to draw."""
    image, pen = blank()
    game = positions[-1].get_game()
    style = _STYLES.get(game.get_type().short_name)
    shape = None
    if style and not game.get_parameters().get("egocentric_obs_tensor"):
        shape = game.observation_tensor_shape()
    if not (style and shape and max(shape[1:]) <= 10):
        lines = str(positions[-1]).splitlines() or [""]
        size = int(np.clip(min(HEIGHT / 1.3 / len(lines), 1.6 * WIDTH / max(1, *map(len, lines))), 10, 48))
        pen.text((12, 12), "\n".join(lines), INK, font(size, "DejaVuSansMono"))
        return np.asarray(image)

    def pieces(state: Any) -> np.ndarray:
        planes = np.reshape(state.observation_tensor(0), shape)[list(style.planes)]
        return planes[:, ::-1] if style.upside_down else planes

    rows, columns = shape[1:]
    cell = (HEIGHT - 2 * _MARGIN) // max(rows, columns * HEIGHT // WIDTH)
    left = (WIDTH - cell * columns) // 2
    top = _MARGIN // 2
    changed = {False: np.zeros((rows, columns), bool), True: np.zeros((rows, columns), bool)}
    for before, after in itertools.pairwise(positions[-3:]):
        changed[before.current_player() == seat] = (pieces(before) != pieces(after)).any(axis=0)
    board = pieces(positions[-1])
    for row, column in np.ndindex(rows, columns):
        x = left + cell * column
        y = top + cell * row
        pen.rectangle((x, y, x + cell, y + cell), GREY if changed[False][row, column] else PAPER, LINE, 2)
        if changed[True][row, column]:
            pen.rectangle((x + 3, y + 3, x + cell - 3, y + cell - 3), outline=OWN, width=4)
        for owner in np.flatnonzero(board[:, row, column]):
            pen.circle((x + cell / 2, y + cell / 2), 0.36 * cell, OWN if owner == seat else "white", INK, 3)
    for column in range(columns):
        pen.text((left + cell * (column + 0.5), top + cell * rows + 26), style.columns[column], INK, font(28), "mm")
    for row in range(rows) if style.rows else ():
        label = str(rows - row) if style.rows == "ranks" else style.rows[row]
        pen.text((left - 24, top + cell * (row + 0.5)), label, INK, font(28), "mm")
    return np.asarray(image)
