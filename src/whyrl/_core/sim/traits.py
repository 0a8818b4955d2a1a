"""What an environment may say of itself, so that no method has to know which game it runs on."""

from dataclasses import dataclass

import gymnasium as gym

from whyrl._core.sim.rng import layers


@dataclass(frozen=True)
class Traits:
    decided_within: int | None = None  # Steps, in a game that is won or lost: effects then count them all in full.
    stakes: tuple[float, float] | None = None  # The returns of a loss and of a win.
    turn_based: bool = False  # A step is a whole move.
    hidden: bool = False  # Whether the state holds a deal that the agent cannot see.
    forward_only: str | None = None  # Why it must never be copied, replayed or made twice, if so.
    unseen_seconds: float = 0.0  # Of a step, spent in compiled code, which counting Python calls misses.


def traits_of(env: gym.Env) -> Traits:
    return next((layer.traits for layer in layers(env) if isinstance(getattr(layer, "traits", None), Traits)), Traits())
