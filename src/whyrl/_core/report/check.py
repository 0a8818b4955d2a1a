"""The findings and the page of `check`."""

import shlex

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from whyrl._core.records import Episode, FailureSummary, Remedy, Subject
from whyrl._core.report import words
from whyrl._core.report.failure import count_sentence
from whyrl._core.report.figures import BLUE, INK, ORANGE, plot
from whyrl._core.report.pages import render
from whyrl._core.report.words import number

_LISTED_EPISODES = 200


def findings(subject: Subject, episodes: list[Episode], recorded: float | None, failure: FailureSummary) -> list[str]:
    returns = [episode.return_ for episode in episodes]
    spread = f" (from {number(min(returns))} to {number(max(returns))})" if min(returns) < max(returns) else ""
    return [
        f"{subject.agent} scores {number(np.mean(returns))} on average in {subject.env}, "
        f"over {words.count(len(returns), 'episode')}{spread}.",
        "The agent records no return to compare with."
        if recorded is None
        else f"Its last episodes of training, exploration included, averaged {number(recorded)}.",
        count_sentence(failure),
        failure.rule,
        *words.setup(subject),
    ]


def answer(passed: bool, mean: float, target: float | None, is_short: bool, remedies: list[Remedy]) -> str:
    """Is this the agent that was trained?"""
    tried = _tried(remedies, mean)
    if remedies and (best := remedies[0]).recovers:
        return (
            f"No, it is not loaded as it was trained: {best.cause}. With {_flag(best)} it scores "
            f"{number(best.mean_return)} instead of {number(mean)}."
        )
    if target is None:
        return "Yes, as far as can be told: it runs. To check its return too, give --expected RETURN."
    if not passed:
        return (
            f"No: it scores {number(mean)}, far below {number(target)}, and no cause was found. {tried}"
            "Compare the environment's wrappers and arguments with those of training."
        )
    if is_short:
        return f"Yes, though it scores {number(mean)}, somewhat below {number(target)}. {tried}".rstrip()
    return f"Yes: its return was not shown to fall short of {number(target)}."


def _tried(remedies: list[Remedy], mean: float) -> str:
    if not remedies:
        return ""
    scores = (f"{_flag(own)} ({number(own.mean_return)} over {own.episodes:,} episodes)" for own in remedies)
    advice = "More --episodes give a closer test. " if remedies[0].mean_return > mean else ""
    return f"These were not shown to restore the return: {'; '.join(scores)}. {advice}"


def _flag(remedy: Remedy) -> str:
    flag = f"--{remedy.argument.replace('_', '-')}"
    if isinstance(remedy.value, str):
        return f"{flag} {shlex.quote(remedy.value)}"
    return flag if remedy.value else f"no {flag}"


def dropped_observations(episodes: list[Episode]) -> list[str]:
    if not (dropped := sum(not len(episode.observations) for episode in episodes)):
        return []
    return [f"To save memory, {dropped:,} of the episodes keep no observations. Their seeds and actions replay them."]


def page(
    findings: list[str],
    warnings: list[str],
    subject: Subject,
    episodes: list[Episode],
    recorded: float | None,
    failure: FailureSummary | None,
    passed: bool | None,
) -> str:
    failed = set(failure.seeds) if failure else set()
    return render(
        "check.html",
        findings=findings if passed is None else [findings[-1], *findings[:-1]],
        warnings=warnings,
        subject=subject,
        returns=_returns(episodes, recorded, failed),
        episodes=episodes[:_LISTED_EPISODES],
        played=len(episodes),
        failure=failure,
        failed=failed,
    )


@plot
def _returns(axes: Axes, episodes: list[Episode], recorded: float | None, failed: set[int]) -> None:
    seeds, returns = zip(*((episode.seed, episode.return_) for episode in episodes), strict=True)
    axes.plot(seeds, returns, "o", color=BLUE, label="played now", rasterized=len(seeds) > 2000)
    if failures := [(episode.seed, episode.return_) for episode in episodes if episode.seed in failed]:
        axes.plot(
            *zip(*failures, strict=True), "x", color=INK, markersize=10, label="failed", rasterized=len(seeds) > 2000
        )
    if recorded is not None:
        axes.axhline(recorded, color=ORANGE, linestyle="--", label="recorded in training")
    axes.set(title="The return of each episode", xlabel="seed", ylabel="return")
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
