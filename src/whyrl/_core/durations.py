"""Lengths of time, as users type them and as whyrl states them."""

import math
import re
from datetime import timedelta
from numbers import Real

from whyrl._core.errors import InputError

Duration = str | float | timedelta

_SECONDS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
}
_NUMBER = r"\d+\.?\d*|\.\d+"
_TERM = rf"({_NUMBER})\s*({'|'.join(sorted(_SECONDS, key=len, reverse=True))})\s*"
_LONGEST = 30 * 24 * 3600
_ROUND_MINUTES = (1, 2, 5, 10, 20, 30)


def seconds_in(time: Duration) -> float:
    """A bare number counts seconds."""
    seconds = math.nan
    if isinstance(time, timedelta):
        seconds = time.total_seconds()
    elif isinstance(time, Real) and not isinstance(time, bool):
        seconds = float(time)
    elif isinstance(time, str):
        text = time.strip().lower()
        if re.fullmatch(_NUMBER, text):
            seconds = float(text)
        elif re.fullmatch(f"({_TERM})+", text):
            seconds = sum(float(count) * _SECONDS[unit] for count, unit in re.findall(_TERM, text))
    if not 0 < seconds <= _LONGEST:
        raise InputError(f"time must be a duration above 0 and up to 30 days, such as 90s, 5m or 1h30m, not {time!r}.")
    return seconds


def spoken(seconds: float) -> str:
    """In the form that `--time` takes."""
    if seconds < 120:
        return f"{max(1, round(seconds))}s"
    if seconds < 7200:
        return f"{round(seconds / 60, 1):g}m"
    return f"{round(seconds / 3600, 1):g}h"


def generous(seconds: float) -> str:
    """Rounded up so coarsely that a busy machine seldom changes the advice."""
    for minutes in _ROUND_MINUTES:
        if seconds <= 60 * minutes:
            return f"{minutes}m"
    return f"{2 ** max(0, math.ceil(math.log2(seconds / 3600)))}h"
