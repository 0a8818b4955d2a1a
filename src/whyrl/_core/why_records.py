"""Records of `train`, `why`, `why_map` and `sweep`."""

from dataclasses import dataclass, field
from typing import Any, Literal

from whyrl._core.records import Actions, Bulk, Frames, Listed

Status = Literal["explained", "tie", "alternative-better", "unsupported"]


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
    width: int
    batch: int
    # The adversary is no network, but answers each action with the worst corner of its box.
    minimax: bool = field(default=False, kw_only=True)

    @property
    def members(self) -> int:
        return self.ensemble * (1 + self.twins)


@dataclass(frozen=True)
class TrainSettings(Design):
    algo: str
    env: str
    env_id: str | None  # None where only the user's own code can make the environment.
    env_kwargs: dict[str, Any]
    max_steps: int | None
    parts: list[str]  # The keys of `info` that the user named.
    seed: int
    seeds: list[int]
    steps: int  # Of training, for each seed.
    episodes: int
    budget: int | None
    # The names in `env_kwargs`, where JSON cannot hold all their values.
    unrecorded_kwargs: list[str] = field(default_factory=list, kw_only=True)


@dataclass(frozen=True)
class Curve:
    """One seed's training. `returns` stops where the actor was frozen."""

    steps: list[int] = field(default_factory=list)
    returns: list[float] = field(default_factory=list)  # On validation episodes.
    critic_error: list[float] = field(default_factory=list)  # The root mean square of the temporal difference.


@dataclass(frozen=True)
class Run:
    """One seed. Its actor is that of `kept_step`, and `returns` are those of the final evaluation."""

    seed: int
    kept_step: int
    validation: float | None
    returns: list[float]
    curve: Curve


@dataclass(frozen=True, eq=False)
class Reading:
    """What a difference by part says. `total` is its sum: the agent's action less the alternative."""

    status: Status
    reasons: list[str]
    costs: list[str]
    dominant: str | None
    total: float | None
    tie: bool | None


@dataclass(frozen=True, eq=False)
class Contrast(Reading):
    """Two actions under one kind of disturbance. The reading is the measurement's, or else the critic's."""

    action: Actions
    instead_of: Actions
    disturbance: Actions | None  # The adversary's action against the agent's own,
    disturbance_instead: Actions | None  # and against the alternative.
    difference: dict[str, float] | None
    low: float | None
    high: float | None
    intervals: dict[str, tuple[float, float]] | None
    signals: dict[str, float] | None
    rollouts: int
    critic: dict[str, float] | None
    critic_alone: Reading | None


@dataclass(frozen=True, eq=False)
class Continuation:
    """One rollout after an action. `actions` are as executed, so that it can be replayed."""

    terminated: bool
    actions: Bulk
    rewards: Bulk
    frames: Frames | None = None


@dataclass(frozen=True)
class Prospect:
    """One of the two actions in a game: its name, and the shares of its rollouts that were won and lost."""

    move: str | None
    won: float | None
    lost: float | None


@dataclass(frozen=True)
class QuestionSettings:
    gamma: float
    horizon: int
    span: int
    alpha: float
    probabilistic: bool
    critic_gamma: float | None
    fitted: bool  # Whether the adversary and the critics were fitted for this question.
    by_chance: bool  # Whether intervals are over randomness, or over a jitter of the actions.
    along: str | None
    mass: float
    friction: float
    seed: int
    budget: int


@dataclass(frozen=True)
class WhySettings(QuestionSettings):
    step: int | None
    state: list[float] | None
    other_agent: str | None = None  # Whose choice the alternative is.
    best: bool = False  # Whether the alternative is the best that a search found.


@dataclass(frozen=True)
class MapSettings(QuestionSettings):
    episodes: int | None
    noise: float
    grid: dict[str, list[float]] | None


@dataclass(frozen=True, eq=False)
class MappedState(Reading):
    seed: int | None  # None on a grid.
    step: int | None
    at: list[float]  # On the map's axes.
    observation: Listed
    difference: dict[str, float] | None
    critic: dict[str, float] | None
    critic_alone: Reading | None
    same_action: bool = False  # Whether the alternative is the agent's own action, or illegal. No share counts it.


@dataclass(frozen=True)
class CriticCheck:
    """The critic's own explanations, held against the rollouts."""

    explained: int  # States that the critic alone explains,
    agreement: float | None  # and the share of them where the rollouts name the same dominant part.
    clear: int  # States that the rollouts explain,
    coverage: float | None  # and the share of them that the critic alone explains.


@dataclass(frozen=True)
class Cell:
    """One agent's undiscounted returns under one setting."""

    agent: str
    values: dict[str, Any]
    mean: float
    low: float | None
    high: float | None
    worst: float
    failing_seeds: list[int]  # Worst first.
    returns: list[float]


@dataclass(frozen=True)
class SweepSettings:
    axes: dict[str, list[Any]]
    factors: list[str]  # The axes that multiply a nominal value.
    curves: dict[str, list[float]]
    failing_below: float  # The rule's threshold on the return, or the one that best mimics the rule.
    seed: int
    episodes: int
    budget: int | None
