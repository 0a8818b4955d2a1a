"""What was played and what was measured: plain, frozen data that methods produce and reports consume."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, PlainSerializer, PlainValidator, SerializationInfo, ValidationInfo

MAX_EPISODES = 100_000
MAX_EXPLAINED = 1000
DOUBLE_ACTIONS = "double_actions"  # In arrays.npz, where actions in double precision could be taken for single.


def _to_side_file(array: np.ndarray, info: SerializationInfo) -> str:
    arrays: Any = info.context
    name = f"array{len(arrays)}"
    arrays[name] = array
    return name


def _from_side_file(name: str, info: ValidationInfo) -> np.ndarray:
    arrays: Any = info.context
    return arrays[name]


def _is_single_precision(array: np.ndarray) -> bool:
    with np.errstate(over="ignore"):
        return array.dtype == np.float64 and np.array_equal(array, array.astype(np.float32))


def _actions_to_list(actions: np.ndarray, info: SerializationInfo) -> Any:
    if info.context is not None and actions.size and _is_single_precision(actions):
        info.context[DOUBLE_ACTIONS] = np.array(True)
    return actions.tolist()


def _actions_from_list(listed: Any, info: ValidationInfo) -> np.ndarray:
    """The same numbers in another precision would lead a replay astray."""
    actions = np.array(listed)
    is_single = _is_single_precision(actions) and DOUBLE_ACTIONS not in (info.context or ())
    return actions.astype(np.float32) if is_single else actions


# An array that is written out in result.json, and one that result.json names and arrays.npz holds.
Listed = Annotated[np.ndarray, PlainValidator(lambda a: np.array(a)), PlainSerializer(lambda a: a.tolist())]
Bulk = Annotated[np.ndarray, PlainValidator(_from_side_file), PlainSerializer(_to_side_file)]
Actions = Annotated[np.ndarray, PlainValidator(_actions_from_list), PlainSerializer(_actions_to_list)]


@dataclass(frozen=True, eq=False)
class Episode:
    """Starts as `env.reset(seed=seed)` does. `observations[t]` is what the agent saw before `actions[t]`."""

    seed: int
    return_: Annotated[float, Field(alias="return")]
    length: int
    terminated: bool
    observations: Bulk = field(repr=False)
    actions: Actions = field(repr=False)
    rewards: Listed = field(repr=False)
    legal: Bulk | None = field(repr=False)  # The environment's action masks, if it has any.
    # The last value that any step gave for each key. It is for failure rules: array lanes give none, nor is it saved.
    info: Annotated[dict[str, Any], Field(exclude=True)] = field(default_factory=dict, repr=False, kw_only=True)


@dataclass(frozen=True)
class Interval:
    """A mean with its 95% interval."""

    mean: float
    low: float
    high: float


@dataclass(frozen=True)
class FailureSummary:
    """How often the agent fails when it is left alone, with a 95% interval."""

    rule: str  # In a sentence.
    fail_when: str | None  # As the user gave it.
    rate: float
    low: float
    high: float
    seeds: list[int]  # Of the failed episodes, lowest return first.
    episodes: int
    endings: dict[str, int]  # How many of the failed episodes ended in each way,
    other_endings: dict[str, int]  # and of the others.
    threshold: float | None = None  # Of an inferred rule that is only "the return is below this".
    equivalent: str | None = None  # The `fail_when` that gives an inferred rule, if there is one.


@dataclass(frozen=True)
class EffectSettings:
    """Defines an effect: `span` perturbed actions, then rewards discounted by `gamma` for `horizon` steps in all."""

    gamma: float
    horizon: int
    span: int
    exclude_own: bool
    perturb: str = field(default="random", kw_only=True)


@dataclass(frozen=True)
class Turn:
    """A move in a turn-based game, by its name. Any but the agent's own is an opponent's, or a chance move."""

    own: bool
    move: str


@dataclass(frozen=True, eq=False)
class Frames:
    """Rendered steps as WebP files, joined end to end."""

    steps: Bulk
    ends: Bulk
    data: Bulk
    turns: list[Turn]  # Up to the last frame.

    @classmethod
    def of(cls, images: dict[int, bytes], turns: list[Turn]) -> "Frames":
        steps = sorted(images)
        data = np.frombuffer(b"".join(images[step] for step in steps), np.uint8)
        return cls(np.array(steps, int), np.cumsum([len(images[step]) for step in steps], dtype=int), data, turns)

    def images(self) -> dict[int, bytes]:
        return {
            int(step): part.tobytes() for step, part in zip(self.steps, np.split(self.data, self.ends), strict=False)
        }


@dataclass(frozen=True, eq=False)
class Future:
    """One of a moment's rollouts with random actions. `share` of them went at least this far in its direction."""

    difference: float
    share: float
    terminated: bool
    rewards: Bulk
    frames: Frames | None = None


