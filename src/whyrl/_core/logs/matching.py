"""Holds a replay against what a log recorded, allowing for the ways in which logs are saved."""

import io
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from PIL import Image

from whyrl._core.logs.log import LoggedEpisode
from whyrl._core.report.words import number
from whyrl._core.rollout.recording import Trajectory
from whyrl._core.rollout.task import Task

_RELATIVE = 1e-4  # Of a value and of its entry's spread: well above float32's rounding.
_ABSOLUTE = 1e-6
_MOST_DECIMALS = 6
_FEW_VALUES = 10  # So few may be round by nature, as rewards of 0.1 and 1 are.
_JPEG_LEVELS = 8  # Between two decoders of one picture.
_SMALLEST_JPEG = 32
_REWARD_CLIP = 10  # VecNormalize's default.


class Departure(NamedTuple):
    step: int
    evidence: str


def rounding(values: np.ndarray) -> float:
    """The most that saving them can have changed them, to judge by their digits."""
    if values.dtype.kind != "f":
        return 0.0
    if values.dtype == np.float16:
        return float(np.spacing(np.abs(values).max()))
    sample = values.ravel()[:: 1 + values.size // 100_000].astype(float)
    if len(np.unique(sample)) > _FEW_VALUES:
        for decimals in range(1, _MOST_DECIMALS + 1):
            if np.allclose(sample, sample.round(decimals), rtol=2e-7, atol=1e-12):
                return 0.5 * 10.0**-decimals
    return 0.0


def tells_episodes_apart(logged: LoggedEpisode) -> bool:
    """Rewards such as 1 for every step would fit any replay."""
    return logged.observations is not None or (logged.rewards is not None and len(np.unique(logged.rewards)) > 2)


class Matcher:
    def __init__(self, task: Task, logged: LoggedEpisode, jpeg: bool) -> None:
        self._task = task
        self._logged = logged
        self._jpeg = jpeg
        self._leaves = [] if logged.observations is None else list(task.layout.leaves(logged.observations))
        self._slack = [_slack(values) for _, _, values in self._leaves]
        self._views: list[Callable[[str, np.ndarray], np.ndarray]] = [lambda name, values: values]
        if task.agent.normalizer.moments:
            self._views.append(self._normalized)

    def starts_as(self, firsts: np.ndarray) -> np.ndarray:
        """For each of these observations, whether it is the log's first."""
        rows = np.zeros(len(firsts), int)
        return np.any([~self._differing(firsts, rows, view)[0] for view in self._views], axis=0)

    def departure(self, played: Trajectory) -> Departure | None:
        """The first step that differs. `played` has as many steps as the log, unless it ended sooner."""
        found = [self._in_observations(played), self._in_rewards(played), self._in_ending(played)]
        return min((own for own in found if own), key=lambda own: own.step, default=None)

    def _in_observations(self, played: Trajectory) -> Departure | None:
        if not self._leaves:
            return None
        # After an episode's end, a vector environment shows the next one's start.
        seen = played.observations if played.ended else np.concatenate([played.observations, played.last_observation])
        recorded = len(self._logged.observations)
        found = []
        for offset in (0, 1) if recorded == self._logged.length and len(seen) > 1 else (0,):  # 1: after each action.
            rows = np.arange(min(recorded, len(seen) - offset))
            for view in self._views:
                differs, evidence = self._differing(seen[offset:][rows], rows, view)
                if not differs.any():
                    return None
                found.append((int(differs.argmax()), Departure(int(differs.argmax()) + offset, evidence)))
        return max(found, key=lambda own: own[0])[1]

    def _differing(
        self, seen: np.ndarray, rows: np.ndarray, view: Callable[[str, np.ndarray], np.ndarray]
    ) -> tuple[np.ndarray, str]:
        """Which of `seen` differ from these rows of the log, and how the first does."""
        differs = np.zeros(len(seen), bool)
        first = len(seen)
        evidence = ""
        start = 0
        for (name, _, logged), slack, (_, _, own) in zip(
            self._leaves, self._slack, self._task.layout.leaves(seen), strict=True
        ):
            own = view(name, own)
            if self._jpeg and _is_picture(logged) and own.dtype == np.uint8 and (own[0] != logged[rows[0]]).any():
                own = np.array([_through_jpeg(picture) for picture in own])
                slack = _JPEG_LEVELS
            recorded, own = (values.reshape(len(seen), -1) for values in (logged[rows], own))
            apart = _apart(recorded, own, slack)
            differs |= apart.any(axis=1)
            if apart[:first].any():
                first, entry = divmod(int(apart.argmax()), apart.shape[1])
                evidence = _both(self._entry_name(start + entry), recorded[first, entry], own[first, entry])
            start += apart.shape[1]
        return differs, evidence

    def _in_rewards(self, played: Trajectory) -> Departure | None:
        if self._logged.rewards is None:
            return None
        recorded = self._logged.rewards[: played.length, None]
        scaled = (played.rewards / self._task.agent.normalizer.return_spread).clip(-_REWARD_CLIP, _REWARD_CLIP)
        slack = _slack(self._logged.rewards)
        apart = [_apart(recorded, own[:, None], slack).ravel() for own in (played.rewards, scaled)]
        if not all(own.any() for own in apart):
            return None
        step = max(int(own.argmax()) for own in apart)
        return Departure(step, _both("the reward", recorded[step, 0], played.rewards[step]))

    def _in_ending(self, played: Trajectory) -> Departure | None:
        logged = self._logged
        last = played.length - 1
        if not played.overridden.all():
            return Departure(int(played.overridden.argmin()), "the logged action is not legal in the simulator")
        if played.length < logged.length and not self._is_padded(played.length):
            cause = "terminates" if played.terminated else "reaches its time limit"
            evidence = f"the simulator's episode {cause}, and the log has {logged.length - played.length:,} more steps"
            return Departure(last, f"{evidence} (if those are further episodes, mark the ends with terminations)")
        if played.length == logged.length and logged.terminated and not played.ended:
            return Departure(last, "the logged episode terminates, and the simulator's does not")
        return None

    def _is_padded(self, length: int) -> bool:
        logged = self._logged
        if not tells_episodes_apart(logged):
            return False
        rests = [values[length + 1 :] for _, _, values in self._leaves]
        rests += [] if logged.rewards is None else [logged.rewards[length:]]
        return not any(rest.any() for rest in rests)

    def _normalized(self, name: str, values: np.ndarray) -> np.ndarray:
        normalizer = self._task.agent.normalizer
        return normalizer(name, values) if normalizer.shapes().get(name) == values.shape[1:] else values

    def _entry_name(self, entry: int) -> str:
        names = self._task.subject.observation_names
        return names[entry] if names else "an entry of the observation"


def _slack(recorded: np.ndarray) -> np.ndarray | float:
    if recorded.dtype.kind != "f":
        return 0.0
    spread = recorded.reshape(len(recorded), -1).std(axis=0, dtype=float)
    return _ABSOLUTE + rounding(recorded) + _RELATIVE * spread


def _apart(recorded: np.ndarray, own: np.ndarray, slack: np.ndarray | float) -> np.ndarray:
    if recorded.dtype == own.dtype == np.uint8:  # As floats, pictures would take gigabytes.
        return np.maximum(recorded, own) - np.minimum(recorded, own) > slack
    own = own.astype(float)
    return np.abs(recorded - own) > slack + _RELATIVE * np.abs(own) * (recorded.dtype.kind == "f")


def _both(name: str, recorded: float, own: float) -> str:
    shown = [number(recorded), number(own)]
    if shown[0] == shown[1]:
        shown = [f"{value:.7g}".replace("-", "−") for value in (recorded, own)]
    return f"{name} is {shown[0]} in the log and {shown[1]} in the simulator"


def _is_picture(values: np.ndarray) -> bool:
    """Of the kind that Minari stores as JPEG."""
    is_shaped = values.ndim == 3 or (values.ndim == 4 and values.shape[3] == 3)
    return values.dtype == np.uint8 and is_shaped and min(values.shape[1:3]) >= _SMALLEST_JPEG


def _through_jpeg(picture: np.ndarray) -> np.ndarray:
    Image.fromarray(picture).save(file := io.BytesIO(), "JPEG")
    return np.array(Image.open(file))
