"""The findings and the page of `repair`."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, PercentFormatter

from whyrl._core.diff_records import PairedChange
from whyrl._core.records import FailureSummary, Subject
from whyrl._core.repair_records import Evaluation, LearningCurve, RepairSettings
from whyrl._core.report import words
from whyrl._core.report.failure import count_sentence
from whyrl._core.report.figures import BLUE, GREEN, INK, MUTED, ORANGE, plot
from whyrl._core.report.pages import render
from whyrl._core.report.paired import change_sentences, rate_change, return_change
from whyrl._core.report.words import number, percent

_TUNED_CONTROLS = {"plain": "plain fine-tuning", "random-starts": "random starts"}
_OVERRIDING_CONTROLS = {
    "plain": "an override learned from every step",
    "random-starts": "an override learned from random steps",
}


def findings(
    settings: RepairSettings,
    accepted: str | None,
    validation: PairedChange,
    before: Evaluation,
    arms: dict[str, Evaluation],
    change: PairedChange,
    leads: dict[str, PairedChange],
    can_fine_tune: bool,
) -> list[str]:
    """`accepted` names the arm that is handed back. `leads` are the strategy's over each control."""
    strategy = settings.strategy
    controls = _TUNED_CONTROLS if can_fine_tune else _OVERRIDING_CONTROLS
    how = f"the {strategy} strategy" + (f", guided by {settings.method}," if settings.method else "")
    validated = words.count(settings.accepting_episodes, "validation episode")
    tested = words.count(settings.episodes, "test episode")
    if accepted:
        who = how if accepted == strategy else f"the control with {controls[accepted]} did best. It"
        after = arms[accepted]
        failures = round(before.failure_rate.mean * settings.episodes)
        separate = words.count(settings.episodes, "separate test episode")
        sentences = [
            f"Accepted: on {validated}, {who} {_gain(validation)}.",
            *change_sentences(change, before.returns, after.returns, failures, "the repair", separate),
            f"The mean return of the worst tenth goes from {number(before.worst_tenth.mean)} to "
            f"{number(after.worst_tenth.mean)}.",
        ]
    else:
        candidate = arms[strategy]
        sentences = [
            f"The original is kept, unchanged: on {validated}, {how} made no significant gain. It changed the return "
            f"by {return_change(validation.change)}.",
            f"The original scores {number(before.mean)} in every one of {tested}, so there was no failure to repair."
            if len(set(before.returns)) == 1 and not before.failure_rate.mean and candidate.mean <= before.mean
            else f"On {tested} the original {_score(before)}, and the candidate {_score(candidate)}.",
        ]
    if accepted not in (None, strategy):
        sentences.append(f"On the test episodes, {strategy} {_score(arms[strategy])}.")
    for name, lead in leads.items():
        if name != strategy:
            sentences.append(
                f"On the test episodes, after as many simulator steps, the control with {controls[name]} "
                f"{_score(arms[name])}, which is {_standing(lead, strategy)}."
            )
    return sentences


def _gain(validation: PairedChange) -> str:
    """What it was accepted for."""
    returns = f"the return by {return_change(validation.change)}"
    if validation.change.low > 0:
        return f"changed {returns}"
    return f"changed the failure rate by {rate_change(validation.failure_change)}, and {returns}"


def _score(own: Evaluation) -> str:
    return f"scores {number(own.mean)} and fails in {percent(own.failure_rate.mean)} of them"


def _standing(lead: PairedChange, strategy: str) -> str:
    """Of a control."""
    rate = lead.failure_change
    measures = {"return": (lead.change.low > 0, lead.change.high < 0), "failures": (rate.high < 0, rate.low > 0)}
    clauses = [
        f"{side} {strategy} in {' and in '.join(names)}"
        for i, side in enumerate(("behind", "ahead of"))
        if (names := [name for name, verdicts in measures.items() if verdicts[i]])
    ]
    return ", but ".join(clauses) or f"not clearly different from {strategy}"


def page(
    findings: list[str],
    warnings: list[str],
    subject: Subject,
    settings: RepairSettings,
    accepted: str | None,
    evaluations: dict[str, Evaluation],
    courses: dict[str, LearningCurve],
    failing_below: float,
    fixed: list[int],
    broken: list[int],
    failure: FailureSummary | None,
) -> str:
    colors = {"the original": INK, "plain": ORANGE, "random-starts": GREEN, settings.strategy: BLUE}
    is_threshold = failure is None or (failure.fail_when or "").startswith("return<")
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
        plots=[_tested(evaluations, failing_below, is_threshold, colors), _trained(courses, colors)],
        count_sentence=count_sentence,
        explainers=[settings.method],
        strategies=list(evaluations),
    )


@plot
def _tested(
    axes: Axes, evaluations: dict[str, Evaluation], failing_below: float, is_threshold: bool, colors: dict[str, str]
) -> None:
    for name, own in evaluations.items():
        shares = np.linspace(0, 1, min(len(own.returns), 500))
        axes.plot(shares, np.quantile(own.returns, shares, method="nearest"), color=colors[name], label=name)
    label = "the failure threshold" if is_threshold else "failures lie mostly below this"
    axes.axhline(failing_below, color=MUTED, linestyle=":", label=label)
    axes.set(title="The return of each test episode, lowest first", xlabel="episodes", ylabel="return")
    axes.xaxis.set_major_formatter(PercentFormatter(1))


@plot
def _trained(axes: Axes, courses: dict[str, LearningCurve], colors: dict[str, str]) -> None:
    for name, course in courses.items():
        axes.plot(course.steps, course.returns, "o-", color=colors[name], markevery=[course.best], label=name)
    axes.set(title="Each checkpoint's mean return. The dot is kept", xlabel="simulator steps", xlim=(0, None))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.locator_params(axis="x", nbins=6)
