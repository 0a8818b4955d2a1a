"""The page of `explain`."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from whyrl._core.diagnosis_records import Playback
from whyrl._core.log_records import LogEntry, LogSummary
from whyrl._core.records import (
    ExplainedEpisode,
    ExplainSettings,
    FailureSummary,
    FeatureAttribution,
    Future,
    Moment,
    Subject,
    Training,
    Verdict,
)
from whyrl._core.report import attribution_plots, explain_findings, links, mask_plots, player, words
from whyrl._core.report.log_findings import entry_of, overridden_spans
from whyrl._core.report.pages import render
from whyrl._core.report.player import Player

_DETAILED_EPISODES = 12
_STRIP_FRAMES = 8
_OBSERVED_ENTRIES = 12
_MOST_STRETCHES = 500
_MOST_TURNS = 2000
_IMPORTANCE = "importance"
_EXPECTED = "expected return"


def page(
    findings: list[str],
    warnings: list[str],
    subject: Subject,
    settings: ExplainSettings,
    verdict: Verdict,
    episodes: list[ExplainedEpisode],
    training: Training,
    anatomy: FeatureAttribution | None,
    steps_used: int,
    failure: FailureSummary | None,
    log: LogSummary | None,
) -> str:
    places = links.places(findings)
    named = {place.episode for place in places if place.step is not None}
    detailed = [own for i, own in enumerate(episodes) if i < _DETAILED_EPISODES or words.episode(own) in named]
    drivers = [driver.name for driver in attribution_plots.shown_drivers(anatomy)]
    views = [
        _view(
            own, subject, settings, entry_of(log, own.log_episode), drivers, links.steps_of(places, words.episode(own))
        )
        for own in detailed
    ]
    return render(
        "explain.html",
        findings=findings,
        warnings=warnings,
        subject=subject,
        settings=settings,
        verdict=verdict,
        episodes=episodes,
        views=views,
        reach={words.episode(view["episode"]): view["player"].reach for view in views},
        anatomy=anatomy,
        anatomy_plots=attribution_plots.plots(anatomy, settings),
        training=training,
        training_plots=mask_plots.plots(training),
        steps_used=steps_used,
        failure=failure,
        log=log,
        explainers=[settings.method],
        sentences=explain_findings,
    )


def _view(
    episode: ExplainedEpisode,
    subject: Subject,
    settings: ExplainSettings,
    entry: LogEntry | None,
    drivers: list[str],
    named_steps: list[int],
) -> dict[str, Any]:
    ending = words.ending(subject, episode.return_, episode.terminated)
    if entry and not episode.terminated:  # A log may stop anywhere.
        ending = "the log stops"
    futures = [
        _futures(episode, own, own.future, subject, settings, ending) if own.future else None for own in episode.moments
    ]
    return {
        "episode": episode,
        "ending": ending,
        "entry": entry,
        "player": _timeline(episode, subject, settings, entry, ending, drivers, named_steps),
        "turns": _turns(episode),
        "strip": _strip(episode),
        "futures": futures,
        "gaps": [own and _gap(own, moment) for own, moment in zip(futures, episode.moments, strict=True)],
        "falls_off_line": _falls_off_line(episode),
    }


def _timeline(
    episode: ExplainedEpisode,
    subject: Subject,
    settings: ExplainSettings,
    entry: LogEntry | None,
    ending: str,
    drivers: list[str],
    named_steps: list[int],
) -> Player:
    series = {_IMPORTANCE: episode.importance}
    marked = [*named_steps, *_peaks(episode.importance), *(moment.step for moment in episode.moments)]
    notes = {}
    fall = episode.outlook.collapse if episode.outlook else None
    if outlook := episode.outlook:
        series[_EXPECTED] = np.full(episode.length + 1, np.nan)
        series[_EXPECTED][outlook.steps] = outlook.values
        marked += outlook.steps.tolist()
    if fall:
        notes = dict.fromkeys((fall.step, fall.until), f"Here {explain_findings.collapse(episode)}")
    for rank, moment in enumerate(episode.moments, 1):
        notes[moment.step] = f"Moment {rank}: {explain_findings.effect(settings, moment)} {notes.get(moment.step, '')}"

    seen = episode.observations
    entries = structured_to_unstructured(seen) if seen.dtype.names else seen.reshape(len(seen), -1)
    columns = [i for i, name in enumerate(subject.observation_names) if i < _OBSERVED_ENTRIES or name in drivers]
    observed = replace(subject, observation_names=[subject.observation_names[i] for i in columns])
    playback = Playback(entries[:, columns], episode.actions, episode.rewards, {}, episode.frames)
    run = player.whole_run("plain", "", observed, playback, ending, marked, series)

    importance = {
        "series": _IMPORTANCE,
        "bars": True,
        "floor": 0 if settings.in_reward_units else float(episode.importance.min()),
        "marks": [_mark(episode, moment, settings) for moment in episode.moments],
    }
    lower = player.choice([run], _EXPECTED if outlook else "reward")
    lower |= {"low": True, "fall": fall and vars(fall) | {"series": _EXPECTED}}
    bands = player.logged_bands(overridden_spans(entry))
    opening = episode.moments[0].step
    return Player([run], [importance, lower], opening, bands, list(run["series"]), notes, _after_moves(episode, ending))


def _falls_off_line(episode: ExplainedEpisode) -> bool:
    """A collapse by bad luck ends at a figure that also counts the rewards collected on the way."""
    if not (episode.outlook and (fall := episode.outlook.collapse)):
        return False
    return fall.after not in episode.outlook.values[episode.outlook.steps == fall.until]


def _peaks(importance: np.ndarray) -> list[int]:
    """The extremes of short stretches, so that thinning a long episode loses no peak."""
    stretches = np.array_split(np.arange(len(importance)), min(len(importance), _MOST_STRETCHES))
    return [int(steps[pick(importance[steps])]) for steps in stretches for pick in (np.argmin, np.argmax)]


def _mark(episode: ExplainedEpisode, moment: Moment, settings: ExplainSettings) -> dict[str, Any]:
    mark = {"step": moment.step, "kind": moment.kind, "value": float(episode.importance[moment.step])}
    if settings.in_reward_units and moment.effect is not None:
        return mark | {"value": moment.effect, "interval": [moment.low, moment.high]}
    return mark


def _strip(episode: ExplainedEpisode) -> list[tuple[int, int | None]]:
    """Steps, each with its moment's rank. A moment takes the place of the nearest, but never of the last."""
    if not episode.frames:
        return []
    filmed = episode.frames.steps
    even = np.linspace(0, episode.length, _STRIP_FRAMES)
    strip = set(filmed[np.abs(filmed[:, None] - even).argmin(axis=0)].tolist())
    ranks = {moment.step: rank for rank, moment in enumerate(episode.moments, 1)}
    for step in ranks.keys() - strip:
        if others := sorted(strip - ranks.keys() - {max(strip)}):
            strip.remove(others[np.abs(np.subtract(others, step)).argmin()])
        strip.add(step)
    return [(step, ranks.get(step)) for step in sorted(strip)]


