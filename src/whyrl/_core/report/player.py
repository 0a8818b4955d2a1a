"""What a page's script needs to play one run, or two side by side, over charts of their numbers."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict

import numpy as np

from whyrl._core.diagnosis_records import Playback
from whyrl._core.records import Frames, Subject
from whyrl._core.report import words
from whyrl._core.report.pages import data_url

RETURN = "return so far"
_MOST_STEPS = 1000
_MOST_NUMBERS = 15_000  # Of one run. With many series, fewer steps are kept.
_ACTION_ENTRIES = 8
_READOUT_ENTRIES = 12

Tone = Literal["good", "bad", "plain"]


class Run(TypedDict):
    """Each series has a value or None for each of `steps`. A frame or a sum stands before its step's action."""

    tone: Tone
    title: str
    ending: str | None  # None if it goes on beyond its last step.
    steps: list[int]
    series: dict[str, list[float | None]]
    actions: list[str]  # By name. Other actions are among the series.
    frames: list[tuple[int, str]] | None  # None stands for those of the episode's own player.
    takes_turns: bool


class Band(TypedDict):
    first: int
    last: int
    kind: Literal["good", "bad", "logged"]


@dataclass(frozen=True)
class Player:
    runs: list[Run]
    charts: list[dict[str, Any]]  # Each has its `series`. With `choices`, the reader can pick another.
    step: int  # At which it opens.
    bands: list[Band] = field(default_factory=list)
    readout: list[str] = field(default_factory=list)  # The series whose values stand below it.
    notes: dict[int, str] = field(default_factory=dict)  # Shown at their steps.
    after_moves: list[str] = field(default_factory=list)  # In a game, the caption of the position after each step.

    @property
    def reach(self) -> range:
        return range(self.runs[0]["steps"][0], max(own["steps"][-1] for own in self.runs) + 1)


def run(
    tone: Tone,
    title: str,
    rewards: np.ndarray,
    ending: str | None,
    frames: Frames | None,
    *,
    first: int = 0,
    total: str = RETURN,
    series: Mapping[str, np.ndarray] | None = None,
    actions: Sequence[str] = (),
    marked: Iterable[int] = (),
) -> Run:
    """`total` names the running sum of the rewards, which begin at step `first`.

    A long run is thinned, but keeps the `marked` steps that it reaches.
    """
    length = len(rewards)
    own = {total: np.cumsum([0, *rewards])}
    own |= {name: values for name, values in (series or {}).items() if name != total}
    stride = max(1, math.ceil(length / min(_MOST_STEPS, max(2, _MOST_NUMBERS // len(own)))))
    reached = (step - first for step in marked if 0 <= step - first < length)
    kept = np.array(sorted({*range(0, length, stride), max(0, length - 1), length, *reached}))
    return {
        "tone": tone,
        "title": title,
        "ending": ending,
        "steps": (first + kept).tolist(),
        "series": {
            name: _short(np.append(values, np.nan)[np.minimum(kept, len(values))]) for name, values in own.items()
        },
        "actions": [actions[step] for step in kept if step < len(actions)],
        "frames": [(step, data_url(image, "webp")) for step, image in frames.images().items()] if frames else [],
        "takes_turns": bool(frames and frames.turns),
    }


def whole_run(
    tone: Tone,
    title: str,
    subject: Subject,
    playback: Playback,
    ending: str,
    marked: Iterable[int],
    series: Mapping[str, np.ndarray] | None = None,
) -> Run:
    """A whole episode, with its actions and observations after the given `series`."""
    actions = playback.actions.reshape(len(playback.actions), -1)
    named = own_moves(playback.frames)
    own = {**(series or {}), "reward": playback.rewards}
    own |= {f"reward: {name}": values for name, values in playback.parts.items()}
    if not named and subject.action_names:
        named = [subject.action_names.get(action, str(action)) for action in actions[:, 0].tolist()]
    if not named:
        entries = subject.action_entries or range(actions.shape[1])
        labels = [f"action: {name}" for name in entries] if subject.action_entries or len(entries) > 1 else ["action"]
        own |= dict(zip(labels[:_ACTION_ENTRIES], actions.T, strict=False))
    seen = zip(subject.observation_names, playback.observations.T, strict=False)  # A log may hold none.
    own |= {name: values for name, values in seen if name not in own}
    return run(tone, title, playback.rewards, ending, playback.frames, series=own, actions=named, marked=marked)


def own_moves(frames: Frames | None) -> list[str]:
    return [turn.move for turn in frames.turns if turn.own] if frames else []


def outcome(subject: Subject, playback: Playback, otherwise: str) -> str:
    return words.outcome(subject, float(playback.rewards.sum())) or otherwise


def choice(runs: Sequence[Run], opening: str) -> dict[str, Any]:
    """A chart of any one of the runs' series."""
    names = list(dict.fromkeys(name for own in runs for name in own["series"]))
    return {"series": opening if opening in names else RETURN, "choices": names}


def readout(own: Run, subject: Subject, named: Iterable[str]) -> list[str]:
    """All series, but of a long observation only the first entries and those that the page has `named`."""
    hidden = set(subject.observation_names[_READOUT_ENTRIES:]) - set(named)
    return [name for name in own["series"] if name not in hidden]


def logged_bands(spans: Iterable[tuple[int, int]]) -> list[Band]:
    return [{"first": first, "last": last, "kind": "logged"} for first, last in spans]


def ends(futures: Player) -> tuple[float, float]:
    """Of the lines of two futures."""
    one, other = (own["series"][futures.charts[0]["series"]][-1] or 0 for own in futures.runs)
    return one, other


def gap(futures: Player) -> str:
    """Their caption, which is made from the very numbers that are drawn."""
    one, other = ends(futures)
    if words.number(one - other) == "0":
        return f"Both lines end at {words.number(one)}."
    difference = words.number(abs(one - other))
    return f"The lines end at {words.number(one)} and {words.number(other)}, a gap of {difference}."


def _short(values: np.ndarray) -> list[float | None]:
    return [float(f"{value:.6g}") if math.isfinite(value) else None for value in values.tolist()]
