"""The findings and the page of `attack`."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from whyrl._core.records import AttackSettings, Damage, FailureSummary, Subject
from whyrl._core.report import words
from whyrl._core.report.figures import BLUE, INK, MUTED, ORANGE, name_rows, plot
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
    episodes = words.count(settings.episodes, "episode")
    ratio = percent(timed.ratio)
    actions = words.perturbed_actions(settings)
    sentences = [
        f"Left alone, the agent scores {number(mean_return)} on average over {episodes}.",
        f"{actions.capitalize()} in {ratio} of the steps, timed by {settings.method}, {_effect(timed)}.",
    ]
    if timed.ratio > settings.ratio:
        sentences.append(
            f"That is above the {percent(settings.ratio)} asked for, as the threshold was set on other episodes."
        )
    if untimed:
        sentences.append(f"The same number at random times {_effect(untimed)}.")
    if untimed and untimed.low > timed.high:
        sentences.append(
            f"So {settings.method} missed the steps that matter. Try a longer --horizon, or another --method."
        )
    if worst:
        sentences.append(f"The worst actions found, in {percent(worst.ratio)} of the steps, {_effect(worst)}.")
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
        sentences.append(_gate(timed, untimed, settings.max_drop))
    return sentences


def _effect(damage: Damage) -> str:
    if not damage.ratio:
        return "were never played, so they show nothing"
    doubt = ", which may be chance" * (damage.low < 0 < damage.high)
    if damage.drop < 0:
        return f"raise the return by {words.estimate(-damage.drop, -damage.high, -damage.low)}{doubt}"
    return f"lower the return by {words.estimate(damage.drop, damage.low, damage.high)}{doubt}"


def _gate(timed: Damage, untimed: Damage | None, limit: float) -> str:
    if untimed and untimed.low > limit >= timed.low:
        return f"Failed: even at random times, the drop is above the limit of {number(limit)}."
    if timed.high <= limit:
        missed = words.rare_outcome(len(timed.drops))
        return f"Passed: the drop is within the limit of {number(limit)}. These episodes could have missed {missed}."
    if timed.low > limit:
        return f"Failed: the drop is above the limit of {number(limit)}."
    return f"Not passed: the drop may be above the limit of {number(limit)}. More --episodes would narrow the interval."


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
        plots=[_means(attacks), _spread(attacks)],
        explainers=[settings.method],
    )


@plot
def _means(axes: Axes, attacks: list[tuple[str, Damage, str]]) -> None:
    for row, (_, damage, color) in enumerate(attacks):
        axes.barh(row, damage.drop, 0.4, color=color, alpha=0.75)
        axes.hlines(row, damage.low, damage.high, color=INK)
    name_rows(axes, [label for label, _, _ in attacks], 0.6)
    axes.set(title="Mean drop in return, with its 95% interval", xlabel="drop in return")


@plot
def _spread(axes: Axes, attacks: list[tuple[str, Damage, str]]) -> None:
    for label, damage, color in attacks:
        shares = np.linspace(0, 1, min(len(damage.drops), 500))
        axes.plot(shares, np.quantile(damage.drops, 1 - shares), color=color, label=label)
    axes.set(title="Drop in each episode, largest first", xlabel="episodes", ylabel="drop in return")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
