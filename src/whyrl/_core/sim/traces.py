"""All that happened to an environment since its reset, so that it can be made to happen again."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from whyrl._core.errors import StartAgain
from whyrl._core.sim.gym_lanes import Reseed
from whyrl._core.sim.placing import Place


class Shown(NamedTuple):
    observation: Any
    reward: float | None = None  # None unless it follows a step.
    ended: bool = False


class Trace(NamedTuple):
    seed: int
    events: Sequence[Any]  # Actions, and any `Place` or `Reseed`.

    def play(self, env: gym.Env) -> Iterator[Shown]:
        """What the reset shows, and then each event but a reseed. It stops where the episode ends."""
        yield Shown(env.reset(seed=self.seed)[0])
        yield from play_events(env, self.events)


def play_events(env: gym.Env, events: Sequence[Any]) -> Iterator[Shown]:
    for event in events:
        if isinstance(event, Reseed):
            event.apply(env)
        elif isinstance(event, Place):
            yield Shown(event.apply(env))
        else:
            observation, reward, *ends, _ = env.step(event.copy() if isinstance(event, np.ndarray) else event)
            total = reward if isinstance(reward, float) else float(np.asarray(reward, float).sum())
            yield Shown(observation, total, any(ends))
            if any(ends):
                return


class Diverged(StartAgain):
    """A trace did not go the same way twice, though the self-check had passed."""

    def __init__(self, trace: Trace, reason: str) -> None:
        super().__init__(trace, reason)
        self.trace = trace
        self.reason = reason

    def __str__(self) -> str:
        return f"in the episode with seed {self.trace.seed}, {self.reason}"
