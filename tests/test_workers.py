import json
import os
import shutil
import signal
import subprocess
import sys
import time
import traceback
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import whyrl
from marks import slow
from whyrl._core.records import EffectSettings
from whyrl._core.rollout import dispatch as module
from whyrl._core.rollout.comparison import Arm, Comparison
from whyrl._core.rollout.effects import Effects
from whyrl._core.rollout.interventions import blind_window
from whyrl._core.rollout.manager import running
from whyrl._core.rollout.worker import Measure

TESTS = Path(__file__).parent


def walk(in_worker=lambda: None, always=lambda position: None):
    """A task whose classes and functions no other process can import, as in a notebook."""
    home = os.getpid()

    class Walk(gym.Env):
        observation_space, action_space = gym.spaces.Box(-99, 99, (1,)), gym.spaces.Discrete(2)
        speed = 1.0

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.position, self.steps, self.reported = 0.0, 0, seed < 10**6
            return np.zeros(1, np.float32), {}

        def step(self, action):
            if self.reported:  # Not in the self-check.
                always(self.position)
                if os.getpid() != home:
                    in_worker()
            self.position += self.speed * (2 * action - 1) + self.np_random.normal(0, 0.3)
            self.steps += 1
            return np.array([self.position], np.float32), -abs(self.position), self.steps == 12, False, {}

    return whyrl.load(lambda seen: int(seen[0] < 0), lambda: Walk())


def stored(result, folder):
    result.save(folder)
    return json.loads((folder / "result.json").read_text())


def all_kinds_of_job(folder, **where):
    """Rollouts, a sweep and seeds, and whether a worker took part."""
    folder.mkdir()
    task = walk(lambda: (folder / "worked").touch())
    results = [
        whyrl.explain(task, episodes=2, budget=12_000, span=1, **where),
        whyrl.sweep(task, axes={"speed": [0.5, 1, 2]}, episodes=2, **where),
        whyrl.train("whyrl/CliffWorld-v0", seeds=[0, 1, 2], steps=400, episodes=1, **where),
    ]
    return [stored(result, folder / str(i)) for i, result in enumerate(results)], (folder / "worked").exists()


@pytest.mark.thorough
def test_one_worker_and_two_give_the_same_numbers(tmp_path):
    (alone, _), (shared, worked) = (all_kinds_of_job(tmp_path / str(n), workers=n) for n in (1, 2))
    assert worked and shared == alone


@pytest.mark.slow
def test_a_ray_cluster_gives_the_same_numbers(tmp_path):
    """Ray probes an outside address, so it runs in a network namespace that has only the loopback."""
    pytest.importorskip("ray")
    isolated = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$0" "$@"']
    if not shutil.which("unshare") or subprocess.run([*isolated, "true"], capture_output=True).returncode:
        pytest.skip("No network namespace can be made here")
    script = f"""if True:
        import pathlib, pytest, ray, whyrl, test_workers as t
        folder = pathlib.Path({str(tmp_path)!r})
        with pytest.raises(whyrl.InputError, match="No Ray cluster answers"):
            whyrl.check(t.walk(), ray="127.0.0.1:1")
        ray.init(num_cpus=2, include_dashboard=False)
        alone, _ = t.all_kinds_of_job(folder / "a", workers=1)
        shared, worked = t.all_kinds_of_job(folder / "b", ray="auto")
        assert worked and shared == alone and ray.is_initialized()
    """
    done = subprocess.run([*isolated, sys.executable, "-c", script], cwd=TESTS, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("name", [slow("cartpole"), "hopper", slow("pong"), slow("connect-four")])
def test_states_travel_to_workers_and_back(name, monkeypatch):
    def load():
        if name != "hopper":
            return whyrl.load(name, max_steps=12)
        env = gym.make("Hopper-v5", max_episode_steps=12)
        env.unwrapped.model.body_mass[1] *= 2  # A pickle of the environment would lose this.
        return whyrl.load(lambda seen: np.tanh(seen[:3]), env)

    def roll(task, workers):
        monkeypatch.setattr(task.world.lanes, "max_lanes", 4)
        with running(task, 0, workers=workers) as manager:
            snapshots = [snapshot for episode in manager.play_saving("test", 8, 60) for snapshot in episode.snapshots][
                :12
            ]
            arms = [Arm.of(blind_window(0, 2))]
            branches = Comparison(manager, snapshots, arms, Measure(10, 0.9, by_part=True), "test")
            branches.sample(1)
            seen = [snapshot.observation.tolist() for snapshot in snapshots]
            return seen, branches.returns.tolist(), manager.budget.spent, manager.workers._pool is not None

    task = load()
    (*alone, _), (*shared, dispatcher) = roll(task, 1), roll(task, 2)
    assert dispatcher and shared == alone


def test_workers_too_play_the_agents_own_arm_only_once():
    def steps(workers):
        with running(task, 0, workers=workers) as manager:
            snapshots = manager.revisit(manager.play_reported(0), [3, 4])
            before = manager.budget.spent
            Effects(manager, snapshots, EffectSettings(1, 10, 1, False), "test").sample(8)
            return manager.budget.spent - before

    task = whyrl.load("cartpole", lambda: gym.Wrapper(gym.make("CartPole-v1")))
    assert steps(1) == steps(2) == 2 * (8 + 1) * 10


@pytest.mark.thorough
def test_a_killed_worker_costs_only_its_job(tmp_path):
    def die_once():
        with (tmp_path / "pids").open("a") as pids:
            pids.write(f"{os.getpid()}\n")
        if not (tmp_path / "died").exists() and (tmp_path / "pids").stat().st_size > 3000:
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)

    alone, shared = (whyrl.check(walk(die_once), episodes=300, workers=n) for n in (1, 2))
    assert (tmp_path / "died").exists() and stored(shared, tmp_path / "b") == stored(alone, tmp_path / "a")
    assert 300 * 12 < len((tmp_path / "pids").read_text().split()) <= 300 * 12 + 2 * 1000  # A job is 1,000 steps.


