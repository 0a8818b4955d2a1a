"""Logs as users save them give the result of a clean one, or a message that names the trouble."""

import io
import json
import zipfile

import gymnasium as gym
import h5py
import numpy as np
import pytest
from gymnasium import spaces
from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import whyrl
from recording import PUSH, balancer, cartpole, dataset, record, saved
from toys import Spaces, always_zero
from whyrl._core.logs.played import replay_all
from whyrl._core.logs.replay import without_simulator
from whyrl._core.logs.selection import select
from whyrl._core.rollout.manager import running
from whyrl._core.schedule.budget import Limits
from whyrl._core.schedule.clock import Clock

LOG, CHANGED = record(cartpole(), balancer, 3, PUSH)
BARE = {name: LOG[name] for name in ("observations", "actions", "rewards")} | {"seed": 3}
SEEN = LOG["observations"]


@pytest.fixture(scope="module")
def task():
    return whyrl.load(balancer, cartpole)


def entries(task, path):
    """What every command's result holds under `log`, without the command's own work."""
    selection = select(task, path, None, None, None, 100)
    if not task.has_simulator:
        return [without_simulator(selection, index).entry for index in selection.indices]
    with running(selection.task, 0, Limits(clock=Clock())) as manager:
        return [own.entry for own in replay_all(selection, manager, selection.indices)]


def outcomes(task, path):
    return [(own.replay, own.seed, own.overrides) for own in entries(task, path)]


@pytest.mark.parametrize(
    "changes",
    [
        {"observations": SEEN[:-1]},
        {"observations": SEEN[1:]},
        {"observations": np.vstack([SEEN[:-1], SEEN[:1]])},  # A vector environment has reset by then.
        {name: np.asarray(BARE[name])[:, None] for name in ("observations", "actions", "rewards")},
        {name: np.asarray(BARE[name])[None] for name in ("observations", "actions", "rewards")},
        {"observations": SEEN.astype(float).round(3), "actions": LOG["actions"].astype(np.float32)},
        {"observations": SEEN.astype(np.float16)},
        {"seed": np.array([3.0])},
        {"seed": np.full(len(LOG["actions"]), 3)},
        {"seed": None},
        {"seed": 2},
        {"rewards": None},
    ],
)
def test_one_episode_in_any_usual_form(task, tmp_path, changes):
    assert outcomes(task, saved(tmp_path, BARE, **changes)) == [("verified", 3, CHANGED)]


def test_several_episodes_end_to_end_or_in_rows(task, tmp_path):
    logs, changed = zip(*(record(cartpole(), balancer, seed, PUSH) for seed in (5000, 5001, 5002)), strict=True)
    expected = [("verified", 5000 + i, own) for i, own in enumerate(changed)]
    joined = {name: np.concatenate([log[name] for log in logs]) for name in LOG}
    before = np.concatenate([log["observations"][:-1] for log in logs])
    rows = {name: np.zeros((3, 70, *LOG[name].shape[1:])) for name in ("observations", "actions", "rewards")}
    for name, padded in rows.items():
        for row, log in zip(padded, logs, strict=True):
            row[: len(log[name])] = log[name]
    unmarked = {"terminations": None, "truncations": None, "observations": before}
    seeds = [5000, 5001, 5002]
    assert outcomes(task, saved(tmp_path, joined, seed=seeds)) == expected
    assert outcomes(task, saved(tmp_path, joined, seed=5000, **unmarked, dones=joined["terminations"])) == expected
    assert outcomes(task, saved(tmp_path, rows, seed=seeds)) == expected
    with pytest.raises(whyrl.InputError, match=r"3 seeds, but marks the ends of 1 .*with terminations"):
        entries(task, saved(tmp_path, joined, seed=seeds, **unmarked))
    [entry] = entries(task, saved(tmp_path, joined, seed=5000, **unmarked))
    assert entry.replay == "departed" and "further episodes" in entry.reason


def test_a_log_that_no_tried_seed_fits_is_not_replayed(task, tmp_path):
    log, changed = record(cartpole(), balancer, 10**6, PUSH)
    [entry] = entries(task, saved(tmp_path, log))
    assert (entry.replay, entry.overrides) == ("none", changed) and "none from 0 to 999 fits" in entry.reason


