"""What `why` found, in plain sentences."""

import numpy as np

from whyrl._core.log_records import LogSummary
from whyrl._core.records import Subject
from whyrl._core.report import log_findings, words
from whyrl._core.report.caveats import UNRESTORED_MEMORY, caveats, hindsight
from whyrl._core.report.words import number, vector
from whyrl._core.why_records import Contrast, Prospect, Reading, WhySettings

_WHOLE = ["reward"]
_NAMED_GAINS = 3


def findings(
    subject: Subject,
    main: Contrast,
    undisturbed: Contrast | None,
    own_worst: Contrast | None,
    settings: WhySettings,
    prospects: list[Prospect] | None,
) -> list[str]:
    sentences = [sentence(subject, main, settings, prospects)]
    if main.difference is not None and main.total is not None:
        sentences.append(_measured(main, main.total, settings))
    sentences += _signals(main)
    if main.difference is not None and (alone := main.critic_alone):
        agrees = (alone.status, alone.dominant) == (main.status, main.dominant) or (
            alone.status == main.status and list(main.critic or ()) == _WHOLE
        )
        reading = "the same" if agrees else f"otherwise ({verdict(alone)})"
        sentences.append(
            f"By the critic's estimate, {_advantage(alone.total or 0)}. Alone, the critic would answer {reading}."
        )
    if undisturbed and own_worst:
        sentences.append(
            f"With no disturbance: {verdict(undisturbed)}. With each action under the disturbance that is worst for "
            f"it: {verdict(own_worst)}."
        )
    return sentences + (caveats(subject) if main.difference is not None else [])


def _advantage(total: float) -> str:
    """Of whichever is ahead, so that it has the sign of the gains that the first finding names."""
    if number(total) == "0":
        return "the two actions have the same return"
    return f"{leader(total)} is ahead by {number(abs(total))}"


def leader(total: float) -> str:
    return "the alternative" if total < 0 else "the agent's action"


def _measured(main: Contrast, total: float, settings: WhySettings) -> str:
    sentence = f"Measured in the simulator over up to {words.count(settings.horizon, 'step')}, {_advantage(total)}"
    low, high = sorted(-(end or 0) if total < 0 else end or 0 for end in (main.low, main.high))
    if number(low) != number(high):
        spread = "95% interval" if settings.by_chance else "under a tiny jitter of the actions,"
        sentence += f" ({spread} {words.interval(low, high)})"
    if settings.by_chance:
        return f"{sentence}. Its {main.rollouts:,} rollouts could have missed {words.rare_outcome(main.rollouts)}."
    return f"{sentence}."


def _signals(main: Contrast) -> list[str]:
    total = main.total or 0
    changes = words.directions({name: -own if total < 0 else own for name, own in (main.signals or {}).items()})
    return [f"Among the side signals, with {leader(total)}, on average {changes}."] if changes else []


def logged_step(subject: Subject, log: LogSummary, step: int, action: np.ndarray, measured: bool) -> list[str]:
    [entry] = log.episodes
    sentences = [log_findings.replay(entry)]
    if entry.departs_at is not None and step < entry.departs_at:
        sentences[0] += f" Step {step} comes before that, but what follows it here is simulated."
    whose = (
        ""
        if entry.overrides is None
        else ", which is not the agent's"
        if step in entry.overrides
        else ", the agent's own"
    )
    sentences.append(f"The logged action at step {step} is {words.action(subject, action)}{whose}.")
    sentences += log_findings.overrides(log, [entry.episode]) if entry.overrides else []
    return sentences + ["The answer is unchecked: it is the critic's estimate, and nothing was measured."] * (
        not measured
    )


def action_names(subject: Subject, contrast: Contrast, prospects: list[Prospect] | None) -> list[str]:
    moves = [prospect.move for prospect in prospects] if prospects else [None, None]
    texts = words.two_actions(subject, contrast.action, contrast.instead_of)
    return [move or text for move, text in zip(moves, texts, strict=True)]


def sentence(subject: Subject, contrast: Contrast, settings: WhySettings, prospects: list[Prospect] | None) -> str:
    comparison = _comparison(subject, contrast, settings, *action_names(subject, contrast, prospects))
    if not prospects or prospects[0].won is None or contrast.status == "unsupported":
        return comparison
    own, other = (_fate(prospect) for prospect in prospects)
    return f"{comparison} In the simulator the alternative {other}; the agent's choice {own}."


def _fate(prospect: Prospect) -> str:
    shares = {"wins": prospect.won or 0, "loses": prospect.lost or 0}
    shares["draws"] = round(1 - sum(shares.values()), 9)
    seen = {verb: share for verb, share in shares.items() if share}
    if len(seen) == 1:
        return f"{next(iter(seen))} every time"
    return f"{words.listed([f'{verb} {words.percent(share)}' for verb, share in seen.items()])} of the time"


def _comparison(subject: Subject, contrast: Contrast, settings: WhySettings, own: str, other: str) -> str:
    where = "In the given state" if settings.step is None else f"At step {settings.step}"
    where += f" of {settings.along}'s episode" if settings.along else ""
    where += hindsight(subject) if contrast.difference else ""
    if contrast.disturbance is not None:
        strength = "with probability" if settings.probabilistic else "with a weight of"
        where += f", under the disturbance {vector(contrast.disturbance)} {strength} {words.percent(settings.alpha)}"
    if settings.other_agent:
        agent = settings.other_agent
        other = alternative = (
            f"{agent}, in control for {settings.span} steps," if settings.span > 1 else f"{agent}'s {other}"
        )
    else:
        other += f" (kept up for {settings.span} steps)" if settings.span > 1 else ""
        alternative = f"the best alternative, {other}," if settings.best else f"the alternative {other}"
        other = alternative if settings.best else other
    other = other.removesuffix(",") if contrast.status != "explained" else other
    difference = contrast.difference or contrast.critic or {}
    if contrast.status == "unsupported":
        unfamiliar = "the state is unlike those that the critic has learned from, or its members disagree"
        cause = UNRESTORED_MEMORY if subject.unrestored_memory else unfamiliar
        return f"{where}, it is unknown why the agent chose {own} over {other}: {cause}."
    if contrast.status == "tie":
        if settings.span == 1 and np.array_equal(contrast.action, contrast.instead_of):
            chooser = f"{settings.other_agent} chooses" if settings.other_agent else "the alternative is"
            return f"{where}, {chooser} the agent's own action, {own}."
        unclear = contrast.low is not None and contrast.high is not None and contrast.low < 0 < contrast.high
        how = "neither is clearly better" if unclear else "the difference is negligible beside the return"
        return f"{where}, it is a tie between the agent's {own} and {other}: {how}."
    if contrast.status == "alternative-better":
        gains = {name: -value for name, value in difference.items() if value < 0}
        named = sorted(gains, key=lambda name: -gains[name])[:_NAMED_GAINS]
        return f"{where}, {alternative} is better than the agent's {own}: it gains {words.parts(gains, named)}."
    costs = f", giving up {words.parts(difference, contrast.costs)}" if contrast.costs else ""
    return f"{where}, the agent's {own} beats {other} because of {words.parts(difference, contrast.reasons)}{costs}."


def verdict(reading: Reading) -> str:
    return {
        "explained": f"better because of {words.listed(reading.reasons)}",
        "tie": "a tie",
        "alternative-better": "the alternative is better",
        "unsupported": "no answer",
    }[reading.status]


def remainder_warning(contrast: Contrast) -> list[str]:
    if "remainder" not in (contrast.difference or {}):
        return []
    return ["The named components do not add up to the reward. What they leave is shown as 'remainder'."]
