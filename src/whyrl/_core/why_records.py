"""Records of `train`, `why` and `sweep`."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Design:
    """One member of the DDPG family."""

    twins: bool  # TD3.
    by_part: bool  # A critic for each part of the reward, or one for the whole.
    alpha: float
    probabilistic: bool
    shared_critic: bool  # One backbone with a head for each part.
    ensemble: int
    gamma: float
    tau: float
    width: int
    batch: int

    @property
    def members(self) -> int:
        return self.ensemble * (1 + self.twins)


@dataclass(frozen=True)
class Curve:
    """One seed's training. `returns` stops where the actor was frozen."""

    steps: list[int] = field(default_factory=list)
    returns: list[float] = field(default_factory=list)  # On validation episodes.
    critic_error: list[float] = field(default_factory=list)  # The root mean square of the temporal difference.