def test_dict_observations_and_pictures_that_minari_compressed(tmp_path, monkeypatch):
    space = spaces.Dict(camera=spaces.Box(0, 255, (32, 32), np.uint8), arm=spaces.Box(-1, 1, (2,)))
    env = Spaces(space, spaces.Discrete(2))
    task = whyrl.load(always_zero, env)
    folder, [(log, _)] = dataset(tmp_path, monkeypatch, Spaces(space, env.action_space), always_zero, [(1, {4: 1})])
    assert outcomes(task, folder) == [("verified", 1, [4])]
    with pytest.raises(whyrl.InputError, match=r"loads no pickle.*observations/KEY"):
        entries(task, saved(tmp_path, log, seed=1))
    keys = {f"observations/{key}": np.array([seen[key] for seen in log["observations"]]) for key in space}
    assert outcomes(task, saved(tmp_path, log, seed=1, observations=None, **keys)) == [("verified", 1, [4])]
    keys["observations/camera"][6, 0, 0] ^= 1
    assert entries(task, saved(tmp_path, log, seed=1, observations=None, **keys))[0].departs_at == 6


def pendulum():
    return gym.make("Pendulum-v1", max_episode_steps=60)


def test_rounded_continuous_actions_are_no_overrides(tmp_path):
    def damping(seen):
        return np.array([-0.3 * seen[2] + seen[1]], np.float32).clip(-2, 2)

    task = whyrl.load(damping, pendulum)
    log, _ = record(pendulum(), lambda seen: damping(seen) + np.float32(1e-5), 0, {20: lambda own: own * 0 + 1.5})
    assert outcomes(task, saved(tmp_path, log, seed=0)) == [("verified", 0, [20])]
    log, _ = record(pendulum(), damping, 0, {20: lambda own: own * 0 + 1.5})
    assert outcomes(task, saved(tmp_path, log, seed=0, actions=log["actions"].round(2))) == [("verified", 0, [20])]


def test_what_vecnormalize_gave_is_recognised_with_a_simulator_and_without(tmp_path):
    vec = VecNormalize(DummyVecEnv([pendulum]), training=False)
    vec.obs_rms.mean[:], vec.obs_rms.var[:], vec.obs_rms.count, vec.ret_rms.var = 0.5, 0.04, 1000, np.array(25.0)
    model = PPO("MlpPolicy", vec, seed=0)
    model.policy.action_net.weight.data *= 100
    log, _ = record(
        pendulum(), lambda seen: model.predict(vec.normalize_obs(seen), deterministic=True)[0], 0, {9: lambda a: -a}
    )
    normalized = {"observations": vec.normalize_obs(log["observations"]), "rewards": log["rewards"] / 5}
    path = saved(tmp_path, log, seed=0, **normalized)
    assert outcomes(whyrl.load(model, vec), path) == [("verified", 0, [9])]
    model.save(tmp_path / "model.zip")
    vec.save(tmp_path / "statistics.pkl")
    [entry] = entries(whyrl.load(tmp_path / "model.zip", normalization=tmp_path / "statistics.pkl", log=path), path)
    assert entry.overrides == [9] and "normalised" in entry.notes[0]


def test_a_recurrent_agent_remembers_the_log_and_a_sampling_one_is_never_overridden(tmp_path):
    model = RecurrentPPO("MlpLstmPolicy", pendulum(), seed=0, policy_kwargs={"lstm_hidden_size": 8})
    model.policy.action_net.weight.data *= 100
    memory = None

    def recurrent(seen, deterministic=True):
        nonlocal memory
        action, memory = model.predict(seen, memory, deterministic=deterministic)
        return action

    path = saved(tmp_path, record(pendulum(), recurrent, 0, {9: lambda own: own * 0 + 2})[0], seed=0)
    task = whyrl.load(model, pendulum)
    assert outcomes(task, path) == [("verified", 0, [9])]
    model.save(tmp_path / "model.zip")
    assert outcomes(whyrl.load(tmp_path / "model.zip", log=path), path) == [("none", 0, [9])]
    path = saved(tmp_path, record(pendulum(), lambda seen: recurrent(seen, False), 0)[0], seed=0)
    assert outcomes(whyrl.load(model, pendulum, stochastic=True), path) == [("verified", 0, None)]
    assert "give --stochastic" in entries(task, path)[0].notes[0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"observations": SEEN[:, :3]}, r"another environment.*shape \(3,\).*Check --log and --env"),
        ({"actions": LOG["actions"] + 2}, r"another environment.*not in Discrete\(2\)"),
        ({"observations": SEEN + 9}, r"another environment.*outside the observation space"),
        ({"observations": SEEN[:20]}, "the log is truncated"),
        ({"rewards": LOG["rewards"] * np.nan}, "NaN or infinity in its rewards"),
        ({"actions": None, "action": LOG["actions"]}, "holds no actions.*Did you mean action"),
        ({"actions": LOG["actions"][:0]}, "Save one for each step"),
        ({"seed": 0.5}, "Save the whole number"),
    ],
)
def test_a_log_that_cannot_be_this_tasks_is_refused(task, tmp_path, changes, message):
    with pytest.raises(whyrl.InputError, match=message):
        whyrl.diagnose(task, log=saved(tmp_path, BARE, **changes))


