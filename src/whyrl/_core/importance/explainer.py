"""The explainer protocol."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from pydantic import TypeAdapter
from safetensors.torch import save as safetensors_bytes

from whyrl._core.errors import InputError, brief
from whyrl._core.folders import write_files
from whyrl._core.layout import Layout
from whyrl._core.networks import Scorer, one_thread
from whyrl._core.records import EffectSettings, Episode, Margins, Training
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.rollout.recording import Trajectory
from whyrl._core.rollout.task import Task
from whyrl._core.seeds import derive
from whyrl._core.storage import EXPLAINER_FILES, PathLike

Scored = tuple[np.ndarray, np.ndarray]  # Scores, and the next memory.

FORMAT = 1
DESCRIPTION_FILE, WEIGHTS_FILE = EXPLAINER_FILES


@dataclass(frozen=True)
class Options:
    """Settings that only some methods take. None means that the user gave none."""

    w: float | None = None
    tolerance: float | None = None


@dataclass(frozen=True)
class Description:
    """All of a fitted explainer but its weights."""

    method: str
    agent: str
    env: str
    observations: Layout
    settings: EffectSettings
    training: Training
    margins: Margins | None = None
    agent_remembers: bool = False
    format: int = FORMAT


class Explainer(ABC):
    """Scores the importance of steps. `whyrl.fit` makes one, and `whyrl.load_explainer` opens a saved one."""

    _needs_history = False
    _sees_state: ClassVar[bool] = True
    _in_reward_units: ClassVar[bool] = False  # If so, a negative score marks a mistake.
    _surveys: ClassVar[bool] = False  # Whether `explain` measures the reported steps too, with the scores as a prior.
    _options: ClassVar[tuple[str, ...]] = ()

    def __init__(self, description: Description, task: Task | None) -> None:
        self._description = description
        self._task = task  # Only the methods that read the agent's own networks use it.
        self._network = self._build()

    @property
    def method(self) -> str:
        return self._description.method

    @property
    def span(self) -> int:
        """How many consecutive actions are perturbed to measure the effect of a step."""
        return self._description.settings.span

    @property
    def training(self) -> Training:
        """How the fit went: `steps`, final `figures`, and `curves` over its iterations."""
        return self._description.training

    @property
    def margins(self) -> Margins | None:
        """The calibrated safety margins, with their `tolerance` and `confidence`."""
        return self._description.margins

    def __repr__(self) -> str:
        return f"<whyrl {self.method} explainer of {self._description.agent}>"

    def score(self, episode: Episode) -> np.ndarray:
        """One score for each step of an episode from `whyrl.check` or `whyrl.explain`."""
        if not isinstance(episode, Episode):
            raise InputError("score takes one of a result's episodes. For bare observations, call importance.")
        with one_thread():
            return self._score(self._batch(episode.observations), episode)

    def importance(self, observations: Any) -> np.ndarray:
        """One score for each observation in a list or an array of them."""
        if self._needs_history:
            raise InputError(f"{self.method} scores a step by what came before it. Use score(episode) or stream().")
        with one_thread():
            batch = self._batch(observations)
            return self._step(batch, self._blank_memory(derive("batch", np.arange(len(batch)))), None)[0]

    def margin(self, observations: Any) -> np.ndarray:
        """How many random actions in a row the agent can afford at each observation. See `whyrl.calibrate`."""
        return self._margin_at(self.importance(observations))

    def stream(self) -> "Stream":
        """Scores a live episode, one observation at a time."""
        return Stream(self)

    def save(self, folder: PathLike) -> None:
        write_files(folder, self._files())

    def _margin_at(self, scores: np.ndarray) -> np.ndarray:
        if (margins := self._description.margins) is None:
            raise InputError("The explainer has no safety margins yet. Get one that has from whyrl.calibrate.")
        return np.array([*margins.actions, 0])[np.searchsorted(margins.up_to_score, scores)]

    def _files(self) -> dict[str, bytes]:
        weights = {name: tensor.clone() for name, tensor in self._network.state_dict().items()}
        return {
            DESCRIPTION_FILE: TypeAdapter(Description).dump_json(self._description, indent=1),
            WEIGHTS_FILE: safetensors_bytes(weights, {"format": str(FORMAT)}),
        }

    def _batch(self, observations: Any) -> np.ndarray:
        layout = self._description.observations
        try:
            stacked = isinstance(observations, np.ndarray) and observations.dtype.names == tuple(layout.parts)
            batch = observations if stacked else layout.stack(observations)
        except (ValueError, KeyError, TypeError, IndexError) as error:
            raise InputError(f"Expected a batch of observations of {layout} ({brief(error)}).") from error
        if not layout.is_finite(batch):
            raise InputError("An observation holds NaN or infinity.")
        return batch

    # What a method defines.

    @classmethod
    def _lacks(cls, task: Task) -> str | None:
        """What the method needs and the task cannot give, as the end of a sentence that starts with its name."""
        return None

    @abstractmethod
    def _fit(self, manager: RolloutManager, options: Options) -> Training:
        """Train `_network` within the budget's allowance."""

    @classmethod
    def _lacks_in_log(cls, task: Task, episodes: int) -> str | None:
        """As `_lacks`, with no simulator, and a log of so many episodes with rewards."""
        return "cannot be fitted"

    def _fit_to_log(self, episodes: Iterable[Trajectory], seed: int) -> Training:
        raise NotImplementedError

    def _build(self) -> Any:
        """Everything fitted lives in this one module, so that saving is the same for every method."""
        return Scorer(self._description.observations)

    @abstractmethod
    def _step(self, observations: np.ndarray, memory: np.ndarray, legal: np.ndarray | None) -> Scored:
        """Scores and next memory for lanes that run side by side."""

    def _blank_memory(self, keys: np.ndarray) -> np.ndarray:
        """For lanes at the start of an episode. Each episode has a key of its own."""
        return np.zeros((len(keys), 0))

    def _score(self, observations: np.ndarray, episode: Episode) -> np.ndarray:
        if not self._needs_history:
            keys = derive(episode.seed, np.arange(episode.length))
            return self._step(observations, self._blank_memory(keys), episode.legal)[0]
        memory = self._blank_memory(derive(episode.seed))
        scores = np.zeros(episode.length)
        for step in range(episode.length):
            legal = None if episode.legal is None else episode.legal[[step]]
            scores[[step]], memory = self._step(observations[[step]], memory, legal)
        return scores


def lacks_restores(task: Task) -> str | None:
    if task.world.can_restore:
        return None
    reason = task.world.restore.rejected[-1]
    return f"must restore earlier states, and this environment cannot be restored exactly ({reason})"


class Stream:
    def __init__(self, explainer: Explainer) -> None:
        self._explainer = explainer
        self._episodes = 0
        self.reset()

    def reset(self) -> None:
        """Call at the start of each episode."""
        self._episodes += 1
        self._memory = self._explainer._blank_memory(derive("stream", self._episodes))

    def step(self, observation: Any, legal: Any = None) -> float:
        """The observation's importance. `legal` is the environment's `action_masks()`, if it has any."""
        mask = None if legal is None else np.array(legal, bool).reshape(1, -1)
        scores, self._memory = self._explainer._step(self._explainer._batch([observation]), self._memory, mask)
        return float(scores[0])
