"""The findings and the page of `attack`."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from whyrl._core.records import AttackSettings, Damage, FailureSummary, Subject
from whyrl._core.report import words
from whyrl._core.report.figures import BLUE, MUTED, ORANGE, plot
from whyrl._core.report.pages import render
from whyrl._core.report.words import number, percent

_NAMED_SEEDS = 10


def findings(
    settings: AttackSettings,
    mean_return: float,
    timed: Damage,
    worst: Damage | None,
    untimed: Damage | None,
    failure: FailureSummary,
) -> list[str]:
    def cost(damage: Damage) -> str:
        return words.estimate(damage.drop, damage.low, damage.high)

    episodes = words.count(settings.episodes, "episode")
    ratio = percent(timed.ratio)
    actions = words.perturbed_actions(settings)
    sentences = [
        f"Left alone, the agent scores {number(mean_return)} on average over {episodes}.",
        f"{actions.capitalize()} in {ratio} of the steps, timed by {settings.method}, lower that by {cost(timed)}.",
    ]
    if timed.ratio > settings.ratio:
        sentences.append(
            f"That is above the {percent(settings.ratio)} asked for, as the threshold was set on other episodes."
        )
    if untimed:
        sentences.append(f"As many at random times lower it by {cost(untimed)}.")
    if worst:
        sentences.append(f"The worst actions found, in {percent(worst.ratio)} of the steps, lower it by {cost(worst)}.")
    failing = timed.failing_seeds
    named = (
        f" The largest drops among them have seeds {', '.join(map(str, failing[:_NAMED_SEEDS]))}." if failing else ""
    )
    sentences.append(
        f"Under the timed {actions}, {len(failing):,} of {settings.episodes:,} episodes failed, "
        f"against {len(failure.seeds):,} without them.{named}"
    )
    sentences.append(failure.rule)
    if settings.max_drop is not None:
        sentences.append(_gate(timed, settings.max_drop))
    return sentences


def _gate(timed: Damage, limit: float) -> str:
    if timed.high <= limit:
        missed = words.rare_outcome(len(timed.drops))
        return f"Passed: the drop is within the limit of {number(limit)}. These episodes could have missed {missed}."
    if timed.low > limit:
        return f"Failed: the drop is above the limit of {number(limit)}."
    return f"Not passed: the drop may be above the limit of {number(limit)}. More --episodes would tell."


def page(
    findings: list[str],
    warnings: list[str],
    subject: Subject,
    settings: AttackSettings,
    timed: Damage,
    worst: Damage | None,
    untimed: Damage | None,
    failure: FailureSummary | None,
) -> str:
    every = (
        (f"{words.perturbed_actions(settings)}, random times", untimed, MUTED),
        (f"{words.perturbed_actions(settings)}, timed", timed, BLUE),
        ("worst actions found, timed", worst, ORANGE),
    )
    attacks = [(label, damage, color) for label, damage, color in every if damage]
    return render(
        "attack.html",
        findings=findings,
        warnings=warnings,
        subject=subject,
        settings=settings,
        attacks=attacks,
        failure=failure,
        plot=_damage(attacks),
    )


@plot
def _damage(attacks: list[tuple[str, Damage, str]]) -> Figure:
    figure = Figure((10, 2.8), layout="constrained")
    means, spread = figure.subplots(1, 2)
    for label, damage, color in attacks:
        means.barh(label, damage.drop, 0.55, xerr=damage.high - damage.drop, color=color, capsize=3)
        shares = np.linspace(0, 1, min(len(damage.drops), 500))
        spread.plot(shares, np.quantile(damage.drops, 1 - shares), color=color)
    means.set(title="Mean drop in return, with its 95% interval")
    means.invert_yaxis()
    spread.set(title="Drop in each episode, largest first", xlabel="episodes")
    spread.xaxis.set_major_formatter(PercentFormatter(1))
    return figure
