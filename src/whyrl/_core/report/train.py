"""The findings and the page of `train`."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter

from whyrl._core.records import Episode, Subject
from whyrl._core.report import words
from whyrl._core.report.figures import part_colors, plot
from whyrl._core.report.pages import render
from whyrl._core.report.words import number
from whyrl._core.why_records import Run, TrainSettings

_STRAYED = 10  # Times the largest error in the first three quarters of training.


def findings(
    settings: TrainSettings, parts: list[str], runs: list[Run], best: Run, random_returns: list[float]
) -> list[str]:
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
    sentences.append(_baseline(best, random_returns))
    if parts != ["reward"]:
        sentences.append(f"It has a separate critic for each reward component: {words.listed(parts)}.")
    elif settings.by_part:
        sentences.append("No reward components were found, so it has one critic for the total. Name them with --parts.")
    return sentences


def _baseline(best: Run, random_returns: list[float]) -> str:
    if played := len(random_returns):
        which = "the same episodes" if played == len(best.returns) else f"the first {played:,} of those episodes"
        own, random = np.mean(best.returns[:played]), np.mean(random_returns)
        doubt = "" if own > random else " So the training has not shown any gain: give it more --steps."
        scores = f"score {number(random)} on {which}, against the agent's {number(own)}"
        return f"As a baseline, random actions {scores}.{doubt}"
    sentence = "The budget left no steps for a baseline of random actions."
    if not best.curve.returns or best.validation is None or best.kept_step == best.curve.steps[0]:
        return sentence
    return (
        f"{sentence} Its validation return went from {number(best.curve.returns[0])}, after "
        f"{best.curve.steps[0]:,} steps, to {number(best.validation)}."
    )


def divergences(runs: list[Run]) -> list[str]:
    """A critic that strays while settling leaves the returns as they were, so nothing else would show it."""
    curves = {run.seed: run.curve.critic_error for run in runs}
    return [
        f"The critics of seed {seed} diverged: their error ended at {number(errors[-1])}. "
        "The agent plays as reported, but do not rely on its values. Try a lower --gamma."
        for seed, errors in curves.items()
        if errors[-1] > _STRAYED * max(errors[: len(errors) * 3 // 4])
    ]


def unseen_ends(episodes: list[Episode], period: int) -> list[str]:
    length = sorted(episode.length for episode in episodes)[len(episodes) // 2]
    warning = (
        f"Training restarts its episodes every {period:,} steps, and the agent's last {length:,}, so it never saw "
        f"their later steps. Train with --max-steps {length} and at least {8 * length:,} steps."
    )
    return [warning] * (length > period)


def page(
    findings: list[str],
    warnings: list[str],
    subject: Subject,
    settings: TrainSettings,
    runs: list[Run],
    best: int,
    random_returns: list[float],
) -> str:
    colors = list(part_colors(str(run.seed) for run in runs).values())
    plots = [_returns(runs, colors), _errors(runs, colors)]
    shown = {"settings": settings, "runs": runs, "best": best, "random_returns": random_returns, "plots": plots}
    return render("train.html", findings=findings, warnings=warnings, subject=subject, **shown)


@plot
def _returns(axes: Axes, runs: list[Run], colors: list[str]) -> None:
    for run, color in zip(runs, colors, strict=True):
        axes.plot(run.curve.steps[: len(run.curve.returns)], run.curve.returns, color=color, label=f"seed {run.seed}")
        axes.plot(run.kept_step, np.nan if run.validation is None else run.validation, "o", color=color)
    axes.set_title("Validation return. A dot marks the actor that was kept")
    _over_steps(axes)


@plot
def _errors(axes: Axes, runs: list[Run], colors: list[str]) -> None:
    for run, color in zip(runs, colors, strict=True):
        axes.plot(run.curve.steps, run.curve.critic_error, color=color, label=f"seed {run.seed}")
    axes.set(title="The critics' temporal-difference error", ylim=(0, None))
    _over_steps(axes)


def _over_steps(axes: Axes) -> None:
    axes.set(xlabel="training steps", xlim=(0, None))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.locator_params(axis="x", nbins=6)
