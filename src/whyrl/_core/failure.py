"""The one definition of a failed episode. A rule is plain data, so it can be stored and sent to workers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from whyrl._core.errors import InputError, brief
from whyrl._core.records import Episode

EpisodeTest = Callable[[Episode], Any]

ConditionKind = Literal[
    "terminated",
    "truncated",
    "below",  # The return is below `value`.
    "at-most",  # The return is at most `value`.
    "flag",  # `info[name]` is true.
    "no-flag",
    "function",  # The rule's function, called `name`, returns True.
    "lost",  # As "below", in a task that is won or lost.
    "not-won",  # As "at-most", where only a win pays.
    "fall",  # It terminates in fewer than `value` steps, or at all if `value` is 0.
    "penalty",  # It terminates with a last reward below `value`.
    "stalled",  # It reaches the time limit with a return below `value`.
]


@dataclass(frozen=True)
class Condition:
    """One way to fail."""

    kind: ConditionKind
    value: float = 0.0
    name: str = ""


@dataclass(frozen=True)
class Termination:
    """What it means, in words such as "crashed", when a failed episode terminates."""

    words: str
    last_reward_below: float | None = None

    def describes(self, episode: Episode) -> bool:
        limit = np.inf if self.last_reward_below is None else self.last_reward_below
        return episode.terminated and bool(episode.rewards[-1] < limit)


@dataclass(frozen=True)
class FailureRule:
    """An episode has failed if any of the conditions holds."""

    conditions: tuple[Condition, ...]
    fail_when: str | None = None  # As the user gave it. None for a default rule.
    good_return: float | None = None  # A default threshold on the return lies between this
    random_return: float | None = None  # and this.
    termination: Annotated[Termination | None, Field(exclude=True)] = field(default=None, compare=False)
    function: Annotated[EpisodeTest | None, Field(exclude=True)] = field(default=None, compare=False)

    @property
    def needs_info(self) -> bool:
        return any(condition.kind in ("flag", "no-flag", "function") for condition in self.conditions)

    @property
    def needs_observations(self) -> bool:
        return self.function is not None

    @property
    def as_text(self) -> str | None:
        """The `fail_when` that fails the same episodes, if there is one, but for a termination at the time limit."""
        first, *more = self.conditions
        texts = {"terminated": "terminated", "fall": "terminated", "truncated": "truncated"}
        texts |= {"flag": f"info.{first.name}", "no-flag": f"not info.{first.name}"}
        texts |= dict.fromkeys(("below", "lost"), f"return<{float(first.value)!r}")
        texts |= dict.fromkeys(("at-most", "not-won"), f"return<={float(first.value)!r}")
        return None if more else texts.get(first.kind)

    def failed(self, episode: Episode) -> bool:
        """`episode` is a whole one, from its reset to its end."""
        return self.cause(episode) is not None

    def cause(self, episode: Episode) -> Condition | None:
        """The first condition that holds."""
        return next((condition for condition in self.conditions if self._holds(condition, episode)), None)

    def is_about_return(self, episode: Episode) -> bool:
        """Whether a higher return would make this failure less of one. A later fall is still a fall."""
        cause = self.cause(episode)
        ends_badly = self.termination is not None and self.termination.describes(episode)
        return cause is not None and cause.kind in ("below", "at-most", "stalled") and not ends_badly

    def failing_below(self, returns: Sequence[float], failed: Sequence[bool]) -> float:
        """The rule's threshold on the return or, if it is no such rule, the one that best mimics these verdicts."""
        first = self.conditions[0]
        if len(self.conditions) == 1 and first.kind in ("below", "lost"):
            return first.value
        if len(self.conditions) == 1 and first.kind == "at-most":
            return float(np.nextafter(first.value, np.inf))
        return _separating_return(np.array(returns, float), np.array(failed, bool))

    def _holds(self, condition: Condition, episode: Episode) -> bool:
        match condition.kind:
            case "terminated":
                return episode.terminated
            case "truncated":
                return not episode.terminated
            case "below" | "lost":
                return episode.return_ < condition.value
            case "at-most" | "not-won":
                return episode.return_ <= condition.value
            case "flag":
                return _is_set(episode, condition.name)
            case "no-flag":
                return not _is_set(episode, condition.name)
            case "function":
                return self._call(episode)
            case "fall":
                return episode.terminated and episode.length < (condition.value or np.inf)
            case "penalty":
                return episode.terminated and bool(episode.rewards[-1] < condition.value)
            case "stalled":
                return not episode.terminated and episode.return_ < condition.value

    def _call(self, episode: Episode) -> bool:
        assert self.function is not None
        try:
            verdict = self.function(episode)
        except Exception as error:
            raise InputError(
                f"The --fail-when function {self.fail_when} raised {brief(error)} on the episode with seed "
                f"{episode.seed}. It gets one episode, with seed, return_, length, terminated, observations, actions, "
                f"rewards and info. {info_keys([episode])}"
            ) from error
        if not isinstance(verdict, bool | np.bool_):
            raise InputError(
                f"The --fail-when function {self.fail_when} returned a {type(verdict).__name__}. "
                "Have it return True for a failed episode, and False for any other."
            )
        return bool(verdict)


def info_keys(episodes: Sequence[Episode]) -> str:
    """A sentence for errors."""
    keys = sorted({key for episode in episodes for key in episode.info})
    return f"The keys of info are {', '.join(keys)}." if keys else "The environment's info is empty."


def _is_set(episode: Episode, key: str) -> bool:
    """Some environments give a key only when it is true."""
    value = episode.info.get(key, False)
    if isinstance(value, dict) or np.size(value) != 1:
        raise InputError(
            f"info.{key} holds several values, so it is neither true nor false. "
            "Give --fail-when a module:function that reads it from episode.info."
        )
    return bool(np.all(value)) if isinstance(value, list | tuple) else bool(value)


def _separating_return(returns: np.ndarray, failed: np.ndarray) -> float:
    """The threshold that misjudges the fewest episodes."""
    levels = np.unique(returns)
    candidates = np.array([levels[0], *(levels[:-1] + levels[1:]) / 2, np.nextafter(levels[-1], np.inf)])
    missed = failed.sum() - np.searchsorted(np.sort(returns[failed]), candidates)
    false_alarms = np.searchsorted(np.sort(returns[~failed]), candidates)
    return float(candidates[np.argmin(missed + false_alarms)])