@dataclass(frozen=True, eq=False)
class Moment:
    """`effect` is what random actions from `step` on cost the agent: negative where they do better."""

    step: int
    span: int
    effect: float | None
    low: float | None
    high: float | None
    kind: Literal["helpful", "harmful", "unclear", "unchecked"]
    tail: Literal["top", "bottom"]  # The end of the importance ranking that it was picked from.
    rollouts: int
    future: Future | None = field(default=None, repr=False)
    parts: dict[str, float] | None = None  # The effect by part of the reward, where parts are known.
    signals: dict[str, float] | None = None


@dataclass(frozen=True)
class Collapse:
    """Between `step` and `until`, the agent's expected return fell from `before` to `after`."""

    step: int
    until: int
    before: float
    after: float


@dataclass(frozen=True, eq=False)
class ValueTrace:
    """The agent's own expected discounted return along a failed episode."""

    steps: Listed
    values: Listed
    collapse: Collapse | None


@dataclass(frozen=True, eq=False)
class ExplainedEpisode(Episode):
    importance: Listed = field(repr=False)
    moments: list[Moment]
    outlook: ValueTrace | None = field(repr=False)
    frames: Frames | None = field(repr=False)
    log_episode: int | None = None  # Its position in the log that it comes from.


@dataclass(frozen=True)
class Verdict:
    """`gain` is how much more the chosen moments matter than randomly chosen steps, in reward."""

    status: Literal["better", "not-better", "inconclusive", "unchecked"]
    gain: float | None = None
    low: float | None = None
    high: float | None = None
    random_effect: float | None = None
    suggested_budget: int | None = None
    suggested_episodes: int | None = None


@dataclass(frozen=True)
class Restore:
    """How the simulator is put back into an earlier state, and what the self-check rejected on the way."""

    method: str  # "array", "copy", "replay", "none", or the name of an engine's own way, such as "mujoco".
    description: str
    chance: Literal["none", "redrawn", "given-seed"]
    rejected: list[str]
    checked_points: int
    check_steps: int  # The self-check is part of loading, so no budget covers these.


@dataclass(frozen=True)
class Subject:
    """The agent and environment that a result is about."""

    agent: str
    env: str
    stochastic: bool
    normalization: str | None
    substitutions: list[str]
    restore: Restore
    observation_names: list[str]
    hidden_deal: bool = False  # Whether effects are given cards that the agent could not see.
    action_names: dict[int, str] = field(default_factory=dict)  # Of Discrete actions.
    action_entries: list[str] = field(default_factory=list)  # The names of the entries of any other action.
    conditions: dict[str, Any] = field(default_factory=dict)  # The arguments of `load` that changed the environment.
    hindsight: str | None = None  # What the environment does that makes rollouts know more than the agent could.
    hidden_state: Literal["none", "redrawn", "unknown"] = "none"  # Only stock code is known to have none.
    restored_variables: list[str] = field(default_factory=list)  # In which the user's own agent keeps its memory.
    unrestored_memory: bool = False  # Whether it may keep one elsewhere. Nothing is judged then.
    load_arguments: dict[str, Any] | None = None  # Other than `conditions`. None if any is not plain data.
    stakes: tuple[float, float] | None = None  # The returns of a loss and of a win, in a game that has them.


