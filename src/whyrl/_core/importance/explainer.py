"""The explainer protocol."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from pydantic import TypeAdapter
from safetensors.torch import save as safetensors_bytes

from whyrl._core.errors import InputError, brief
from whyrl._core.layout import Layout
from whyrl._core.networks import Scorer, one_thread
from whyrl._core.records import EffectSettings, Episode, Training
from whyrl._core.rollout.runner import Runner
from whyrl._core.storage import PathLike, write_files

FORMAT = 1
DESCRIPTION_FILE, WEIGHTS_FILE = "explainer.json", "explainer.safetensors"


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
    format: int = FORMAT


class Explainer(ABC):
    """Scores moments: higher matters more. `whyrl.fit` makes one, and `whyrl.load_explainer` opens a saved one."""

    _needs_restores: ClassVar[bool] = False
    _needs_history: ClassVar[bool] = False
    _in_reward_units: ClassVar[bool] = False  # If so, a negative score marks a mistake.
    _options: ClassVar[tuple[str, ...]] = ()

    def __init__(self, description: Description) -> None:
        self._description = description
        self._network = self._build()

    @property
    def method(self) -> str:
        return self._description.method

    @property
    def span(self) -> int:
        """How many random actions in a row make a moment."""
        return self._description.settings.span

    @property
    def training(self) -> Training:
        """How the fit went: `steps`, final `figures`, and `curves` over its iterations."""
        return self._description.training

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
            return self._step(batch, self._blank_memory(len(batch)))[0]

    def stream(self) -> "Stream":
        """Scores a live episode, one observation at a time."""
        return Stream(self)

    def save(self, folder: PathLike) -> None:
        write_files(folder, self._files())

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

    @abstractmethod
    def _fit(self, runner: Runner, options: Options) -> Training:
        """Train `_network` within the runner's allowance."""

    def _build(self) -> Any:
        """Everything fitted lives in this one module, so that saving is the same for every method."""
        return Scorer(self._description.observations)

    @abstractmethod
    def _step(self, observations: np.ndarray, memory: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Scores and next memory for lanes that run side by side."""

    def _blank_memory(self, lanes: int) -> np.ndarray:
        return np.zeros((lanes, 0))

    def _score(self, observations: np.ndarray, episode: Episode) -> np.ndarray:
        return self._step(observations, self._blank_memory(len(observations)))[0]

    def _survey(self, runner: Runner, episodes: Sequence[Episode], settings: EffectSettings) -> list[np.ndarray]:
        """Importance for episodes about to be reported. A method may spend the runner's allowance on them."""
        return [self.score(episode) for episode in episodes]


class Stream:
    def __init__(self, explainer: Explainer) -> None:
        self._explainer = explainer
        self.reset()

    def reset(self) -> None:
        """Call at the start of each episode."""
        self._memory = self._explainer._blank_memory(1)

    def step(self, observation: Any) -> float:
        scores, self._memory = self._explainer._step(self._explainer._batch([observation]), self._memory)
        return float(scores[0])
