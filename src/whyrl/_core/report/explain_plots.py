"""The plots of `explain`."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from whyrl._core.records import ExplainedEpisode, ExplainSettings, Future, Moment, Training, Turn
from whyrl._core.report import words
from whyrl._core.report.figures import BLUE, GREEN, INK, MUTED, ORANGE, plot

# The page lays its cursor over the timeline, so the axes stand at a known place.
TIMELINE_LEFT = 0.095
TIMELINE_RIGHT = 0.985
_MOST_BARS = 1500
_MOST_TURNS = 150
_OTHERS = "#dfe1e5"
_OVERRIDDEN = "#8b4fc9"
_COLORS = {"helpful": BLUE, "harmful": ORANGE}


@plot
def timeline(
    episode: ExplainedEpisode, settings: ExplainSettings, overridden: Sequence[tuple[int, int]] = ()
) -> Figure:
    figure = Figure((7.2, 3.5))
    margins = {"left": TIMELINE_LEFT, "right": TIMELINE_RIGHT, "top": 0.96, "bottom": 0.115, "hspace": 0.14}
    upper, lower = figure.subplots(2, sharex=True, height_ratios=(2.5, 1), gridspec_kw=margins)
    # Long episodes are drawn as the extremes of short stretches, so that no peak is lost.
    starts = np.arange(0, episode.length, -(-episode.length // _MOST_BARS))
    edges = np.append(starts, episode.length) - 0.5
    highs = np.maximum.reduceat(episode.importance, starts)
    lows = np.minimum.reduceat(episode.importance, starts)
    floor = 0 if settings.in_reward_units else lows.min()
    upper.stairs(np.maximum(highs, floor), edges, baseline=floor, fill=True, color=BLUE, alpha=0.45, linewidth=0)
    upper.stairs(np.minimum(lows, floor), edges, baseline=floor, fill=True, color=ORANGE, alpha=0.6, linewidth=0)
    if episode.frames and episode.frames.turns and episode.length <= _MOST_TURNS:
        for step in _replies(episode.frames.turns):
            upper.axvspan(step + 0.33, step + 0.67, color=_OTHERS, linewidth=0, zorder=3)
    for first, last in overridden[:_MOST_TURNS]:
        upper.axvspan(first - 0.5, last + 0.5, color=_OVERRIDDEN, alpha=0.25, linewidth=0.8, zorder=0)
    for rank, moment in enumerate(episode.moments, 1):
        color = _COLORS.get(moment.kind, MUTED)
        height = episode.importance[moment.step]
        if settings.in_reward_units and moment.effect is not None:
            upper.plot([moment.step] * 2, [moment.low, moment.high], color=color, linewidth=1.2)
            height = moment.effect
        upper.plot(moment.step, height, "o", color=color, markersize=11, clip_on=False, zorder=4)
        upper.text(
            moment.step,
            height,
            str(rank),
            color="white",
            size=7.5,
            weight="bold",
            ha="center",
            va="center_baseline",
            zorder=5,
        )
    upper.set_ylabel(words.importance(settings))
    upper.margins(y=0.1)
    if outlook := episode.outlook:
        lower.plot(outlook.steps, outlook.values, color=INK)
        if outlook.collapse:
            lower.axvspan(outlook.collapse.step, outlook.collapse.until, color=ORANGE, alpha=0.25, linewidth=0)
    else:
        lower.plot(starts, np.add.reduceat(episode.rewards, starts) / np.diff(edges), color=MUTED, linewidth=1.1)
    lower.set(ylabel="expected\nreturn" if outlook else "reward", xlabel="step", xlim=(-0.5, episode.length + 0.5))
    lower.xaxis.set_major_locator(MaxNLocator(integer=True))
    lower.yaxis.set_major_locator(MaxNLocator(3))
    return figure


def _replies(turns: list[Turn]) -> set[int]:
    """The agent's steps that another's turn follows."""
    steps = np.cumsum([turn.own for turn in turns]) - 1
    return {int(step) for step, turn in zip(steps, turns, strict=True) if not turn.own}


@plot
def futures(episode: ExplainedEpisode, moment: Moment, future: Future, settings: ExplainSettings) -> Figure:
    figure = Figure((3.9, 2.4))
    axes = figure.subplots(gridspec_kw={"left": 0.17, "right": 0.97, "top": 0.87, "bottom": 0.17})
    happened = episode.rewards[moment.step : moment.step + settings.horizon]
    fell = episode.terminated and moment.step + settings.horizon >= episode.length
    for rewards, color, ended, label in (
        (happened, GREEN, fell, "what happened"),
        (future.rewards, ORANGE, future.terminated, f"after {words.perturbed_actions(settings)}"),
    ):
        steps = moment.step + np.arange(len(rewards) + 1)
        totals = np.cumsum([0, *rewards])
        axes.plot(steps, totals, color=color, label=label, marker="X" if ended else "", markevery=[-1], markersize=7)
    axes.axvspan(moment.step, moment.step + moment.span, color=ORANGE, alpha=0.15, linewidth=0)
    axes.set(xlabel="step", ylabel="reward collected")
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.legend(loc="lower right", bbox_to_anchor=(1.03, 0.98), ncols=2, fontsize=8, handlelength=1.4, columnspacing=1)
    return figure


@plot
def mask_training(training: Training) -> Figure:
    curves = training.curves
    figure = Figure((10, 2.5), layout="constrained")
    gap, blinded, multipliers = figure.subplots(1, 3, sharex=True)
    for axes, title, lines in (
        (gap, "Change in return, over its scale", {"gap": "discounted", "undiscounted_gap": "undiscounted"}),
        (blinded, "Steps blinded", {"blinded": ""}),
        (multipliers, "Multipliers", {"w": "w", "lambda": "λ"}),
    ):
        for (name, label), color in zip(lines.items(), (BLUE, ORANGE), strict=False):
            axes.plot(curves["steps"], curves[name], color=color, label=label)
        axes.set(title=title, xlabel="simulator steps")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        if len(lines) > 1:
            axes.legend()
    gap.yaxis.set_major_formatter(PercentFormatter(1))
    blinded.yaxis.set_major_formatter(PercentFormatter(1))
    return figure
