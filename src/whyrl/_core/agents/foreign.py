"""A policy from another library: any function of a batch, perhaps with memory, that gives actions or their scores."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from whyrl._core.actions import ActionSet, is_close_argmax, pick
from whyrl._core.agents.agent import Agent
from whyrl._core.agents.function import used_generators
from whyrl._core.agents.normalizer import Normalizer
from whyrl._core.agents.outputs import ActionScale, Outputs, as_array, find_head, flattened, scaled
from whyrl._core.costs import convolution_products, network_seconds, nominal_seconds
from whyrl._core.errors import InputError, brief
from whyrl._core.generators import GLOBAL_GENERATORS, seed_generator
from whyrl._core.layout import Layout
from whyrl._core.references import data_in, walk
from whyrl._core.seeds import derive, seeded_globals, uniforms

Memory = list[np.ndarray]

_WILD_OBSERVATIONS = 8
_WILD_SIZE = 2000.0
_NEARLY_ONE = 0.95


@dataclass(frozen=True, eq=False)
class Policy:
    """Describes a function or a `torch.nn.Module` that takes batches, or that has a recurrent state.

    With `batched`, it takes a batch of observations and returns a batch of actions. `memory` is the recurrent state at
    the start of one episode, as an array or a tuple of arrays. With it, the call is `action, memory =
    function(observation, memory)`.
    """

    function: Callable[..., Any]
    batched: bool = False
    memory: Any = None


class Network(NamedTuple):
    """`run` takes observations, memory and legal actions, and gives outputs and memory, each with a row a lane."""

    run: Callable[[Any, Memory, np.ndarray | None], tuple[Outputs, Memory]]
    memory: Memory  # Of one lane, at the start of an episode.
    batched: bool
    row_seconds: float | None  # None where Python calls are a fair measure.
    module: Any = None
    source: Any = None  # The user's own function or module, which may keep state.


class ForeignAgent(Agent):
    def __init__(
        self,
        network: Network,
        layout: Layout,
        actions: ActionSet,
        example: tuple[np.ndarray, np.ndarray | None],
        normalizer: Normalizer | None,
        stochastic: bool,
        output: str | None = None,
        action_scale: ActionScale | None = None,
    ) -> None:
        """`example` is one real observation with its legal actions, each as a batch."""
        self._action_scale = action_scale
        self._network = network
        self._layout = layout
        self._actions = actions
        self._stochastic = stochastic
        self.normalizer = normalizer or self.normalizer
        self.memory_size = sum(part.size for part in network.memory)
        trial = partial(self._all_outputs, example[0], self.blank_memory(1), example[1])
        with seeded_globals("trial call"):
            try:
                self._drawn_from = used_generators(trial)
            except InputError:
                raise
            except Exception as error:
                raise InputError(
                    f"The agent failed on the environment's first observation ({brief(error)}). "
                    f"It must take observations of {layout}, and give actions or a score for each discrete one."
                ) from error
            first = {name: np.array(output) for name, output in trial()[0].items()}
            (second, _) = trial()
            seconds = nominal_seconds(trial)
            products = convolution_products(network.module, trial) if network.module is not None else 0
        self.head = find_head(first, actions, output, stochastic)
        self._gives_scores = self.head.kind in ("scores", "probabilities")
        self.stops_at_one = self._stops_at_one(example[0])
        if stochastic and not self._gives_scores:
            raise InputError(
                "Sampling needs a score for each discrete action, and this agent gives none. Drop --stochastic."
            )
        # Only a network that is all in view is known never to draw.
        repeats = np.array_equal(first[self.head.name], second[self.head.name])
        self.repeatable = network.row_seconds is not None and not (stochastic or self._drawn_from) and repeats
        self.opaque = not self.repeatable
        self._together = network.batched and not self._drawn_from
        self.batches_as_alone = self._together and self._gives_scores and self.repeatable and not self.memory_size
        self.call_seconds = seconds * self._together
        self.row_seconds = (network.row_seconds or 1e-6) + seconds * (not self._together)
        self.row_seconds += network_seconds(products) if products else 0.0

    def _stops_at_one(self, example: np.ndarray) -> bool:
        """Whether wild observations drive its actions to ±1 and no further, while the bounds are others."""
        actions = self._actions
        is_unit = np.allclose([actions.low, actions.high], [[-1], [1]])
        if not actions.continuous or is_unit or self._layout.kind != "box" or example.dtype.kind != "f":
            return False
        draws = uniforms(derive("wild", np.arange(_WILD_OBSERVATIONS)), example.size) - 0.5
        wild = (_WILD_SIZE * draws).reshape(-1, *example.shape).astype(example.dtype)
        try:
            with seeded_globals("trial call"):
                outputs = [self._outputs(row, self.blank_memory(1), None)[0][0, : actions.width] for row in wild]
        except Exception:  # It need not work on such observations.
            return False
        return bool(_NEARLY_ONE <= np.abs(outputs).max() <= 1)

    def blank_memory(self, lanes: int) -> np.ndarray:
        return np.tile(np.concatenate([np.zeros(0), *map(np.ravel, self._network.memory)]), (lanes, 1))

    def act(
        self, observations: np.ndarray, memory: np.ndarray, legal: np.ndarray | None, keys: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        if self._together:
            outputs, memory = self._outputs(observations, memory, legal)
        else:
            rows = []
            for i, key in enumerate(keys.tolist()):
                for name in self._drawn_from:  # The two arms of a branch then share the function's random draws.
                    seed_generator(GLOBAL_GENERATORS[name], key)
                rows.append(self._outputs(observations[[i]], memory[[i]], None if legal is None else legal[[i]]))
            outputs, memory = map(np.concatenate, zip(*rows, strict=True))
        if self._gives_scores:
            return self._choose(outputs, legal, keys), memory
        means = outputs[:, : self._actions.width] if self.head.kind == "gaussian" else outputs
        return scaled(means, self._action_scale, self._actions), memory

    def act_as_alone(
        self, observations: np.ndarray, memory: np.ndarray, legal: np.ndarray | None, keys: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        if not self.batches_as_alone:
            return super().act_as_alone(observations, memory, legal, keys)
        scores, _ = self._outputs(observations, memory, legal)
        close = np.any([is_close_argmax(group) for group in self._groups(scores, legal)], axis=0)
        return self._with_close_calls_alone(self._choose(scores, legal, keys), close, observations, legal, keys), memory

    def _outputs(
        self, observations: np.ndarray, memory: np.ndarray, legal: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        outputs, memory = self._all_outputs(observations, memory, legal)
        return np.array(outputs[self.head.name]).reshape(len(observations), -1), memory

    def _all_outputs(
        self, observations: np.ndarray, memory: np.ndarray, legal: np.ndarray | None
    ) -> tuple[Outputs, np.ndarray]:
        lanes = len(observations)
        blanks = self._network.memory
        pieces = np.split(memory, np.cumsum([blank.size for blank in blanks]), axis=1)
        state = [_like(blank, piece) for piece, blank in zip(pieces, blanks, strict=False)]
        seen: Any = {key: self.normalizer(key, observations[key].copy()) for key in self._layout.parts}
        seen = tuple(seen.values()) if self._layout.kind == "tuple" else seen
        outputs, state = self._network.run(seen or self.normalizer("", observations.copy()), state, legal)
        remembered = np.hstack([np.zeros((lanes, 0)), *(np.reshape(part, (lanes, -1)) for part in state)])
        return outputs, remembered.reshape(memory.shape)

    def _choose(self, scores: np.ndarray, legal: np.ndarray | None, keys: np.ndarray) -> np.ndarray:
        """Scores are logits or action values, for each entry of the action in turn."""
        if np.isnan(scores).any():
            raise InputError("The agent returned NaN as a score. Check its weights and its inputs.")
        layout = self._actions.layout
        if self.head.kind == "probabilities" and self._stochastic:
            scores = np.log(np.maximum(scores, np.finfo(np.float32).tiny))
        groups = self._groups(scores, legal)
        if self._stochastic:
            draws = uniforms(derive(keys, "sample"), len(groups)).T
            chosen = [
                pick(np.exp(own - own.max(axis=1, keepdims=True)), draw)
                for own, draw in zip(groups, draws, strict=True)
            ]
        else:
            chosen = [own.argmax(axis=1) for own in groups]
        return np.column_stack(chosen) + layout.starts

    def _groups(self, scores: np.ndarray, legal: np.ndarray | None) -> list[np.ndarray]:
        allowed = scores if legal is None else np.where(legal, scores, -np.inf)
        return np.split(allowed, np.cumsum(self._actions.layout.sizes)[:-1], axis=1)


def _like(blank: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """A memory that starts as a whole number, such as 0, need not stay one."""
    rows = rows.reshape(len(rows), *blank.shape)
    cast = rows.astype(blank.dtype)
    return cast if blank.dtype.kind == "f" or np.array_equal(cast, rows) else rows.copy()


def _copied(module: torch.nn.Module) -> torch.nn.Module:
    """PyTorch copies no tensor that is part of a graph, such as a distribution that was kept from training."""
    tensors = (found.value for found in walk([module], data_in) if isinstance(found.value, torch.Tensor))
    try:
        return copy.deepcopy(module, {id(own): own.detach().clone() for own in tensors if not own.is_leaf})
    except Exception as error:
        raise InputError(f"The module cannot be copied ({brief(error)}). Pass a function that calls it.") from error


def from_policy(policy: Policy) -> Network:
    """A module gets tensors, always in a batch, and is copied so that the user's own stays in its mode."""
    function = policy.function
    several = isinstance(policy.memory, tuple | list)
    weights = None
    blanks = (
        [] if policy.memory is None else [as_array(part) for part in (policy.memory if several else [policy.memory])]
    )
    if not callable(function) or any(blank.dtype.kind not in "biuf" for blank in blanks):
        raise InputError("A Policy takes a function, and as its memory an array of numbers or a tuple of them.")
    if is_module := isinstance(function, torch.nn.Module):
        function = _copied(function).cpu().eval()
        weights = sum(tensor.numel() for tensor in function.parameters())
    precision = next((tensor.dtype for tensor in function.parameters()), torch.float32) if is_module else None  # type: ignore[attr-defined]
    batched = policy.batched or is_module

    def given(batch: Any) -> Any:
        if isinstance(batch, dict):
            return {key: given(part) for key, part in batch.items()}
        if isinstance(batch, tuple):
            return tuple(map(given, batch))
        if not is_module:
            return batch if batched else batch[0]
        return torch.from_numpy(batch) if batch.dtype == np.int64 else torch.from_numpy(batch).to(precision)

    @torch.no_grad()
    def run(observations: Any, memory: Memory, legal: np.ndarray | None) -> tuple[Outputs, Memory]:
        if policy.memory is None:
            return flattened(function(given(observations))), []
        state = tuple(map(given, memory))
        answer, after = function(given(observations), state if several else state[0])
        return flattened(answer), [as_array(part) for part in (after if several else [after])]

    row_seconds = None if weights is None else network_seconds(weights)
    return Network(run, blanks, batched, row_seconds, function if is_module else None, function)
