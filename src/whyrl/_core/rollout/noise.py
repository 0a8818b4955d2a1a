"""Noise that changes the states which an agent visits, and the scale of noise on what it sees."""

from collections.abc import Callable

import numpy as np

from whyrl._core.layout import Layout
from whyrl._core.records import Episode
from whyrl._core.rollout.interventions import Intervention, StepBatch
from whyrl._core.seeds import derive
from whyrl._core.sim.conditions import Spread, spread_of

SPREAD_EPISODES = 10
SPREAD_STEPS = 2000  # No further episode is begun after so many.


def action_noise(level: float) -> Intervention:
    """As the wrapper `ActionNoise`, for episodes whose states are then asked about without it."""

    def intervene(batch: StepBatch) -> None:
        if batch.action_set.continuous:
            random = batch.action_set.random(derive(batch.keys, "noise"))
            batch.prefer(batch.actions + level * (random - batch.actions))
        else:
            batch.blind(batch.coin("noise") < level)

    return intervene


def usual_spread(layout: Layout, play: Callable[[int], Episode]) -> Spread:
    """Always from the same undisturbed episodes, so that one level of noise means the same in every command."""
    seen: list[np.ndarray] = []
    while len(seen) < SPREAD_EPISODES and sum(map(len, seen)) < SPREAD_STEPS:
        seen.append(play(len(seen)).observations)
    return spread_of(layout, np.concatenate(seen))
