"""The array versions, step by step against Gymnasium."""

import functools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.classic_control import CartPoleEnv

import whyrl
from toys import always_one
from whyrl._core.sim import rng
from whyrl._core.sim.arrays.dynamics import dynamics_for
from whyrl._core.sim.arrays.lanes import ArrayLanes, Capture
from whyrl._core.sim.gym_lanes import Lane
from whyrl._core.sim.simulator import StepCounter

CASES = [
    ("CartPole-v1", {}, {}),
    ("CartPole-v1", {"sutton_barto_reward": True}, {"gravity": 15.0, "kinematics_integrator": "semi", "length": 0.8}),
    ("Pendulum-v1", {}, {}),
    ("Pendulum-v1", {"g": 3.0}, {"m": 2.0, "l": 0.7, "max_speed": 2}),
    ("Acrobot-v1", {}, {}),
    ("Acrobot-v1", {}, {"book_or_nips": "nips", "LINK_MASS_2": 0.3, "LINK_MOI": 0.2, "LINK_COM_POS_1": 0.4}),
    ("MountainCar-v0", {}, {}),
    ("MountainCar-v0", {"goal_velocity": 0.01}, {"force": 0.02}),
    ("MountainCarContinuous-v0", {}, {}),
    ("MountainCarContinuous-v0", {}, {"power": 0.03}),
    ("whyrl/CliffWorld-v0", {}, {}),
    ("whyrl/CliffWorld-v0", {"mass": 2.0}, {"friction": 0.3}),
    ("FrozenLake8x8-v1", {}, {}),
    ("FrozenLake-v1", {"is_slippery": False, "desc": ["SF", "HG"]}, {}),
    ("CliffWalkingSlippery-v1", {"max_episode_steps": 300}, {}),
    ("Taxi-v4", {}, {}),
    ("Taxi-v4", {"is_rainy": True}, {}),
]


def made(env_id, arguments, attributes):
    env = gym.make(env_id, **arguments)
    vars(env.unwrapped).update(attributes)
    return env


@pytest.mark.parametrize(("env_id", "arguments", "attributes"), CASES)
def test_every_step_equals_gymnasiums(env_id, arguments, attributes):
    env = made(env_id, arguments, attributes)
    dynamics = dynamics_for(env)
    lanes = ArrayLanes(env, dynamics, StepCounter())
    env.action_space.seed(0)
    observation, _ = env.reset(seed=0)
    endings = 0
    for _ in range(1100):
        lanes.restore([(Capture(dynamics).save(Lane(env)), np.array([observation]))], np.zeros(1, int))
        action = env.action_space.sample()
        outcome = lanes.step(np.array([action]))
        observation, reward, terminated, truncated, _ = env.step(action)
        np.testing.assert_allclose(lanes.observations[0], observation, rtol=1e-6, atol=1e-7)
        assert (outcome.rewards[0], outcome.terminated[0], outcome.truncated[0]) == (
            pytest.approx(reward),
            terminated,
            truncated,
        )
        if terminated or truncated:
            endings += 1
            observation, _ = env.reset()
    assert endings


def test_a_lane_keeps_gymnasiums_chance_through_saves_drops_and_redraws():
    env = gym.make("CliffWalkingSlippery-v1")
    lanes = ArrayLanes(gym.make("CliffWalkingSlippery-v1"), dynamics_for(env), StepCounter())
    lanes.reset([3, 4])
    env.reset(seed=4)
    for step in range(400):
        if step == 50:
            lanes.keep(np.array([False, True]))
        if step == 200:
            lanes.restore([lanes.save(0)], np.zeros(1, int))
        if step == 250:
            lanes.reseed(np.array([99], np.uint64))
            rng.reseed(env, 99)
        lanes.step(np.full(len(lanes.observations), 3))
        assert lanes.observations[-1] == env.step(3)[0]


class WindyCartPole(CartPoleEnv):
    def step(self, action):
        self.state[1] += 0.05
        return super().step(action)


def patched():
    env = gym.make("CartPole-v1")
    step = env.unwrapped.step
    env.unwrapped.step = lambda action: step(1 - action)
    return env


@pytest.mark.parametrize(
    "make",
    [
        WindyCartPole,
        patched,
        lambda: gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda reward: 2 * reward),
        lambda: made("Acrobot-v1", {}, {"torque_noise_max": 0.3}),
        lambda: gym.make("Taxi-v4", fickle_passenger=True),
    ],
)
def test_changed_dynamics_are_never_replaced_by_the_stock_ones(make):
    assert whyrl.check(whyrl.load(always_one, make), episodes=1).subject.restore.method in ("copy", "replay")


def test_the_self_check_rejects_an_array_version_that_no_longer_matches(monkeypatch):
    stock = CartPoleEnv.step

    def step(self, action):
        return stock(self, 0)

    step.__code__ = step.__code__.replace(co_filename=stock.__code__.co_filename)  # As in another Gymnasium.
    monkeypatch.setattr(CartPoleEnv, "step", step)
    restore = whyrl.check(whyrl.load(always_one, "CartPole-v1"), episodes=1).subject.restore
    assert restore.method != "array"
    assert "vectorised version" in restore.rejected[0]


def test_a_method_that_is_patched_on_the_class_rules_the_arrays_out(monkeypatch):
    step = CartPoleEnv.step
    assert dynamics_for(gym.make("CartPole-v1"))
    monkeypatch.setattr(CartPoleEnv, "step", functools.wraps(step)(lambda env, action: step(env, action)))
    assert dynamics_for(gym.make("CartPole-v1")) is None
    monkeypatch.setattr(CartPoleEnv, "step", functools.cache(step))  # A callable that is no function.
    assert dynamics_for(gym.make("CartPole-v1")) is None
