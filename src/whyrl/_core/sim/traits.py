"""What an environment may say of itself, so that no method has to know which game it runs on."""

from dataclasses import dataclass
from typing import Any, Self

import gymnasium as gym

from whyrl._core.sim.batch_step import BatchStep
from whyrl._core.sim.rng import layers


@dataclass(frozen=True, slots=True)
class Traits:
    """All copies of an environment share them. Slots keep the search for generators out."""

    decided_within: int | None = None  # Steps, in a game that is won or lost: effects then count them all in full.
    stakes: tuple[float, float] | None = None  # The returns of a loss and of a win.
    turn_based: bool = False  # A step is a whole move.
    hidden: bool = False  # Whether the state holds a deal that the agent cannot see.
    forward_only: str | None = None  # Why it must never be copied, replayed or made twice, if so.
    unseen_seconds: float = 0.0  # Of a step, spent in compiled code, which counting Python calls misses.
    batch_step: BatchStep | None = None

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


def traits_of(env: gym.Env) -> Traits:
    return next((layer.traits for layer in layers(env) if isinstance(getattr(layer, "traits", None), Traits)), Traits())
