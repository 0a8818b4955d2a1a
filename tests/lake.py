"""FrozenLake solved exactly: the known answer for the tests and the benchmarks."""

import gymnasium as gym
import numpy as np


class Lake:
    def __init__(self, env_id="FrozenLake8x8-v1", gamma=0.99, **arguments):
        env = gym.make(env_id, **arguments)
        table, self.limit, self.gamma = env.unwrapped.P, env.spec.max_episode_steps, gamma
        self.moves = np.zeros((len(table), 4, len(table)))
        self.rewards = np.zeros((len(table), 4))
        for state, action in np.ndindex(len(table), 4):
            for chance, after, reward, ends in table[state][action]:
                self.rewards[state, action] += chance * reward
                self.moves[state, action, after] += chance * (not ends)
        values = np.zeros(len(table))
        for _ in range(3000):
            values = self.backup(values).max(axis=1)
        self.unlimited_q = self.backup(values)
        self.policy = self.unlimited_q.argmax(axis=1)

    def backup(self, values):
        return self.rewards + self.gamma * self.moves @ values

    def act(self, observation):
        return self.policy[observation]

    def q(self, horizon=100, step=0):
        """Action values over the steps that are left to count, the policy playing on."""
        states, values = np.arange(len(self.policy)), np.zeros(len(self.policy))
        for _ in range(min(horizon, self.limit - step)):
            q = self.backup(values)
            values = q[states, self.policy]
        return q

    def effects(self, horizon=100, step=0):
        q = self.q(horizon, step)
        return q[np.arange(len(q)), self.policy] - q.mean(axis=1)