@dataclass(frozen=True)
class Training:
    """How an explainer's fit went: final figures, and curves over its iterations."""

    steps: int = 0
    figures: dict[str, float] = field(default_factory=dict)
    curves: dict[str, list[float]] = field(default_factory=dict)


@dataclass(frozen=True)
class Margins:
    """At scores up to `up_to_score[i]`, `actions[i]` random actions in a row are affordable; above the last, none.

    Affordable means that their effect is at most `tolerance`, at a share `confidence` of such states.
    """

    tolerance: float
    confidence: float
    up_to_score: list[float]
    actions: list[int]


@dataclass(frozen=True)
class Driver:
    """An entry of the observation, with its share in lifting the score of the top states above the usual."""

    name: str
    share: float
    when_critical: float  # Medians.
    usually: float


@dataclass(frozen=True, eq=False)
class StateMap:
    """Importance at visited states, over one or two entries of the observation."""

    names: list[str]
    states: Bulk
    importance: Bulk
    grid: tuple[int, int] | None  # Rows and columns, where the states are the cells of a grid.


@dataclass(frozen=True)
class Kind:
    """Measured moments in similar states, from more than one episode."""

    state: dict[str, float]
    effect: float
    moments: list[tuple[int, int]]  # Seed and step.


@dataclass(frozen=True, eq=False)
class FeatureAttribution:
    """What makes a moment critical."""

    drivers: list[Driver]
    kinds: list[Kind]
    map: StateMap | None


@dataclass(frozen=True, eq=False)
class Damage:
    """What an attack cost: `drop` in mean undiscounted return, with `ratio` of the played steps perturbed."""

    drop: float
    low: float
    high: float
    ratio: float
    threshold: float | None  # The importance above which it struck. None for random times.
    failing_seeds: list[int] = field(repr=False)  # Those that fail under the attack, largest drop first.
    drops: Listed = field(repr=False)  # By episode.


@dataclass(frozen=True, eq=False)
class Scores:
    """One method's results in `compare`. What was not measured is None."""

    fidelity: Interval | None  # Equal-length.
    fidelity_change: float | None  # Its mean |change in return|.
    fidelity_behind: list[str]  # The methods whose windows cost significantly more.
    paper_fidelity: dict[str, Interval | None]  # By K, in percent.
    agreement: Interval | None
    attack: dict[str, Damage | None]  # By ratio, in percent.
    beats_random_at: list[str]
    mask: dict[str, float] | None
    steps: int
    seconds_per_episode: float
    fidelity_drop: Interval | None = None  # The signed drop in return under the same windows, which ranks the methods.


@dataclass(frozen=True)
class CheckSettings:
    seed: int
    episodes: int
    expected: float | None = None  # The return that the user gave to compare with.


@dataclass(frozen=True)
class Remedy:
    """The agent's mean return with one argument of `load` set otherwise."""

    cause: str
    argument: str
    value: str | bool | None
    mean_return: float
    episodes: int
    recovers: bool


@dataclass(frozen=True)
class ExplainSettings(EffectSettings):
    method: str
    seed: int
    episodes: int  # Played; with `worst`, fewer are explained.
    worst: int | None
    budget: int
    in_reward_units: bool  # Whether importance estimates the effect itself, or only ranks steps.
    span_chosen: bool  # From the data, rather than by the user.
    w: float | None
    tolerance: float | None


@dataclass(frozen=True)
class AttackSettings(EffectSettings):
    method: str
    ratio: float
    max_drop: float | None
    seed: int
    episodes: int
    budget: int


@dataclass(frozen=True)
class CompareSettings(EffectSettings):
    methods: list[str]
    seed: int
    episodes: int
    budget: int
    w: float | None
