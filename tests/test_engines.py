"""An engine is one class and one line of the registry."""

import threading

import gymnasium as gym
import pytest

import toys
import whyrl
from restoring import assert_restores_exactly
from whyrl._core.sim import engines
from whyrl._core.sim.engines.base import Engine
from whyrl._core.sim.physics import scalable, varied


class Machine(toys.Gate):
    """Holds a handle that cannot be copied, as a compiled simulator does."""

    load = 1.0

    def __init__(self):
        super().__init__()
        self.handle = threading.Lock()


class MachineState:
    replays = False

    def save(self, lane):
        return lane.env.clock, lane.env.passed

    def load(self, saved, lane, observation):
        lane.env.clock, lane.env.passed = saved
        return 0


class MachineEngine(Engine):
    lanes = 5
    stock_packages = (__name__,)
    scaled_factors = ("mass",)

    def recognises(self, env):
        return isinstance(env.unwrapped, Machine)

    def ways(self, maker):
        yield maker.by_snapshot("machine", "the machine's own state", MachineState())
        yield from maker.by_replay()

    def cloner(self, env):
        return Machine

    def step_seconds(self, env):
        return 0.5

    def scale(self, env, factors):
        env.unwrapped.load *= factors["mass"]

    def observation_names(self, env):
        return ["clock"]


@pytest.fixture
def registered(monkeypatch):
    monkeypatch.setattr(engines, "ENGINES", [*engines.ENGINES, MachineEngine()])


def test_without_its_engine_the_environment_is_treated_as_any_other():
    task = whyrl.load(toys.always_one, Machine)
    assert (task.subject.restore.method, task.world.lanes.max_lanes) == ("replay", 64)
    assert scalable(Machine()) == []


def test_a_registered_engine_is_used(registered, tmp_path):
    task = whyrl.load(toys.always_one, Machine)
    assert_restores_exactly(task)
    whyrl.check(task, episodes=1, workers=1).save(tmp_path)
    subject = whyrl.read(tmp_path).subject
    assert (subject.restore.method, subject.restore.chance) == ("machine", "none")
    assert subject.observation_names == ["clock"]
    assert task.world.lanes.max_lanes == 5
    assert task.world.step_seconds(100) == pytest.approx(0.5, abs=0.001)
    assert varied(task.env_factory, {"mass": 3}, {}).first.load == 3


def test_an_engines_own_way_is_verified_like_any_other(registered, monkeypatch):
    monkeypatch.setattr(MachineState, "save", lambda self, lane: (lane.env.clock, False))
    restore = whyrl.check(whyrl.load(toys.always_one, Machine), episodes=1, workers=1).subject.restore
    assert restore.method == "replay"
    assert restore.rejected == ["the machine's own state: after a restore, a reward differed"]


@pytest.mark.parametrize(
    ("env_id", "engine"),
    [
        ("Hopper-v5", "Mujoco"),
        ("LunarLander-v3", "Box2D"),
        ("BipedalWalker-v3", "Box2D"),
        ("FrozenLake-v1", "Classic"),
        ("whyrl/CliffWorld-v0", "Classic"),
    ],
)
def test_stock_environments_find_their_engine(env_id, engine):
    assert type(engines.engine_of(gym.make(env_id))).__name__ == engine


class Rewired(gym.Wrapper):
    def __init__(self, rewire):
        super().__init__(gym.make("CartPole-v1"))
        self.rewire = rewire

    def step(self, action):
        observation, reward, terminated, *rest = self.env.step(self.rewire(action))
        return observation, reward, terminated or bool(abs(observation[1]) > 0.5), *rest


def test_stock_words_are_not_used_where_a_wrapper_makes_them_false():
    kept, swapped = (whyrl.load(toys.always_one, lambda own=own: Rewired(own)) for own in (int, lambda own: 1 - own))
    assert (kept.subject.action_names, swapped.subject.action_names) == ({0: "push left", 1: "push right"}, {})
    assert whyrl.check(kept, episodes=2, fail_when="terminated").failure.endings == {"terminated": 2}


def test_a_stock_task_whose_observation_is_filtered_may_hide_state():
    def make():
        return gym.wrappers.TransformObservation(
            gym.make("CartPole-v1"), lambda seen: seen[:2], gym.spaces.Box(-9, 9, (2,))
        )

    assert [whyrl.load(toys.always_one, env).subject.hidden_state for env in (make, "CartPole-v1")] == [
        "unknown",
        "none",
    ]
