"""Results and explainers come back whole, and a failure never damages them."""

import json
from pathlib import Path

import numpy as np
import pytest

import toys
import whyrl


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_result_comes_back_whole(pendulum_result, tmp_path):
    pendulum_result.save(tmp_path / "a")
    back = whyrl.read(tmp_path / "a")
    back.save(tmp_path / "b")
    assert contents(tmp_path / "a") == contents(tmp_path / "b")
    np.testing.assert_array_equal(
        back.explainer.score(back.episodes[0]), pendulum_result.explainer.score(pendulum_result.episodes[0])
    )


def test_result_json_has_the_promised_keys(pendulum_result, tmp_path):
    pendulum_result.save(tmp_path)
    document = json.loads((tmp_path / "result.json").read_text())
    episode = document["episodes"][0]
    assert (document["format"], document["settings"]["gamma"], document["settings"]["horizon"]) == (1, 0.99, 100)
    assert document["steps_used"] <= 300_000
    assert document["verdict"].keys() >= {"status", "gain", "low", "high"}
    assert episode["moments"][0].keys() >= {"step", "span", "effect", "low", "high"}
    assert len(episode["importance"]) == len(episode["actions"]) == episode["length"] == 200
    assert (episode["seed"], episode["return"]) == (0, pytest.approx(sum(episode["rewards"])))


@pytest.mark.parametrize("method", ["branch", "statemask"])
@pytest.mark.thorough
def test_a_saved_explainer_scores_alike_in_all_three_ways(method, tmp_path):
    task = whyrl.load(toys.always_one, toys.Gate)
    fitted = whyrl.fit(task, method, budget=6000)
    fitted.save(tmp_path)
    loaded, [episode] = whyrl.load_explainer(tmp_path), whyrl.check(task, episodes=1).episodes
    scores, stream = fitted.score(episode), loaded.stream()
    assert np.ptp(scores) > 0
    np.testing.assert_array_equal(loaded.importance(episode.observations.tolist()), scores)
    np.testing.assert_allclose([stream.step(seen) for seen in episode.observations], scores, atol=1e-4)
    assert loaded.training == fitted.training
    assert whyrl.explain(task, str(tmp_path), episodes=1, budget=2000).settings.method == method
    with pytest.raises(whyrl.InputError, match="batch of observations"):
        loaded.importance([[1.0, 2.0]])
    with pytest.raises(whyrl.InputError, match="was fitted on Gate"):
        whyrl.explain(whyrl.load("cartpole"), loaded)


@pytest.mark.parametrize("name", ["result.json", "arrays.npz", "explainer.json", "explainer.safetensors"])
def test_a_truncated_file_is_named(name, pendulum_result, tmp_path):
    pendulum_result.save(tmp_path)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-40])
    with pytest.raises(whyrl.InputError, match=f"{name} is truncated"):
        whyrl.read(tmp_path)


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    (tmp_path / "result.json").write_text('{"format": 99}')
    with pytest.raises(whyrl.InputError, match="Upgrade whyrl"):
        whyrl.read(tmp_path)


@pytest.mark.parametrize(
    ("failure", "raised"), [(OSError("disk full"), whyrl.InputError), (KeyboardInterrupt(), KeyboardInterrupt)]
)
def test_a_failed_save_leaves_the_earlier_output(failure, raised, pendulum_result, tmp_path, monkeypatch):
    whyrl.check(whyrl.load(toys.always_one, toys.Gate)).save(tmp_path)
    before, write = contents(tmp_path), Path.write_bytes

    def fail_on_the_page(path, content):
        if path.name == "report.html":
            raise failure
        write(path, content)

    monkeypatch.setattr(Path, "write_bytes", fail_on_the_page)
    with pytest.raises(raised):
        pendulum_result.save(tmp_path)
    assert contents(tmp_path) == before
    assert whyrl.read(tmp_path).mean_return == 1
