"""Toys for `diff`: pairs of agents whose differences, and what those cost, are known."""

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import DQN, PPO


class Road(gym.Env):
    """Eight forks, at random places. Turning away from the sign of x ends the episode, and the other turn pays 1."""

    observation_space = spaces.Box(-1, 1, (3,))
    observation_names = ("x", "y", "z")
    action_space = spaces.Discrete(2)
    action_names = ("left", "right")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock = 0
        return self.move(), {}

    def move(self):
        self.place = self.np_random.uniform(-1, 1, 3).astype(np.float32)
        return self.place.copy()

    def step(self, action):
        self.clock += 1
        crashed = self.crashes(action)
        return self.move(), float(not crashed), crashed, self.clock == 8, {}

    def crashes(self, action):
        return bool(action != (self.place[0] > 0))


def driver(seen):
    return int(seen[0] > 0)


def linear_driver(bias, algorithm=PPO):
    """Turns right where x is above `bias`, so it crashes between 0 and that."""
    model = algorithm("MlpPolicy", Road(), policy_kwargs={"net_arch": []}, seed=0)
    layer = model.policy.q_net.q_net[0] if algorithm is DQN else model.policy.action_net
    with torch.no_grad():
        layer.weight.copy_(torch.tensor([[0.0, 0, 0], [5, 0, 0]]))
        layer.bias.copy_(torch.tensor([0, -5.0 * bias]))
    return model


def in_defect(seen):
    return seen[1] > 0.5 and seen[2] < -0.6


def flawed(seen):
    return driver(seen) ^ bool(in_defect(seen))


def sampling(seen):
    return driver(seen) ^ (np.random.random() < 0.05)


class Steered(Road):
    """The first entry of the action steers, and the second does nothing."""

    action_space = spaces.Box(-1, 1, (2,))
    action_names = ("wheel", "radio")

    def crashes(self, action):
        return super().crashes(action[0] > 0)


def steering(seen):
    return np.array([np.sign(seen[0]) * 0.5, seen[0]])


def steering_otherwise(seen):
    """As if trained apart: it differs at every step, and harmfully only in the defect."""
    return np.array([np.sign(seen[0]) * (-0.2 if in_defect(seen) else 0.8), -seen[0]])


class Dice(Road):
    """One episode in four crashes, whatever the agent does. Action 1 takes one more draw, and so rolls again."""

    def crashes(self, action):
        return bool(self.np_random.random(1 + action)[-1] < 0.035)


class Ledge(Dice):
    """Action 1 is a little riskier at every step."""

    def crashes(self, action):
        return bool(self.np_random.random() < 0.05 * action)


class Recall(gym.Env):
    """The first observation shows the cue, and the action at step 4 must repeat it. Nothing is random after that."""

    observation_space = spaces.Box(0, 9, (2,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock, self.cue, self.right = 0, int(self.np_random.integers(2)), False
        return np.array([0, self.cue], np.float32), {}

    def step(self, action):
        self.right |= self.clock == 4 and action == self.cue
        self.clock += 1
        return np.array([self.clock, 0], np.float32), float(self.right and self.clock == 7), self.clock == 7, False, {}


class Remembering:
    """It recalls the cue at step `at`, and plays `idle` at the others."""

    def __init__(self, at, idle):
        self.at, self.idle, self.cue = at, idle, 0

    def __call__(self, seen):
        self.cue = int(seen[1]) if seen[0] == 0 else self.cue
        return self.cue if seen[0] == self.at else self.idle


class Insurance(gym.Env):
    """Action 0 pays 100, but nothing one time in 50. Action 1 pays the same mean for sure."""

    observation_space = spaces.Discrete(1)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock = 0
        return 0, {}

    def step(self, action):
        return 0, 98.0 if action else 100.0 * (self.np_random.random() > 0.02), True, False, {}


class Beam(gym.Env):
    """A push moves the walker, who falls off beyond ±1. Only the start is random."""

    observation_space = spaces.Box(-2, 2, (1,))
    action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock, self.place = 0, self.np_random.uniform(-0.9, 0.9, 1)
        return self.place.astype(np.float32), {}

    def step(self, action):
        self.clock += 1
        self.place = 1.2 * self.place + 0.2 * np.clip(action, -1, 1)
        return self.place.astype(np.float32), 1.0, bool(abs(self.place[0]) > 1), self.clock == 8, {}


class Wage(Beam):
    """Each step pays the action, and nothing else happens."""

    def step(self, action):
        self.clock += 1
        return self.place.astype(np.float32), float(action[0]), False, self.clock == 8, {}
