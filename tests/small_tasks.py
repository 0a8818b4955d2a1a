"""Tiny environments whose right answers follow from their rules."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Clocked(gym.Env):
    """It shows the step and one `state`. `play` gives a step's reward, whether it terminates, and its info."""

    observation_space = spaces.Box(0, np.inf, (2,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock = 0
        self.state = self.first_state()
        return np.float32([0, self.state]), {}

    def step(self, action):
        self.clock += 1
        reward, terminated, info = self.play(action)
        return np.float32([self.clock, self.state]), float(reward), bool(terminated), False, info

    def first_state(self):
        return 0


class CashOut(Clocked):
    """At the first step, action 0 ends the episode for 1. Otherwise step 150 pays 100."""

    def play(self, action):
        if self.clock == 1 and action == 0:
            return 1, True, {}
        return 100 * (self.clock == 150), self.clock == 150, {}


class Investment(Clocked):
    """The first action pays 1, 0.5 or −1, and the last of them pays 100 more at step 150."""

    action_space = spaces.Discrete(3)

    def play(self, action):
        if self.clock == 1:
            self.state = int(action)
            return (1, 0.5, -1)[self.state], False, {}
        return 100 * (self.clock == 150 and self.state == 2), self.clock == 150, {}


class Dials(Clocked):
    """One step, which pays most for (2, 2, 2)."""

    action_space = spaces.MultiDiscrete([5, 5, 5])

    def play(self, action):
        return 10 - 3 * np.abs(action - 2).sum(), True, {}


class MaskedDials(Dials):
    def action_masks(self):
        return np.array([1, 0, 0, 0, 0] * 2 + [1, 0, 0, 0, 1], bool)


class Toll(Clocked):
    """Twenty noisy steps, at each of which action 1 costs 100."""

    def play(self, action):
        return 1 + 0.1 * self.np_random.normal() - 100 * action, self.clock == 20, {}


class Lava(Clocked):
    """Only the goal at 20 pays, and more the sooner. Three walkers in ten die at 18, for nothing."""

    action_space = spaces.Discrete(3)

    def first_state(self):
        return int(self.np_random.integers(4))

    def play(self, action):
        self.state = max(0, self.state + int(action) - 1)
        if self.state == 18 and self.np_random.random() < 0.3:
            return 0, True, {}
        return (1 - self.clock / 50) * (self.state == 20), self.state == 20, {}


class Bridge(Clocked):
    """Ten steps of action 0 earn 1. Action 1 is a fall."""

    def play(self, action):
        return -1 if action else self.clock == 10, action or self.clock == 10, {}


class Hazard(Clocked):
    """In one episode of ten a hazard shows at step 10 of 40, and action 1 at that step is a violation."""

    def play(self, action):
        info = {"violation": True} if self.state and action else {}
        self.state = int(self.clock == 10 and self.np_random.random() < 0.1)
        return action + 0.1 * self.np_random.normal(), self.clock == 40, info


class Pit(Clocked):
    """Action 0 at the second step ends the episode for −1. After any other, it never ends."""

    def play(self, action):
        falls = self.clock == 2 and action == 0
        return -int(falls), falls, {}


class Fuse(Clocked):
    """Action 1 in the first ten steps costs 100 at step 30. Later it costs 0.5 at once."""

    def play(self, action):
        self.state |= int(action and self.clock <= 10)
        return 1 - 0.5 * action * (self.clock > 10) - 100 * self.state * (self.clock == 30), self.clock == 30, {}


def timetable(length, pay, actions=Clocked.action_space, mask=None):
    """An environment of so many steps, in which `pay(step, action)` is all that happens."""

    class Timetable(Clocked):
        action_space = actions

        def play(self, action):
            return pay(self.clock - 1, action), self.clock == length, {}

    if mask is not None:
        Timetable.action_masks = lambda self: mask
    return Timetable
