"""Files of every format version still open, whole. `scripts/store_fixtures.py` wrote them, and they never change."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import whyrl
from toys import Doors, first_door

STORED = Path(__file__).parent / "stored"


def folders(pattern):
    found = sorted(path.parent for path in STORED.glob(f"*/{pattern}"))
    assert found
    return pytest.mark.parametrize("folder", found, ids=lambda folder: f"{folder.parent.name}/{folder.name}")


def holds(new, old):
    """Later versions may add keys."""
    if isinstance(old, dict):
        return all(key == "format" or holds(new[key], value) for key, value in old.items())
    return len(new) == len(old) and all(map(holds, new, old)) if isinstance(old, list) else new == old


@folders("*/result.json")
def test_a_result_loses_nothing(folder, tmp_path):
    whyrl.read(folder).save(tmp_path)
    assert holds(*(json.loads((own / "result.json").read_text()) for own in (tmp_path, folder)))
    with np.load(tmp_path / "arrays.npz") as new, np.load(folder / "arrays.npz") as old:
        assert all(np.array_equal(new[name], old[name]) for name in old.keys() - {"format"})


@folders("explain/explainer.json")
def test_an_explainer_scores_as_it_did(folder):
    episode = whyrl.read(folder).episodes[0]
    np.testing.assert_allclose(whyrl.load_explainer(folder).score(episode), episode.importance, atol=1e-4)


@folders("train/agent.json")
def test_a_trained_agent_plays_as_it_did(folder):
    assert whyrl.check(whyrl.load(folder), episodes=2).mean_return == pytest.approx(
        whyrl.read(folder).mean_return, 1e-4
    )


@folders("*/repaired.json")
def test_a_repaired_agent_plays_as_it_did(folder):
    given = {"network": {}, "sb3": {"env": Doors}}.get(folder.name, {"env": Doors, "base": first_door})
    episodes = whyrl.check(whyrl.load(folder, **given), episodes=10).episodes
    assert [episode.return_ for episode in episodes] == whyrl.read(folder).after.returns


@folders("*/checkpoint.safetensors")
def test_an_unfinished_training_resumes(folder, tmp_path):
    resumed = whyrl.train(out=shutil.copytree(folder, tmp_path / "run"), resume=True)
    assert resumed.settings == whyrl.read(folder.with_name("train")).settings


@folders("*/repair-checkpoint.safetensors")
def test_an_unfinished_repair_resumes(folder, tmp_path, monkeypatch):
    monkeypatch.setattr("whyrl._core.workflows.repair.CONTROLS", ("plain",))
    monkeypatch.setattr("whyrl._core.retrain.arms.PERIODS", 2)
    asked = {"strategy": "table", "budget": 14_000, "out": shutil.copytree(folder, tmp_path / "run")}
    resumed = whyrl.repair(whyrl.load(first_door, Doors), "position", **asked, resume=True)
    assert resumed.accepted and resumed.settings == whyrl.read(folder.with_name("table")).settings
