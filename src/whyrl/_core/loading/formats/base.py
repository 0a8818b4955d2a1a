"""What every format of agent provides: recognise, read, build, fine-tune, export and reopen."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from whyrl._core.actions import ActionSet
from whyrl._core.agents import normalizer, saved
from whyrl._core.agents.agent import Agent
from whyrl._core.agents.normalizer import Normalizer
from whyrl._core.agents.origin import EnvRecord, Setup, TrainingRecord, Variant
from whyrl._core.agents.outputs import ActionScale
from whyrl._core.errors import InputError
from whyrl._core.games.opponents import View
from whyrl._core.loading import vectorized
from whyrl._core.retrain.files import Description
from whyrl._core.retrain.repairable import IN_CATALOG, NOT_STORED, Export, FineTuning
from whyrl._core.rollout.task import Task
from whyrl._core.sim.env_factory import EnvFactory
from whyrl._core.sim.gym_lanes import GymLanes
from whyrl._core.sim.simulator import StepCounter
from whyrl._core.storage import PathLike

NO_STATISTICS = "none"  # In the place of a file.


@dataclass(frozen=True)
class Given:
    """What the user gave as an agent."""

    agent: Any
    formats: Sequence[type["AgentFormat"]]  # The registry, for a format that wraps another.
    name: str | None = None  # Set where the user gave text or a path. Text from anywhere else is never looked up.
    extractor: type | None = None
    base: Callable[[], "AgentFormat"] | None = None  # Reads the agent under a repair, if the user named one.
    trusts_code: bool = False  # Whether a file that holds code may be loaded.

    @property
    def path(self) -> Path | None:
        """The file or folder that the name stands for, if there is one."""
        if not self.name:
            return None
        # pathlib would raise for a name such as ~models, which is no user's.
        path = Path(os.path.expanduser(self.name))  # noqa: PTH111
        return path if saved.exists(path) else None

    def format(self) -> type["AgentFormat"] | None:
        """The first that recognises it, among those that take the options given with it."""
        for candidate in self.formats:
            if self.extractor and not candidate.takes_extractor:
                continue
            if self.base and not candidate.takes_base:
                continue
            if candidate.recognizes(self):
                return candidate
        return None

    def read_object(self, agent: Any) -> "AgentFormat":
        """Reads an object, such as the one that this name stands for."""
        given = Given(agent, self.formats)
        found = given.format()
        if found is None:
            raise not_an_agent(agent)
        return found.read(given)


@dataclass(frozen=True)
class BuildOptions:
    """What the user said of how the agent is to act."""

    normalization: PathLike | None = None
    stochastic: bool = False
    output: str | None = None
    action_scale: ActionScale | None = None

    @property
    def skips_statistics(self) -> bool:
        return str(self.normalization) == NO_STATISTICS

    def read_normalizer(self) -> Normalizer | None:
        if not self.normalization or self.skips_statistics:
            return None
        return normalizer.from_file(Path(self.normalization).expanduser())

    def refuse(self, *accepted: str) -> None:
        """Any option that was given, and that is not among those `accepted`."""
        if given := [name for name, value in vars(self).items() if value and name not in accepted]:
            raise InputError(f"{given[0]} does not apply to this kind of agent, which does its own. Drop it.")


@dataclass(frozen=True)
class Built:
    agent: Agent
    setup: Setup = field(default_factory=Setup)
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False, kw_only=True)
class AgentFormat(ABC):
    """An instance is one agent that has been read, and has not yet met its environment.

    A format must write `recognizes`, `read` and `build`. With those alone, its agents are repaired by an override,
    and the user names the original again to load the repair. A task keeps only the class, since tasks are sent to
    workers, so whatever `repair` calls is a class method.
    """

    takes_extractor: ClassVar[bool] = False
    takes_base: ClassVar[bool] = False
    stored_as: ClassVar[str | None] = (
        None  # Its name in repaired folders, by which `reopen` is found. It never changes.
    )
    why_untrainable: ClassVar[str] = "whyrl cannot train this agent"

    training: TrainingRecord = field(default_factory=TrainingRecord)
    environment: EnvRecord = field(default_factory=EnvRecord)
    substitutions: tuple[str, ...] = ()  # Those made in reading it.
    warnings: tuple[str, ...] = ()
    catalog_name: str | None = None
    files: tuple[Path, ...] = ()  # Those that `export` copies as they are.
    view: View = "own"  # What a game shows it. A network of one array takes "bare", without PettingZoo's action mask.
    samples: bool = False  # Whether it draws its actions even without `stochastic`.

    @classmethod
    @abstractmethod
    def recognizes(cls, given: Given) -> bool:
        """Quick, and it imports no optional library."""

    @classmethod
    @abstractmethod
    def read(cls, given: Given) -> "AgentFormat":
        """Never runs code from a file."""

    def build(self, env_factory: EnvFactory, options: BuildOptions) -> Built:
        """Fits the agent to an environment, or raises InputError. A format whose `read` returns another needs none."""
        raise NotImplementedError(f"The format {type(self).__name__} has no build method.")

    def with_defaults(self, options: BuildOptions) -> BuildOptions:
        """With what the agent's files say, where the user has said nothing."""
        return options

    def default_env(self) -> Any:
        """What stands in where the user names no environment. With None, the recorded one is made."""
        return None

    def spaces(self) -> tuple[gym.Space, gym.Space] | None:
        """Of its observations and its actions, where it knows them without an environment."""
        return None

    def behind(self, vec_env: VecEnv) -> "AgentFormat":
        """The same agent, with the preprocessing of this vectorised environment as its own."""
        if vectorized.preprocesses(vec_env):
            raise InputError(
                "A function sees the environment's own observations, without VecNormalize or VecFrameStack. "
                "Pass the model itself, or pass a plain environment and preprocess in the function."
            )
        return self

    def base_format(self) -> type["AgentFormat"]:
        """The format that fine-tunes and exports the built agent."""
        return type(self)

    @classmethod
    def fine_tuning(cls, agent: Any) -> FineTuning | None:
        """How to train an agent that `build` made. With None, `why_untrainable` says why not."""
        return None

    @classmethod
    def export(cls, task: Task, agent: Any, returns: list[float]) -> Export:
        """The files of the task's agent, or of a fine-tuned copy, which scored `returns`."""
        return Export(IN_CATALOG if task.origin.source.recipe.catalog_name else NOT_STORED, {})

    @classmethod
    def reopen(cls, folder: Path, description: Description, given: Given) -> "AgentFormat":
        """Reads what `export` wrote. A format with `stored_as` must have it."""
        raise NotImplementedError(f"The format {cls.__name__} has no reopen method.")

    def with_repaired_weights(self, folder: Path, description: Description) -> "AgentFormat":
        """For a format whose `export` writes weights that can be loaded only once the agent is built."""
        return self


