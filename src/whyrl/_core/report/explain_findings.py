"""What `explain` found, in plain sentences."""

import numpy as np

from whyrl._core.log_records import LogSummary
from whyrl._core.records import (
    MAX_EPISODES,
    EffectSettings,
    ExplainedEpisode,
    ExplainSettings,
    FailureSummary,
    Moment,
    Subject,
    Training,
    Verdict,
)
from whyrl._core.report import commands, log_findings, words
from whyrl._core.report.caveats import UNRESTORED_MEMORY, caveats, hindsight
from whyrl._core.report.words import number, percent

_NAMED_COLLAPSES = 2
_NAMED_FAILURES = 5
_NAMED_PARTS = 4
_NOTABLE_PART = 0.05


def findings(
    subject: Subject,
    settings: ExplainSettings,
    verdict: Verdict,
    episodes: list[ExplainedEpisode],
    returns: list[float],
    training: Training,
    failure: FailureSummary,
    failed: list[int],
    time_needed: str | None,
    log: LogSummary | None = None,
    by_seeds: bool = False,
) -> list[str]:
    """`failed` holds seeds, or positions in the `log`. `by_seeds` says that the user named the episodes' seeds."""
    if log:
        return _of_log(subject, settings, verdict, episodes, failure, failed, time_needed, log)
    opening = f"The agent scores {number(np.mean(returns))} on average over {words.count(len(returns), 'episode')}."
    if settings.worst:
        worst = np.mean([episode.return_ for episode in episodes])
        opening += f" Explained here: the worst {len(episodes)}, which score {number(worst)} on average."
    moments = _moments(subject, settings, episodes)
    sentences = [opening, *(reversed(moments) if settings.worst else moments)]
    sentences += [f"In episode {e.seed}, {text}" for e in episodes if (text := collapse(e))][:_NAMED_COLLAPSES]
    sentences += _failures(subject, failure, failed)
    if "blinded" in training.figures:
        sentences.append(_mask(training.figures))
    sentences.append(_verdict(subject, verdict, settings, time_needed, by_seeds=by_seeds))
    return sentences + (caveats(subject) if verdict.status != "unchecked" else [])


def _of_log(
    subject: Subject,
    settings: ExplainSettings,
    verdict: Verdict,
    episodes: list[ExplainedEpisode],
    failure: FailureSummary,
    failed: list[int],
    time_needed: str | None,
    log: LogSummary,
) -> list[str]:
    about = list(map(words.episode, episodes))
    entries = [entry for entry in log.episodes if entry.episode in about]
    is_replayed = entries[0]._is_replayed
    sentences = log_findings.opening(log, about)
    left_out = [own.episode for own in log.episodes if own.replay in ("departed", "none") and is_replayed]
    if left_out:
        sentences.append(
            f"Left out here: {words.count(len(left_out), 'episode')} that cannot be checked. "
            f"For an unchecked answer, give --log-episodes {','.join(map(str, left_out[:_NAMED_FAILURES]))}."
        )
    sentences += [
        f"The log of episode {own.episode} stops after {words.count(own.length, 'step')}, before the episode's end."
        for own in entries
        if own.complete is False
    ][:_NAMED_COLLAPSES]
    sentences += log_findings.overrides(log, about) + _moments(subject, settings, episodes, log)
    sentences += [f"In episode {e.log_episode}, {text}" for e in episodes if (text := collapse(e))][:_NAMED_COLLAPSES]
    if not is_replayed:
        return [
            *sentences,
            f"Verdict: unchecked. The importance from {settings.method} rests on the log alone, and nothing was tested "
            "against a simulator.",
        ]
    sentences += _failures(subject, failure, failed, log)
    sentences.append(_verdict(subject, verdict, settings, time_needed, log.total))
    return sentences + (caveats(subject) if verdict.status != "unchecked" else [])


def _failures(subject: Subject, failure: FailureSummary, failed: list[int], log: LogSummary | None = None) -> list[str]:
    if not failed:
        return []
    command = commands.for_episodes("diagnose", subject, failed[:_NAMED_FAILURES], failure, log)
    return [f"{words.count(len(failed), 'episode')} failed. For the cause and a rescue{commands.RUN}{command}"]


