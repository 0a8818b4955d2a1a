"""What every command does around its one call."""

import ast
import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from whyrl._core.durations import seconds_in
from whyrl._core.errors import InputError, did_you_mean
from whyrl._core.folders import claimed, require_replaceable
from whyrl._core.schedule.clock import Clock
from whyrl._core.storage import REPORT_FILE, RESULT_FILES, spare_training

_LOADING = (
    "env",
    "env_kwargs",
    "normalization",
    "extractor",
    "base",
    "stochastic",
    "output",
    "action_scale",
    "trust_code",
    "max_steps",
    "parts",
    "signals",
    "seat",
    "opponent",
    "assets",
    "mass",
    "friction",
    "axis",
    "delay",
    "action_noise",
    "observation_noise",
    "reset_options",
)
_JSON_EXAMPLES = {"env_kwargs": '{"g": 9.8, "is_slippery": false}', "reset_options": '{"low": -0.2, "high": 0.2}'}
_OF_ONE_AGENT = ("env", "normalization", "extractor", "base", "stochastic", "output", "action_scale")


def split_flags(flags: dict[str, Any], own: tuple[str, ...] = ()) -> tuple[dict[str, Any], dict[str, Any]]:
    """A command's flags have the names of its function's arguments. These are those of `load`, and the others.

    `own` names those that `load` has too, but that this command's function takes.
    """
    if flags.get("fail_when") is not None:  # Loading can take long, so a mistyped flag is refused first.
        from whyrl._core.arguments.fail_when import parse_fail_when

        parse_fail_when(flags["fail_when"])
    if flags.get("time") is not None:
        seconds_in(flags["time"])
    loading = {name: flags[name] for name in _LOADING if name in flags and name not in own}
    others = {name: value for name, value in flags.items() if name not in (*loading, "agent", "out")}
    if "log" in flags:
        loading["log"] = flags["log"]
        others["log_episodes"] = numbers("--log-episodes", flags["log_episodes"])
    for name in loading.keys() & _JSON_EXAMPLES.keys():
        loading[name] = _arguments(name, loading[name])
    if "axis" in loading:
        loading["axes"] = dict(map(_one_value, loading.pop("axis") or ()))
    return loading, others


def own_loading(name: str, text: str | None) -> dict[str, Any]:
    """The arguments of `load` that a flag gives to one of a command's two agents."""
    flag = f"--{name.replace('_', '-')}"
    given = _arguments(name, text and re.sub(r"(^|[,\s])action-scale", r"\1action_scale", text)) or {}
    if not isinstance(given, dict):
        raise InputError(f"{flag} takes pairs such as normalization=stats.pkl,stochastic=true, not {text!r}.")
    for key, value in given.items():
        if key not in _OF_ONE_AGENT:
            known = ", ".join(_OF_ONE_AGENT)
            raise InputError(f"{flag} does not take {key}.{did_you_mean(str(key), _OF_ONE_AGENT)} It takes {known}.")
        if key == "stochastic" and not isinstance(value, bool):
            raise InputError(f"In {flag}, stochastic is true or false, not {value!r}.")
    return {key: value if key == "stochastic" else str(value) for key, value in given.items()}


def run(out: Path, work: Callable[[], Any], further_files: Sequence[str] = ()) -> Any:
    """A folder that cannot take the result is refused before the work, and the findings come before the saving."""
    with claimed(out):
        spare_training(out)
        require_replaceable(out, [*RESULT_FILES, *further_files])
        result = work()
        print(repr(result), flush=True)
        result.save(out)
    return _end(result, out)


def run_saving(out: Path, work: Callable[[], Any]) -> Any:
    """For work that saves its own result."""
    try:
        result = work()
    except InputError as error:
        if error.result is not None:
            print(repr(error.result))
        raise
    print(repr(result))
    return _end(result, out)


def _end(result: Any, out: Path) -> Any:
    print(f"Report: {out / REPORT_FILE}")
    if Clock().interrupted:
        raise KeyboardInterrupt  # The partial result is written, and the exit status tells a script so.
    return result


def numbers(flag: str, text: str | None, kind: type = int) -> list[Any] | None:
    try:
        return None if text is None else [kind(word) for word in text.replace(",", " ").split()]
    except ValueError as error:
        example = "whole numbers with commas, such as 3,17,42" if kind is int else "numbers with commas, such as 0.5,1"
        raise InputError(f"{flag} takes {example}, not {text!r}.") from error


def axis(text: str) -> tuple[str, list[Any]]:
    name, equals, values = text.partition("=")
    if not equals:
        raise InputError(f"--axis takes a name and its values, such as --axis g=8,10,12, not {text!r}.")
    return name.strip(), [_scalar(word.strip()) for word in values.split(",") if word.strip()]


def _scalar(word: str) -> Any:
    for kind in (int, float):
        with suppress(ValueError):
            return kind(word)
    return {"true": True, "false": False}.get(word.lower(), word)


def _one_value(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals or "," in value or not value.strip():
        raise InputError(
            f"Here --axis takes a name and one value, such as --axis g=12, not {text!r}. sweep takes several."
        )
    return name.strip(), _scalar(value.strip())


def _arguments(name: str, text: str | None) -> Any:
    """JSON, a Python dict, or pairs such as g=5,wind=true."""
    if not text:
        return None
    if not isinstance(whole := _value(text.strip()), str):
        return whole
    # A shell may have stripped the quotes from JSON, and the Zoo writes a colon for the equals sign.
    inner = text.strip().removeprefix("{").removesuffix("}")
    start, *pairs = re.split(r"(?:^|[,\s])\s*([A-Za-z_]\w*)\s*[=:]\s*", inner)
    values = [value.strip(", ") for value in pairs[1::2]]
    if start.strip() or not values or not all(value and "{" not in value for value in values):
        flag = f"--{name.replace('_', '-')}"
        example = _JSON_EXAMPLES.get(name, '{"stochastic": true}')
        raise InputError(f"{flag} is not JSON such as '{example}', nor pairs such as a=1,b=true: {text!r}")
    return dict(zip(pairs[::2], map(_value, values), strict=True))


def _value(text: str) -> Any:
    """A literal of JSON or Python, or else the text itself."""
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return parse(text)
    return text
