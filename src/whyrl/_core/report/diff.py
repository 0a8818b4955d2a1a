"""The page of `diff`."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from whyrl._core.diff_records import DiffSettings, Region, Regression
from whyrl._core.records import Subject
from whyrl._core.report import diff_findings, player, words
from whyrl._core.report.figures import GREEN, MUTED, ORANGE, plot
from whyrl._core.report.pages import render
from whyrl._core.report.paired import points
from whyrl._core.report.player import Player

_MOST_DOTS = 2000  # Of one colour.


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
    rules = [own for own in (shown["region"], shown["differences"]) if own]
    named = [bound.name for rule in rules for bound in rule.conditions]
    pairs = dict(enumerate(zip(old_returns, returns, strict=True), settings.seed))
    players = {
        own: _player(own, subject, pairs[own.seed], shown["region"], named)
        for own in diff_findings.telling_first(regressions)
    }
    return render(
        "diff.html",
        subject=subject,
        settings=settings,
        means=(np.mean(old_returns), np.mean(returns)),
        returns=pairs,
        scatter=_scatter(old_returns, returns, *(np.array(own, int) - settings.seed for own in (fixed, broken))),
        fixed=fixed,
        broken=broken,
        regressions=regressions,
        players=players,
        reach={regression.seed: own.reach for regression, own in players.items()},
        story=diff_findings.story,
        points=points,
        **shown,
    )


def _player(
    regression: Regression, subject: Subject, returns: tuple[float, float], region: Region | None, named: list[str]
) -> Player:
    own = regression.disagreement
    marked = [handover.step for handover in (own, regression.rerun) if handover]
    titles = [f"{age} agent, return {words.number(value)}" for age, value in zip(("Old", "New"), returns, strict=True)]
    old, new = regression.old, regression.new
    assert new
    runs = [player.whole_run("bad", titles[1], subject, new, player.outcome(subject, new, regression.ending), marked)]
    if old:
        runs.insert(
            0, player.whole_run("good", titles[0], subject, old, player.outcome(subject, old, "no failure"), marked)
        )
    opening = region.conditions[0].name if region and regression.seed in region.seeds else player.RETURN
    bands = [player.Band(first=own.step, last=own.step + own.span - 1, kind="bad")] if own else []
    readout = player.readout(runs[-1], subject, named)
    return Player(runs, [player.choice(runs, opening)], own.step if own else len(new.rewards), bands, readout)


@plot
def _scatter(axes: Axes, old_returns: list[float], returns: list[float], fixed: np.ndarray, broken: np.ndarray) -> None:
    old, new = np.array(old_returns), np.array(returns)
    others = np.setdiff1d(np.arange(len(old)), [*fixed, *broken])
    axes.axline((old[0], old[0]), slope=1, color=MUTED, linewidth=0.8)
    for rows, label, color, marker in (
        (others, "same outcome", MUTED, "o"),
        (fixed, "fixed", GREEN, "^"),
        (broken, "broken", ORANGE, "v"),
    ):
        label = f"{label} ({len(rows):,})"  # Marks can hide each other.
        if len(rows := rows[:_MOST_DOTS]):
            axes.plot(old[rows], new[rows], marker, color=color, alpha=0.7, markeredgewidth=0, label=label)
    low, high = min(old.min(), new.min()), max(old.max(), new.max())
    margin = (high - low) / 20 or 1
    limits = low - margin, high + margin
    axes.set(xlabel="the old agent's return", ylabel="the new agent's return", xlim=limits, ylim=limits)
    axes.set_title("Each episode's return. Below the line, the new agent does worse")
