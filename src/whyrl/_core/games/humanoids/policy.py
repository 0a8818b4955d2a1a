"""The published policies, each read from one flat vector of weights."""

import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy.special import expit, ndtri

from whyrl._core.agents import inert_pickle
from whyrl._core.agents.agent import Agent
from whyrl._core.costs import network_seconds
from whyrl._core.seeds import derive, uniforms
from whyrl._core.storage import read_limited, reading

MOTORS = 17
MOST_TORQUE = 0.4
_CELLS = 128
_MAX_FILE_BYTES = 2**24


class HumanoidAgent(Agent):
    """It samples its actions, as in training."""

    repeatable = False
    call_seconds = 60e-6
    batches_as_alone = True

    def __init__(self, path: Path, inputs: int, recurrent: bool) -> None:
        hidden = [(inputs, _CELLS), (2 * _CELLS, 4 * _CELLS)] if recurrent else [(inputs, 64), (64, 64)]
        critic, actor = ([*hidden, (hidden[0][1], outputs)] for outputs in (1, MOTORS))
        shapes = [
            (3,),
            (inputs,),
            (inputs,),
            (),
            *(part for a, b in critic + actor for part in ((a, b), (b,))),
            (MOTORS,),
        ]
        ends = np.cumsum([math.prod(shape) for shape in shapes])
        with reading(path, "this game's weights"):
            flat = inert_pickle.to_array(inert_pickle.loads(read_limited(path, _MAX_FILE_BYTES)))
            if flat.shape != (ends[-1],):
                raise ValueError(f"it holds {flat.size:,} numbers, where this seat's policy has {ends[-1]:,}")
        _, total, squares, count, *layers, log_spread = map(np.reshape, np.split(flat, ends[:-1]), shapes)
        self._mean = total / count
        self._spread = np.sqrt(np.maximum(squares / count - self._mean**2, 0.01))
        self._layers = layers[6:]
        self._noise = np.exp(log_spread)
        self.memory_size = 2 * _CELLS * recurrent
        self.row_seconds = network_seconds(sum(layer.size for layer in self._layers))

    def act(
        self, observations: np.ndarray, memory: np.ndarray, legal: np.ndarray | None, keys: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        actions, memory = self._sample(observations, memory, keys, np.matmul)
        return actions.clip(-MOST_TORQUE, MOST_TORQUE), memory

    def act_as_alone(
        self, observations: np.ndarray, memory: np.ndarray, legal: np.ndarray | None, keys: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        actions, memory = self._sample(observations, memory, keys, _row_by_row)
        return actions.clip(-MOST_TORQUE, MOST_TORQUE), memory

    def unclipped_actions(self, observations: np.ndarray, memory: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """The published policies leave clipping to the environment, and StateMask's authors add their noise first."""
        return self._sample(observations, memory, keys, np.matmul)[0]

    def _sample(
        self, observations: np.ndarray, memory: np.ndarray, keys: np.ndarray, times: Callable[..., np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        first, first_bias, second, second_bias, last, last_bias = self._layers
        x = times(((observations - self._mean) / self._spread).clip(-5, 5).astype(np.float32), first) + first_bias
        if self.memory_size:
            cells, x_before = np.split(memory, 2, axis=1)
            gates = times(np.hstack([np.maximum(x, 0), x_before]), second) + second_bias
            admit, news, forget, show = np.split(gates, 4, axis=1)
            cells = cells * expit(forget + 1) + expit(admit) * np.tanh(news)
            memory = np.hstack([cells, x := np.tanh(cells) * expit(show)])
        else:
            x = np.tanh(times(np.tanh(x), second) + second_bias)
        return times(x, last) + last_bias + self._noise * ndtri(uniforms(derive(keys, "sample"), MOTORS)), memory


def _row_by_row(rows: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Each row is a product of its own, and so is rounded as it would be alone."""
    return (rows[:, None] @ matrix)[:, 0]
