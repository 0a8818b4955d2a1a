"""The one error that users are meant to see, and the checks that raise it."""

import difflib
import importlib
import math
import re
import traceback
from collections.abc import Callable, Iterable
from numbers import Integral, Real
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")

_MOST_STARTS = 8
_SHOWN_FRAMES = 8
_CALLERS = re.compile(r"^<frozen|gymnasium.envs.registration\.py$")  # Frames on the way to the user's code.
_PACKAGE = str(Path(__file__).parent)


class InputError(ValueError):
    """The agent, the environment, a file or a setting cannot be used. The message names the cause and the remedy."""

    result: Any = None  # Where only the saving failed, so that it can be saved elsewhere.


class StartAgain(Exception):
    """What was measured so far is void, since the simulator or the agent was misread. A new run reads it better."""


def until_sound(work: Callable[[], T]) -> T:
    """Starts `work` again as often as it asks to. Each time one more fault has been mended, and there are few."""
    for _ in range(_MOST_STARTS):
        try:
            return work()
        except StartAgain as error:
            cause = error
    raise InputError(
        f"The rollouts were not reproducible in {_MOST_STARTS} attempts: {cause}. Make reset(seed) and the actions "
        "determine all that the environment does, and pass an agent's memory through whyrl.Policy."
    ) from cause


def require_int(name: str, value: object, low: int, high: int | None = None) -> None:
    ceiling = math.inf if high is None else high
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= ceiling:
        allowed = f"of at least {low:,}" if high is None else f"from {low:,} to {high:,}"
        raise InputError(f"{name} must be a whole number {allowed}, not {value!r}.")


def require_number(name: str, value: object, low: float, high: float, *, above_low: bool = False) -> None:
    if not isinstance(value, Real) or not low <= float(value) <= high or (above_low and value == low):
        raise InputError(
            f"{name} must be {'above' if above_low else 'at least'} {low:g} and at most {high:g}, not {value!r}."
        )


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence with a leading space that offers the nearest known name, or nothing."""
    by_lower_case = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[close[0]]}?" if close else ""


def install_line(extra: str) -> str:
    return f'in your whyrl checkout, run: pip install ".[{extra}]"'


def brief(error: BaseException) -> str:
    """Another library's exception on one line."""
    text = " ".join(str(error).split())
    return f"{type(error).__name__}: {text[:240]}{'…' if len(text) > 240 else ''}"


def users_traceback(error: BaseException) -> str:
    """The frames after whyrl's own, to end a message with."""
    frames = traceback.extract_tb(error.__traceback__)
    last_own = max((i for i, frame in enumerate(frames) if frame.filename.startswith(_PACKAGE)), default=-1)
    theirs = [frame for frame in frames[last_own + 1 :] if not _CALLERS.search(frame.filename)]
    lines = [*traceback.format_list(theirs[-_SHOWN_FRAMES:]), *traceback.format_exception_only(error)]
    return f"\nTraceback (most recent call last):\n{''.join(lines).rstrip()}" if theirs else ""


def import_extra(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"This needs the {extra} extra, since {module} could not be imported; {install_line(extra)}"
        ) from error
