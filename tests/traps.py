"""A grammar of small environments that mislead a naive restore, each with an exactly known effect.

The agent plays 0. At one step the last action is a bet: it costs a stake, and pays a prize some steps later.
"""

import os
import random
from dataclasses import dataclass
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box, Discrete

import whyrl

MODULE_STATE = {}
MODULE_RNG = np.random.default_rng(0)
NOISE = 6.0
CARD = 9.0

HOMES = ["field", "slots", "reward lambda", "closure", "class", "module", "coroutine"]
COINS = {
    "none": None,
    "np_random": lambda env: env.np_random.random(),
    "seeded field": lambda env: env.seeded.random(),
    "unseeded field": lambda env: env.parts.dice[0].rand(),
    "numpy global": lambda env: np.random.rand(),
    "python global": lambda env: random.random(),
    "torch global": lambda env: torch.rand(1).item(),
    "module generator": lambda env: MODULE_RNG.random(),
    "class generator": lambda env: env.shared_rng.random(),
    "system entropy": lambda env: os.urandom(1)[0] / 255,
}
TIMINGS = ["every step", "rare branch", "beyond the horizon"]
HIDDEN = ["nothing", "nothing", "card", "redrawable card", "series"]
AGENTS = ["plain", "plain", "object", "closure"]


class Slotted:
    __slots__ = ("owed",)


@dataclass(frozen=True)
class Trap:
    home: str = "field"  # Of the open bet.
    coin: str = "none"
    timing: str = "every step"
    hidden: str = "nothing"
    agent: str = "plain"
    step: int = 5
    stake: float = 2.0
    prize: float = 7.0

    @classmethod
    def drawn(cls, seed):
        rng = random.Random(seed)
        kinds = [rng.choice(options) for options in (HOMES, list(COINS), TIMINGS, HIDDEN, AGENTS)]
        return cls(*kinds, rng.randint(2, 9), rng.randint(1, 4), rng.choice([0, 8, 12]))

    @property
    def length(self):
        return 125 if self.timing == "beyond the horizon" else 16

    @property
    def bet(self):
        return 39 if self.timing == "rare branch" else 1

    def effect(self, horizon):
        """The agent's undiscounted return less the bet's. The noise and the card have a mean of zero."""
        prize = self.prize * (self.step + horizon >= self.length)
        regrets = self.agent != "plain" and self.step + horizon > self.step + 3
        return self.stake - prize + 0.5 * regrets

    def make_agent(self):
        """One with a memory answers a bet three steps later with action 1, which costs a half there."""
        if self.agent == "plain":
            return lambda observation: 0
        since = None

        def by_closure(observation):
            nonlocal since
            since = 0 if observation[1] else None if since is None else since + 1
            return int(since == 2)

        class ByObject:
            def __init__(self):
                self.seen = []

            def __call__(self, observation):
                self.seen = [*self.seen, bool(observation[1])][-3:]
                return int(len(self.seen) == 3 and self.seen[0])

        return by_closure if self.agent == "closure" else ByObject()

    def env_maker(self):
        trap = self
        series = np.random.default_rng(0).choice([-CARD, CARD], 4000)
        series -= series.mean()

        def coroutine():
            owed = 0
            while True:
                given = yield owed
                owed = owed if given is None else given

        class Bet(gym.Env):
            observation_space = Box(0, 1, (2,))
            action_space = Discrete(trap.bet + 1)
            shared = {}  # noqa: RUF012
            shared_rng = np.random.default_rng(0)

            def __init__(self):
                enclosed = {}
                self.enclosed = lambda: enclosed
                self.parts = SimpleNamespace(dice=[np.random.RandomState()] * (trap.coin == "unseeded field"))
                self.own = {}
                self.slotted = Slotted()

            def owed(self, amount=None):
                if trap.home == "coroutine":
                    return self.ledger.send(amount)
                if trap.home == "slots":
                    self.slotted.owed = self.slotted.owed if amount is None else amount
                    return self.slotted.owed
                homes = {"closure": self.enclosed(), "class": self.shared, "module": MODULE_STATE}
                home = homes.get(trap.home, self.own)
                home["owed"] = home["owed"] if amount is None else amount
                return home["owed"]

            def reset(self, *, seed=None, options=None):
                super().reset(seed=seed)
                self.seeded = random.Random(seed)
                self.clock = 0
                if trap.home == "coroutine":
                    self.ledger = coroutine()
                    next(self.ledger)
                self.owed(0.0)
                if trap.hidden != "nothing":
                    self.deal(self.np_random)
                return np.zeros(2, np.float32), {}

            def step(self, action):
                bets = self.clock == trap.step and action == trap.bet
                reward = -trap.stake if bets else -0.5 * (action == 1)
                if COINS[trap.coin] and (bets or trap.timing == "every step"):
                    reward += bets * NOISE * (2 * COINS[trap.coin](self) - 1)
                if bets:
                    self.owed(trap.prize)
                    reward += self.luck()
                self.clock += 1
                ends = self.clock == trap.length
                reward += self.owed() if ends and trap.home != "reward lambda" else 0
                return np.float32([self.clock / trap.length, bets]), float(reward), False, ends, {}

            def deal(self, rng):
                if trap.hidden == "series":
                    self.row = int(rng.integers(len(series)))
                else:
                    self.card = rng.choice([-CARD, CARD])

            if trap.hidden == "series":

                def luck(self):
                    return series[self.row]
            else:

                def luck(self):
                    return 0 if trap.hidden == "nothing" else self.card

            if trap.hidden == "redrawable card":
                resample_hidden = deal

        def make():
            env = Bet()
            if trap.home != "reward lambda":
                return env
            return gym.wrappers.TransformReward(env, lambda r: r + env.owed() * (env.clock == trap.length))

        return make

    def ask(self, seed=0):
        task = whyrl.load(self.make_agent(), self.env_maker())
        budget = 250 * self.length
        return whyrl.why(task, step=self.step, instead_of=self.bet, gamma=1, seed=seed, budget=budget, workers=1)

    def outcome(self, seed=0):
        """An answer is held against the effect over the whole episode, and not only over the horizon it chose."""
        try:
            result = self.ask(seed)
        except whyrl.InputError as error:
            if "cannot be restored" not in str(error):
                raise
            return "refused"
        if "with hindsight" in result.sentence:
            return "hindsight" if self.hidden in ("card", "series") else "false warning"
        truth = self.effect(self.length)
        if result.low - 1e-6 <= truth <= result.high + 1e-6:
            return "exact" if result.low == result.high else "covered"
        if any("horizon" in warning for warning in result.warnings) and result.settings.horizon < self.length:
            return "horizon"
        return "wrong" if result.low == result.high else "missed"


