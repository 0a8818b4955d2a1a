"""The commands that a page or a finding tells the user to run, whole and quoted for a shell."""

import decimal
import json
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from whyrl._core.log_records import LogSummary
from whyrl._core.records import FailureSummary, Subject

RUN = ", run: "  # In a finding, the command follows this and ends the line, so that it can be copied.
MOST_EPISODES = 10


def for_episodes(
    command: str,
    subject: Subject,
    episodes: Sequence[int],
    failure: FailureSummary | None = None,
    log: LogSummary | None = None,
) -> str:
    """`episodes` are seeds, or positions in the `log`. They are judged by the rule of `failure`.

    A task that was loaded from Python objects has no command line, so it gets the call in Python.
    """
    named = list(episodes[:MOST_EPISODES])
    asked: dict[str, Any] = {"log": log.path, "log_episodes": named} if log else {"seeds": named}
    rule = _fail_when(failure)
    is_function = bool(rule) and not _is_text_rule(str(rule))
    asked |= {"fail_when": rule} if rule and not is_function else {}
    if (
        subject.load_arguments is None
        or is_function
        or not all(map(_is_typable, subject.conditions.get("axes", {}).values()))
    ):
        arguments = [f"{name}={value!r}" for name, value in asked.items()]
        arguments += [f"fail_when={rule if str(rule).isidentifier() else 'rule'}"] * is_function
        conditions = "".join(f", {name}={value!r}" for name, value in subject.conditions.items())
        return f"whyrl.{command}(task, {', '.join(arguments)})  # In Python, with task = whyrl.load(...{conditions})"
    given = dict(subject.load_arguments)
    return shlex.join(["whyrl", command, given.pop("agent"), *flags(given | subject.conditions | asked)])


def flags(arguments: Mapping[str, Any]) -> list[str]:
    """The words of a command line that give these arguments."""
    words = []
    for name, value in arguments.items():
        flag = f"--{name.replace('_', '-')}"
        if name == "axes":
            words += [word for axis, level in value.items() for word in ("--axis", f"{axis}={level}")]
        elif value is True:
            words.append(flag)
        elif isinstance(value, list):
            words += [flag, ",".join(map(str, value))]
        else:
            words += [flag, value if isinstance(value, str) else json.dumps(value)]
    return words


def _is_typable(level: Any) -> bool:
    """Whether `--axis` would read this value back."""
    if not isinstance(level, str):
        return isinstance(level, int | float)
    with suppress(ValueError):
        float(level)
        return False
    return level == level.strip() and "," not in level and level.lower() not in ("", "true", "false")


def _fail_when(failure: FailureSummary | None) -> str | None:
    """A threshold that was inferred from all episodes would come out otherwise from the failures alone."""
    if failure and failure.threshold is not None:
        upward = decimal.Context(prec=6, rounding=decimal.ROUND_CEILING)  # So that every failure stays one.
        return f"return<{float(upward.create_decimal(repr(float(failure.threshold)))):.6g}"
    return failure.fail_when if failure else None


def _is_text_rule(rule: str) -> bool:
    """Any other is the name of a function that the user passed in Python."""
    return rule in ("terminated", "truncated") or rule.startswith(("return<", "info.", "not info.")) or ":" in rule
