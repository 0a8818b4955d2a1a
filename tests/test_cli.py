import json
import os
import pty
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import whyrl


def test_explain_writes_its_result_and_report(whyrl_command):
    status, output, _ = whyrl_command(
        """explain toys:always_one --env toys:Gate --env-kwargs '{"gate": 3}' --seeds '4, 9' --budget 30000 --out o"""
    )
    document = json.loads(Path("o/result.json").read_text())
    assert status == 0
    assert "mattered most is at step 3" in output
    assert [episode["seed"] for episode in document["episodes"]] == [4, 9]
    assert "mattered most is at step 3" in re.sub("</?a.*?>", "", Path("o/report.html").read_text())


@pytest.mark.parametrize(("limit", "status"), [(0.1, 1), (0.9, 0)])
def test_max_drop_sets_the_exit_status(limit, status, whyrl_command):
    line = f"attack toys:always_one --env toys:Gate --method position --episodes 40 --budget 30000 --max-drop {limit}"
    assert whyrl_command(line)[0] == status
    assert json.loads(Path("out/attack/result.json").read_text()).keys() >= {"drop", "low", "high", "ratio"}


def test_train_then_why_and_sweep(whyrl_command):
    assert (
        whyrl_command("train --env whyrl/CliffWorld-v0 --algo dr-td3 --steps 200 --episodes 1 --out 'my agent'")[0] == 0
    )
    status, output, _ = whyrl_command("why 'my agent' --state '3.5, 1.1, 0, 0' --instead-of=_,-1 --no-simulate")
    assert (status, "Nothing was measured" in output) == (0, True)
    assert whyrl_command("sweep 'my agent' cliffworld --axis mass=1,2 --delay 1 --action-noise '' --episodes 1")[0] == 0
    document = json.loads(Path("out/sweep/result.json").read_text())
    assert [cell["values"] for cell in document["grid"]] == [{"mass": 1}, {"mass": 2}] * 2
    assert list(document["settings"]["curves"]) == ["observation_noise", "delay"]


def test_a_time_limit_can_be_added(whyrl_command):
    assert whyrl_command("check toys:always_one --env toys:Endless --max-steps 30 --episodes 1")[0] == 0
    assert json.loads(Path("out/check/result.json").read_text())["episodes"][0]["length"] == 30


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("check nowhere/model.zip", "'nowhere/model.zip' does not exist"),
        ("check cartpol", "Did you mean cartpole?"),
        ("check .", "holds no agent"),
        ("check cartpole --env Pendulum-v1", "observation spaces differ"),
        ("check cartpole --env CartPol-v1", "Did you mean CartPole-v1?"),
        ("check cartpole --env CartPole-v9", "Unknown environment"),
        ("check cartpole --env-kwargs g", "not JSON"),
        ("""check cartpole --env-kwargs '{"wind": 1}'""", "wind"),
        ("check cartpole --normalization lost.pkl", "lost.pkl does not exist"),
        ("check cartpole --episodes 0", "episodes must be a whole number"),
        ("check cartpole --episodes 999999999", "to 100,000"),
        ("check cartpole --seed -1", "seed must be"),
        (f"check cartpole --out {__file__}/out", "not a writable folder"),
        ("check toys:always_one", "Name it with --env"),
        ("check toys:nobody --env toys:Gate", "no attribute nobody"),
        ("check toys:always_one --env nowhere:make", "nowhere could not be imported"),
        ("check toys:always_one --env toys:NanReward", "NaN or infinity as a reward"),
        ("check toys:always_one --env toys:NanObservation", "NaN or infinity in an observation"),
        ("check toys:always_one --env toys:Endless", "did not end within 30,000 steps"),
        ("check test_cli:not_a_number --env Pendulum-v1", "The agent returned NaN"),
        ("check test_cli:seven --env CartPole-v1", "not in Discrete(2)"),
        ("check test_cli:with_state --env CartPole-v1", "action alone"),
        ("explain cartpole --method brunch", "Did you mean branch?"),
        ("explain cartpole --method .", "explainer.json does not exist"),
        ("explain cartpole --w 0.1 --method branch", "setting of statemask"),
        ("explain cartpole --w 0.1", "setting of statemask"),
        ("explain cartpole --budget 100", "budget is too small"),
        ("explain cartpole --gamma 1.5", "gamma must be"),
        ("explain cartpole --gamma nan", "gamma must be"),
        ("explain cartpole --worst 9 --episodes 3", "Raise --episodes"),
        ("attack cartpole --ratio 10", "at most 1"),
        ("attack cartpole --budget 2000", "budget is too small"),
        ("compare cartpole --methods branch,valeu", "Did you mean value?"),
        ("compare cartpole --methods ,", "at least one"),
        ("explain cartpole --seeds 1,x", "whole numbers"),
        ("explain pendulum --exclude-own", "needs Discrete actions"),
        ("why pendulum --step 200 --instead-of=0", "past the end"),
        ("why pendulum --step 3 --instead-of=-3", "out of bounds"),
        ("why cartpole --step 3 --instead-of=0.5", "whole number from 0 to 1"),
        ("why cliffworld --step 3 --instead-of=0,0 --parts fuel", "'fuel' is missing"),
        ("sweep pendulum --axis g", "such as --axis g=8,10,12"),
        ("sweep pendulum --axis g=heavy", "a step fails"),
        ("sweep pendulum --mass 1,x", "numbers with commas"),
        ("train --env CartPole-v1", "needs continuous actions"),
        ("train --env Pendulum-v1 --alpha 2", "alpha must be"),
    ],
)
def test_bad_input_gets_one_line_that_names_the_cause(line, cause, whyrl_command):
    status, _, errors = whyrl_command(line)
    [error] = [line for line in errors.splitlines() if not line.startswith("Plan: ")]
    assert status == 2
    assert cause in error
    assert not Path("out").exists()


