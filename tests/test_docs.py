"""The manual's Python examples, its tutorial and its notebook give what they show, and its other commands parse."""

import json
import re
import shlex
from pathlib import Path

import pytest
import typer

import whyrl
from marks import slow
from whyrl._core.cli.main import app

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page.read_text(encoding="utf-8") for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}


def blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def with_outputs(text, language):
    """Each block of code, with the excerpt of its output that must follow it."""
    shown = re.findall(rf"```{language}\n((?:(?!```).)*)```\n\n```text\n(.*?)```", text, re.DOTALL)
    assert len(shown) == len(blocks(text, language))
    return shown


EXAMPLES = {f"{name}-{i}": own for name, text in PAGES.items() for i, own in enumerate(with_outputs(text, "python"))}
COMMANDS = {
    line.strip() + f" ({name})": (line, excerpt)
    for name, text in PAGES.items()
    for line, excerpt in re.findall(r"```sh\nwhyrl (.*)\n```\n\n```text\n((?s:.*?))```", text)
    if name != "tutorial.md"
}
NUMBER = r"([−+]?\d(?:,?\d)*(?:\.\d+)?)"
# Another processor rounds differently, and training amplifies that. The tutorial states these tolerances.
ROUNDING = 0.02
TRAINING = 0.15
GAIN_AFTER_TRAINING = 5


def value(number):
    return float(number.replace("−", "-").replace(",", ""))


def assert_shows(output, excerpt, relative, gains=0):
    """The same words, where … stands for any, and the same numbers. Those with a plus sign may also be `gains` off."""
    for line in excerpt.splitlines():
        pieces = re.split(NUMBER, line)
        found = re.search(NUMBER.join(".*?".join(map(re.escape, own.split("…"))) for own in pieces[::2]), output)
        assert found, f"{line}\nis not in\n{output}"
        expected = [pytest.approx(value(own), relative, gains * own.startswith("+")) for own in pieces[1::2]]
        assert [value(own) for own in found.groups()] == expected, f"{line}\nis not\n{found[0]}"


@pytest.fixture
def blank_plots():
    """Here they are drawn."""


@pytest.mark.parametrize("output", ["It scores −1,400 in 3.", "It scores 1,491 in 3.", "It loses −1,491 in 3."])
def test_an_excerpt_with_other_numbers_or_words_is_caught(output):
    assert_shows("It scores −1,490 in 3.", "It scores −1,491 in …", ROUNDING)
    with pytest.raises(AssertionError):
        assert_shows(output, "It scores −1,491 in …", ROUNDING)


@pytest.mark.parametrize("name", EXAMPLES)
@pytest.mark.thorough
def test_an_example_prints_what_the_manual_shows(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    code, excerpt = EXAMPLES[name]
    exec(code, {})
    assert_shows(capsys.readouterr().out, excerpt, ROUNDING)


@pytest.mark.thorough
def test_the_notebook_finds_a_moment_that_matters_and_keeps_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cells = json.loads((ROOT / "examples/pendulum.ipynb").read_text(encoding="utf-8"))["cells"]
    exec("\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"), names := {})
    assert names["moment"].kind == "helpful"
    assert whyrl.read("out/pendulum").episodes[names["episode"].seed].moments[0].effect == names["moment"].effect


@pytest.mark.parametrize("is_whole", [False, slow(True)])
@pytest.mark.thorough
def test_the_tutorial_shows_what_its_commands_print(is_whole, zoo, whyrl_command, monkeypatch):
    """The controls and the last, long `diff` take most of the time. The other numbers do not depend on them."""
    steps = with_outputs(PAGES["tutorial.md"], "sh")
    assert [line.split()[1] for line, _ in steps] == ["check", "diagnose", "repair", "diff", "diff"]
    if not is_whole:
        monkeypatch.setattr("whyrl._core.workflows.repair.CONTROLS", ())
        monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)
        steps = [(line, re.sub(r".*the control with.*\n", "", excerpt)) for line, excerpt in steps[:-1]]
    Path("rl-trained-agents").symlink_to(zoo)
    for line, excerpt in steps:
        status, output, _ = whyrl_command(line.removeprefix("whyrl "))
        assert status == 0 and "Warning" not in output
        tolerances = (TRAINING, GAIN_AFTER_TRAINING) if "repaired" in line else (ROUNDING,)
        assert_shows(output, excerpt, *tolerances)


@pytest.mark.slow
@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_prints_what_the_manual_shows(name, whyrl_command):
    line, excerpt = COMMANDS[name]
    assert_shows(whyrl_command(line)[1], excerpt, ROUNDING)


def test_every_command_in_the_manual_parses():
    commands = typer.main.get_command(app).commands
    lines = [line for text in PAGES.values() for block in blocks(text, "sh") for line in block.splitlines()]
    called = [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("whyrl ")]
    for name, *words in called:
        commands[name].make_context(name, words)
    assert {name for name, *_ in called} >= commands.keys() - {"demo"}
