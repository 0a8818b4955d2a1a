"""The page of `explain`."""

from typing import Any

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from whyrl._core.log_records import LogEntry, LogSummary
from whyrl._core.records import (
    ExplainedEpisode,
    ExplainSettings,
    FeatureAttribution,
    Moment,
    Subject,
    Training,
    Verdict,
)
from whyrl._core.report import attribution_plots, explain_findings, explain_plots
from whyrl._core.report.log_findings import entry_of, overridden_spans
from whyrl._core.report.pages import frame_urls, render, short_numbers

_DETAILED_EPISODES = 12
_STRIP_FRAMES = 8
_READOUT_ENTRIES = 12
_READOUT_STEPS = 2000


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
    log: LogSummary | None = None,
) -> str:
    detailed = episodes[:_DETAILED_EPISODES]
    # The page opens on the episode with the largest measured effect.
    opening = int(np.argmax([max(abs(moment.effect or 0) for moment in episode.moments) for episode in detailed]))
    return render(
        "explain.html",
        findings=findings,
        warnings=warnings,
        subject=subject,
        settings=settings,
        verdict=verdict,
        episodes=episodes,
        views=[_view(episode, settings, entry_of(log, episode.log_episode)) for episode in detailed],
        opening=opening,
        data={
            "names": subject.observation_names[:_READOUT_ENTRIES],
            "action_names": subject.action_names,
            "episodes": [_data(e, subject, entry_of(log, e.log_episode)) for e in detailed],
        },
        anatomy=anatomy,
        attribution_plots=attribution_plots,
        training=training,
        training_plot=explain_plots.mask_training(training) if "blinded" in training.curves else None,
        steps_used=steps_used,
        log=log,
        plots=explain_plots,
        sentences=explain_findings,
    )


def _view(episode: ExplainedEpisode, settings: ExplainSettings, entry: LogEntry | None) -> dict[str, Any]:
    filmed = episode.frames.steps if episode.frames else np.zeros(0, int)
    # The strip is evenly spaced, except that each moment takes the place of the frame nearest to it.
    strip = (
        filmed[np.abs(filmed[:, None] - np.linspace(0, episode.length, _STRIP_FRAMES)).argmin(axis=0)].tolist()
        if len(filmed)
        else []
    )
    moments = {moment.step: rank for rank, moment in enumerate(episode.moments, 1)}
    for step in moments if strip else ():
        others = [shown for shown in strip if shown not in moments]
        if others and step not in strip:
            strip[strip.index(min(others, key=lambda shown, step=step: abs(shown - step)))] = step  # type: ignore[misc]
    return {
        "episode": episode,
        "timeline": explain_plots.timeline(episode, settings, overridden_spans(entry)),
        "entry": entry,
        "turns": _turns(episode),
        "strip": [(step, moments.get(step)) for step in sorted(set(strip))],
        "futures": [m.future and explain_plots.futures(episode, m, m.future, settings) for m in episode.moments],
        "openings": [_most_telling_frame(episode, moment) for moment in episode.moments],
    }


def _turns(episode: ExplainedEpisode) -> list[dict[str, Any]]:
    """Each move, with the step whose frame shows it. The agent's are shaded by their importance."""
    rises = episode.importance - min(0, episode.importance.min())
    turns = []
    step = 0
    for turn in episode.frames.turns[:_READOUT_STEPS] if episode.frames else ():
        shade = rises[step] / (rises.max() or 1) if turn.own else None
        turns.append({"move": turn.move, "step": step, "shade": shade})
        step += turn.own
    return turns


def _most_telling_frame(episode: ExplainedEpisode, moment: Moment) -> int:
    """Where a moment's two futures differ most: the end if one of them ends, or else the widest gap in reward."""
    if not (moment.future and moment.future.frames):
        return 0
    offsets = moment.future.frames.steps - moment.step
    rewards = moment.future.rewards
    if moment.future.terminated or moment.step + len(rewards) > episode.length:
        return len(offsets) - 1
    gaps = np.abs(rewards - episode.rewards[moment.step : moment.step + len(rewards)])[np.maximum(offsets - 1, 0)]
    return len(offsets) - 1 - int(gaps[::-1].argmax())


def _data(episode: ExplainedEpisode, subject: Subject, entry: LogEntry | None) -> dict[str, Any]:
    """What the page's script needs. Of a long episode it gets every few steps, and the moments."""
    steps = sorted(
        {*range(0, episode.length, -(-episode.length // _READOUT_STEPS)), *(m.step for m in episode.moments)}
    )
    seen = episode.observations[steps]
    entries = structured_to_unstructured(seen) if seen.dtype.names else seen.reshape(len(steps), -1)
    return {
        "length": episode.length,
        "steps": steps,
        "overrides": overridden_spans(entry),
        "importance": short_numbers(episode.importance[steps]),
        "rewards": short_numbers(episode.rewards[steps]),
        "actions": short_numbers(episode.actions[steps].reshape(len(steps), -1)[:, :_READOUT_ENTRIES]),
        "observations": short_numbers(entries[:, : min(_READOUT_ENTRIES, len(subject.observation_names))]),
        "frames": frame_urls(episode.frames),
        "futures": [frame_urls(moment.future.frames if moment.future else None) for moment in episode.moments],
    }
