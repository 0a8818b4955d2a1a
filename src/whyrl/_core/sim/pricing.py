"""What a step of an environment costs: nominally, which a seed fixes, and by this machine's clock."""

import time
import timeit
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from whyrl._core.agents.agent import Agent
from whyrl._core.costs import nominal_seconds
from whyrl._core.seeds import derive
from whyrl._core.sim.engines import engine_of
from whyrl._core.sim.probes import FEWEST_PROBES, Depth, Probe, Recording
from whyrl._core.sim.traits import traits_of

PRICED_STEPS = 9  # Of each episode.
_LANE_OVERHEAD_SECONDS = 4e-6
_COMPARISON_SECONDS = 60e-6  # Of holding a step against its record.
_TIMED_ROWS = 16
_TIMED_CALLS = 3


class Priced(gym.Wrapper):
    """Adds the nominal time of each episode's first steps to `prices`."""

    def __init__(self, env: gym.Env, prices: list[float]) -> None:
        super().__init__(env)
        self._prices = prices
        self._steps = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self._steps = 0
        return self.env.reset(seed=seed)

    def step(self, action: Any) -> Any:
        self._steps += 1
        if self._steps > PRICED_STEPS:
            return self.env.step(action)
        results: list[Any] = []
        self._prices.append(nominal_seconds(partial(_step, self.env, action, results)))
        return results


def _step(env: gym.Env, action: Any, results: list[Any]) -> None:
    results.extend(env.step(action))


def nominal_step_seconds(env: gym.Env, prices: list[float]) -> float:
    """From the prices that `Priced` gave, and the compiled code that they miss."""
    compiled = engine_of(env).step_seconds(env) + traits_of(env).unseen_seconds
    return float(np.median(prices or [0])) + compiled + _LANE_OVERHEAD_SECONDS


@dataclass(frozen=True)
class Timing:
    """Seconds by the clock. They may decide when work stops, but never what is sampled."""

    reset: float
    step: float
    agent_alone: float  # For one observation.
    agent_in_batch: float

    @classmethod
    def of(cls, recording: Recording, agent: Agent) -> "Timing":
        probe = recording.probes[0]
        alone = in_batch = float(np.median(recording.agent_seconds))
        rows = np.arange(_TIMED_ROWS) % probe.length
        legal = None if probe.legal is None else probe.legal[rows]
        batch = probe.observations[rows], agent.blank_memory(_TIMED_ROWS), legal, derive(rows)
        with suppress(Exception):  # An agent that reads the environment may refuse earlier observations.
            # The first call of a new shape is slow, and any one may lose its turn on the core.
            fastest = min(
                timeit.repeat(lambda: agent.act(*batch), timer=time.perf_counter, number=1, repeat=_TIMED_CALLS)
            )
            in_batch = min(alone, fastest / _TIMED_ROWS)
        return cls(float(np.median(recording.reset_seconds)), _typical(recording.step_seconds), alone, in_batch)

    def of_check(self, depth: Depth, length: int, restore_seconds: float, replays: bool) -> float:
        """The time that a self-check takes where it finds no fault, and episodes have `length` steps."""
        length = min(length, depth.other_steps)
        probes = int(np.clip(np.ceil(depth.enough_steps / length), FEWEST_PROBES, depth.most_probes))
        # Each probe is recorded, replayed, and played once more to save its states.
        plays = 3 * probes + depth.reorders * (2 * FEWEST_PROBES - 1)
        restores = depth.points + probes + 2
        steps = (plays + probes / 2) * length + (restores + depth.lanes) * min(depth.window, length)
        if replays:
            steps += (restores + probes) * length / 2
        stepping = steps * (self.step + _COMPARISON_SECONDS) + probes * length * self.agent_alone
        return stepping + (plays + 2 * depth.lanes) * self.reset + restores * restore_seconds


def _typical(seconds: list[float]) -> float:
    """The mean without the slowest few, which hold imports, compilation and other programs' turns on the core."""
    return float(np.mean(np.sort(seconds)[: max(1, len(seconds) * 19 // 20)]))


def longest_guess(probes: list[Probe], time_limit: int | None, otherwise: int) -> int:
    """How long episodes may get: the longest probe if all of them ended."""
    if all(probe.ended for probe in probes):
        return max(probe.length for probe in probes)
    return time_limit or otherwise
