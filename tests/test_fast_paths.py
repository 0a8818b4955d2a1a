"""Every quicker way to step or restore gives the episodes of the plain environment, to the last bit."""

import mmap
import os
import queue
import socket
import threading

import gymnasium as gym
import numpy as np
import psutil
import pytest
import torch

import toys
import whyrl
from whyrl._core.actions import is_close_argmax, is_close_pick
from whyrl._core.games.pong import make_pong
from whyrl._core.rollout.comparison import AGENT, Arm, Comparison
from whyrl._core.rollout.interventions import blind_window
from whyrl._core.rollout.manager import running
from whyrl._core.rollout.worker import Measure
from whyrl._core.seeds import derive
from whyrl._core.sim import forked_lanes
from whyrl._core.sim.engines import mujoco_tasks
from whyrl._core.sim.forks import CAN_FORK

MUJOCO = "Ant HalfCheetah Hopper Humanoid HumanoidStandup InvertedDoublePendulum InvertedPendulum Pusher Reacher"
needs_fork = pytest.mark.skipif(not CAN_FORK, reason="Only Linux forks.")


def idle_in(env, **arguments):
    space = gym.make(env).action_space if isinstance(env, str) else env().action_space
    return whyrl.load(lambda _: np.zeros(space.shape, space.dtype), env, **arguments)


def assert_lanes_play_as(make, task, way, lanes=5, steps=60):
    """Under random actions: observations, rewards, endings and every entry of `info`."""
    sim = task.world.lanes
    assert way in task.subject.restore.description
    envs = [make() for _ in range(lanes)]
    sim.reset(range(lanes))
    np.testing.assert_array_equal(sim.observations, task.layout.stack([e.reset(seed=i)[0] for i, e in enumerate(envs)]))
    for step in range(steps):
        actions = task.actions.random(derive(step, np.arange(len(envs))), sim.legal)
        outcome = sim.step(actions)
        seen, *expected = zip(*map(lambda e, a: e.step(a), envs, task.actions.layout.unstack(actions)), strict=True)
        np.testing.assert_array_equal(sim.observations, task.layout.stack(seen))
        for got, plain in zip(outcome, expected, strict=True):
            np.testing.assert_equal(list(got), list(plain))
        sim.keep(going := ~(outcome.terminated | outcome.truncated))
        if not (envs := [env for env, on in zip(envs, going, strict=True) if on]):
            return


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((name, {}) for name in (*MUJOCO.split(), "Swimmer", "Walker2d")),
        ("Hopper", {"terminate_when_unhealthy": False, "ctrl_cost_weight": 0.3, "max_episode_steps": 40}),
        ("Ant", {"exclude_current_positions_from_observation": False, "include_cfrc_ext_in_observation": False}),
    ],
)
def test_stock_mujoco_tasks(name, settings):
    pytest.importorskip("mujoco")

    def make():
        return gym.make(f"{name}-v5", **settings)

    assert_lanes_play_as(make, idle_in(make), "stepped in batches", steps=110)


def test_results_pass_through_each_lanes_wrappers():
    pytest.importorskip("mujoco")

    def make():
        env = gym.wrappers.ClipReward(gym.make("Hopper-v5", max_episode_steps=12), 0, 1)
        return gym.wrappers.FrameStackObservation(env, 3)

    assert_lanes_play_as(make, idle_in(make), "stepped in batches")


@pytest.mark.parametrize("env_id", ["LunarLander-v3", "LunarLanderContinuous-v3"])
def test_landers(env_id):
    pytest.importorskip("Box2D")
    assert_lanes_play_as(lambda: gym.make(env_id), idle_in(env_id), "stepped in batches", lanes=12, steps=200)


def test_pong():
    pytest.importorskip("ale_py")
    assert_lanes_play_as(make_pong, whyrl.load("pong"), "quicker wrappers", lanes=2)


def board_network():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(126, 32), torch.nn.Tanh(), torch.nn.Linear(32, 7))


@pytest.mark.parametrize(
    ("game", "opponent"), [("breakthrough", None), ("doudizhu", None), ("connect-four", board_network())]
)
def test_games(game, opponent):
    pytest.importorskip("pyspiel")
    task = whyrl.load(game, opponent=opponent)
    assert_lanes_play_as(task.env_factory.another, task, "stepped in batches", lanes=8)


@pytest.mark.parametrize("game", ["you-shall-not-pass", "kick-and-defend"])
def test_humanoid_games(game, shared):
    task = whyrl.load(game, assets=shared / "competition")
    assert_lanes_play_as(task.env_factory.another, task, "stepped in batches", steps=25)


def test_a_close_call_is_decided_as_in_a_batch_of_one():
    pytest.importorskip("pyspiel")

    class RoundsByBatch(torch.nn.Module):
        """Columns 2 and 3 tie, and the size of the batch decides."""

        def __init__(self):
            super().__init__()
            self.scores = torch.nn.Parameter(torch.tensor([0.0, 0.1, 1, 1, 0.2, 0.3, 0.4]))

        def forward(self, boards):
            return (self.scores + 1e-6 * (len(boards) > 1) * torch.arange(7)).expand(len(boards), 7)

    task = whyrl.load("connect-four", opponent=RoundsByBatch())
    assert_lanes_play_as(task.env_factory.another, task, "stepped in batches")


