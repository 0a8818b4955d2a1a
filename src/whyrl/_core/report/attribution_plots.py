"""The plots of what makes a moment critical."""

import numpy as np
from matplotlib.colors import LinearSegmentedColormap, Normalize, TwoSlopeNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from whyrl._core.records import Driver, ExplainSettings, StateMap
from whyrl._core.report import words
from whyrl._core.report.figures import BLUE, ORANGE, plot

_SHOWN_DRIVERS = 8
_LONGEST_NAME = 28
_PALE = "#e9edf2"


@plot
def drivers(found: list[Driver]) -> Figure:
    shown = found[:_SHOWN_DRIVERS]
    figure = Figure((4.8, 3.2), layout="constrained")
    axes = figure.subplots()
    axes.barh(range(len(shown)), [driver.share for driver in shown], 0.55, color=BLUE)
    axes.set_yticks(range(len(shown)), [driver.name[:_LONGEST_NAME] for driver in shown])
    axes.set(title="Share in raising the score", ylim=(max(len(shown), 4) - 0.5, -0.5))
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return figure


@plot
def state_map(found: StateMap, settings: ExplainSettings) -> Figure:
    figure = Figure((5.4, 3.2), layout="constrained")
    axes = figure.subplots()
    values = found.importance
    label = words.importance(settings)
    in_reward_units = settings.in_reward_units
    axes.set(title="Importance at the states visited", xlabel=found.names[0][:_LONGEST_NAME])
    if len(found.names) == 1 and not found.grid:
        axes.plot(found.states[:, 0], values, "o", color=BLUE, markersize=3, rasterized=True)
        axes.set_ylabel(label)
        return figure
    colors = LinearSegmentedColormap.from_list("", [ORANGE, _PALE, BLUE] if in_reward_units else [_PALE, BLUE])
    reach = float(np.quantile(np.abs(values), 0.995)) or 1.0
    norm = TwoSlopeNorm(0, -reach, reach) if in_reward_units else Normalize()
    if found.grid:
        cells = np.full(found.grid, np.nan)
        cells.flat[found.states[:, 0].astype(int)] = values
        figure.colorbar(axes.imshow(cells, cmap=colors, norm=norm, interpolation="none"), label=label)
        axes.set(xlabel="column", ylabel="row")
        axes.grid(False)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(integer=True))
    else:
        x, y = found.states.T
        figure.colorbar(axes.hexbin(x, y, values, gridsize=36, cmap=colors, norm=norm, linewidths=0.1), label=label)
        axes.set_ylabel(found.names[1][:_LONGEST_NAME])
    return figure