def shortfall(played: int, asked: int, unmeasured: list[int]) -> str | None:
    """What a run that was stopped early has left out."""
    gaps = [f"only {played:,} of the {asked:,} episodes were played"] if played < asked else []
    if unmeasured:
        which = f"episode {unmeasured[0]}" if len(unmeasured) == 1 else words.count(len(unmeasured), "episode")
        gaps.append(f"no step of {which} was measured, so the importance there is the network's prediction")
    return f"This result is partial: {', and '.join(gaps)}. Give it more --time or --budget." if gaps else None


def _moments(
    subject: Subject, settings: ExplainSettings, episodes: list[ExplainedEpisode], log: LogSummary | None = None
) -> list[str]:
    """The moment that mattered most, and then the clearest mistake."""
    measured = [moment for episode in episodes for moment in episode.moments if moment.effect is not None]
    if not measured:
        top = max(episodes, key=lambda episode: episode.importance.max())
        place = f"step {top.importance.argmax()} of episode {words.episode(top)}"
        return [f"Importance is highest at {place}. Its effect was not measured."]
    is_cut = settings.horizon < max(episode.length for episode in episodes)
    within = f" within {words.count(settings.horizon, 'step')}" if is_cut else ""
    if all(moment.kind == "unclear" for moment in measured):
        return [_absence(settings, measured, "either", within)]
    sentences = []
    for kind, opening in (("helpful", "The moment that mattered most"), ("harmful", "The agent's clearest mistake")):
        found = [(episode, moment) for episode in episodes for moment in episode.moments if moment.kind == kind]
        if found:
            episode, moment = max(found, key=lambda pair: abs(pair[1].effect or 0))
            sentences.append(
                f"{opening}{hindsight(subject, ', with hindsight,')} is at {words.steps(moment.step, moment.span)} of "
                f"episode {words.episode(episode)}{move_played(subject, episode, moment, log)}: "
                f"{effect(settings, moment)} {stakes(moment)}".rstrip()
            )
        else:
            sentences.append(_absence(settings, measured, kind, within))
    return sentences


def _absence(settings: EffectSettings, measured: list[Moment], kind: str, within: str) -> str:
    """It covers only the measured moments, and only what their rollouts could show."""
    most_harm = max(moment.high or 0 for moment in measured)
    most_help = max(-(moment.low or 0) for moment in measured)
    actions = words.perturbed_actions(settings)
    claim, room = {
        "helpful": (f"be one where {actions} hurt the agent", most_harm),
        "harmful": (f"be a mistake, where {actions} would have done better", most_help),
        "either": ("matter", max(most_harm, most_help)),
    }[kind]
    which = f"No single one of the {len(measured):,} moments measured was"
    missed = [f"an effect of up to {number(room)}"] if room > 0 else []
    missed += [words.rare_outcome(min(moment.rollouts for moment in measured)), "a moment at another step"]
    return (
        f"{which if len(measured) > 1 else 'The one moment measured was not'} shown to {claim}{within}. "
        f"This could have missed {words.listed(missed, 'or')}."
    )


def move_played(subject: Subject, episode: ExplainedEpisode, moment: Moment, log: LogSummary | None = None) -> str:
    """An effect compares perturbed actions with the agent's, which a log may not hold."""
    if entry := log_findings.entry_of(log, episode.log_episode):
        if entry.overrides is None:
            return ""
        if any(0 <= step - moment.step < moment.span for step in entry.overrides):
            return ", where the log overrides the agent" + (
                "" if moment.effect is None else " (measured against the agent's own actions)"
            )
    moves = [turn.move for turn in episode.frames.turns if turn.own] if episode.frames else []
    if moment.step < len(moves):
        return f", where it played {moves[moment.step]}"
    is_named = subject.action_names and moment.span == 1
    return f", where it played {words.action(subject, episode.actions[moment.step])}" if is_named else ""


def effect(settings: EffectSettings, moment: Moment) -> str:
    if moment.effect is None or moment.low is None or moment.high is None:
        return "its effect was not measured."
    actions = f"{words.perturbed_actions(settings, moment.span)} there"
    ending = "s" if moment.span == 1 else ""
    if moment.kind == "harmful":
        return f"{actions} raise{ending} the return by {words.estimate(-moment.effect, -moment.high, -moment.low)}."
    if moment.kind == "helpful":
        return f"{actions} lower{ending} the return by {words.estimate(moment.effect, moment.low, moment.high)}."
    by_luck = "" if moment.low <= 0 <= moment.high else ", which among so many moments can be luck"
    drop = words.interval(moment.low, moment.high)
    return f"{actions} make{ending} no clear difference (95% interval of the drop in return: {drop}{by_luck})."


