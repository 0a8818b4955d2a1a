"""The manual's Python examples, its tutorial and its notebook run, and its other commands parse."""

import json
import re
import shlex
from pathlib import Path

import pytest
import typer

from whyrl._core.cli.main import app

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page.read_text(encoding="utf-8") for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}


def blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


EXAMPLES = {f"{name}-{i}": code for name, text in PAGES.items() for i, code in enumerate(blocks(text, "python"))}
CELLS = json.loads((ROOT / "examples/pendulum.ipynb").read_text(encoding="utf-8"))["cells"]
EXAMPLES["notebook"] = "\n".join("".join(cell["source"]) for cell in CELLS if cell["cell_type"] == "code")


@pytest.fixture
def blank_plots():
    """Here they are drawn."""


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_prints_its_answer(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(EXAMPLES[name], {})
    assert re.search(r"\d", capsys.readouterr().out)


def test_the_tutorial_tells_what_its_commands_print(zoo, whyrl_command):
    def wording(text):
        return re.sub(r"\d[\d.,]*", "0", text)  # Another processor may round differently.

    Path("rl-trained-agents").symlink_to(zoo)
    for line, shown in zip(*(blocks(PAGES["tutorial.md"], language) for language in ("sh", "text")), strict=True):
        status, output, _ = whyrl_command(line.removeprefix("whyrl "))
        assert status == 0 and "Warning" not in output
        for sentence in shown.splitlines():
            assert wording(sentence.removesuffix(" …")) in wording(output)


def test_every_command_in_the_manual_parses():
    commands = typer.main.get_command(app).commands
    lines = [line for text in PAGES.values() for block in blocks(text, "sh") for line in block.splitlines()]
    called = [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("whyrl ")]
    for name, *words in called:
        commands[name].make_context(name, words)
    assert {name for name, *_ in called} >= commands.keys() - {"demo"}
