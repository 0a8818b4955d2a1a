"""The environments that an agent is retrained in, whose episodes may start at saved moments."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from whyrl._core.layout import Layout
from whyrl._core.networks import Scorer
from whyrl._core.optimizer import Adam
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.rollout.recording import Snapshot
from whyrl._core.seeds import FIRST_PRIVATE_SEED, generator
from whyrl._core.sim.parts import Steps

_BONUS = 0.005
_NOVELTY_RATE = 1e-3
_NOVELTY_BATCH = 256
_REPLAYING_SHARE = 0.1  # Of the steps. Where a restore is a replay, it would otherwise take half of them.


@dataclass(frozen=True)
class TrainingPhase:
    """One period of training."""

    purpose: str
    moments: Sequence[Snapshot]
    share: float  # Of the episodes that start at one of the moments.
    curious: bool  # Whether new states earn a bonus.
    progress: tuple[float, float]  # The share of all training that is done before it, and after it.
    needed: Sequence[float]  # From each moment on, the reward that would have saved its episode.
    ordinary: np.ndarray  # Observations at steps that are not critical.


class Novelty:
    """Random network distillation (Burda et al., 2019): a state is new where a random network is still mispredicted."""

    def __init__(self, layout: Layout, usual: np.ndarray) -> None:
        self._target = Scorer(layout, 16)
        self._predictor = Scorer(layout, 16)
        nn.init.normal_(self._target.head.weight)
        for network in (self._target, self._predictor):
            network.standardize_to(usual)
        self._optimizer = Adam(self._predictor.parameters())
        self._errors = list[torch.Tensor]()
        self._usual_error = 0.0

    def __call__(self, observations: np.ndarray) -> np.ndarray:
        features = self._target.features(observations)
        with torch.no_grad():
            wanted = self._target(features)
        with torch.enable_grad():
            self._errors.append(errors := (self._predictor(features) - wanted).square().mean(dim=1))
            if sum(map(len, self._errors)) >= _NOVELTY_BATCH:
                torch.cat(self._errors).mean().backward()
                self._optimizer.step(_NOVELTY_RATE)
                self._errors.clear()
        sizes = errors.detach().numpy()
        self._usual_error = 0.99 * (self._usual_error or sizes.mean()) + 0.01 * sizes.mean()
        return _BONUS * np.minimum(sizes / (self._usual_error or 1), 5)


class Stepped(NamedTuple):
    steps: Steps  # Before any new start.
    rewards: np.ndarray  # With any bonus.
    ended: np.ndarray


class RestartEnv:
    """Lanes that each start anew when their episode ends."""

    def __init__(self, manager: RolloutManager, lanes: int) -> None:
        self._manager = manager
        self._sims = manager.world.apart(lanes)
        self._ages = np.zeros(len(self._sims), int)
        self._novelty: Novelty | None = None
        self._spare_steps = 0.0
        self.lanes = len(self._sims)
        self.memory = manager.task.agent.blank_memory(self.lanes)  # As it was at each lane's start.

    def begin(self, phase: TrainingPhase) -> None:
        self._phase, self._rng = phase, generator(self._manager.seed, phase.purpose)
        if phase.curious and not self._novelty:
            usual = np.concatenate([probe.observations for probe in self._manager.world.start.probes])
            self._novelty = Novelty(self._manager.task.layout, usual)
        # A lone lane is the one that has played other episodes since.
        for lane in np.flatnonzero((self._ages == 0) | (self.lanes == 1)).tolist():
            self._start(lane)

    @property
    def observations(self) -> np.ndarray:
        return np.concatenate([sim.observations for sim in self._sims])

    @property
    def legal(self) -> np.ndarray | None:
        masks = [sim.legal for sim in self._sims if sim.legal is not None]
        return np.concatenate(masks) if masks else None

    @property
    def can_go_on(self) -> bool:
        return self._manager.budget.allowance >= self.lanes

    def step(self, actions: np.ndarray) -> Stepped:
        actions = self._manager.task.actions.checked(actions)
        seen = self.observations
        outcome = self._manager.world.step_apart(self._sims, actions)
        steps = Steps(seen, actions, outcome, self.observations)
        self._ages += 1
        self._spare_steps += _REPLAYING_SHARE * self.lanes
        ended = outcome.terminated | outcome.truncated | (self._ages >= self._manager.longest)
        for lane in np.flatnonzero(ended).tolist():
            self._start(lane)
        return Stepped(steps, outcome.rewards + (self._novelty(steps.after) if self._novelty else 0), ended)

    def _start(self, lane: int) -> None:
        sim = self._sims[lane]
        phase = self._phase
        rng = self._rng
        manager = self._manager
        snapshot = phase.moments[int(rng.integers(len(phase.moments)))] if phase.moments else None
        replayed = manager.world.replays * snapshot.step if snapshot else 0
        if snapshot and rng.random() < phase.share and replayed <= min(self._spare_steps, manager.budget.allowance):
            sim.restore([snapshot.state], np.zeros(1, int))
            sim.reseed(rng.integers(2**63, size=1).astype(np.uint64))
            self.memory[lane] = snapshot.memory
            self._spare_steps -= replayed
        else:
            sim.reset([FIRST_PRIVATE_SEED + int(rng.integers(FIRST_PRIVATE_SEED))])
            self.memory[lane] = manager.task.agent.blank_memory(1)[0]
        self._ages[lane] = 0
