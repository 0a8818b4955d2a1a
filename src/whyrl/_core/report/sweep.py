"""The findings and the page of `sweep`."""

from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from whyrl._core.records import FailureSummary, Subject
from whyrl._core.report import commands, words
from whyrl._core.report.figures import INK, Plot, part_colors, plot, shortened
from whyrl._core.report.pages import render
from whyrl._core.report.words import number
from whyrl._core.stats import share_change
from whyrl._core.why_records import Cell, SweepSettings

_LISTED_CELLS = 200
_MOST_TICKS = 6


def findings(settings: SweepSettings, nominal: list[Cell], grid: list[Cell], curves: list[Cell]) -> list[str]:
    sentences = []
    for usual in nominal:
        text = f"{usual.agent} scores {number(usual.mean)} under nominal conditions"
        if cells := _of(usual.agent, grid):
            worst = min(cells, key=lambda cell: cell.mean)
            failing = sum(len(cell.failing_seeds) for cell in cells)
            text += (
                f", and {number(np.mean([cell.mean for cell in cells]))} on average over the grid, where "
                f"{words.percent(failing / (len(cells) * settings.episodes))} of its episodes fail. "
                f"It does worst at {setting(worst, settings, on_grid=True)}, with {number(worst.mean)}"
            )
        sentences.append(f"{text}.")
        if usual.failing_seeds:
            played = words.count(len(usual.returns), "episode")
            sentences.append(f"Under nominal conditions it already fails in {len(usual.failing_seeds):,} of {played}.")
        sentences += [_limit(_of(usual.agent, curves, name), usual, settings) for name in settings.curves]
    return sentences


def setting(cell: Cell, settings: SweepSettings, on_grid: bool = False) -> str:
    levels = [f"{_label(name, settings, on_grid)} {_value(value)}" for name, value in cell.values.items()]
    return words.listed([level.replace("× ", "×") for level in levels])


def _limit(cells: list[Cell], usual: Cell, settings: SweepSettings) -> str:
    """The first level at which more episodes fail than under nominal conditions, and the first at which most do."""

    def failing(cell: Cell) -> str:
        return f"{setting(cell, settings)} ({len(cell.failing_seeds):,} of {words.count(len(cell.returns), 'episode')})"

    worse = [cell for cell in cells if len(cell.failing_seeds) > len(usual.failing_seeds)]
    if not worse:
        claim = "It fails no more often" if usual.failing_seeds else "No episode fails"
        each = words.count(settings.episodes, "episode")
        return f"{claim} at the levels tried, up to {setting(cells[-1], settings)}, with {each} at each."
    first = worse[0]
    opening = f"It {'first fails more often' if usual.failing_seeds else 'first fails'} at {failing(first)}"
    most = next((cell for cell in worse if 2 * len(cell.failing_seeds) > len(cell.returns)), first)
    # For an agent that already fails, one more failure in ten is often luck.
    clear = next((cell for cell in worse if not usual.failing_seeds or _fails_clearly_more(cell, usual)), None)
    if clear is first:
        return f"{opening}." if most is first else f"{opening}, and mostly fails at {failing(most)}."
    rise = f"The rise is significant at {failing(clear)}" if clear else "No level tried shows a significant rise"
    mostly = "" if most is first or most is clear else f" It mostly fails at {failing(most)}."
    return f"{opening}, which may be chance. {rise}.{mostly}"


def _fails_clearly_more(cell: Cell, usual: Cell) -> bool:
    """Both played the same seeds, and only those that fail in either tell them apart."""
    either = sorted({*cell.failing_seeds, *usual.failing_seeds})
    others = max(0, len(cell.returns) - len(either))
    before, after = (np.pad(np.isin(either, own.failing_seeds), (0, others)) for own in (usual, cell))
    return share_change(before, after).low > 0


def _of(agent: str, cells: list[Cell], axis: str | None = None) -> list[Cell]:
    return [cell for cell in cells if cell.agent == agent and (axis is None or axis in cell.values)]


def _label(name: str, settings: SweepSettings, on_grid: bool) -> str:
    if name in settings.curves:  # The environment may have an argument of the same name.
        return f"the environment's {name}" if on_grid else name.replace("_", " ")
    return f"{name} ×" if name in settings.factors else name


def _value(value: Any) -> str:
    return number(value) if isinstance(value, float) else str(value)


