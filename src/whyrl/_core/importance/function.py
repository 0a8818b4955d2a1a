"""A user's own function from observations to scores, as an explainer."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from whyrl._core.errors import InputError, brief, users_traceback
from whyrl._core.importance.explainer import Description, Explainer, Options, Scored
from whyrl._core.layout import Layout
from whyrl._core.records import Training
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.seeds import seeded_globals
from whyrl._core.storage import PathLike

_FEWEST_TRIAL_ROWS = 7
_ROWS_PER_CALL = 4096


class ScoreFunction:
    """It takes a batch or one observation. A trial call tells which."""

    def __init__(self, function: Callable[[Any], Any], name: str, layout: Layout) -> None:
        self.name = name
        self._function = function
        self._layout = layout
        self._takes_batch: bool | None = None

    def __call__(self, observations: np.ndarray) -> np.ndarray:
        if not len(observations):
            return np.zeros(0)
        self.try_on(observations)
        call = self._together if self._takes_batch else self._one_by_one
        try:
            parts = [call(observations[i : i + _ROWS_PER_CALL]) for i in range(0, len(observations), _ROWS_PER_CALL)]
        except Exception as error:
            raise InputError(
                f"The method {self.name} {_fault(error)}. It must give one number for each observation."
                f"{users_traceback(error)}"
            ) from error
        scores = np.concatenate(parts)
        if not (finite := np.isfinite(scores)).all():
            seen = np.array2string(self._layout.numbers(observations[~finite][:1])[0], precision=4, threshold=12)
            raise InputError(
                f"The method {self.name} returned NaN or infinity for the observation {seen}. "
                "Have it return a finite score for every observation."
            )
        return scores

    def try_on(self, observations: np.ndarray) -> None:
        """The trial batch has a size that no axis of an observation has, so that a row cannot pass for scores."""
        if self._takes_batch is not None:
            return
        sizes = {size for _, leaf, _ in self._layout.leaves(observations) for size in leaf.shape}
        count = min(set(range(_FEWEST_TRIAL_ROWS, _FEWEST_TRIAL_ROWS + len(sizes) + 1)) - sizes)
        trial = observations[np.linspace(0, len(observations) - 1, count).astype(int)]
        errors = []
        for takes_batch, call in ((True, self._together), (False, self._one_by_one)):
            try:
                with seeded_globals("trial call"):
                    call(trial)
            except Exception as error:
                errors.append(error)
            else:
                self._takes_batch = takes_batch
                return
        raise InputError(
            f"The method {self.name} gave no scores. On a batch of {count} observations of {self._layout} it "
            f"{_fault(errors[0])}, and on one observation it {_fault(errors[1])}. Have it return one number for each "
            f"observation of a batch, or one number for one observation.{users_traceback(errors[0])}"
        ) from errors[0]

    def _together(self, observations: np.ndarray) -> np.ndarray:
        scores = self._numbers(_columns(self._layout, observations))
        if scores.shape not in ((len(observations),), (len(observations), 1)):
            raise _WrongAnswer(f"returned the shape {scores.shape}, not ({len(observations)},)")
        return scores.ravel()

    def _one_by_one(self, observations: np.ndarray) -> np.ndarray:
        scores = np.zeros(len(observations))
        for row, observation in enumerate(self._layout.unstack(observations)):
            score = self._numbers(observation)
            if score.size != 1:
                raise _WrongAnswer(f"returned the shape {score.shape}, not one number")
            scores[row] = score.item()
        return scores

    def _numbers(self, argument: Any) -> np.ndarray:
        if isinstance(self._function, torch.nn.Module):
            argument = _tensors(argument)
        answer = self._function(argument)
        scores = np.asarray(answer.detach().cpu() if isinstance(answer, torch.Tensor) else answer)
        if scores.dtype.kind not in "biuf":
            raise _WrongAnswer(f"returned a {type(answer).__name__} that holds no numbers")
        return scores.astype(float)


class _WrongAnswer(Exception):
    pass


def _fault(error: Exception) -> str:
    return str(error) if isinstance(error, _WrongAnswer) else f"raised {brief(error)}"


def _columns(layout: Layout, batch: np.ndarray) -> Any:
    """A copy, in the form that a vector environment gives."""
    if not layout.parts:
        return batch.copy()
    parts = {key: _columns(part, batch[key]) for key, part in layout.parts.items()}
    return parts if layout.kind == "dict" else tuple(parts.values())


def _tensors(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _tensors(part) for key, part in value.items()}
    if isinstance(value, tuple):
        return tuple(map(_tensors, value))
    tensor = torch.as_tensor(value)
    return tensor.float() if tensor.is_floating_point() else tensor


class FunctionExplainer(Explainer):
    """Nothing is fitted, and nothing is saved: no file of whyrl's holds or names code."""

    def __init__(self, description: Description, function: ScoreFunction) -> None:
        super().__init__(description, None)
        self._function = function

    def save(self, folder: PathLike) -> None:
        raise InputError(f"{self.method} is your own function, and whyrl stores no code. Pass it again as the method.")

    def _files(self) -> dict[str, bytes]:
        return {}

    def _build(self) -> None:
        return None

    def _fit(self, manager: RolloutManager, options: Options) -> Training:
        return Training()

    def _step(self, observations: np.ndarray, memory: np.ndarray, legal: np.ndarray | None) -> Scored:
        return self._function(observations), memory
