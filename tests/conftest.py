import json
import os
import shlex
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import settings
from matplotlib.figure import Figure

import whyrl
from lake import Lake
from whyrl._core.cli.main import main

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)
os.environ["LOKY_MAX_CPU_COUNT"] = "1"  # The tests already run side by side.


@pytest.fixture(scope="session")
def shared():
    if "WHYRL_TEST_DATA" not in os.environ:
        pytest.skip("WHYRL_TEST_DATA does not name the folder of trained agents")
    return Path(os.environ["WHYRL_TEST_DATA"])


@pytest.fixture(scope="session")
def zoo(shared):
    """The folder of trained RL Zoo agents."""
    return shared / "agents"


@pytest.fixture(scope="session")
def zoo_returns(zoo):
    return json.loads((zoo / "returns.json").read_text())


@pytest.fixture(scope="session")
def small_lake():
    return Lake("FrozenLake-v1")


@pytest.fixture(scope="session")
def pendulum_result():
    return whyrl.explain(whyrl.load("pendulum"), episodes=2, budget=300_000, span=4)


@pytest.fixture(autouse=True)
def blank_plots(monkeypatch):
    """Plots are built but not drawn, which would take a tenth of the tests' time."""
    monkeypatch.setattr(Figure, "savefig", lambda *_, **__: None)


@pytest.fixture
def whyrl_command(monkeypatch, capsys, tmp_path):
    """Runs a command line, and gives its exit status, output and errors."""
    monkeypatch.chdir(tmp_path)

    def run(line):
        monkeypatch.setattr(sys, "argv", ["whyrl", *shlex.split(line)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, *capsys.readouterr()

    return run
