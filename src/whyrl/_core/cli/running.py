"""What every command does around its one call."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from whyrl._core.durations import seconds_in
from whyrl._core.errors import InputError
from whyrl._core.schedule.clock import Clock
from whyrl._core.storage import check_writable, spare_training

_LOADING = (
    "env",
    "env_kwargs",
    "normalization",
    "extractor",
    "base",
    "stochastic",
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
    for name in loading.keys() & _JSON_EXAMPLES.keys():
        loading[name] = _json(name, loading[name])
    if "axis" in loading:
        loading["axes"] = dict(map(_one_value, loading.pop("axis") or ()))
    return loading, others


def run(out: Path, work: Callable[[], Any]) -> Any:
    check_writable(out)
    spare_training(out)
    result = work()
    result.save(out)
    return show(result, out)


def show(result: Any, out: Path) -> Any:
    print(f"{result!r}\nReport: {out / 'report.html'}")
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


def _json(name: str, text: str | None) -> Any:
    try:
        return json.loads(text) if text else None
    except ValueError as error:
        flag = f"--{name.replace('_', '-')}"
        raise InputError(f"{flag} is not JSON ({error}). Write it like this: '{_JSON_EXAMPLES[name]}'") from error
