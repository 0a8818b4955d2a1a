"""The look that all plots share.

A plot is one panel, narrow enough for its text to stay legible on a phone. Its title and legend are left to the
page, which can wrap them.
"""

import io
import itertools
import warnings
from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from typing import Any, Concatenate, NamedTuple, ParamSpec

import matplotlib
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from whyrl._core.report.pages import data_url

INK = "#1d2733"
MUTED = "#5a6572"
GRID = "#e4e8ec"
BLUE = "#2563c9"
ORANGE = "#b34700"
GREEN = "#1a7f4b"
_SERIES = (BLUE, ORANGE, GREEN, "#8e44ad", "#c9a40b", "#0fa3b1", "#d6336c", "#795548")
_WIDTH = 4.0  # Inches.
_HEIGHT = 2.5
_LONGEST_NAME = 30
_MARKERS = {"o": "●", "x": "×", "^": "▲", "v": "▼"}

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
    "grid.color": GRID,
    "xtick.color": GRID,
    "ytick.color": GRID,
    "xtick.labelcolor": MUTED,
    "ytick.labelcolor": MUTED,
    "lines.linewidth": 1.5,
    "svg.hashsalt": "whyrl",
    "svg.fonttype": "none",  # The browser has fonts for other scripts, so it gets the text as text.
}

Arguments = ParamSpec("Arguments")


class LegendEntry(NamedTuple):
    label: str
    color: str
    symbol: str


class Plot(NamedTuple):
    title: str
    url: str
    legend: list[LegendEntry]


def plot(draw: Callable[Concatenate[Axes, Arguments], None]) -> Callable[Arguments, Plot]:
    """Gives `draw` its axes, in the shared style and without touching pyplot. What it labels enters the legend."""

    @wraps(draw)
    def drawn(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Plot:
        file = io.BytesIO()
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
            figure = Figure((_WIDTH, _HEIGHT), layout="constrained")
            axes = figure.subplots()
            draw(axes, *args, **kwargs)
            title = axes.get_title()
            axes.set_title("")
            figure.savefig(
                file, format="svg", transparent=True, metadata=dict.fromkeys(("Date", "Creator", "Type", "Format"))
            )
        legend = [_entry(line) for line in axes.lines if not str(line.get_label()).startswith("_child")]
        return Plot(title, data_url(file.getvalue(), "svg+xml"), legend)

    return drawn


def _entry(line: Line2D) -> LegendEntry:
    symbol = {"-": "━", "None": _MARKERS.get(str(line.get_marker()), "■")}.get(str(line.get_linestyle()), "┅")
    return LegendEntry(str(line.get_label()), to_hex(line.get_color()), symbol)


def name_color(axes: Axes, label: str, color: str) -> None:
    """Enters the colour of bars or areas in the legend."""
    axes.plot([], [], "s", color=color, label=label)


def name_rows(axes: Axes, names: Sequence[str], inches: float = 0.38) -> None:
    """Of a plot with a row at 0, 1 and so on. A name stands above its row, where any script has room."""
    for row, name in enumerate(names):
        axes.text(0.005, row - 0.4, shortened(name), transform=axes.get_yaxis_transform(), va="center", in_layout=False)
    axes.set(yticks=[], ylim=(len(names) - 0.6, -0.7))
    axes.spines.left.set_visible(False)
    axes.use_sticky_edges = False
    figure = axes.figure
    assert isinstance(figure, Figure)
    figure.set_figheight(0.6 + inches * len(names))


def shortened(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…"


def part_colors(names: Iterable[str]) -> dict[str, str]:
    return dict(zip(names, itertools.cycle(_SERIES), strict=False))
