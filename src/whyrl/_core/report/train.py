"""The findings and the page of `train`."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from whyrl._core.records import Subject
from whyrl._core.report import words
from whyrl._core.report.figures import part_colors, plot
from whyrl._core.report.pages import render
from whyrl._core.report.words import number
from whyrl._core.why_records import Run, TrainSettings

_STRAYED = 10  # Times the largest error in the first three quarters of training.


def findings(settings: TrainSettings, parts: list[str], runs: list[Run], best: Run) -> list[str]:
    sentences = [
        f"After {settings.steps:,} steps of {settings.algo}, the agent scores {number(np.mean(best.returns))} "
        f"on average over {words.count(len(best.returns), 'episode')} of {settings.env}, "
        f"and {number(min(best.returns))} at worst."
    ]
    if len(runs) > 1:
        scores = words.listed([number(np.mean(run.returns)) for run in runs])
        which = (
            "the first, as the budget left no validation"
            if best.validation is None
            else "the best on validation episodes"
        )
        sentences.append(f"That is seed {best.seed}, {which}. The {len(runs)} seeds score {scores}.")
    if parts != ["reward"]:
        sentences.append(f"Its critics value {words.listed(parts)} apart.")
    elif settings.by_part:
        sentences.append(
            "No parts of the reward were found, so it has one critic for the whole. Name them with --parts."
        )
    return sentences


def divergences(runs: list[Run]) -> list[str]:
    """A critic that strays while settling leaves the returns as they were, so nothing else would show it."""
    curves = {run.seed: run.curve.critic_error for run in runs}
    return [
        f"The critics of seed {seed} diverged: their error ended at {number(errors[-1])}. "
        "The agent plays as reported, but do not rely on its values. Try a lower --gamma."
        for seed, errors in curves.items()
        if errors[-1] > _STRAYED * max(errors[: len(errors) * 3 // 4])
    ]


def page(
    findings: list[str], warnings: list[str], subject: Subject, settings: TrainSettings, runs: list[Run], best: int
) -> str:
    shown = {"settings": settings, "runs": runs, "best": best, "curves": _curves(runs)}
    return render("train.html", findings=findings, warnings=warnings, subject=subject, **shown)


@plot
def _curves(runs: list[Run]) -> Figure:
    figure = Figure((10, 3), layout="constrained")
    returns, errors = figure.subplots(1, 2, sharex=True)
    for run, color in zip(runs, part_colors(str(run.seed) for run in runs).values(), strict=True):
        returns.plot(run.curve.steps[: len(run.curve.returns)], run.curve.returns, color=color)
        returns.plot(run.kept_step, np.nan if run.validation is None else run.validation, "o", color=color)
        errors.plot(run.curve.steps, run.curve.critic_error, color=color, label=f"seed {run.seed}")
    returns.set(title="Validation return, with a dot at the actor that was kept", xlabel="steps")
    errors.set(title="The critics' temporal-difference error", xlabel="steps", ylim=(0, None))
    errors.xaxis.set_major_formatter(EngFormatter(sep=""))
    figure.legend(loc="outside upper right", ncols=min(10, len(runs)))
    return figure