def test_close_calls_worked_by_hand():
    assert is_close_argmax(np.array([[1, 1.00001, -np.inf], [1, 1.01, -np.inf]])).tolist() == [True, False]
    assert is_close_pick(np.array([[1.0, 3], [1, 3]]), np.array([0.25001, 0.26])).tolist() == [True, False]


@pytest.mark.parametrize("field", ["rewards", "info"])
def test_a_batch_step_that_differs_is_rejected(field, monkeypatch):
    pytest.importorskip("mujoco")

    def wrong(physics):
        results = mujoco_tasks._walker(physics)
        return results._replace(**{field: results.rewards + 1e-9 if field == "rewards" else {}})

    monkeypatch.setitem(mujoco_tasks._BY_MODULE, "gymnasium.envs.mujoco.hopper_v5", wrong)
    restore = idle_in("Hopper-v5").subject.restore
    assert (restore.description, len(restore.rejected)) == ("MuJoCo's own state", 1)


def patched_hopper():
    env = gym.make("Hopper-v5")
    env.unwrapped.control_cost = lambda action: 5.0 * (env.unwrapped.data.time > 100)
    return env


@pytest.mark.parametrize("make", [patched_hopper, lambda: gym.wrappers.RescaleAction(gym.make("Hopper-v5"), 0, 1)])
def test_a_changed_task_takes_its_own_steps(make):
    pytest.importorskip("mujoco")
    assert "in batches" not in idle_in(make).subject.restore.description


class Slow(toys.NoisyGate):
    """It can only be replayed."""

    LENGTH = 40
    steps_here = 0

    def __init__(self):
        super().__init__(gate=30)
        self.lock = threading.Lock()

    def step(self, action):
        Slow.steps_here += 1
        return super().step(action)


class Remote(Slow):
    """Each step goes over a connection, which a fork must not touch."""

    def __init__(self):
        super().__init__()
        self.near, self.far = socket.socketpair()
        self.sent = 0

    def step(self, action):
        self.sent += 1
        self.near.send(b"%d," % self.sent)
        if self.sent % 2 == 0:
            assert self.far.recv(100) == b"%d,%d," % (self.sent - 1, self.sent)
        return super().step(action)


class Threaded(Slow):
    """A thread answers each step, and a fork has no such thread."""

    questions = queue.SimpleQueue()

    def step(self, action):
        self.questions.put(answered := threading.Event())
        answered.wait()
        return super().step(action)


class Fragile(Slow):
    """It fails in a fork only at its last step, when the rollouts are nearly done."""

    home = os.getpid()

    def reward(self, ended):
        assert not ended or os.getpid() == self.home
        return super().reward(ended)


class SharesMemory(Slow):
    """A fork's steps move the parent's clock too."""

    clock = property(lambda self: self.memory[0], lambda self, value: self.memory.__setitem__(0, value))

    def __init__(self):
        self.memory = mmap.mmap(-1, 1)
        super().__init__()


def sampled(env):
    """The returns, the steps that the budget counted, and those that this process took."""
    task = whyrl.load(toys.always_one, env)
    with running(task, 0) as manager:
        snapshots = manager.revisit(manager.play_reported(0), range(24, 34))
        comparison = Comparison(manager, snapshots, [AGENT, Arm.of(blind_window(0, 1))], Measure(20, 1.0), "forks")
        Slow.steps_here = 0
        comparison.sample(20)
        return task.subject.restore, comparison.returns, manager.budget.spent, Slow.steps_here


@pytest.fixture
def forking(monkeypatch):
    """The plain replay's results. Afterwards, every restore forks."""
    with monkeypatch.context() as without:
        without.setattr("whyrl._core.sim.ways.CAN_FORK", False)
        plain = sampled(Slow)
    monkeypatch.setattr(forked_lanes, "_FORK_SECONDS", 0)
    return plain


@needs_fork
def test_forks_spare_replays_and_change_no_number(forking):
    children = psutil.Process().children()
    _, expected, counted, taken = forking
    _, returns, spent, steps_here = sampled(Slow)
    np.testing.assert_array_equal(returns, expected)
    assert spent == counted
    assert steps_here < taken / 5
    assert set(psutil.Process().children()) <= set(children)


@needs_fork
@pytest.mark.parametrize("env", [Remote, Threaded, Fragile, SharesMemory])
@pytest.mark.thorough
def test_a_simulator_that_a_fork_breaks_gives_the_same_numbers(env, forking, monkeypatch):
    monkeypatch.setattr(forked_lanes, "_LEAST_PATIENCE", 0.3)
    threading.Thread(target=lambda: [event.set() for event in iter(Threaded.questions.get, None)], daemon=True).start()
    try:
        restore, returns, spent, _ = sampled(env)
    finally:
        Threaded.questions.put(None)
    np.testing.assert_array_equal(returns, forking[1])
    assert spent == forking[2]
    assert ("without forks" in restore.description) == (env is SharesMemory)
