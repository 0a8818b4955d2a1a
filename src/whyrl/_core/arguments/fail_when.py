"""Reads `fail_when`. The text is only ever matched against a few forms, never evaluated."""

import math
import re

from whyrl._core.errors import InputError
from whyrl._core.failure import Condition, EpisodeTest, FailureRule
from whyrl._core.loading.imports import import_attribute, names_attribute

FailWhen = str | EpisodeTest

_THRESHOLD = re.compile(r"return\s*(<=?)\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)")
_FLAG = re.compile(r"(not\s+)?info\.([\w./-]+)")
_FORMS = "terminated, truncated, 'return<X', info.KEY, 'not info.KEY', or a module:function of the episode"


def parse_fail_when(fail_when: FailWhen | None) -> FailureRule | None:
    """None stands for the default, which takes episodes to resolve."""
    if fail_when is None:
        return None
    if callable(fail_when):
        return _calling(fail_when, getattr(fail_when, "__name__", type(fail_when).__name__))
    if not isinstance(fail_when, str):
        raise InputError(f"fail_when must be a text or a function, not {fail_when!r}. Give one of {_FORMS}.")
    text = fail_when.strip().replace("−", "-")  # Results print this minus sign.
    if text == "terminated":
        return FailureRule((Condition("terminated"),), text)
    if text == "truncated":
        return FailureRule((Condition("truncated"),), text)
    if (match := _THRESHOLD.fullmatch(text)) and math.isfinite(threshold := float(match[2])):
        condition = Condition("below" if match[1] == "<" else "at-most", threshold)
        return FailureRule((condition,), f"return{match[1]}{threshold:.15g}")
    if match := _FLAG.fullmatch(text):
        return FailureRule((Condition("no-flag" if match[1] else "flag", name=match[2]),), " ".join(text.split()))
    if names_attribute(text):
        function = import_attribute(text)
        if not callable(function):
            raise InputError(f"--fail-when {text} is a {type(function).__name__}. Name a function of the episode.")
        return _calling(function, text)
    quoting = " In a shell, put it in quotes, or < reads a file." if text == "return" else ""
    raise InputError(f"--fail-when cannot be {fail_when!r}. Give one of {_FORMS}.{quoting}")


def _calling(function: EpisodeTest, name: str) -> FailureRule:
    return FailureRule((Condition("function", name=name),), name, function=function)
