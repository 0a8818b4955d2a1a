"""The findings and the page of `compare`."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from whyrl._core.records import CompareSettings, Interval, Scores, Subject
from whyrl._core.report import words
from whyrl._core.report.caveats import caveats, hindsight
from whyrl._core.report.figures import MUTED, plot
from whyrl._core.report.pages import render
from whyrl._core.report.words import number, percent

_TESTS = {
    "fidelity": "equal-length fidelity",
    "agreement": "agreement with measured effects",
    "attack": "attack damage",
}


def findings(subject: Subject, methods: dict[str, Scores], best: str | None, useless: list[str]) -> list[str]:
    sentences = ["No method was shown to beat random scores on this agent. More episodes or a larger budget may tell."]
    if best:
        tests = words.listed([_TESTS[test] for test in methods[best].beats_random_at])
        sentences = [
            f"Use {best} on this agent: it ranks best overall{hindsight(subject)}, and beats random scores at {tests}."
        ]
        if behind := methods[best].fidelity_behind:
            sentences.append(f"At equal-length fidelity alone it is significantly behind {words.listed(behind)}.")
        if useless:
            sentences.append(f"No better than random in any test: {words.listed(useless)}.")
        sentences += caveats(subject)
    for name, scores in methods.items():
        figures = [f"perturbing its top window costs {number(drop.mean)}" for drop in [scores.fidelity_drop] if drop]
        figures += [f"agreement {scores.agreement.mean:.2f}".replace("-", "−")] if scores.agreement else []
        figures += [
            f"an attack on {percent(d.ratio)} of steps costs {number(d.drop)}" for d in [scores.attack["10"]] if d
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
    plots = {"rankings": _rankings(methods, retest), "curves": _curves(methods)}
    # The table says all that the last findings, one a method, do.
    return render(
        "compare.html",
        findings=findings[: -len(methods)],
        warnings=warnings,
        subject=subject,
        settings=settings,
        wins=wins,
        **shown,
        **plots,
    )


def _colors(methods: dict[str, Scores]) -> dict[str, object]:
    palette = [colormaps["tab10"](i) for i in (0, 1, 2, 3, 4, 5, 6, 8, 9)]
    return {name: MUTED if name == "random" else palette[i % len(palette)] for i, name in enumerate(methods)}


@plot
def _rankings(methods: dict[str, Scores], retest: Interval | None) -> Figure:
    figure = Figure((10, 0.9 + 0.3 * len(methods)), layout="constrained")
    colors = _colors(methods)
    fidelity, agreement = figure.subplots(1, 2, sharey=True)
    for row, (name, scores) in enumerate(methods.items()):
        for axes, interval in ((fidelity, scores.fidelity_drop or scores.fidelity), (agreement, scores.agreement)):
            if interval:
                axes.plot([interval.low, interval.high], [row, row], color=colors[name])
                axes.plot(interval.mean, row, "o", color=colors[name])
    if retest:
        agreement.axvline(retest.mean, color=MUTED, linestyle="--", linewidth=1)
    fidelity.set_yticks(range(len(methods)), list(methods))
    is_signed = any(scores.fidelity_drop for scores in methods.values())  # The first release stored none.
    fidelity.set(title="Equal-length fidelity" + ": the drop in return" * is_signed, ylim=(len(methods) - 0.5, -0.5))
    agreement.set(title="Agreement with measured effects (dashed: their own retest)")
    return figure


@plot
def _curves(methods: dict[str, Scores]) -> Figure:
    figure = Figure((10, 3.3), layout="constrained")
    colors = _colors(methods)
    attacks, paper = figure.subplots(1, 2)
    for name, scores in methods.items():
        _band(
            attacks, [(100 * d.ratio, d.drop, d.low, d.high) for d in scores.attack.values() if d], colors[name], name
        )
        _band(
            paper, [(int(k), i.mean, i.low, i.high) for k, i in scores.paper_fidelity.items() if i], colors[name], None
        )
    attacks.set(title="Attack damage", xlabel="steps perturbed, %", ylabel="drop in return")
    paper.set(title="The paper's fidelity, which short runs can game", xlabel="top K, %", xticks=[10, 20, 30, 40])
    figure.legend(loc="outside right center")
    return figure


def _band(axes: Axes, points: list[tuple[float, float, float, float]], color: object, label: str | None) -> None:
    x, mean, low, high = np.reshape(sorted(points), (-1, 4)).T
    axes.plot(x, mean, "o-", color=color, label=label, markersize=4)
    axes.fill_between(x, low, high, color=color, alpha=0.13, linewidth=0)
