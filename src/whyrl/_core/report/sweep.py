"""The findings and the page of `sweep`."""

from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from whyrl._core.records import FailureSummary, Subject
from whyrl._core.report import words
from whyrl._core.report.figures import part_colors, plot
from whyrl._core.report.pages import render
from whyrl._core.report.words import number
from whyrl._core.why_records import Cell, SweepSettings

_LISTED_CELLS = 200
_MOST_TICKS = 11
_MAPS_A_ROW = 3
_LONGEST_TITLE = 40


def findings(settings: SweepSettings, nominal: list[Cell], grid: list[Cell], curves: list[Cell]) -> list[str]:
    sentences = []
    for usual in nominal:
        text = f"{usual.agent} scores {number(usual.mean)} as it is"
        if cells := _of(usual.agent, grid):
            worst = min(cells, key=lambda cell: cell.mean)
            failing = sum(len(cell.failing_seeds) for cell in cells)
            text += (
                f", and {number(np.mean([cell.mean for cell in cells]))} on average over the grid, where "
                f"{words.percent(failing / (len(cells) * settings.episodes))} of its episodes fail. "
                f"It does worst at {setting(worst, settings)}, with {number(worst.mean)}"
            )
        sentences.append(f"{text}.")
        if usual.failing_seeds:
            played = words.count(len(usual.returns), "episode")
            sentences.append(f"As it is, it already fails in {len(usual.failing_seeds):,} of {played}.")
        if limits := [_limit(name, _of(usual.agent, curves, name), settings) for name in settings.curves]:
            sentences.append(f"It {words.listed(limits)}.")
    return sentences


def setting(cell: Cell, settings: SweepSettings) -> str:
    return words.listed(
        [f"{_label(name, settings)} {_value(value)}".replace("× ", "×") for name, value in cell.values.items()]
    )


def _limit(name: str, cells: list[Cell], settings: SweepSettings) -> str:
    failing = next((cell for cell in cells if _mostly_fails(cell)), None)
    return f"fails at {setting(failing, settings)}" if failing else f"holds up to {setting(cells[-1], settings)}"


def _mostly_fails(cell: Cell) -> bool:
    return 2 * len(cell.failing_seeds) >= len(cell.returns)


def _of(agent: str, cells: list[Cell], axis: str | None = None) -> list[Cell]:
    return [cell for cell in cells if cell.agent == agent and (axis is None or axis in cell.values)]


def _label(name: str, settings: SweepSettings) -> str:
    return f"{name} ×" if name in settings.factors else name.replace("_", " ") if name in settings.curves else name


def _value(value: Any) -> str:
    return number(value) if isinstance(value, float) else str(value)


def _title(agent: str) -> str:
    return agent if len(agent) <= _LONGEST_TITLE else f"…{agent[-_LONGEST_TITLE:]}"


def page(
    findings: list[str],
    warnings: list[str],
    subject: Subject,
    settings: SweepSettings,
    nominal: list[Cell],
    grid: list[Cell],
    curves: list[Cell],
    failure: FailureSummary | None,
) -> str:
    agents = [cell.agent for cell in nominal]
    failing = {}
    for agent in agents:
        cells = sorted((c for c in _of(agent, nominal + grid + curves) if c.failing_seeds), key=lambda cell: cell.mean)
        failing[agent] = len(cells), [(setting(cell, settings) or "as it is", cell) for cell in cells[:_LISTED_CELLS]]
    plots = [_heat_maps(settings, agents, grid, worst) for worst in (False, True)] if len(settings.axes) == 2 else []
    return render(
        "sweep.html",
        findings=findings,
        warnings=warnings,
        subject=replace(subject, agent=words.listed(agents)),
        settings=settings,
        grids=[_curves(settings, settings.axes, agents, grid)] if len(settings.axes) == 1 else plots,
        curves=_curves(settings, settings.curves, agents, curves) if curves else None,
        failing=failing,
        failure=failure,
    )


@plot
def _heat_maps(settings: SweepSettings, agents: list[str], grid: list[Cell], worst: bool) -> Figure:
    (up, ups), (across, acrosses) = settings.axes.items()
    columns = min(len(agents), _MAPS_A_ROW)
    rows = -(-len(agents) // _MAPS_A_ROW)
    figure = Figure((10, 3.4 * rows), layout="compressed")
    low = min(c.worst for c in grid)
    high = max(c.mean for c in grid)
    panels = figure.subplots(rows, columns, squeeze=False).ravel()
    for axes in panels[len(agents) :]:
        axes.set_visible(False)
    for axes, agent in zip(panels, agents, strict=False):
        table = np.reshape([cell.worst if worst else cell.mean for cell in _of(agent, grid)], (len(ups), -1))
        image = axes.pcolormesh(table, vmin=low, vmax=high, cmap="viridis", rasterized=True)
        for axis, name, values in ((axes.xaxis, across, acrosses), (axes.yaxis, up, ups)):
            ticks = np.arange(0, len(values), -(-len(values) // _MOST_TICKS))
            axis.set_ticks(ticks + 0.5, [_value(values[i]) for i in ticks], fontsize=8)
            axis.set_label_text(_label(name, settings))
        axes.set(title=_title(agent), box_aspect=0.9)
    figure.colorbar(image, ax=panels, label="the worst episode's return" if worst else "mean return")
    return figure


@plot
def _curves(settings: SweepSettings, levels: dict[str, list[Any]], agents: list[str], cells: list[Cell]) -> Figure:
    figure = Figure((10, 3), layout="constrained")
    lines = []
    for axes, (name, values) in zip(
        figure.subplots(1, len(levels), sharey=True, squeeze=False)[0], levels.items(), strict=True
    ):
        numeric = all(isinstance(value, int | float) and not isinstance(value, bool) for value in values)
        order = np.argsort(values) if numeric else np.arange(len(values))
        at = [values[i] if numeric else str(values[i]) for i in order]
        for agent, color in part_colors(agents).items():
            own = [_of(agent, cells, name)[i] for i in order]
            means, worsts = np.array([(cell.mean, cell.worst) for cell in own]).T
            lines += axes.plot(at, means, "o-", color=color, markersize=3)
            axes.fill_between(at, worsts, means, color=color, alpha=0.12, linewidth=0)
            failing = [i for i, cell in enumerate(own) if _mostly_fails(cell)]
            axes.plot([at[i] for i in failing], means[failing], "x", color=color, markersize=9)
        axes.set(xlabel=_label(name, settings), ylabel="return")
        axes.label_outer()
        if all(type(value) is int for value in values):
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.legend(lines[: len(agents)], map(_title, agents), loc="outside upper right", ncols=_MAPS_A_ROW)
    return figure
