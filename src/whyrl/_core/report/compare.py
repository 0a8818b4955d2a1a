"""The findings and the page of `compare`."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes

from whyrl._core.records import CompareSettings, Interval, Scores, Subject
from whyrl._core.report import words
from whyrl._core.report.caveats import caveats, hindsight
from whyrl._core.report.figures import MUTED, name_rows, plot
from whyrl._core.report.pages import render
from whyrl._core.report.words import number, percent

_TESTS = {
    "fidelity": "equal-length fidelity",
    "agreement": "agreement with measured effects",
    "attack": "attack damage",
}


def findings(subject: Subject, methods: dict[str, Scores], best: str | None, useless: list[str]) -> list[str]:
    sentences = [
        "No method was shown to beat random importance on this agent. "
        "More episodes or a larger budget may show a difference."
    ]
    if best:
        tests = words.listed([_TESTS[test] for test in methods[best].beats_random_at])
        sentences = [
            f"Use {best} on this agent: it ranks best overall{hindsight(subject)}, "
            f"and beats random importance at {tests}."
        ]
        if behind := methods[best].fidelity_behind:
            sentences.append(f"At equal-length fidelity alone it is significantly behind {words.listed(behind)}.")
        if useless:
            sentences.append(f"No better than random in any test: {words.listed(useless)}.")
        sentences += caveats(subject)
    for name, scores in methods.items():
        figures = [f"equal-length fidelity {number(drop.mean)}" for drop in [scores.fidelity_drop] if drop]
        figures += [f"agreement {number(scores.agreement.mean)}"] if scores.agreement else []
        figures += [
            f"a drop in return of {number(d.drop)} under an attack on {percent(d.ratio)} of steps"
            for d in [scores.attack["10"]]
            if d
        ]
        sentences.append(f"{name}: {', '.join(figures) or 'the budget was too small to test it'}.")
    return sentences


def page(
    findings: list[str],
    warnings: list[str],
    subject: Subject,
    settings: CompareSettings,
    methods: dict[str, Scores],
    best: str | None,
    retest: Interval | None,
    tested: dict[str, int],
) -> str:
    shown = {"methods": methods, "best": best, "retest": retest, "tested": tested}
    wins = any("win_rate_change" in (scores.mask or {}) for scores in methods.values())
    is_signed = any(scores.fidelity_drop for scores in methods.values())  # The first release stored none.
    fidelity = {name: scores.fidelity_drop or scores.fidelity for name, scores in methods.items()}
    agreement = {name: scores.agreement for name, scores in methods.items()}
    plots = [
        _ranking("Equal-length fidelity", "drop in return" if is_signed else "unsigned fidelity", fidelity, None),
        _ranking("Agreement with measured effects", "rank correlation", agreement, retest),
        _attacks(methods),
        _paper_fidelity(methods),
    ]
    # The table says all that the last findings, one a method, do.
    return render(
        "compare.html",
        findings=findings[: -len(methods)],
        warnings=warnings,
        subject=subject,
        settings=settings,
        wins=wins,
        **shown,
        plots=plots,
        explainers=list(methods),
    )


def _colors(methods: Iterable[str]) -> dict[str, Any]:
    palette = [colormaps["tab10"](i) for i in (0, 1, 2, 3, 4, 5, 6, 8, 9)]
    return {name: MUTED if name == "random" else palette[i % len(palette)] for i, name in enumerate(methods)}


@plot
def _ranking(axes: Axes, title: str, unit: str, intervals: dict[str, Interval | None], retest: Interval | None) -> None:
    for row, (interval, color) in enumerate(zip(intervals.values(), _colors(intervals).values(), strict=True)):
        if interval:
            axes.plot([interval.low, interval.high], [row, row], color=color)
            axes.plot(interval.mean, row, "o", color=color)
    if retest:
        axes.axvline(retest.mean, color=MUTED, linestyle="--", linewidth=1, label="two measurements of the effects")
    name_rows(axes, list(intervals))
    axes.locator_params(axis="x", nbins=6)
    axes.set(title=title, xlabel=unit)


@plot
def _attacks(axes: Axes, methods: dict[str, Scores]) -> None:
    for name, color in _colors(methods).items():
        _band(axes, [(100 * d.ratio, d.drop, d.low, d.high) for d in methods[name].attack.values() if d], color, name)
    axes.set(title="Attack damage", xlabel="steps actually perturbed, %", ylabel="drop in return")


@plot
def _paper_fidelity(axes: Axes, methods: dict[str, Scores]) -> None:
    for name, color in _colors(methods).items():
        _band(
            axes, [(int(k), i.mean, i.low, i.high) for k, i in methods[name].paper_fidelity.items() if i], color, name
        )
    axes.set(title="The StateMask paper's fidelity", xlabel="top K, %", xticks=[10, 20, 30, 40])


def _band(axes: Axes, points: list[tuple[float, float, float, float]], color: Any, label: str) -> None:
    x, mean, low, high = np.reshape(sorted(points), (-1, 4)).T
    axes.plot(x, mean, "o-", color=color, label=label, markersize=4)
    axes.fill_between(x, low, high, color=color, alpha=0.13, linewidth=0)
