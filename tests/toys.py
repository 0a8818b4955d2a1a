"""Tiny environments whose answers are known, and ones that misbehave as real ones do."""

import copy
import os
import random

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Gate(gym.Env):
    """Twenty steps. Action 1 at the gate's step earns 1 at the end; no other action matters.

    For an agent that always plays 1, one random action at the gate costs γ^(19 − gate) / 2.
    """

    LENGTH = 20
    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, gate=7):
        self.gate, self.clock, self.passed = gate, 0, False

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock, self.passed = 0, False
        return self.observe(), {}

    def step(self, action):
        if self.clock == self.gate:
            self.passed = action == 1
        self.clock += 1
        ended = self.clock == self.LENGTH
        return self.observe(), self.reward(ended), ended, False, {}

    def observe(self):
        return np.array([self.clock / self.LENGTH], np.float32)

    def reward(self, ended):
        return float(ended and self.passed)


def always_one(observation):
    return 1


def always_zero(observation):
    return 0


class ForgetfulGate(Gate):
    """Its copy silently forgets whether the gate was passed."""

    def __deepcopy__(self, memo):
        twin = copy.copy(self)
        twin.passed = False
        return twin


class SlotGate(ForgetfulGate):
    """The same, with the state where no comparison of fields can see it."""

    __slots__ = ("passed",)


class SharedGate(Gate):
    """All its instances share one state, as clients of one simulator process do."""

    shared = {}  # noqa: RUF012
    clock = property(lambda self: self.shared["clock"], lambda self, value: self.shared.update(clock=value))
    passed = property(lambda self: self.shared["passed"], lambda self, value: self.shared.update(passed=value))


class RemoteGate(Gate):
    """Its rewards carry noise that nothing can seed."""

    observation_space = spaces.Discrete(Gate.LENGTH + 1)

    def observe(self):
        return self.clock

    def reward(self, ended):
        return super().reward(ended) + os.urandom(1)[0] / 255e6


class NoisyGate(Gate):
    def reward(self, ended):
        return super().reward(ended) + self.noise()

    def noise(self):
        return self.np_random.normal(0, 0.1)


class GlobalNoiseGate(NoisyGate):
    def noise(self):
        return np.random.normal(0, 0.1) + random.random() / 10


class UnseededGate(NoisyGate):
    def __init__(self):
        super().__init__()
        self.parts = {"wind": np.random.default_rng()}

    def noise(self):
        return self.parts["wind"].normal(0, 0.1)


class WornGate(Gate):
    """Pays a little less in each episode that an instance plays."""

    episodes = 0

    def reset(self, *, seed=None, options=None):
        self.episodes += 1
        return super().reset(seed=seed)

    def reward(self, ended):
        return super().reward(ended) / self.episodes


class Endless(Gate):
    LENGTH = 10**9


class NanReward(Gate):
    def reward(self, ended):
        return float("nan") if ended else 0.0


class NanObservation(Gate):
    def observe(self):
        return np.array([np.nan if self.clock == 5 else 0.0], np.float32)


class Crashing(Gate):
    def step(self, action):
        raise ZeroDivisionError("the user's own bug")


class Counting(gym.Wrapper):
    steps = 0

    def step(self, action):
        Counting.steps += 1
        return self.env.step(action)


class Spaces(gym.Env):
    """Ten steps of random observations, in any spaces."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = copy.deepcopy((observation_space, action_space))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.clock = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.clock += 1
        return self.observation_space.sample(), float(np.sum(action)), self.clock == 10, False, {}


class Masked(Spaces):
    def action_masks(self):
        return np.arange(4) % 2 == self.clock % 2

    def step(self, action):
        assert self.action_masks()[action]
        return super().step(action)


class Doors(gym.Env):
    """Six steps. At step 3 a sign shows, and taking the door that it names earns 1 at the end."""

    observation_space, action_space = spaces.Box(-1, 1, (2,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock, self.door, self.passed = 0, int(self.np_random.integers(2)), False
        return np.zeros(2, np.float32), {}

    def step(self, action):
        self.passed |= self.clock == 3 and action == self.door
        self.clock += 1
        seen = np.array([self.clock / 6, (2 * self.door - 1) * (self.clock == 3)], np.float32)
        return seen, float(self.clock == 6 and self.passed), self.clock == 6, False, {}


def first_door(observation):
    return 0


class TwoGates(Gate):
    """Action 1 at step 15 earns 2 more."""

    def step(self, action):
        bonus = 2.0 * (self.clock == 15 and action == 1)
        observation, reward, *rest = super().step(action)
        return observation, reward + bonus, *rest
