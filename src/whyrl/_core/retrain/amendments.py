"""Changes to a few of an agent's actions, which leave the agent itself alone."""

from typing import ClassVar, Literal

import numpy as np
import torch
from torch import nn

from whyrl._core.actions import ActionSet
from whyrl._core.agents.agent import Agent
from whyrl._core.costs import network_seconds
from whyrl._core.encoders import Encoder
from whyrl._core.layout import Layout
from whyrl._core.networks import FittedArray, Scorer

Kind = Literal["correct", "table"]
CANDIDATES = 8
MEMBERS = 3
_NEAR = 0.1  # Standard deviations, over the entries of the observation.


class Corrections(nn.Module):
    """A few networks each predict what a candidate gains over the agent's action. All must see a clear gain."""

    kind: ClassVar[Kind] = "correct"
    least_gain: torch.Tensor

    def __init__(self, layout: Layout, actions: ActionSet) -> None:
        super().__init__()
        self.candidates = actions.extremes(CANDIDATES)
        self._actions = actions
        self.members = nn.ModuleList(Scorer(layout, len(self.candidates)) for _ in range(MEMBERS))
        self.register_buffer("least_gain", torch.ones(()))

    def propose(self, observations: np.ndarray, legal: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """An action for each lane, and whether to play it."""
        gains = np.min([member.predict(observations) for member in self.members], axis=0)  # type: ignore[operator]
        gains = gains.reshape(len(observations), -1)
        if legal is not None:
            gains[~self._actions.allowed_among(self.candidates, legal)] = -np.inf
        return self.candidates[gains.argmax(axis=1)], gains.max(axis=1) > float(self.least_gain)


class LookUp(nn.Module):
    """EDGE's table: the action that once turned a lost episode, wherever the observation is near enough to its own."""

    kind: ClassVar[Kind] = "table"

    def __init__(self, layout: Layout, actions: ActionSet) -> None:
        super().__init__()
        self.encoder = Encoder(layout)
        self.states = FittedArray()
        self.moves = FittedArray()
        self._actions = actions

    def scaled(self, observations: np.ndarray) -> torch.Tensor:
        return ((self.encoder.features(observations) - self.encoder.center) / self.encoder.spread).double()

    def propose(self, observations: np.ndarray, legal: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        if not len(self.states.values):
            return self._actions.candidates(2)[[0] * len(observations)], np.zeros(len(observations), bool)
        distances, nearest = torch.cdist(self.scaled(observations), self.states.values).min(dim=1)
        actions = self._actions.checked(self.moves.get()[nearest.numpy()])
        # Flags differ by a whole unit or not at all, so two boards must be the same.
        near = distances.numpy() < min(0.99, _NEAR * self.encoder.feature_count**0.5)
        return actions, near & self._actions.allows(actions, legal)


AMENDMENTS: dict[str, type[Corrections | LookUp]] = {own.kind: own for own in (Corrections, LookUp)}


class Amended(Agent):
    amendment: Corrections | LookUp

    def __init__(self, base: Agent, amendment: Corrections | LookUp, actions: ActionSet) -> None:
        self.base = base
        self.amendment = amendment
        self._actions = actions
        self.repeatable = base.repeatable
        self.opaque = base.opaque
        self.call_seconds = base.call_seconds + 300e-6
        self.row_seconds = base.row_seconds + network_seconds(sum(map(torch.numel, amendment.state_dict().values())))

    @property
    def quick(self) -> Agent:
        return Amended(self.base.quick, self.amendment, self._actions)

    @property
    def unamended(self) -> Agent:
        return self.base

    @property
    def memory_size(self) -> int:  # type: ignore[override]
        return self.base.memory_size

    @property
    def restored_variables(self) -> list[str]:
        return self.base.restored_variables

    def review(self) -> None:
        self.base.review()

    def blank_memory(self, lanes: int) -> np.ndarray:
        return self.base.blank_memory(lanes)

    def act(
        self, observations: np.ndarray, memory: np.ndarray, legal: np.ndarray | None, keys: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        own, memory = self.base.act(observations, memory, legal, keys)
        actions = self._actions.checked(own).copy()
        (proposed, where) = self.amendment.propose(observations, legal)
        actions[where] = proposed[where]
        return actions, memory
