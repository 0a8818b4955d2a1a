"""What programs may rely on. `interface.txt` lists one reachable fact to a line, and only ever gains lines.

An addition passes without being pinned. To pin all additions, as a release should, run

    python tests/test_interface.py

In a path, `[]` is an item of a list or a tuple, `{}` is a value of a dictionary, and `()` is what a call returns.
"""

import dataclasses
import functools
import inspect
import sys
import typing
from pathlib import Path

import pytest
import typer
from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

import whyrl
from whyrl._core.cli.main import app
from whyrl._core.importance.methods import METHODS

PINNED = Path(__file__).with_name("interface.txt")
REQUIRED = " is required"  # Never pinned, since a required parameter may become optional.


def is_ours(kind):
    return inspect.isclass(kind) and kind.__module__.startswith("whyrl")


def returned_by(function):
    return typing.get_type_hints(function).get("return")


def call_facts(name, function):
    yield f"{name}()"
    parameters = [own for own in inspect.signature(function).parameters.values() if own.name != "self"]
    for position, parameter in enumerate(parameters):
        subject = f"{name}({parameter.name})"
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            yield f"{subject} is {parameter.kind.description}"
            continue
        if parameter.kind != parameter.KEYWORD_ONLY:
            yield f"{subject} is at position {position}"
        if parameter.kind != parameter.POSITIONAL_ONLY:
            yield f"{subject} is a keyword"
        if parameter.default is parameter.empty:
            yield subject + REQUIRED
        else:
            yield f"{subject} defaults to {parameter.default!r}"


def member_facts(prefix, kind, within=()):
    """The public fields, properties and methods of a class, and what they lead to."""
    within = (*within, kind)
    if dataclasses.is_dataclass(kind):
        hints = typing.get_type_hints(kind)
        for field in dataclasses.fields(kind):
            if not field.name.startswith("_"):
                yield prefix + field.name
                yield from value_facts(prefix + field.name, hints[field.name], within)
    for name in sorted({name for base in filter(is_ours, kind.__mro__) for name in vars(base)}):
        if name.startswith("_"):
            continue
        member = getattr(kind, name)
        if isinstance(member, property | functools.cached_property):
            yield prefix + name
            getter = member.fget if isinstance(member, property) else member.func
            yield from value_facts(prefix + name, returned_by(getter), within)
        elif inspect.isroutine(member):
            yield from call_facts(prefix + name, member)
            yield from value_facts(f"{prefix}{name}()", returned_by(member), within)
        else:
            yield prefix + name


def value_facts(path, kind, within):
    origin = typing.get_origin(kind)
    if origin is not None:
        step = {list: "[]", tuple: "[]", dict: "{}"}.get(origin, "")
        for inner in typing.get_args(kind):
            yield from value_facts(path + step, inner, within)
    elif is_ours(kind) and kind not in within:
        yield from member_facts(f"{path}.", kind, within)


class ArraysAsLeaves(GenerateJsonSchema):
    def function_plain_schema(self, schema):
        return {}


def key_paths(schema, definitions, path=""):
    """Of a JSON schema."""
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    for key, inner in schema.get("properties", {}).items():
        yield f"{path}.{key}".lstrip(".")
        yield from key_paths(inner, definitions, f"{path}.{key}")
    for inner in schema.get("anyOf", []):
        yield from key_paths(inner, definitions, path)
    for inner in schema.get("prefixItems", []):
        yield from key_paths(inner, definitions, f"{path}[]")
    for keyword, step in (("items", "[]"), ("additionalProperties", "{}")):
        if isinstance(schema.get(keyword), dict):
            yield from key_paths(schema[keyword], definitions, path + step)


def result_facts(command, kind):
    yield from member_facts(f"{command}: ", kind)
    if dataclasses.is_dataclass(kind):
        schema = TypeAdapter(kind).json_schema(mode="serialization", by_alias=True, schema_generator=ArraysAsLeaves)
        for path in key_paths(schema, schema.get("$defs", {})):
            yield f"{command} result.json: {path}"


def command_facts(name, command):
    yield f"whyrl {name}()"
    for position, argument in enumerate(own for own in command.params if own.param_type_name == "argument"):
        yield f"whyrl {name}(argument {position}) is accepted"
        if argument.required:
            yield f"whyrl {name}(argument {position}){REQUIRED}"
    for option in (own for own in command.params if own.param_type_name == "option"):
        for flag in option.opts + option.secondary_opts:
            yield f"whyrl {name}({flag}) {'is a switch' if option.is_flag else 'takes a value'}"
        if option.required:
            yield f"whyrl {name}({option.opts[0]}){REQUIRED}"


