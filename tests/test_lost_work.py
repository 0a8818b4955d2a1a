"""Nothing of the user's is overwritten, and nothing of whyrl's is lost or mixed."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import onnx
import pytest
from stable_baselines3 import PPO
from stable_baselines3.common.monitor import Monitor

import toys
import whyrl
from whyrl._core import folders
from whyrl._core.cli import running
from whyrl._core.rollout.processes import Died, RayProcess


@pytest.fixture(scope="module")
def results():
    task = whyrl.load("pendulum", max_steps=5)
    return [whyrl.check(task, episodes=1, seed=seed, workers=1) for seed in (0, 5)]


@pytest.mark.parametrize(
    ("name", "content"),
    [("result.json", '{"format": 1, "accuracy": 0.9}'), ("report.html", "<html>Mine</html>"), ("arrays.npz", "")],
)
def test_a_users_file_of_the_same_name_stays(name, content, results, tmp_path):
    (tmp_path / name).write_text(content)
    with pytest.raises(whyrl.InputError, match="did not write"):
        running.run(tmp_path, lambda: pytest.fail("The work must not start."))
    with pytest.raises(whyrl.InputError, match="did not write"):
        results[0].save(tmp_path)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: content}


def test_results_replace_each_other_beside_the_users_files(results, tmp_path):
    (tmp_path / "notes.txt").write_text("Mine")
    for result in results:
        result.save(tmp_path)
    assert whyrl.read(tmp_path).episodes[0].seed == 5
    assert sorted(path.name for path in tmp_path.iterdir()) == ["arrays.npz", "notes.txt", "report.html", "result.json"]


def test_an_agents_folder_takes_no_other_agent(tmp_path):
    PPO("MlpPolicy", "Pendulum-v1").save(tmp_path / "best.zip")
    with pytest.raises(whyrl.InputError, match="another agent"):
        whyrl.train("Pendulum-v1", steps=300, out=tmp_path)
    with pytest.raises(whyrl.InputError, match="another agent"):
        whyrl.repair(whyrl.load("pendulum"), out=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["best.zip"]


def test_a_folder_serves_one_run_at_a_time(results, tmp_path, monkeypatch):
    monkeypatch.setattr(folders, "_PATIENCE_SECONDS", 0)
    out = tmp_path / "a/b"
    with folders.claimed(out), ThreadPoolExecutor() as other, pytest.raises(whyrl.InputError, match="Another whyrl"):
        other.submit(whyrl.train, "Pendulum-v1", steps=300, out=out).result()
    assert not list(tmp_path.iterdir())


def test_a_run_that_waited_writes_though_the_one_before_it_left_no_folder(tmp_path):
    out = tmp_path / "a/b"
    with ThreadPoolExecutor() as other, folders.claimed(out):
        writing = other.submit(folders.write_files, out, {"notes": b"kept"})
        assert not wait([writing], timeout=0.5).done
    writing.result()
    assert (out / "notes").read_bytes() == b"kept"


@pytest.mark.parametrize("renames", range(4))
def test_a_kill_at_any_rename_leaves_one_whole_result(renames, results, tmp_path):
    old, new = results
    old.save(tmp_path)
    if not (child := os.fork()):
        done = iter(range(renames + 1))
        Path.replace = Path.rename = lambda *paths: os._exit(0) if next(done) == renames else os.replace(*paths)  # noqa: PTH105
        new.save(tmp_path)
        os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    [episode] = whyrl.read(tmp_path).episodes
    [expected] = (new if renames else old).episodes
    assert (episode.seed, episode.observations.tolist()) == (expected.seed, expected.observations.tolist())
    old.save(tmp_path)
    assert len(list(tmp_path.iterdir())) == 3


@pytest.mark.parametrize("saves_itself", [False, True])
def test_a_failed_save_still_prints_the_findings(saves_itself, results, tmp_path, monkeypatch, capsys):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", full)
    with pytest.raises(whyrl.InputError, match="Free some space") as raised:
        if saves_itself:
            running.run_saving(tmp_path, lambda: results[0].save(tmp_path))
        running.run(tmp_path, lambda: results[0])
    assert raised.value.result is results[0]
    assert capsys.readouterr().out.count(results[0].findings[0]) == 1
    assert not list(tmp_path.iterdir())


class OwnMonitor(Monitor):
    pass


@pytest.mark.parametrize("kind", [Monitor, OwnMonitor])
@pytest.mark.parametrize("as_factory", [False, True])
def test_no_recording_wrapper_records_whyrls_episodes(kind, as_factory, tmp_path):
    def make():
        env = gym.wrappers.RecordEpisodeStatistics(kind(gym.make("CartPole-v1"), str(tmp_path)), stats_key="own")
        return gym.wrappers.TransformReward(env, lambda reward: 2 * reward)

    env = make()
    env.reset(seed=0)
    steps = 1
    while not env.step(0)[2]:
        steps += 1
    log = (tmp_path / "monitor.csv").read_text()
    result = whyrl.check(whyrl.load(lambda seen: 0, make if as_factory else env), episodes=2, workers=1)
    assert result.episodes[0].return_ == 2 * steps
    assert (tmp_path / "monitor.csv").read_text() == log
    assert list(env.env.return_queue) == env.env.env.get_episode_rewards() == [steps]


@pytest.mark.thorough
def test_a_repair_resumes_only_the_same_task(tmp_path, monkeypatch):
    def repair(pay=1.0, **options):
        task = whyrl.load(toys.always_one, lambda: gym.wrappers.TransformReward(toys.Gate(), lambda r: pay * r + pay))
        return whyrl.repair(task, "random", strategy="table", budget=40_000, out=tmp_path, workers=1, **options)

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("whyrl._core.workflows.repair._conclude", lambda *_: 1 / 0)
        repair()
    with pytest.raises(whyrl.InputError, match=r"gamma was 0\.99"):
        repair(gamma=0.5, resume=True)
    with pytest.raises(whyrl.InputError, match="no longer behaves"):
        repair(pay=2.0, resume=True)
    assert repair(resume=True).settings.gamma == 0.99


def test_a_ray_worker_that_is_killed_for_memory_counts_as_dead(monkeypatch):
    """Ray's OutOfMemoryError is a RayError, and no RayActorError."""
    error = type("RayError", (Exception,), {})
    kinds = {name: type(name, (error,), {}) for name in ("RayActorError", "RayTaskError", "OutOfMemoryError")}

    def get(_):
        raise kinds["OutOfMemoryError"]

    actor = SimpleNamespace(remote=lambda: SimpleNamespace(call=SimpleNamespace(remote=lambda *_: None)))
    exceptions = SimpleNamespace(RayError=error, **kinds)
    monkeypatch.setitem(
        sys.modules, "ray", SimpleNamespace(get=get, remote=lambda **_: lambda _: actor, exceptions=exceptions)
    )
    with pytest.raises(Died):
        RayProcess().call(len, b"")