def test_an_environments_exception_arrives_with_its_own_traceback():
    class Stuck(Exception):
        def __init__(self, where, why):  # Such an exception cannot be unpickled.
            super().__init__(f"{why} at {where}")

    def my_own_check(position):
        if position:
            raise Stuck(position, "stuck")

    with pytest.raises(Stuck) as raised:
        whyrl.check(walk(always=my_own_check), episodes=300, workers=2)
    assert "my_own_check" in "".join(traceback.format_tb(raised.tb))


@pytest.mark.slow
def test_a_fault_in_workers_alone_stops_only_a_run_that_asked_for_them(monkeypatch):
    def my_licence_check():
        raise OSError("no licence")

    task = walk(my_licence_check)
    with pytest.raises(RuntimeError, match=r"(?s)my_licence_check.*no licence"):
        whyrl.check(task, episodes=300, workers=2)
    monkeypatch.setattr(module.loky, "cpu_count", lambda: 2)
    with running(task, 0, workers=None) as manager, pytest.warns(UserWarning, match="no licence"):
        manager.workers._seconds_alone = np.inf
        list(manager.play_each_reported(range(300)))
        manager.workers._pool.ready.result()
        assert len(list(manager.play_each_reported(range(300)))) == 300


def test_what_cannot_be_sent_is_refused_with_its_cause(tmp_path):
    with (tmp_path / "log").open("w") as log, pytest.raises(whyrl.InputError, match=r"pickled.*--workers 1"):
        whyrl.check(walk(always=lambda position: log.flush()), episodes=300, workers=2)
    task = whyrl.load(lambda seen: np.random.default_rng().uniform(-2, 2, 1), "Pendulum-v1")
    with pytest.raises(whyrl.InputError, match="generator or a memory of its own"):
        whyrl.check(task, episodes=20, workers=2)
    with pytest.raises(whyrl.InputError, match="workers must be"):
        whyrl.check(task, workers=0)


def test_ctrl_c_ends_the_workers(tmp_path):
    script = f"""if True:
        import os, pathlib, time, whyrl, test_workers as t
        def stall():
            pathlib.Path({str(tmp_path)!r}, str(os.getpid())).touch()
            time.sleep(600)
        whyrl.check(t.walk(stall), episodes=300, workers=2)
    """
    run = subprocess.Popen(
        [sys.executable, "-c", script],
        cwd=TESTS,
        stderr=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    while len(pids := [int(path.name) for path in tmp_path.iterdir()]) < 2 and run.poll() is None:
        time.sleep(0.1)
    os.killpg(run.pid, signal.SIGINT)
    assert run.communicate(timeout=60)[1].count(b"KeyboardInterrupt") == 1
    for pid in pids:
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)
