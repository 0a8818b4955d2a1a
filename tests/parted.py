"""Environments whose reward has parts that can be worked out by hand."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Ledger(gym.Env):
    """Five steps. Action a costs `effort` a² at once, and earns `pay` 3a two steps later. `noise` is not reward."""

    observation_space = spaces.Box(-10, 10, (3,))
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, wage=3.0, bonus=0.0):
        self.wage, self.bonus, self.state = wage, bonus, np.zeros(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.zeros(3)
        return self.state.astype(np.float32), {}

    def step(self, action):
        (clock, last, before_last), effort = self.state, float(action[0])
        self.state = np.array([clock + 1, effort, last])
        info = self.report(pay=self.wage * before_last, effort=-(effort**2), noise=abs(effort))
        reward = self.wage * before_last - effort**2 + self.bonus * (clock == 4) * before_last
        return self.state.astype(np.float32), reward, clock == 4, False, info

    def report(self, **info):
        return info


class Prefixed(Ledger):
    def report(self, pay, effort, noise):
        return {"reward_pay": pay, "reward_effort": effort}


class Vector(Ledger):
    def step(self, action):
        observation, _, *endings, info = super().step(action)
        return observation, np.array([info["pay"], info["effort"]]), *endings, {}


class Unrepeatable(Ledger):
    """It never plays the same twice."""

    plays = 0

    def step(self, action):
        type(self).plays += 1
        observation, reward, *rest = super().step(action)
        return observation, reward + 1e-6 * self.plays, *rest


class Mirror(Ledger):
    """`state` only reports: setting it changes nothing."""

    def reset(self, **options):
        self.hidden = np.zeros(3)
        return super().reset(**options)

    def step(self, action):
        self.state = self.hidden
        stepped = super().step(action)
        self.hidden = self.state
        return stepped


class Chaos(Ledger):
    """The pay of the first action swings with its sixth digit."""

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, float(np.sin(1e6 * float(action[0]))) * (observation[0] == 1), *rest


def half(observation):
    return [0.5]


def idle(observation):
    return [0.0]


def pay_and_effort(observation, action, reward, next_observation, info):
    return {"pay": 3 * observation[2], "effort": -(action[0] ** 2)}
