import json
import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

import whyrl
from lake import Lake

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)


@pytest.fixture(scope="session")
def zoo():
    """The folder of trained RL Zoo agents."""
    if "WHYRL_TEST_DATA" not in os.environ:
        pytest.skip("WHYRL_TEST_DATA does not name the folder of trained agents")
    return Path(os.environ["WHYRL_TEST_DATA"]) / "agents"


@pytest.fixture(scope="session")
def zoo_returns(zoo):
    return json.loads((zoo / "returns.json").read_text())


@pytest.fixture(scope="session")
def small_lake():
    return Lake("FrozenLake-v1")


@pytest.fixture(scope="session")
def pendulum_result():
    return whyrl.explain(whyrl.load("pendulum"), episodes=2, budget=300_000, span=4)