def _turns(episode: ExplainedEpisode) -> list[dict[str, Any]]:
    """Each move, with the step that it belongs to. The agent's are shaded by their importance."""
    rises = episode.importance - min(0, episode.importance.min())
    turns = []
    step = -1
    for turn in episode.frames.turns[:_MOST_TURNS] if episode.frames else ():
        step += turn.own
        shade = rises[step] / (rises.max() or 1) if turn.own else None
        turns.append({"move": turn.move, "step": max(step, 0), "shade": shade})
    return turns


def _after_moves(episode: ExplainedEpisode, ending: str) -> list[str]:
    steps: list[list[str]] = []
    for turn in episode.frames.turns if episode.frames else ():
        if turn.own:
            steps.append([])
        if steps:
            steps[-1].append(turn.move)
    captions = [f"After its {own}" + f", and then {', '.join(others)}" * bool(others) for own, *others in steps]
    return [*captions[:-1], f"{captions[-1]}: {ending}"] if captions else []


def _futures(
    episode: ExplainedEpisode, moment: Moment, future: Future, subject: Subject, settings: ExplainSettings, ending: str
) -> Player:
    start = moment.step
    total = f"reward collected from step {start} on"
    return_ = float(episode.rewards[:start].sum() + future.rewards.sum())
    happened = player.run(
        "good",
        "What happened",
        episode.rewards[start : start + settings.horizon],
        ending if start + settings.horizon >= episode.length else None,
        None,
        first=start,
        total=total,
        actions=player.own_moves(episode.frames)[start:] if future.frames else (),
    )
    instead = player.run(
        "bad",
        f"After {words.perturbed_actions(settings, moment.span)}",
        future.rewards,
        words.ending(subject, return_, True) if future.terminated else None,
        future.frames if episode.frames else None,
        first=start,
        total=total,
        actions=player.own_moves(future.frames)[start:],
    )
    if instead["frames"]:
        happened["frames"] = None
        happened["takes_turns"] = instead["takes_turns"]
    band = player.Band(first=start, last=start + moment.span - 1, kind="bad")
    return Player([happened, instead], [{"series": total}], _most_telling_step(episode, moment, future), [band])


def _gap(futures: Player, moment: Moment) -> str:
    """The episode is one draw, and may have gone worse or better than the agent usually does from there."""
    happened, instead = player.ends(futures)
    is_contrary = moment.kind != "unclear" and (happened - instead) * (moment.effect or 0) < 0
    return player.gap(futures) + " It points the other way than the mean effect." * is_contrary


def _most_telling_step(episode: ExplainedEpisode, moment: Moment, future: Future) -> int:
    """Where a moment's two futures differ most: the end if one of them ends, or else the widest gap in reward."""
    end = moment.step + len(future.rewards)
    if not future.frames or future.terminated or end > episode.length:
        return end
    steps = future.frames.steps
    gaps = np.abs(future.rewards - episode.rewards[moment.step : end])[np.maximum(steps - moment.step - 1, 0)]
    return int(steps[::-1][gaps[::-1].argmax()])
