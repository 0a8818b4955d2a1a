"""What the methods need to know of a kind of task. It is resolved once, so that none of them asks which game it is."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from whyrl._core.sim.probes import Probe
from whyrl._core.sim.traits import Traits

USUAL_GAMMA = 0.99
USUAL_HORIZON = 100


@dataclass(frozen=True)
class TaskSettings:
    stakes: tuple[float, float] | None  # The returns of a loss and of a win, if it is won or lost.
    decided_within: float  # Steps. Infinite if that is unknown, or if a time limit may cut a game short.
    is_won_or_lost: bool
    whole_moves: bool  # Whether a step is a move, which no run of steps adds to and which cannot arrive late.
    bootstraps: bool  # Whether long rollouts that only guide a search may end early, on the agent's own value.
    positions_recur: bool  # Whether the observation should fix all that follows.
    repair_strategy: str
    hidden_deal: bool


def default_return(traits: Traits) -> tuple[float, int]:
    """Gamma and the horizon. They define what is reported, so they never rest on an inference."""
    return (1.0, traits.decided_within) if traits.decided_within else (USUAL_GAMMA, USUAL_HORIZON)


def resolve_settings(traits: Traits, time_limit: int | None, probes: Sequence[Probe]) -> TaskSettings:
    """A game declares that it is won or lost. Any other task shows it in the self-check's episodes."""
    stakes = traits.stakes or _stakes_seen(probes)
    decided_within = traits.decided_within or time_limit or math.inf
    return TaskSettings(
        stakes=stakes,
        decided_within=decided_within if decided_within <= (time_limit or math.inf) else math.inf,
        is_won_or_lost=bool(stakes or traits.decided_within),
        whole_moves=traits.turn_based,
        bootstraps=bool(stakes) and not traits.turn_based,
        positions_recur=traits.turn_based and not traits.hidden,
        repair_strategy="rice" if traits.turn_based else "patch",  # Under patch, an opening would never be practised.
        hidden_deal=traits.hidden,
    )


def declared_stakes(traits: Traits, settings: TaskSettings) -> tuple[float, float] | None:
    """Only of a game. The probes may have shown just one outcome, so the other is taken to be its opposite."""
    if traits.stakes or not (traits.decided_within and settings.stakes):
        return traits.stakes
    size = max(map(abs, settings.stakes))
    return -size, size


def _stakes_seen(probes: Sequence[Probe]) -> tuple[float, float] | None:
    """Only the last step pays, and at most one amount for each of a win, a draw and a loss."""
    returns = {probe.return_ for probe in probes if probe.ended}
    signs = {math.copysign(1, value) if value else 0 for value in returns}
    pays_on_the_way = any(probe.rewards[: probe.length - probe.ended].any() for probe in probes)
    if pays_on_the_way or not any(returns) or len(returns) > len(signs):
        return None
    return min(0.0, *returns), max(0.0, *returns)
