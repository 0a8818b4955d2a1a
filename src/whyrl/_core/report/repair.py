"""The findings and the page of `repair`."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

from whyrl._core.records import FailureSummary, Interval, Subject
from whyrl._core.repair_records import Evaluation, LearningCurve, RepairSettings
from whyrl._core.report import words
from whyrl._core.report.figures import BLUE, GREEN, INK, MUTED, ORANGE, plot
from whyrl._core.report.pages import render
from whyrl._core.report.words import number, percent

_CONTROLS = {"plain": "plain fine-tuning", "random-starts": "random starts"}


def _estimate(interval: Interval) -> str:
    return words.estimate(interval.mean, interval.low, interval.high)


def findings(
    settings: RepairSettings,
    *,
    amends: bool,
    accepted: bool,
    validation: Interval,
    before: Evaluation,
    after: Evaluation,
    gain: Interval,
    candidate: Evaluation,
    controls: dict[str, Evaluation],
    lead: dict[str, Interval],
    fixed: list[int],
    broken: list[int],
) -> list[str]:
    how = settings.strategy + (f", guided by {settings.method}," if settings.method else "")
    validated, tested = (
        words.count(n, f"{kind} episode")
        for n, kind in ((settings.accepting_episodes, "validation"), (settings.episodes, "test"))
    )
    if accepted:
        sentences = [
            f"Accepted: on {validated}, {how} gained {_estimate(validation)}.",
            f"On {tested} the mean return went from {number(before.mean)} to {number(after.mean)}, "
            f"a gain of {_estimate(gain)}.",
            f"Failures went from {percent(before.failure_rate.mean)} to {percent(after.failure_rate.mean)}: "
            f"{len(fixed):,} fixed and {len(broken):,} broken. The worst tenth went from "
            f"{number(before.worst_tenth.mean)} to {number(after.worst_tenth.mean)}.",
        ]
        sentences += ["The repair is an override, which applies only when whyrl loads the folder."] * amends
    else:
        same = len(set(before.returns)) == 1
        sentences = [
            f"The original is kept, unchanged: on {validated}, {how} made no significant gain: "
            f"{_estimate(validation)}.",
            f"The original scores {number(before.mean)} in every one of {tested}, so none shows a fault to mend."
            if same and candidate.mean <= before.mean
            else f"On {tested} the original scores {number(before.mean)}, and the candidate {number(candidate.mean)}.",
        ]
    for name, control in controls.items():
        if name != settings.strategy:
            ahead = lead[name]
            verdict = "behind" if ahead.low > 0 else "ahead of" if ahead.high < 0 else "not clearly different from"
            advice = f" Try --strategy {name}." if ahead.high < 0 and not amends else ""
            sentences.append(
                f"With as many simulator steps, the control with {_CONTROLS[name]} scores {number(control.mean)}, "
                f"which is {verdict} {settings.strategy}.{advice}"
            )
    return sentences


def page(
    findings: list[str],
    warnings: list[str],
    subject: Subject,
    settings: RepairSettings,
    accepted: bool,
    evaluations: dict[str, Evaluation],
    courses: dict[str, LearningCurve],
    failing_below: float,
    fixed: list[int],
    broken: list[int],
    failure: FailureSummary | None,
) -> str:
    colors = {"the original": INK, "plain": ORANGE, "random-starts": GREEN, settings.strategy: BLUE}
    return render(
        "repair.html",
        findings=findings,
        warnings=warnings,
        subject=subject,
        settings=settings,
        accepted=accepted,
        evaluations=evaluations,
        failing_below=failing_below,
        failure=failure,
        fixed=fixed,
        broken=broken,
        plot=_outcome(evaluations, courses, failing_below, colors),
    )


@plot
def _outcome(
    evaluations: dict[str, Evaluation], courses: dict[str, LearningCurve], failing_below: float, colors: dict[str, str]
) -> Figure:
    figure = Figure((10, 3.2), layout="constrained")
    tested, trained = figure.subplots(1, 2)
    for name, own in evaluations.items():
        shares = np.linspace(0, 1, min(len(own.returns), 500))
        tested.plot(shares, np.quantile(own.returns, shares, method="nearest"), color=colors[name], label=name)
    tested.axhline(failing_below, color=MUTED, linestyle=":", label="failures lie mostly below")
    tested.set(title="Return of each test episode, lowest first", xlabel="episodes")
    tested.xaxis.set_major_formatter(PercentFormatter(1))
    for name, course in courses.items():
        trained.plot(course.steps, course.returns, color=colors[name], marker="o", markevery=[course.best])
    trained.set(
        title="Mean return in training; a dot marks the checkpoint kept", xlabel="simulator steps", xlim=(0, None)
    )
    trained.xaxis.set_major_formatter(EngFormatter(sep=""))
    figure.legend(loc="outside upper center", ncols=5)
    return figure