def test_a_truncated_file_or_a_dataset_of_another_environment_is_refused(task, tmp_path, monkeypatch):
    path = saved(tmp_path, BARE)
    folder, _ = dataset(tmp_path, monkeypatch, gym.make("MountainCar-v0"), always_zero, [(0,)])
    with pytest.raises(whyrl.InputError, match=r"another environment.*recorded in MountainCar-v0"):
        whyrl.explain(task, log=folder)
    for log, file in ((path, path), (folder, folder / "data/main_data.hdf5")):
        file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
        with pytest.raises(whyrl.InputError, match=r"is truncated.*Copy or save it again"):
            whyrl.diagnose(task, log=log)
    with pytest.raises(whyrl.InputError, match=r"does not exist.*downloads none"):
        whyrl.diagnose(task, log="D4RL/door/human-v2")


def test_an_oversized_log_is_refused_from_its_headers(task, tmp_path, monkeypatch):
    """Neither file holds the data that it declares, so reading any would fail in another way."""
    path = saved(tmp_path, BARE, observations=None)
    header = {"descr": "<f4", "fortran_order": False, "shape": (10**9, 4)}
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), header)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("observations.npy", file.getvalue())
    folder, _ = dataset(tmp_path, monkeypatch, cartpole(), balancer, [(3, PUSH)])
    with h5py.File(folder / "data/main_data.hdf5", "a") as stored:
        del stored["episode_0/observations"]
        stored.create_dataset("episode_0/observations", (10**12, 4), "f4", compression="gzip")
    for log in (path, folder):
        with pytest.raises(
            whyrl.InputError, match=r"too large: [\d,]+ MB, and the limit is 4,096. .*episodes that matter"
        ):
            whyrl.diagnose(task, log=log)


def leave_marker(marker):
    with open(marker, "w"):  # noqa: PTH123
        return cartpole()


class LeavesMarker:
    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return leave_marker, (self.marker,)


def test_reading_a_log_runs_no_code(task, tmp_path, monkeypatch):
    import minari

    marker = tmp_path / "marker"
    with pytest.raises(whyrl.InputError, match="loads no pickle"):
        whyrl.diagnose(task, log=saved(tmp_path, BARE, actions=np.array([LeavesMarker(str(marker))])))
    folder, _ = dataset(tmp_path, monkeypatch, cartpole(), balancer, [(3, PUSH)])
    metadata = json.loads((file := folder / "data/metadata.json").read_text())
    spec = {"entry_point": "test_log_reading:leave_marker", "kwargs": {"marker": str(marker)}}
    metadata["env_spec"] = json.dumps(json.loads(metadata["env_spec"]) | spec)
    file.write_text(json.dumps(metadata))
    assert outcomes(task, folder) == [("verified", 3, CHANGED)]
    assert outcomes(whyrl.load(balancer, log=folder), folder) == [("none", 3, CHANGED)]
    del metadata["observation_space"]
    file.write_text(json.dumps(metadata))
    with pytest.raises(whyrl.InputError, match="runs no code from a log"):
        whyrl.diagnose(task, log=folder)
    assert not marker.exists()
    minari.MinariDataset(folder / "data")
    assert marker.exists()
