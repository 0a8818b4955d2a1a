"""Thousands of lanes as arrays. Starts and draws are Gymnasium's own, so a lane replays in the real environment."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from whyrl._core.sim.arrays.dynamics import Dynamics
from whyrl._core.sim.gym_lanes import Lane
from whyrl._core.sim.rng import layers
from whyrl._core.sim.simulator import Outcome, State, StepCounter

_DRAWS_PER_BLOCK = 128


class ArrayState(NamedTuple):
    row: np.ndarray
    steps_left: float
    rng_state: tuple[dict[str, Any], int] | None  # A generator's state, and the draws made since.


class Capture:
    """Saves a real environment as a state for `ArrayLanes`."""

    replays = False

    def __init__(self, dynamics: Dynamics) -> None:
        self._dynamics = dynamics

    def save(self, lane: Lane) -> ArrayState:
        *wrappers, core = layers(lane.env)
        limits = [w._max_episode_steps - (w._elapsed_steps or 0) for w in wrappers if type(w) is gym.wrappers.TimeLimit]
        rng_state = (core.np_random.bit_generator.state, 0) if self._dynamics.draws else None
        return ArrayState(self._dynamics.read(core), min(limits, default=np.inf), rng_state)

    def load(self, saved: ArrayState, lane: Lane, observation: np.ndarray) -> int:
        raise TypeError("An array state restores into ArrayLanes only.")


class ArrayLanes:
    max_lanes = 4096
    legal: np.ndarray | None = None

    def __init__(self, env: gym.Env, dynamics: Dynamics, step_counter: StepCounter) -> None:
        self._starter = Lane(env)
        self._dynamics = dynamics
        self._step_counter = step_counter
        self.draws = dynamics.draws
        self._generator = np.random.Generator(np.random.PCG64(0))
        self.observations = np.zeros(0)

    def reset(self, seeds: Sequence[int]) -> None:
        capture = Capture(self._dynamics)
        states = []
        for seed in seeds:
            observation, _ = self._starter.env.reset(seed=seed)
            states.append((capture.save(self._starter), np.array([observation])))
        self.restore(states, np.arange(len(seeds)))

    def save(self, lane: int) -> State:
        rng_state = None
        if self.draws:
            origin, used = self._rng_states[self._ids[lane]]
            rng_state = (origin, used + self._clock)
        array_state = ArrayState(self._states[:, lane].copy(), self._steps_left[lane] - self._clock, rng_state)
        return array_state, self.observations[lane : lane + 1].copy()

    def restore(self, states: Sequence[State], picks: np.ndarray) -> None:
        used, picks = np.unique(picks, return_inverse=True)
        array_states, observations = zip(*(states[i] for i in used), strict=True)
        rows, steps_left, rng_states = zip(*array_states, strict=True)
        self._states = np.array(rows)[picks].T
        self._steps_left = np.array(steps_left)[picks]
        self._rng_states = [rng_states[pick] for pick in picks] if self.draws else []
        self.observations = np.concatenate(observations)[picks]
        self._ids = np.arange(len(picks))
        self._started = len(picks)
        self._clock = 0
        self._block_start: int | None = None

    def reseed(self, keys: np.ndarray) -> None:
        if self.draws:
            for lane, key in zip(self._ids, keys.tolist(), strict=True):
                self._rng_states[lane] = (np.random.PCG64(key).state, -self._clock)
            self._block_start = None

    def drew(self) -> np.ndarray:
        return np.full(self._started, self.draws)

    def step(self, actions: np.ndarray) -> Outcome:
        draws = self._next_draws() if self.draws else None
        self._states, rewards, terminated = self._dynamics.step(self._states, actions, draws)
        self.observations = self._dynamics.observe(self._states)
        self._clock += 1
        self._step_counter.steps += len(actions)
        return Outcome(rewards, terminated, self._steps_left <= self._clock, [{}] * len(actions))

    @staticmethod
    def step_together(sims: Sequence["ArrayLanes"], actions: np.ndarray) -> Outcome:
        """Of one lane each, and with one call of the dynamics, whose cost hardly grows with the lanes."""
        first = sims[0]
        draws = np.concatenate([sim._next_draws() for sim in sims]) if first.draws else None
        states, rewards, terminated = first._dynamics.step(np.hstack([sim._states for sim in sims]), actions, draws)
        observations = first._dynamics.observe(states)
        for lane, sim in enumerate(sims):
            sim._states = states[:, lane : lane + 1]
            sim.observations = observations[lane : lane + 1]
            sim._clock += 1
        first._step_counter.steps += len(sims)
        truncated = np.array([sim._steps_left[0] <= sim._clock for sim in sims])
        return Outcome(rewards, terminated, truncated, [{}] * len(sims))

    def keep(self, lanes: np.ndarray) -> None:
        self._states = self._states[:, lanes]
        self._steps_left = self._steps_left[lanes]
        self._ids = self._ids[lanes]
        self.observations = self.observations[lanes]

    def _next_draws(self) -> np.ndarray:
        if self._block_start is None or self._clock - self._block_start == _DRAWS_PER_BLOCK:
            self._block_start, self._block = self._clock, np.empty((self._started, _DRAWS_PER_BLOCK))
            bits: Any = self._generator.bit_generator
            for lane in self._ids:
                bits.state, used = self._rng_states[lane]
                bits.advance(used + self._clock)
                self._generator.random(out=self._block[lane])
        return self._block[self._ids, self._clock - self._block_start]
