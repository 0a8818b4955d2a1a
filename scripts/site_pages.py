"""An MkDocs hook: the pages of the site that are made from the README and from the code."""

import inspect
from collections.abc import Iterator
from pathlib import Path

import typer
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

import whyrl
from whyrl._core.cli.main import app

ROOT = Path(__file__).parents[1]


def commands() -> Iterator[str]:
    yield "# Commands"
    for name, command in typer.main.get_command(app).commands.items():
        yield f"\n## `whyrl {name}`\n\n{command.help}\n\n| Flag | Default | Meaning |\n| --- | --- | --- |"
        for flag in command.params:
            default = "" if flag.default is None or flag.default is False else f"`{flag.default}`"
            yield f"| `{'/'.join([*flag.opts, *flag.secondary_opts])}` | {default} | {flag.help} |"


def functions() -> Iterator[str]:
    yield "# Functions and classes"
    for name in whyrl.__all__:
        offered = getattr(whyrl, name)
        yield f"\n## `whyrl.{name}`\n"
        if offered is not whyrl.InputError:
            bare = [own.replace(annotation=own.empty) for own in inspect.signature(offered).parameters.values()]
            yield f"`{name}{inspect.Signature(bare)}`\n"
        yield inspect.getdoc(offered) or ""


def on_files(files: Files, config: MkDocsConfig) -> Files:
    pages = {
        "index.md": (ROOT / "README.md").read_text(encoding="utf-8").replace("](docs/", "]("),
        "commands.md": "\n".join(commands()),
        "functions.md": "\n".join(functions()),
    }
    for name, content in pages.items():
        files.append(File.generated(config, name, content=content))
    for name in ("LICENSE", "examples/pendulum.ipynb"):
        files.append(File.generated(config, name, abs_src_path=str(ROOT / name)))
    return files