def onnx_with_external_weights(folder):
    weights = onnx.numpy_helper.from_array(np.float32([[0], [0], [0.1]]), "weights")
    seen, action = (onnx.helper.make_tensor_value_info(name, 1, ["batch", size]) for name, size in (("x", 3), ("y", 1)))
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node("MatMul", ["x", "weights"], ["y"])], "", [seen], [action], [weights]
    )
    graph.name = "actor"
    model = onnx.helper.make_model(graph, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", 17)])
    onnx.save(model, folder / "policy.onnx", save_as_external_data=True, location="tensors.bin", size_threshold=0)
    return whyrl.load(folder / "policy.onnx", "Pendulum-v1", max_steps=10, action_scale="rescale")


def trained_with_a_function_for_parts(folder):
    def parts(seen, action, reward, after, info):
        return {"effort": -abs(action[0]), "rest": reward + abs(action[0])} | dict.fromkeys("abc", 0.0)

    whyrl.train("Pendulum-v1", max_steps=10, parts=parts, steps=300, episodes=1, out=folder / "agent", workers=1)
    return whyrl.load(folder / "agent")


KINDS = {
    "onnx": (onnx_with_external_weights, "table", 14_000),
    "trained": (trained_with_a_function_for_parts, "plain", 6500),
    "sb3": (lambda folder: whyrl.load("pendulum", max_steps=10), "plain", 6500),
    "function": (lambda folder: whyrl.load(toys.always_one, "CartPole-v1"), "correct", 40_000),
    "board game": (lambda folder: whyrl.load("tic-tac-toe-weak", opponent="random"), "plain", 6000),
    "cards": (lambda folder: whyrl.load("doudizhu"), "plain", 16_000),
    "pixels": (lambda folder: whyrl.load("pong-weak", max_steps=10), "plain", 6500),
}


@pytest.mark.parametrize("kind", [*list(KINDS)[:-1], pytest.param("pixels", marks=pytest.mark.slow)])
@pytest.mark.thorough
def test_a_repaired_agent_of_each_kind_is_saved_and_loaded(kind, tmp_path):
    make, strategy, budget = KINDS[kind]
    (source := tmp_path / "source").mkdir()
    method = None if strategy == "plain" else "random"
    result = whyrl.repair(
        make(source), method, strategy=strategy, budget=budget, episodes=2, workers=1, out=tmp_path / "out"
    )
    source.rename(tmp_path / "gone")
    whyrl.read(tmp_path / "out").save(tmp_path / "copy")
    task = whyrl.load(tmp_path / "copy", base=toys.always_one if kind == "function" else None)
    assert [e.return_ for e in whyrl.check(task, episodes=2, workers=1).episodes] == pytest.approx(result.after.returns)
