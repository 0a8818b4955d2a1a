"""The plots of what makes a moment critical."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, Normalize, TwoSlopeNorm
from matplotlib.ticker import MaxNLocator, PercentFormatter

from whyrl._core.records import Driver, ExplainSettings, FeatureAttribution, StateMap
from whyrl._core.report.figures import BLUE, ORANGE, Plot, name_rows, plot, shortened

_SHOWN_DRIVERS = 8
_PALE = "#e9edf2"


def shown_drivers(anatomy: FeatureAttribution | None) -> list[Driver]:
    return anatomy.drivers[:_SHOWN_DRIVERS] if anatomy else []


def plots(anatomy: FeatureAttribution | None, settings: ExplainSettings) -> list[Plot]:
    drivers = [_drivers(shown)] if (shown := shown_drivers(anatomy)) else []
    return drivers + ([_state_map(anatomy.map, settings.in_reward_units)] if anatomy and anatomy.map else [])


@plot
def _drivers(axes: Axes, shown: list[Driver]) -> None:
    axes.barh(range(len(shown)), [driver.share for driver in shown], 0.35, color=BLUE)
    name_rows(axes, [driver.name for driver in shown])
    axes.set(title="Each observation entry's share in the highest importance", xlim=(0, None))
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))


@plot
def _state_map(axes: Axes, found: StateMap, in_reward_units: bool) -> None:
    figure = axes.figure
    values = found.importance
    label = "importance"
    axes.set(title="Importance at the states visited", xlabel=shortened(found.names[0]))
    if len(found.names) == 1 and not found.grid:
        axes.plot(found.states[:, 0], values, "o", color=BLUE, markersize=3, rasterized=True)
        axes.set_ylabel(label)
        return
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
        axes.set_ylabel(shortened(found.names[1]))