class Indifferent(gym.Env):
    """No action matters, and each draws other luck, so that shared randomness does not cancel it."""

    observation_space = Box(-9, 9, (2,))

    def __init__(self, noise):
        self.noise = noise
        self.action_space = Box(-1, 1, (1,)) if noise == "continuous" else Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock = 0
        return np.zeros(2, np.float32), {}

    def step(self, action):
        self.clock += 1
        rng = self.np_random
        if self.noise == "continuous":
            reward = rng.normal(size=8)[int(3.99 * (action[0] + 1))]
        elif self.noise == "win or lose":
            reward = (rng.random(3)[action] < 0.5) * (self.clock == 1 + 14 * (self.clock > 1))
        else:
            reward = {"normal": rng.normal, "skewed": rng.exponential}[self.noise](size=3)[action]
        return np.float32([self.clock / 15, rng.normal()]), float(reward), self.clock == 15, False, {}


NOISES = ["normal", "skewed", "continuous", "win or lose"]


def claims_where_nothing_matters(seed, budget):
    noise = NOISES[seed % len(NOISES)]
    action = np.zeros(1) if noise == "continuous" else 0
    task = whyrl.load(lambda observation: action, lambda: Indifferent(noise))
    result = whyrl.explain(task, seed=100 * seed, budget=budget, workers=1)
    kinds = {moment.kind for episode in result.episodes for moment in episode.moments}
    return sorted(kinds & {"helpful", "harmful"} | {result.verdict.status} & {"better"})
