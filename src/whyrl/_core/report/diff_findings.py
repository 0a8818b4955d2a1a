"""What `diff` found, as an engineer would tell a colleague."""

from collections import Counter

from whyrl._core.diff_records import Differences, DiffSettings, Handover, PairedChange, Region, Regression, Status
from whyrl._core.records import FailureSummary, Subject
from whyrl._core.report import commands, words
from whyrl._core.report.caveats import caveats, hindsight
from whyrl._core.report.words import number, percent

_TOLD = 3
_VISIBLE_GAP = 0.01


def verdict(
    settings: DiffSettings, status: Status, paired: PairedChange, suggested: int | None, is_alike: bool
) -> list[str]:
    change = paired.change
    episodes = words.count(settings.episodes, "episode")
    allowed = f"the allowed {number(settings.max_drop)}"
    if status == "worse":
        beyond = f", which is more than {allowed}" if settings.max_drop else ""
        return [f"The gate fails: the new agent is worse, and loses at least {number(-change.high)} in return{beyond}."]
    if is_alike:
        return [
            f"The gate passes: the two agents act alike at every step of {episodes}. "
            f"That many episodes can miss {words.rare_outcome(settings.episodes)}."
        ]
    if change.low > 0:
        sentence = f"The gate passes: the new agent is better, and gains at least {number(change.low)} in return."
    elif status == "within":
        sentence = f"The gate passes: the new agent loses at most {number(-change.low)} in return, within {allowed}."
    else:
        remedy = "The change lies so near that limit that more episodes may never settle it: give another --max-drop."
        if suggested:
            remedy = f"About {suggested:,} episodes should settle it: give --episodes {suggested}."
        loss = f"is worse, by {words.interval(-change.high, -change.low)}"
        loss = loss if change.high < 0 else f"may lose as much as {number(-change.low)}"
        sentence = (
            f"The gate passes, but {episodes} are too few to tell: the new agent {loss} in return, against {allowed}. "
            f"{remedy}"
        )
    fails_more = "The gate judges only the return, but the new agent fails significantly more often."
    return [sentence, fails_more] if paired.failure_change.low > 0 else [sentence]


def explanation(
    subject: Subject,
    settings: DiffSettings,
    differences: Differences | None,
    region: Region | None,
    regressions: list[Regression],
    failure: FailureSummary,
) -> list[str]:
    if differences is None:
        what = "Where the two act differently" + (", and what decided the broken episodes," if regressions else "")
        return [f"{what} was not determined: {settings.obstacle}.{_remedy(subject, failure, regressions)}"]
    sentences = [_differences(differences, settings)]
    if not regressions:
        return sentences
    if settings.obstacle:
        return [*sentences, f"What decided the broken episodes was not determined: {settings.obstacle}."]
    decided = [own for own in regressions if own.disagreement]
    if region:
        sentences.append(_region(region, len(decided)))
    elif decided and subject.observation_names:
        sentences.append("No region was confirmed to hold the deciding disagreements.")
    if len(regressions) > 1 or regressions[0].cause == "unchecked":
        sentences.append(_causes(regressions))
    told = decided or [own for own in regressions if own.rerun]
    return sentences + [story(own, subject, settings) for own in told[:_TOLD]] + (caveats(subject) if decided else [])


def telling_first(regressions: list[Regression]) -> list[Regression]:
    """Those that the page plays: first the ones that a disagreement decided."""
    return sorted((own for own in regressions if own.new), key=lambda own: own.disagreement is None)


def story(regression: Regression, subject: Subject, settings: DiffSettings) -> str:
    episode = f"Episode {regression.seed} {regression.ending}"
    if own := regression.disagreement:
        where = words.steps(own.step, own.span)
        first = f"at step {own.step}, " if own.span > 1 else ""
        later = "one step later" if own.span == 1 else f"{own.span} steps later"
        odds = f"Taking over {later}, it fails."
        if own.rollouts > 1:
            old, new = _successes(own)
            odds = f"From there it succeeds {old} times in {own.rollouts}, but only {new} if it takes over {later}."
        return (
            f"{episode}, decided{hindsight(subject, ' with hindsight')} at {where}: {first}{own.description}. "
            f"If the old agent takes over at step {own.step}, the episode succeeds with a return of "
            f"{number(own.return_)}. {odds}"
        )
    if not (rerun := regression.rerun):
        return f"{episode}. What decided it was not determined: {settings.obstacle or 'the search did not get to it'}."
    old, new = _successes(rerun)
    odds = (
        f"Played again from step {rerun.step}, the old agent succeeds {old} times in {rerun.rollouts}, "
        f"and the new one {new}."
    )
    if regression.cause == "luck":
        return f"{episode}, by luck: no disagreement decided it. {odds}"
    return f"{episode}, and no disagreement was confirmed to have decided it. {odds}"


def _successes(handover: Handover) -> tuple[int, int]:
    return round(handover.old * handover.rollouts), round(handover.new * handover.rollouts)


def _remedy(subject: Subject, failure: FailureSummary, regressions: list[Regression]) -> str:
    command = commands.for_episodes("diagnose", subject, [own.seed for own in regressions[:_TOLD]], failure)
    return f" To see why the new agent fails{commands.RUN}{command}" if regressions else ""


def _differences(own: Differences, settings: DiffSettings) -> str:
    often = f"at {percent(own.share)} of the new agent's steps, in {own.episodes:,} of {settings.episodes:,} episodes"
    sentence = f"The two act differently {often}."
    if own.threshold and own.median is not None and own.threshold > _VISIBLE_GAP:
        sentence = (
            f"Their actions typically differ by {percent(own.median)} of the range, and by {percent(own.threshold)} "
            f"or more {often}."
        )
    if own.inside is None or own.outside is None:
        return sentence
    return (
        f"{sentence} On held-out episodes, such differences occur at {percent(own.inside)} of the steps "
        f"where {own.rule}, and at {percent(own.outside)} of the others."
    )


def _region(region: Region, decided: int) -> str:
    which = f"{len(region.seeds):,} of the {decided:,} deciding disagreements lie"
    which = which if decided > 1 else "The deciding disagreement lies"
    lead = f", at least {region.lead:,} steps before the end," if region.lead > 1 else ""
    shares = []
    if region.in_broken is not None:
        shares.append(f"in {percent(region.in_broken)} of {words.count(region.broken, 'broken episode')}{lead}")
    if region.in_successes is not None:
        shares.append(f"in {percent(region.in_successes)} of {region.successes:,} in which the new agent succeeds")
    tested = (
        f" On held-out episodes, the two disagree there {' and '.join(shares).removesuffix(',')}." if shares else ""
    )
    return f"{which} where {region.rule}.{tested}"


def _causes(regressions: list[Regression]) -> str:
    counts: Counter[str] = Counter(own.cause for own in regressions)
    phrases = {
        "disagreement": "a disagreement decided {}",
        "luck": "luck decided {}",
        "unresolved": "the search could not settle {}",
        "unchecked": "the search did not get to {}",
    }
    listed = words.listed([phrases[cause].format(f"{counts[cause]:,}") for cause in phrases if counts[cause]])
    more = " A larger --budget or --time lets it go on." if counts["unchecked"] else ""
    return f"Of {words.count(len(regressions), 'broken episode')}, {listed}.{more}"
