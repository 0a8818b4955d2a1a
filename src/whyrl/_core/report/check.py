"""The findings and the page of `check`."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from whyrl._core.records import Episode, FailureSummary, Subject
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


def page(
    findings: list[str],
    warnings: list[str],
    subject: Subject,
    episodes: list[Episode],
    recorded: float | None,
    failure: FailureSummary | None,
) -> str:
    failed = set(failure.seeds) if failure else set()
    return render(
        "check.html",
        findings=findings,
        warnings=warnings,
        subject=subject,
        returns=_returns(episodes, recorded, failed),
        episodes=episodes[:_LISTED_EPISODES],
        played=len(episodes),
        failure=failure,
        failed=failed,
    )


@plot
def _returns(episodes: list[Episode], recorded: float | None, failed: set[int]) -> Figure:
    figure = Figure((9, 2.6), layout="constrained")
    axes = figure.subplots()
    seeds, returns = zip(*((episode.seed, episode.return_) for episode in episodes), strict=True)
    axes.plot(seeds, returns, "o", color=BLUE, label="played now", rasterized=len(seeds) > 2000)
    if failures := [(episode.seed, episode.return_) for episode in episodes if episode.seed in failed]:
        axes.plot(
            *zip(*failures, strict=True), "x", color=INK, markersize=10, label="failed", rasterized=len(seeds) > 2000
        )
    if recorded is not None:
        axes.axhline(recorded, color=ORANGE, linestyle="--", label="recorded in training")
    axes.set(xlabel="seed", ylabel="return")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    figure.legend(loc="outside upper right", ncols=3)
    return figure