def not_a_number(observation):
    return [float("nan")]


def seven(observation):
    return 7


def with_state(observation):
    return 0, None


def test_a_crash_in_the_users_code_keeps_its_traceback(whyrl_command):
    status, _, errors = whyrl_command("check toys:always_one --env toys:Crashing")
    assert status == 3
    assert "toys.py" in errors
    assert "the user's own bug" in errors


def python(code):
    return subprocess.run(
        [sys.executable, "-c", f"import sys; from whyrl._core.cli.main import main; {code}"],
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize(
    ("module", "env", "extra"), [("mujoco", "Hopper-v5", "mujoco"), ("Box2D", "LunarLander-v3", "box2d")]
)
@pytest.mark.thorough
def test_a_missing_extra_gives_the_install_line(module, env, extra, tmp_path):
    line = ["check", "cartpole", "--env", env, "--out", str(tmp_path)]  # Runs side by side cannot share a folder.
    done = python(f"sys.modules[{module!r}] = None; sys.argv[1:] = {line!r}; main()")
    assert done.returncode == 2
    assert f'pip install ".[{extra}]"' in done.stderr


def test_help_does_not_import_pytorch():
    done = python("sys.modules['torch'] = None; sys.argv[1:] = ['explain', '--help']; main()")
    assert (done.returncode, "--worst" in done.stdout) == (0, True)


@pytest.mark.thorough
def test_a_terminal_shows_progress_and_ctrl_c_writes_a_partial_result(tmp_path):
    screen, terminal = pty.openpty()
    line = [sys.executable, "-m", "whyrl", "explain", "pendulum", "--budget", "900000000", "--out", tmp_path]
    # A test runner in the background hands down an ignored SIGINT.
    listen = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen(line, stderr=terminal, env=os.environ | {"TERM": "xterm"}, preexec_fn=listen) as process:
        os.close(terminal)
        shown = b""
        while b"Checking the top moments" not in shown:
            shown += os.read(screen, 4096)
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
    result = whyrl.read(tmp_path)
    assert result.partial
    assert "interrupted" in result.warnings[0]
    assert 0 < result.steps_used <= result.settings.budget < 900_000_000
