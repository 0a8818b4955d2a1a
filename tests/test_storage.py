"""Results and explainers come back whole, and a failure never damages them."""

import json
from pathlib import Path

import gymnasium as gym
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


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_actions_come_back_in_their_own_precision(dtype, tmp_path):
    def make():
        env = gym.make("Pendulum-v1", max_episode_steps=5)
        env.action_space = gym.spaces.Box(-2, 2, (1,), dtype)
        return env

    task = whyrl.load(lambda seen: [0.5], make)
    whyrl.check(task, episodes=1).save(tmp_path)
    assert whyrl.read(tmp_path).episodes[0].actions.dtype == dtype
    whyrl.why(task, step=0, instead_of=1, budget=500).save(tmp_path)
    assert whyrl.read(tmp_path).action.dtype == whyrl.read(tmp_path).instead_of.dtype == dtype


def test_files_of_another_run_are_not_taken_for_a_results_own(pendulum_result, tmp_path):
    pendulum_result.save(tmp_path)
    task = whyrl.load("pendulum")
    whyrl.fit(task, "random", span=1).save(tmp_path)
    with pytest.raises(whyrl.InputError, match="without its explainer"):
        _ = whyrl.read(tmp_path).explainer
    (tmp_path / "result.json").rename(tmp_path / "before.json")
    whyrl.check(task, episodes=2, seed=7).save(tmp_path)
    with pytest.raises(whyrl.InputError, match="belongs to another run"):
        whyrl.read(tmp_path / "before.json")


def with_keys(keys):
    env = gym.make("CartPole-v1", max_episode_steps=3)
    space = gym.spaces.Dict(dict.fromkeys(keys, gym.spaces.Box(-9, 9, (1,))))
    return gym.wrappers.TransformObservation(env, lambda seen: dict.fromkeys(keys, seen[:1]), space)


def test_an_observation_with_hundreds_of_keys_comes_back(tmp_path):
    keys = [f"warehouse_{i}_inventory_level" for i in range(250)]
    whyrl.check(whyrl.load(lambda seen: 0, lambda: with_keys(keys)), episodes=1).save(tmp_path)
    assert sorted(whyrl.read(tmp_path).episodes[0].observations.dtype.names) == sorted(keys)


def test_keys_that_are_no_text_are_refused():
    with pytest.raises(whyrl.InputError, match="must be text, not 0"):
        whyrl.load(lambda seen: 0, with_keys([0, 1]))


@pytest.mark.parametrize("name", ["arrays.npz", "explainer.json"])
def test_a_users_file_stops_a_run_before_it_starts(name, whyrl_command, tmp_path):
    with (tmp_path / name).open("wb") as file:
        np.savez(file, format="csr", data=[1])
    status, output, errors = whyrl_command("explain pendulum --out .")
    assert (status, output) == (2, "")
    assert name in errors
