"""Teaches a policy the actions of rescues, and holds it to its own behaviour in successful episodes."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from whyrl._core.actions import ActionSet
from whyrl._core.agents.sb3 import Sb3Agent
from whyrl._core.agents.sb3_preferences import logits, unclipped_action
from whyrl._core.agents.sb3_sampling import can_sample
from whyrl._core.retrain.harvest import Situations
from whyrl._core.retrain.rescues import Demonstration

_RESCUE_WEIGHT = 0.03  # Beside the successful episodes.
_UPDATES = 300
_WARM_UP = 20
_BATCH = 256
_RESCUE_BATCH = 64
_RATE = 1e-3


class Imitation:
    def __init__(self, agent: Sb3Agent, actions: ActionSet) -> None:
        self._agent = agent
        self._actions = actions
        self._rescues: list[Demonstration] = []
        self._anchors: list[Situations] = []
        self._anchored: list[Tensor] = []  # The policy's outputs there, when it played them.

    def add_rescues(self, rescues: Sequence[Demonstration]) -> None:
        self._rescues += rescues

    @torch.no_grad()
    def add_anchors(self, situations: Situations) -> None:
        """From successful episodes of the policy as it is now."""
        count = len(situations.memory)
        batches = np.array_split(np.arange(count), 1 + count // _BATCH)
        self._anchors.append(situations)
        self._anchored.append(torch.cat([self._outputs(situations.rows(rows)) for rows in batches]))

    @torch.enable_grad()
    def fit(self, rng: np.random.Generator) -> None:
        if not (self._rescues and self._anchors):
            return
        anchors = Situations.joined(self._anchors)
        anchored = torch.cat(self._anchored)
        rescues = Situations.joined([own.situations for own in self._rescues])
        wanted = torch.as_tensor(np.concatenate([own.actions for own in self._rescues])).reshape(
            -1, self._actions.width
        )
        temperature = 1.0
        if not self._actions.continuous:
            if not can_sample(self._agent.policy):  # Action values have no scale but that of their gaps.
                temperature = float(-anchored.topk(2).values.diff().mean()) or 1.0
            choices = wanted.long() - torch.as_tensor(self._actions.low).long()
            wanted = torch.nn.functional.one_hot(choices, anchored.shape[2])
            anchored = (anchored / temperature).softmax(dim=2)
        loss_of = self._squared_error if self._actions.continuous else _cross_entropy
        optimizer = torch.optim.Adam(self._agent.policy.requires_grad_(True).parameters())
        for update in range(_UPDATES):
            held = rng.integers(len(anchored), size=_BATCH)
            taught = rng.integers(len(wanted), size=_RESCUE_BATCH)
            drift = loss_of(self._outputs(anchors.rows(held)) / temperature, anchored[held])
            miss = loss_of(self._outputs(rescues.rows(taught)) / temperature, wanted[taught].float())
            optimizer.zero_grad()
            (drift + _RESCUE_WEIGHT * miss).backward()
            optimizer.param_groups[0]["lr"] = _RATE * min((update + 1) / _WARM_UP, 1 - update / _UPDATES)
            optimizer.step()
        optimizer.zero_grad()

    def _outputs(self, situations: Situations) -> Tensor:
        agent = self._agent
        inputs, _ = agent.inputs(situations.observations, situations.memory)
        read = unclipped_action if self._actions.continuous else logits
        return read(agent.policy, inputs, **agent.options(situations.memory, situations.legal))

    def _squared_error(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """In shares of the range. Beyond a bound, all outputs are the same action."""
        low, high = (outputs.new_tensor(bound) for bound in (self._actions.low, self._actions.high))
        targets = targets.clamp(low, high)
        is_same = ((targets == high) & (outputs > high)) | ((targets == low) & (outputs < low))
        errors = (outputs - targets) / torch.where(high > low, high - low, 1)
        return errors.masked_fill(is_same, 0).square().sum(dim=1).mean()


def _cross_entropy(logits: Tensor, probabilities: Tensor) -> Tensor:
    return -(probabilities * logits.log_softmax(dim=2)).sum(dim=(1, 2)).mean()
