"""The page of `why`."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from whyrl._core.log_records import LogSummary
from whyrl._core.records import Subject
from whyrl._core.report import why_findings
from whyrl._core.report.figures import BLUE, GREEN, INK, MUTED, ORANGE, part_colors, plot
from whyrl._core.report.pages import data_url, render
from whyrl._core.why_records import Continuation, Contrast, Prospect, WhySettings

_FUTURES = (("After the agent's action", GREEN), ("After the alternative", ORANGE))
_MOST_LINES = 8


def page(
    findings: list[str],
    warnings: list[str],
    subject: Subject,
    settings: WhySettings,
    contrasts: tuple[Contrast, Contrast | None, Contrast | None],
    arrivals: dict[str, np.ndarray] | None,
    futures: list[Continuation] | None,
    prospects: list[Prospect] | None,
    log: LogSummary | None = None,
) -> str:
    titles = ("Shared disturbance", "No disturbance", "Each under its own worst") if settings.alpha else ("",) * 3
    cases = [(title, contrast) for title, contrast in zip(titles, contrasts, strict=True) if contrast]
    main = contrasts[0]
    start = settings.step or 0
    names = list((main.difference or {}) | (main.critic or {}))
    strips = [
        (title, future, {step: data_url(image, "webp") for step, image in future.frames.images().items()})
        for (title, _), future in zip(_FUTURES, futures or (), strict=False)
        if future.frames
    ]
    return render(
        "why.html",
        findings=findings,
        warnings=warnings,
        subject=subject,
        settings=settings,
        main=main,
        log=log,
        cases=cases,
        names=names,
        bars=_bars(cases, names),
        timing=_timing(arrivals, futures, start) if arrivals and futures else None,
        strips=strips,
        actions=why_findings.action_names(subject, main, prospects),
        start=start,
        sentences=why_findings,
    )


@plot
def _bars(cases: list[tuple[str, Contrast]], names: list[str]) -> Figure:
    figure = Figure((10, 1.3 + 0.45 * len(names)), layout="constrained")
    panels = figure.subplots(1, len(cases), sharex=True, sharey=True, squeeze=False)[0]
    for axes, (title, contrast) in zip(panels, cases, strict=True):
        every = (("measured", contrast.difference, BLUE), ("the critic's estimate", contrast.critic, MUTED))
        series = [(label, values, color) for label, values, color in every if values]
        height = 0.7 / len(series)
        for i, (label, values, color) in enumerate(series):
            rows = np.array([names.index(name) for name in values]) + (i + 0.5) * height - 0.35
            axes.barh(rows, list(values.values()), height, color=color, label=label if axes is panels[0] else None)
            if not i and contrast.intervals:
                axes.hlines(rows, *zip(*contrast.intervals.values(), strict=True), color=INK)
        axes.axvline(0, color=INK, linewidth=0.8)
        axes.set_yticks(range(len(names)), names)
        axes.set(title=title, ylim=(len(names) - 0.5, -0.5))
        axes.use_sticky_edges = False
        axes.grid(axis="y", visible=False)
    figure.supxlabel("the agent's action less the alternative, in discounted reward", color=MUTED, fontsize=9)
    figure.legend(loc="outside upper right", ncols=2)
    return figure


@plot
def _timing(arrivals: dict[str, np.ndarray], futures: list[Continuation], start: int) -> Figure:
    figure = Figure((10, 3), layout="constrained")
    parts, collected = figure.subplots(1, 2)
    totals = {name: np.cumsum([0, *steps]) for name, steps in arrivals.items()}
    colors = part_colors(arrivals)
    shown = sorted(totals, key=lambda name: -np.abs(totals[name]).max())[:_MOST_LINES]
    lines = [parts.plot(start + np.arange(len(totals[name])), totals[name], color=colors[name])[0] for name in shown]
    parts.legend(lines, shown, fontsize=8)
    parts.set(title="Each part's difference so far, discounted", xlabel="step")
    for future, (label, color) in zip(futures, _FUTURES, strict=True):
        steps = start + np.arange(len(future.rewards) + 1)
        rewards = np.cumsum([0, *future.rewards])
        collected.plot(
            steps, rewards, color=color, label=label, marker="X" if future.terminated else "", markevery=[-1]
        )
    collected.set(title="Reward collected in the two futures", xlabel="step")
    collected.legend(fontsize=8)
    for axes in (parts, collected):
        axes.xaxis.set_major_locator(MaxNLocator(8, integer=True))
    return figure