def interface():
    for name in whyrl.__all__:
        offered = getattr(whyrl, name)
        if inspect.isclass(offered) and issubclass(offered, Exception):
            yield from (f"{name} is caught as {base.__name__}" for base in offered.__mro__[:-1])
            continue
        yield from call_facts(name, offered)
        if inspect.isclass(offered):
            yield from member_facts(f"{name}: ", offered)
        elif name == "demo":
            if returned_by(offered) is returned_by(whyrl.explain):
                yield "demo returns what explain returns"
        elif is_ours(kind := returned_by(offered)) and kind is not returned_by(whyrl.load):  # A task is opaque.
            yield from result_facts(name, kind)
    yield from (f"method {name}" for name in METHODS)
    for name, command in typer.main.get_command(app).commands.items():
        yield from command_facts(name, command)


def breaks(pinned, facts):
    """What would fail a program that was written against the pinned lines."""
    present = set(facts)
    found = [f"Gone: {line}" for line in pinned if line not in present]
    for subject in (line.removesuffix(REQUIRED) for line in facts if line.endswith(REQUIRED)):
        is_old_call = f"{subject.rpartition('(')[0]}()" in pinned
        if is_old_call and not any(line.startswith(f"{subject} ") for line in pinned):
            found.append(f"New and required: {subject}")
    return found


def pinnable(facts):
    return [line for line in dict.fromkeys(facts) if not line.endswith(REQUIRED)]


def test_nothing_that_users_can_reach_has_changed():
    pinned = PINNED.read_text().splitlines()
    assert "explain: episodes[].moments[].effect" in pinned
    assert "explain result.json: episodes[].return" in pinned
    assert breaks(pinned, list(interface())) == []


@pytest.mark.parametrize(
    ("later", "expected"),
    [
        (lambda task, method=None, *, seed=0, time=None: 0, []),
        (lambda task=None, method=None, seed=0: 0, []),
        (lambda task, method=None: 0, ["Gone: f(seed) is a keyword", "Gone: f(seed) defaults to 0"]),
        (lambda task, method=None, *, seed=1: 0, ["Gone: f(seed) defaults to 0"]),
        (lambda task, method=None, *, seed: 0, ["Gone: f(seed) defaults to 0"]),
        (lambda task, time=None, method=None, *, seed=0: 0, ["Gone: f(method) is at position 1"]),
        (lambda task, /, method=None, *, seed=0: 0, ["Gone: f(task) is a keyword"]),
        (lambda task, method=None, *, seed=0, time: 0, ["New and required: f(time)"]),
    ],
)
def test_only_a_change_that_breaks_a_call_fails(later, expected):
    pinned = pinnable(call_facts("f", lambda task, method=None, *, seed=0: 0))
    assert breaks(pinned, [*call_facts("f", later), *call_facts("new", lambda needed: 0)]) == expected


def test_a_renamed_field_fails_and_a_renamed_class_does_not():
    def facts(class_name, *fields):
        inner = dataclasses.make_dataclass(class_name, [(name, float) for name in fields])
        inner.__module__ = "whyrl.records"
        return list(result_facts("f", dataclasses.make_dataclass("Result", [("moments", list[inner] | None)])))

    pinned = facts("Moment", "effect")
    assert breaks(pinned, facts("Renamed", "effect", "added")) == []
    assert breaks(pinned, facts("Moment", "size")) == [
        "Gone: f: moments[].effect",
        "Gone: f result.json: moments[].effect",
    ]


def test_a_lost_flag_or_a_new_required_one_fails():
    def facts(command):
        typer_app = typer.Typer(add_completion=False)
        typer_app.command()(command)
        return list(command_facts("run", typer.main.get_command(typer_app)))

    def before(agent: str, seed: int = 0): ...

    def after(agent: str, time: typing.Annotated[int, typer.Option()], quiet: bool = False): ...

    assert breaks(pinnable(facts(before)), facts(after)) == [
        "Gone: whyrl run(--seed) takes a value",
        "New and required: whyrl run(--time)",
    ]


if __name__ == "__main__":
    current = list(interface())
    if broken := breaks(PINNED.read_text().splitlines(), current):
        sys.exit("\n".join(["Nothing was pinned, since the interface has changed:", *broken]))
    PINNED.write_text("".join(f"{line}\n" for line in pinnable(current)))