def page(
    findings: list[str],
    warnings: list[str],
    subjects: list[Subject],
    settings: SweepSettings,
    nominal: list[Cell],
    grid: list[Cell],
    curves: list[Cell],
    failure: FailureSummary | None,
) -> str:
    agents = [cell.agent for cell in nominal]
    # The first release stored only the first agent's.
    subjects = subjects + [replace(subjects[0], load_arguments=None)] * (len(agents) - len(subjects))
    failing = {}
    for agent, subject in zip(agents, subjects, strict=True):
        cells = [(c, table is grid) for table in (nominal, grid, curves) for c in _of(agent, table) if c.failing_seeds]
        rows = [
            (setting(cell, settings, on_grid) or "nominal", cell, _diagnosis(subject, cell, on_grid, settings, failure))
            for cell, on_grid in sorted(cells, key=lambda own: own[0].mean)[:_LISTED_CELLS]
        ]
        failing[agent] = len(cells), rows
    maps: list[Plot] = []
    if len(settings.axes) == 2:
        maps = [_heat_map(settings, agent, grid, worst) for agent in agents for worst in (False, True)]
    lines = [(name, values, curves) for name, values in settings.curves.items()]
    lines += [(name, values, grid) for name, values in settings.axes.items() if not maps]
    return render(
        "sweep.html",
        findings=findings,
        warnings=warnings,
        subject=replace(subjects[0], agent=words.listed(agents)),
        settings=settings,
        maps=maps,
        curves=[_curve(settings, name, values, agents, cells, cells is grid) for name, values, cells in lines],
        failing=failing,
        failure=failure,
    )


def _diagnosis(
    subject: Subject, cell: Cell, on_grid: bool, settings: SweepSettings, failure: FailureSummary | None
) -> str | None:
    """None where flags cannot repeat the cell: its rule was not stored, or it adds to a condition of the task."""
    own = {name: value for name, value in cell.values.items() if name in settings.factors or not on_grid}
    if not failure or own.keys() & subject.conditions.keys():
        return None
    if axes := {name: value for name, value in cell.values.items() if name not in own}:
        own["axes"] = subject.conditions.get("axes", {}) | axes
    # Where most episodes fail, `diagnose` would take them for the agent's usual ones, and infer another rule.
    if not failure.fail_when and 2 * len(cell.failing_seeds) > len(cell.returns):
        if failure.equivalent:
            failure = replace(failure, fail_when=failure.equivalent)
        elif all(cell.returns[seed - settings.seed] < settings.failing_below for seed in cell.failing_seeds):
            failure = replace(failure, threshold=settings.failing_below)
    varied = replace(subject, conditions=subject.conditions | own)
    return commands.for_episodes("diagnose", varied, cell.failing_seeds, failure)


@plot
def _heat_map(axes: Axes, settings: SweepSettings, agent: str, grid: list[Cell], worst: bool) -> None:
    (up, ups), (across, acrosses) = settings.axes.items()
    table = np.reshape([cell.worst if worst else cell.mean for cell in _of(agent, grid)], (len(ups), -1))
    limits = min(cell.worst for cell in grid), max(cell.mean for cell in grid)
    image = axes.pcolormesh(table, vmin=limits[0], vmax=limits[1], cmap="viridis", rasterized=True)
    for axis, name, values in ((axes.xaxis, across, acrosses), (axes.yaxis, up, ups)):
        ticks = np.arange(0, len(values), -(-len(values) // _MOST_TICKS))
        axis.set_ticks(ticks + 0.5, [_value(values[i]) for i in ticks])
        axis.set_label_text(shortened(_label(name, settings, on_grid=True)))
    axes.set_title(f"{'Lowest' if worst else 'Mean'} return of {agent}")
    axes.figure.colorbar(image)


@plot
def _curve(
    axes: Axes,
    settings: SweepSettings,
    name: str,
    values: list[Any],
    agents: list[str],
    cells: list[Cell],
    on_grid: bool,
) -> None:
    numeric = all(isinstance(value, int | float) and not isinstance(value, bool) for value in values)
    order = np.argsort(values) if numeric else np.arange(len(values))
    at = np.array([values[i] if numeric else str(values[i]) for i in order])
    for agent, color in part_colors(agents).items():
        own = [_of(agent, cells, name)[i] for i in order]
        means, worsts = np.array([(cell.mean, cell.worst) for cell in own]).T
        axes.plot(at, means, "o-", color=color, markersize=3, label=agent)
        axes.fill_between(at, worsts, means, color=color, alpha=0.12, linewidth=0)
        failing = [i for i, cell in enumerate(own) if cell.failing_seeds]
        axes.plot(at[failing], means[failing], "x", color=color, markersize=9)
        for i in failing if len(agents) == 1 and len(values) <= 2 * _MOST_TICKS else ():
            count = str(len(own[i].failing_seeds))
            axes.annotate(count, (at[i], means[i]), (0, 7), textcoords="offset points", ha="center")
    counted = f"; the number says how many of {settings.episodes:,}" * bool(axes.texts)
    axes.plot([], [], "x", color=INK, label=f"episodes fail{counted}")
    axes.margins(y=0.12)
    axes.set(
        title=f"Return by {_label(name, settings, on_grid).removesuffix(' ×')}",
        xlabel=shortened(_label(name, settings, on_grid)),
        ylabel="return",
    )
    if all(type(value) is int for value in values):
        axes.xaxis.set_major_locator(MaxNLocator(_MOST_TICKS, integer=True))
