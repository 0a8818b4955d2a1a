"""A Stable-Baselines3 or sb3-contrib policy, behind its normalisation and frame stack."""

import copy
import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from stable_baselines3.common.policies import BasePolicy

from whyrl._core.agents.agent import Agent
from whyrl._core.agents.algorithm_settings import AlgorithmSettings
from whyrl._core.agents.dense import dense_policy
from whyrl._core.agents.frame_stack import FrameStack
from whyrl._core.agents.normalizer import Normalizer
from whyrl._core.agents.sb3_insight import Sb3Insight
from whyrl._core.agents.sb3_sampling import can_sample, sample
from whyrl._core.costs import convolution_products, network_seconds
from whyrl._core.errors import InputError
from whyrl._core.layout import Layout

_SECONDS_PER_PIXEL = 20e-9
_PREDICT_SECONDS = 130e-6


class Sb3Agent(Agent):
    """Memory holds the earlier frames of the stack, then the LSTM's hidden and cell states."""

    call_seconds = 150e-6
    _dense: Callable[[np.ndarray], np.ndarray] | None = None

    def __init__(
        self,
        policy: BasePolicy,
        observation_space: spaces.Space,
        normalizer: Normalizer | None = None,
        stack: FrameStack | None = None,
        stochastic: bool = False,
        algorithm_settings: AlgorithmSettings | None = None,
        action_space: spaces.Space | None = None,
    ) -> None:
        if not all(torch.isfinite(weights).all() for weights in policy.parameters()):
            raise InputError(
                "The agent's weights hold NaN or infinity: its training diverged. Use an earlier checkpoint."
            )
        if stochastic and not can_sample(policy):
            raise InputError(f"A {type(policy).__name__} has no action distribution to sample. Drop --stochastic.")
        self.policy = policy
        self.algorithm_settings = algorithm_settings
        # An old file's bounds differ slightly from today's, which Stable-Baselines3 would refuse.
        same = Layout.of(observation_space) == Layout.of(policy.observation_space)
        self.spaces = observation_space if same else policy.observation_space, action_space or policy.action_space
        self.repeatable = not stochastic
        self.insight = Sb3Insight(policy, self.inputs, self.options)
        self._layout = Layout.of(observation_space)
        self.normalizer = normalizer or self.normalizer
        self._stack = stack
        self._stacked_size = stack.memory_size if stack else 0
        lstm = policy.lstm_actor if isinstance(policy, RecurrentActorCriticPolicy) else None
        self._lstm_shape = (2, lstm.num_layers, lstm.hidden_size) if lstm else (0,)
        self.memory_size = self._stacked_size + math.prod(self._lstm_shape)
        acting = (weights for name, weights in policy.named_parameters() if not _only_trains(name))
        example = copy.deepcopy(policy.observation_space).sample()
        reuse = convolution_products(policy, lambda: policy.predict(example, deterministic=True))
        self.row_seconds = network_seconds(sum(weights.numel() for weights in acting) + reuse)
        if reuse:  # Converting a picture takes longer than its convolutions, and these have a fixed cost too.
            self.call_seconds = 900e-6
            self.row_seconds += _SECONDS_PER_PIXEL * Layout.of(policy.observation_space).feature_count

    @cached_property
    def quick(self) -> "Sb3Agent":
        twin = copy.copy(self)
        if self.repeatable and (dense := dense_policy(self.policy)):
            twin._dense = dense
            twin.call_seconds = self.call_seconds - _PREDICT_SECONDS
        return twin

    def with_policy(self, policy: BasePolicy) -> "Sb3Agent":
        """Behind the same normalisation and frame stack."""
        twin = copy.copy(self)
        vars(twin).pop("quick", None)
        twin.policy = policy
        twin.insight = Sb3Insight(policy, twin.inputs, twin.options)
        return twin

    def act(
        self, observations: np.ndarray, memory: np.ndarray, legal: np.ndarray | None, keys: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return self.act_on(*self.inputs(observations, memory), memory, legal, keys)

    def act_on(
        self, inputs: Any, frames: np.ndarray, memory: np.ndarray, legal: np.ndarray | None, keys: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """From what `inputs` gives."""
        if self._dense:
            return self._dense(inputs), frames
        options = self.options(memory, legal)
        if self.repeatable:
            actions, state = self.policy.predict(inputs, deterministic=True, **options)
        else:
            actions, state = sample(self.policy, inputs, keys, **options)
        if state is None:
            return actions, frames
        return actions, np.hstack([frames, np.stack(state).transpose(2, 0, 1, 3).reshape(len(frames), -1)])

    def options(self, memory: np.ndarray, legal: np.ndarray | None) -> dict[str, Any]:
        """What a masked or a recurrent policy takes beside its inputs."""
        if isinstance(self.policy, MaskableActorCriticPolicy):
            return {"action_masks": legal}
        if isinstance(self.policy, RecurrentActorCriticPolicy):
            lstm = memory[:, self._stacked_size :].reshape(len(memory), *self._lstm_shape)
            return {"state": tuple(np.ascontiguousarray(lstm.transpose(1, 2, 0, 3)))}
        return {}

    def inputs(self, observations: np.ndarray, memory: np.ndarray) -> tuple[Any, np.ndarray]:
        """What the policy sees, and the frames to remember."""
        frames = memory[:, : self._stacked_size]
        seen = {key: observations[key] for key in self._layout.parts} or {"": observations}
        # The statistics' shape tells whether they were gathered before or after stacking.
        first = {key for key, shape in self.normalizer.shapes().items() if shape == seen[key].shape[1:]}
        seen = {key: self.normalizer(key, part) if key in first else part for key, part in seen.items()}
        if self._stack:
            stacks, frames = self._stack.push(seen, frames)
            seen = {key: part if key in first else self.normalizer(key, part) for key, part in stacks.items()}
        return seen.get("", seen), frames


def _only_trains(parameter_name: str) -> bool:
    return any(word in parameter_name for word in ("critic", "target", "value_net", "vf_"))
