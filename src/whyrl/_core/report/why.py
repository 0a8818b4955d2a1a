"""The page of `why`."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from whyrl._core.log_records import LogSummary
from whyrl._core.records import Subject
from whyrl._core.report import player, why_findings, words
from whyrl._core.report.figures import BLUE, INK, MUTED, name_color, name_rows, part_colors, plot
from whyrl._core.report.pages import render
from whyrl._core.report.player import Player
from whyrl._core.why_records import Continuation, Contrast, Prospect, WhySettings

_CASES = ("Both under the same disturbance", "No disturbance", "Each under the disturbance that is worst for it")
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
    titles = _CASES if settings.alpha else ("",) * 3
    cases = [(title, contrast) for title, contrast in zip(titles, contrasts, strict=True) if contrast]
    main = contrasts[0]
    start = settings.step or 0
    names = list((main.difference or {}) | (main.critic or {}))
    extent = [value for _, contrast in cases for value in _extent(contrast)]
    both = futures and _futures(subject, futures, why_findings.action_names(subject, main, prospects), start)
    return render(
        "why.html",
        findings=findings,
        warnings=warnings,
        subject=subject,
        settings=settings,
        main=main,
        log=log,
        cases=[(title, contrast, _bars(contrast, names, extent)) for title, contrast in cases],
        names=names,
        timing=_timing(arrivals, start) if arrivals else None,
        futures=both,
        gap=both and player.gap(both),
        reach={None: range(start, start + 1)} if both else {},
        sentences=why_findings,
    )


def _futures(subject: Subject, futures: list[Continuation], actions: list[str], start: int) -> Player:
    total = f"reward collected from step {start} on"
    sides: list[tuple[player.Tone, str]] = [("good", "The agent's action"), ("bad", "The alternative")]
    runs = [
        player.run(
            tone,
            f"{title}: {action}",
            future.rewards,
            words.ending(subject, float(future.rewards.sum()), True) if future.terminated else None,
            future.frames,
            first=start,
            total=total,
            actions=player.own_moves(future.frames)[start:],
        )
        for (tone, title), action, future in zip(sides, actions, futures, strict=True)
    ]
    return Player(runs, [{"series": total}], start)


def _extent(contrast: Contrast) -> list[float]:
    ends = [end for interval in (contrast.intervals or {}).values() for end in interval]
    return [*(contrast.difference or {}).values(), *(contrast.critic or {}).values(), *ends]


@plot
def _bars(axes: Axes, contrast: Contrast, names: list[str], extent: list[float]) -> None:
    """`extent` holds the values of all cases, which share a scale."""
    every = (("measured", contrast.difference, BLUE), ("the critic's estimate", contrast.critic, MUTED))
    series = [(label, values, color) for label, values, color in every if values]
    height = 0.44 / len(series)
    for i, (label, values, color) in enumerate(series):
        rows = np.array([names.index(name) for name in values]) + (i + 0.5) * height - 0.2
        axes.barh(rows, list(values.values()), height, color=color)
        name_color(axes, label, color)
        if not i and contrast.intervals:
            axes.hlines(rows, *zip(*contrast.intervals.values(), strict=True), color=INK)
    axes.vlines([0] * len(names), np.arange(len(names)) - 0.25, np.arange(len(names)) + 0.29, color=INK, linewidth=0.8)
    axes.update_datalim([(value, 0) for value in extent])
    name_rows(axes, names, 0.45)
    axes.locator_params(axis="x", nbins=6)
    axes.set(title="Above zero, the agent's action earns more", xlabel="the agent's action less the alternative")


@plot
def _timing(axes: Axes, arrivals: dict[str, np.ndarray], start: int) -> None:
    totals = {name: np.cumsum([0, *steps]) for name, steps in arrivals.items()}
    colors = part_colors(arrivals)
    for name in sorted(totals, key=lambda name: -np.abs(totals[name]).max())[:_MOST_LINES]:
        axes.plot(start + np.arange(len(totals[name])), totals[name], color=colors[name], label=name)
    axes.set(title="The agent's action less the alternative, summed up to each step", xlabel="step")
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