def stakes(moment: Moment) -> str:
    """What the perturbed actions do to the components that make up most of a clear effect."""
    if moment.kind not in ("helpful", "harmful"):
        return ""
    parts = moment.parts or {}
    sentences = []
    if len(parts) > 1:
        largest = sorted(parts, key=lambda name: -abs(parts[name]))[:_NAMED_PARTS]
        named = [name for name in largest if abs(parts[name]) >= _NOTABLE_PART * abs(parts[largest[0]])]
        moves = [
            f"the {name} component {'falls' if parts[name] > 0 else 'rises'} by {number(abs(parts[name]))}"
            for name in named
        ]
        sentences.append(f"Of the reward, {words.listed(moves)}.")
    if signals := words.directions({name: -effect for name, effect in (moment.signals or {}).items()}):
        sentences.append(f"Among the side signals, on average {signals}.")
    return " ".join(sentences)


def collapse(episode: ExplainedEpisode) -> str | None:
    if not (episode.outlook and (fall := episode.outlook.collapse)):
        return None
    return (
        f"the agent's expected return collapsed from {number(fall.before)} to {number(fall.after)} "
        f"between steps {fall.step} and {fall.until}."
    )


def _mask(figures: dict[str, float]) -> str:
    errors = [
        f"{label} by {percent(figures[name])} "
        f"(95% interval {percent(figures[f'{name}_low'])} to {percent(figures[f'{name}_high'])})"
        for name, label in (
            ("return_error", "the discounted return"),
            ("undiscounted_error", "the undiscounted return"),
        )
        if name in figures
    ]
    if "win_rate_change" in figures:
        points = (100 * figures[f"win_rate_change{end}"] for end in ("", "_low", "_high"))
        errors.insert(0, f"the win rate, in points, by {words.estimate(*points)}")
    elif not errors and "return_change" in figures:  # The mean return could be 0, so a share of it says nothing.
        errors = [f"the return by {words.estimate(*(figures[f'return_change{end}'] for end in ('', '_low', '_high')))}"]
    undefined = ". The agent's mean return there could be 0, so the change cannot be given as a share of it"
    moves = f", which moves {words.listed(errors)}" if errors else undefined
    tested = words.count(int(figures["test_episodes"]), "new episode")
    return f"On {tested} the mask blinds {percent(figures['blinded'])} of steps{moves}."


def _verdict(
    subject: Subject,
    verdict: Verdict,
    settings: ExplainSettings,
    time_needed: str | None,
    logged: int | None = None,
    by_seeds: bool = False,
) -> str:
    if verdict.status == "unchecked" and subject.unrestored_memory:
        return f"Verdict: unchecked. Nothing here can be relied on, since {UNRESTORED_MEMORY}."
    if verdict.status == "unchecked":
        return "Verdict: unchecked. The simulator cannot be restored, so nothing here was tested against it."
    more = f"--episodes {verdict.suggested_episodes}"
    if settings.worst and verdict.suggested_episodes:
        played = min(verdict.suggested_episodes * settings.episodes // settings.worst, MAX_EPISODES)
        more = f"--worst {verdict.suggested_episodes} --episodes {played}"
    if logged:
        more = f"--episodes {min(logged, verdict.suggested_episodes or 1)}" * (logged > settings.episodes)
    flags = f"{more} --budget {verdict.suggested_budget}".strip()
    retry = f"Try {flags}{' without --seeds' * by_seeds}, or --time {time_needed} in place of that budget."
    if verdict.gain is None:
        return f"Verdict: inconclusive. The run was too short to test the moments. {retry}"
    figure = words.estimate(verdict.gain, verdict.low, verdict.high)
    margin = f"The chosen moments' effect on the return, less that of random steps, is {figure}."
    return {
        "better": f"Verdict: better than chance{hindsight(subject)}. "
        f"On fresh rollouts, the chosen moments' effect on the return exceeds that of random steps by {figure}.",
        "not-better": f"Verdict: not better than chance, so do not rely on this ranking. {margin}",
        "inconclusive": f"Verdict: inconclusive. {margin} Each moment's own effect stands, but other steps may matter "
        f"as much. {retry}",
    }[verdict.status]
