"""Files of every format version still open, whole. `scripts/store_fixtures.py` wrote them, and they never change."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import whyrl
from recording import record
from roads import Road, driver, flawed, linear_driver
from toys import Doors, first_door
from whyrl._core.workflows.read import _TYPES

STORED = Path(__file__).parent / "stored"


def folders(*patterns):
    matches = [sorted(STORED.glob(f"*/{pattern}")) for pattern in patterns]
    assert all(matches)
    found = [path.parent for paths in matches for path in paths]
    return pytest.mark.parametrize("folder", found, ids=lambda folder: f"{folder.parent.name}/{folder.name}")


def holds(new, old):
    """Later versions may add keys."""
    if isinstance(old, dict):
        return all(key == "format" or holds(new[key], value) for key, value in old.items())
    return len(new) == len(old) and all(map(holds, new, old)) if isinstance(old, list) else new == old


def test_every_kind_of_result_is_stored():
    stored = {json.loads(path.read_text())["command"] for path in STORED.glob("*/*/result.json")}
    assert stored == {kind._command for kind in _TYPES}


@folders("*/result.json")
def test_a_result_loses_nothing(folder, tmp_path):
    whyrl.read(folder).save(tmp_path)
    assert holds(*(json.loads((own / "result.json").read_text()) for own in (tmp_path, folder)))
    with np.load(tmp_path / "arrays.npz") as new, np.load(folder / "arrays.npz") as old:
        assert all(np.array_equal(new[name], old[name]) for name in old.keys() - {"format"})


@folders("explain/explainer.json", "explain-perturbed/explainer.json")
def test_an_explainer_scores_as_it_did(folder):
    episode = whyrl.read(folder).episodes[0]
    np.testing.assert_allclose(whyrl.load_explainer(folder).score(episode), episode.importance, atol=1e-4)


@folders("train*/agent.json")
def test_a_trained_agent_plays_as_it_did(folder):
    assert whyrl.check(whyrl.load(folder), episodes=2).mean_return == pytest.approx(
        whyrl.read(folder).mean_return, 1e-4
    )


@folders("*/repaired.json")
def test_a_repaired_agent_plays_as_it_did(folder):
    networks = {"network": {}, "sb3": {"env": Doors}, "rescue": {"env": Road}}
    given = networks.get(folder.name, {"env": Doors, "base": first_door})
    episodes = whyrl.check(whyrl.load(folder, **given), episodes=10).episodes
    assert [episode.return_ for episode in episodes] == whyrl.read(folder).after.returns


@folders("*/checkpoint.safetensors")
def test_an_unfinished_training_resumes(folder, tmp_path):
    resumed = whyrl.train(out=shutil.copytree(folder, tmp_path / "run"), resume=True)
    assert resumed.settings == whyrl.read(folder.with_name("train")).settings


@folders("unfinished-repair/repair-checkpoint.safetensors")
def test_an_unfinished_repair_resumes(folder, tmp_path, monkeypatch):
    monkeypatch.setattr("whyrl._core.workflows.repair.CONTROLS", ("plain",))
    monkeypatch.setattr("whyrl._core.retrain.arms.PERIODS", 2)
    asked = {"strategy": "table", "budget": 14_000, "out": shutil.copytree(folder, tmp_path / "run")}
    resumed = whyrl.repair(whyrl.load(first_door, Doors), "position", **asked, resume=True)
    assert resumed.accepted and resumed.settings == whyrl.read(folder.with_name("table")).settings


@folders("unfinished-rescue/repair-checkpoint.safetensors")
def test_an_unfinished_rescue_resumes(folder, tmp_path, monkeypatch):
    monkeypatch.setattr("whyrl._core.workflows.repair.CONTROLS", ())
    monkeypatch.setattr("whyrl._core.retrain.arms.PERIODS", 2)
    out = shutil.copytree(folder, tmp_path / "run")
    resumed = whyrl.repair(whyrl.load(linear_driver(0.2), Road), out=out, resume=True)
    finished = whyrl.read(folder.with_name("rescue"))
    assert resumed.accepted and resumed.settings == finished.settings
    assert resumed.courses["rescue"].returns[0] == finished.courses["rescue"].returns[0]


@folders("diagnose/result.json")
def test_a_stored_rescue_replays(folder):
    failures = whyrl.read(folder).failures
    assert len(failures) == 2
    for failure in failures:
        override = dict(enumerate(failure.rescue.actions, failure.rescue.step))
        assert record(Road(), flawed, failure.seed)[0]["rewards"].sum() == failure.return_
        assert record(Road(), flawed, failure.seed, override)[0]["rewards"].sum() == failure.rescue.return_


@folders("diff/result.json")
def test_a_stored_disagreement_is_one(folder):
    disagreements = [regression.disagreement for regression in whyrl.read(folder).regressions]
    assert len(disagreements) == 4
    for own in disagreements:
        assert driver(own.observation) == own.old_action != own.new_action == flawed(own.observation)
