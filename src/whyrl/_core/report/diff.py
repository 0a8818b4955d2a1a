"""The page of `diff`."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from whyrl._core.diff_records import DiffSettings, Region, Regression
from whyrl._core.records import Subject
from whyrl._core.report import diff_findings
from whyrl._core.report.diagnose import plotted_run
from whyrl._core.report.figures import GREEN, MUTED, ORANGE, plot
from whyrl._core.report.pages import render
from whyrl._core.report.paired import points

_MOST_DOTS = 2000  # Of one colour.
_LISTED = 200


def page(
    *,
    subject: Subject,
    settings: DiffSettings,
    old_returns: list[float],
    returns: list[float],
    fixed: list[int],
    broken: list[int],
    regressions: list[Regression],
    **shown: Any,
) -> str:
    """It takes the fields of the result."""
    detailed = sorted((own for own in regressions if own.new), key=lambda own: own.disagreement is None)
    return render(
        "diff.html",
        subject=subject,
        settings=settings,
        means=(np.mean(old_returns), np.mean(returns)),
        returns=dict(enumerate(zip(old_returns, returns, strict=True), settings.seed)),
        scatter=_scatter(old_returns, returns, *(np.array(own, int) - settings.seed for own in (fixed, broken))),
        fixed=fixed[:_LISTED],
        regressions=regressions[:_LISTED],
        is_cut=max(len(fixed), len(broken)) > _LISTED,
        detailed=detailed,
        data=[_data(own, subject.observation_names, shown["region"]) for own in detailed],
        story=diff_findings.story,
        points=points,
        **shown,
    )


def _data(regression: Regression, names: list[str], region: Region | None) -> dict[str, Any]:
    """What the script of the page of `diagnose` needs."""
    own = regression.disagreement
    marked = [own.step] if own else []
    return {
        "runs": [plotted_run(playback, names, marked) for playback in (regression.new, regression.old) if playback],
        "override": [own.step, own.step + own.span] if own else None,
        "logged": [],
        "opening": region.conditions[0].name if region and regression.seed in region.seeds else "return so far",
    }


@plot
def _scatter(old_returns: list[float], returns: list[float], fixed: np.ndarray, broken: np.ndarray) -> Figure:
    figure = Figure(figsize=(4.4, 3.3), layout="constrained")
    axes = figure.subplots()
    old, new = np.array(old_returns), np.array(returns)
    others = np.setdiff1d(np.arange(len(old)), [*fixed, *broken])
    axes.axline((old[0], old[0]), slope=1, color=MUTED, linewidth=0.8)
    for rows, label, color, marker in (
        (others, "same verdict", MUTED, "o"),
        (fixed, "fixed", GREEN, "^"),
        (broken, "broken", ORANGE, "v"),
    ):
        if len(rows := rows[:_MOST_DOTS]):
            axes.scatter(old[rows], new[rows], s=22, color=color, marker=marker, alpha=0.7, linewidths=0, label=label)
    low, high = min(old.min(), new.min()), max(old.max(), new.max())
    margin = (high - low) / 20 or 1
    limits = low - margin, high + margin
    axes.set(xlabel="The old agent's return", ylabel="The new agent's return", xlim=limits, ylim=limits)
    figure.legend(loc="outside upper center", ncols=3)
    return figure
