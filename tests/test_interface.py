"""What programs may rely on. `interface.txt` only ever gains entries, and each one on purpose."""

import dataclasses
import inspect
import typing
from pathlib import Path

import typer

import whyrl
from whyrl._core.cli.main import app
from whyrl._core.importance.explainer import Explainer, Stream
from whyrl._core.importance.methods import METHODS
from whyrl._core.workflows.read import _TYPES


def call(name, function):
    bare = [own.replace(annotation=own.empty) for own in inspect.signature(function).parameters.values()]
    return f"{name}{inspect.Signature(bare)}"


def records(kind):
    if dataclasses.is_dataclass(kind):
        yield kind
    for inner in typing.get_type_hints(kind).values() if dataclasses.is_dataclass(kind) else typing.get_args(kind):
        yield from records(inner)


def interface():
    for name in whyrl.__all__:
        yield name if name == "InputError" else call(name, getattr(whyrl, name))
    for kind in (Explainer, Stream):
        for name, member in inspect.getmembers(kind):
            if not name.startswith("_"):
                yield call(f"{kind.__name__}.{name}", member) if callable(member) else f"{kind.__name__}.{name}"
    yield f"methods: {' '.join(METHODS)}"
    for name, command in typer.main.get_command(app).commands.items():
        yield " ".join(["whyrl", name, *(word for flag in command.params for word in flag.opts + flag.secondary_opts)])
    for kind in dict.fromkeys(record for result in _TYPES for record in records(result)):
        yield f"{kind.__name__}: {' '.join(field.name for field in dataclasses.fields(kind))}"


def test_names_arguments_flags_and_result_keys_are_pinned():
    assert list(interface()) == Path(__file__).with_name("interface.txt").read_text().splitlines()
