"""What training leaves: an actor, an adversary, and critics for each part of the reward."""

from dataclasses import dataclass

import numpy as np

from whyrl._core.agents.agent import Agent
from whyrl._core.costs import network_seconds
from whyrl._core.layout import Layout
from whyrl._core.robust import familiarity
from whyrl._core.robust.disturbance import ActionCode, Disturbance
from whyrl._core.robust.learner import Learner
from whyrl._core.robust.replay_buffer import ReplayBuffer, standardized
from whyrl._core.robust.stack import Stack
from whyrl._core.rollout.interventions import StepBatch
from whyrl._core.seeds import generator
from whyrl._core.why_records import Design

_ROWS_PER_CHUNK = 1024
_RECENT_ROWS = 50_000


@dataclass(eq=False)
class Model:
    design: Design
    observations: Layout
    code: ActionCode
    parts: list[str]
    actor: Stack
    adversary: Stack
    critics: Stack
    center: np.ndarray
    spread: np.ndarray
    unit: float
    bank: np.ndarray  # Standardised states that the critics learned from.
    reach: float  # How far from the bank a state still counts as familiar.

    @classmethod
    def of(
        cls, learner: Learner, replay: ReplayBuffer, seed: int, observations: Layout, code: ActionCode, parts: list[str]
    ) -> "Model":
        """A copy of what the learner has for its `seed`-th seed, as yet familiar with nothing."""
        actor, adversary, critics = (one.stack.slice(seed, len(replay.rows)) for one in learner.networks.values())
        center = replay.center[seed].copy()
        spread = replay.spread[seed].copy()
        unit = float(replay.unit[seed, 0, 0])
        return cls(
            learner.design,
            observations,
            code,
            parts[: learner.parts],
            actor,
            adversary,
            critics,
            center,
            spread,
            unit,
            0 * center,
            -1,
        )

    @property
    def disturbance(self) -> Disturbance:
        return Disturbance(self.design.alpha, self.design.probabilistic)

    def require_consistent(self) -> None:
        """Raises ValueError where the shapes of what was read from a file do not fit together."""
        seen = standardized(self.bank[:1], self.center, self.spread)
        actions = [stack.predict(seen).reshape(1, self.code.width) for stack in (self.actor, self.adversary)]
        self.critics.predict(np.hstack([seen, actions[0]])).reshape(self.design.members, len(self.parts))
        seen.reshape(self.observations.feature_count)

    def remember(self, features: np.ndarray) -> None:
        recent = standardized(features[-_RECENT_ROWS:], self.center, self.spread)
        self.bank, self.reach = familiarity.remember(recent, generator("familiar"))

    def is_familiar(self, observations: np.ndarray) -> np.ndarray:
        unclipped = (self.observations.features(observations) - self.center) / self.spread
        return familiarity.distances(unclipped, self.bank) <= self.reach + 1e-5

    def act(self, observations: np.ndarray) -> np.ndarray:
        return self.code.decode(np.tanh(self.actor.predict(self._seen(observations))[0]))

    def adversary_action(self, observations: np.ndarray) -> np.ndarray:
        if self.design.minimax:
            corners = self.code.decode(self.code.corners)
            own = self.act(observations)
            executed = (self.disturbance.outcomes(own, corner)[0][1] for corner in corners)
            totals = [self.values(observations, actions).sum(axis=2).mean(axis=1) for actions in executed]
            return corners[np.argmin(totals, axis=0)]
        if not self.code.discrete:
            return self.code.decode(np.tanh(self.adversary.predict(self._seen(observations))[0]))
        every = self.code.decode(np.eye(self.code.width))
        return every[self.totals(observations, every).argmin(axis=1)]

    def disturb(self, batch: StepBatch, adversary_action: np.ndarray | None = None) -> None:
        """Let the adversary, or a given action of its, act on the lanes."""
        adversary_action = self.adversary_action(batch.observations) if adversary_action is None else adversary_action
        batch.prefer(self.disturbance.executed(batch.actions, adversary_action, batch.coin("adversary")))

    def values(self, observations: np.ndarray, actions: np.ndarray, memory: np.ndarray | None = None) -> np.ndarray:
        """`[rows, members, parts]`: of executing these actions, after which the agent and the adversary resume."""
        inputs = np.hstack([self._seen(observations), self.code.encode(actions)])
        outputs = [
            self.critics.predict(inputs[i : i + _ROWS_PER_CHUNK]) for i in range(0, len(inputs), _ROWS_PER_CHUNK)
        ]
        by_row = np.concatenate(outputs, axis=1).transpose(1, 0, 2).astype(np.float64)
        return self.unit * by_row.reshape(len(inputs), self.design.members, -1)[..., : len(self.parts)]

    def totals(self, observations: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """`[rows, candidates]`."""
        tried = (np.broadcast_to(action, (len(observations), *action.shape)) for action in candidates)
        return np.column_stack([self.values(observations, actions).sum(axis=2).mean(axis=1) for actions in tried])

    def _seen(self, observations: np.ndarray) -> np.ndarray:
        return standardized(self.observations.features(observations), self.center, self.spread)


class RobustAgent(Agent):
    """Plays the actor alone: the adversary belongs to training and to explanations."""

    call_seconds = 30e-6

    def __init__(self, model: Model) -> None:
        self.model = model
        self.insight = _Insight(model)
        self.row_seconds = network_seconds(sum(tensor.numel() for tensor in model.actor.tensors))
        self.robust_model = model

    def act(
        self, observations: np.ndarray, memory: np.ndarray, legal: np.ndarray | None, keys: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return self.model.act(observations), memory


class _Insight:
    offers = frozenset({"value", "action_values"})

    def __init__(self, model: Model) -> None:
        self._model = model

    def value(self, observations: np.ndarray, memory: np.ndarray) -> np.ndarray:
        return self._model.values(observations, self._model.act(observations)).sum(axis=2).mean(axis=1)

    def action_values(self, observations: np.ndarray, memory: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        return np.column_stack([self.value(observations, memory), self._model.totals(observations, candidates)])

    def entropy(self, observations: np.ndarray, memory: np.ndarray, legal: np.ndarray | None) -> np.ndarray:
        return np.zeros(len(observations))
