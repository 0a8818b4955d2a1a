"""The look that all plots share."""

import io
import itertools
import warnings
from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any, ParamSpec

import matplotlib
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text

from whyrl._core.report.pages import data_url

INK = "#1d2733"
MUTED = "#66727f"
GRID = "#e4e8ec"
BLUE = "#2563c9"
ORANGE = "#d2590f"
GREEN = "#1a7f4b"
_SERIES = (BLUE, ORANGE, GREEN, "#8e44ad", "#c9a40b", "#0fa3b1", "#d6336c", "#795548")

_STYLE: Any = {
    "font.size": 9,
    "text.color": INK,
    "text.parse_math": False,  # Users' names stay text.
    "text.usetex": False,
    "axes.edgecolor": GRID,
    "axes.labelcolor": MUTED,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "grid.color": GRID,
    "xtick.color": GRID,
    "ytick.color": GRID,
    "xtick.labelcolor": MUTED,
    "ytick.labelcolor": MUTED,
    "legend.frameon": False,
    "lines.linewidth": 1.5,
    "svg.hashsalt": "whyrl",
}

Arguments = ParamSpec("Arguments")


def plot(draw: Callable[Arguments, Figure]) -> Callable[Arguments, str]:
    """Draws in the shared style, without touching pyplot, and gives the picture as a data URL."""

    @wraps(draw)
    def drawn(*args: Arguments.args, **kwargs: Arguments.kwargs) -> str:
        file = io.BytesIO()
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            figure = draw(*args, **kwargs)
            if not _font_covers(figure):  # The browser has fonts for other scripts, so it gets the text as text.
                matplotlib.rcParams["svg.fonttype"] = "none"
                warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
            figure.savefig(
                file, format="svg", transparent=True, metadata=dict.fromkeys(("Date", "Creator", "Type", "Format"))
            )
        return data_url(file.getvalue(), "svg+xml")

    return drawn


def _font_covers(figure: Figure) -> bool:
    texts = [text.get_text() for text in figure.findobj(Text)]
    texts += [label.get_text() for axes in figure.axes for label in (*axes.get_xticklabels(), *axes.get_yticklabels())]
    font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    return all(font.get_char_index(ord(character)) for character in set("".join(texts)) - {"\n"})


def part_colors(names: Iterable[str]) -> dict[str, str]:
    return dict(zip(names, itertools.cycle(_SERIES), strict=False))