def sampling_variant(options: BuildOptions) -> Variant:
    if options.stochastic:
        return Variant("it plays better without sampling its actions", "stochastic", False)
    return Variant("it needs to sample its actions, as it did in training", "stochastic", True)


def scale_variants(options: BuildOptions, actions: ActionSet, suspected: bool = False) -> list[Variant]:
    causes = {
        "rescale": "its actions run from −1 to 1, and must be rescaled to the bounds",
        "tanh": "its actions must be squashed by tanh, and then rescaled to the bounds",
        "clip": "its actions must be clipped to the bounds",
        "none": "its actions are meant as they are",
    }
    scales = [scale for scale in causes if actions.continuous and scale != (options.action_scale or "none")]
    return [Variant(causes[scale], "action_scale", scale, suspected) for scale in scales]


def not_an_agent(agent: Any) -> InputError:
    return InputError(
        f"A {type(agent).__name__} is not an agent. Pass a path, a Stable-Baselines3 model, a torch.nn.Module, "
        "or a function from one observation to one action."
    )


def first_observation(env_factory: EnvFactory) -> tuple[np.ndarray, np.ndarray | None]:
    """A real observation and its legal actions, each as a batch of one, to try an agent on."""
    sim = GymLanes(lambda: env_factory.first, env_factory.layout, StepCounter(), 1)
    sim.reset([0])
    return sim.observations, sim.legal
