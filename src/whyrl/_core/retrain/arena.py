"""The environments that an agent is retrained in, whose episodes may start at saved moments."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from whyrl._core.layout import Layout
from whyrl._core.networks import Adam, Scorer
from whyrl._core.records import Episode
from whyrl._core.retrain.setbacks import Setback, Setbacks
from whyrl._core.rollout.recording import Point
from whyrl._core.rollout.runner import Runner
from whyrl._core.seeds import FIRST_PRIVATE_SEED, generator
from whyrl._core.sim.parts import Steps

_BONUS, _NOVELTY_RATE, _NOVELTY_BATCH = 0.005, 1e-3, 256


@dataclass(frozen=True)
class Lesson:
    """One period of training."""

    purpose: str
    moments: Sequence[Point]
    share: float  # Of the episodes that start at one of the moments.
    curious: bool  # Whether new states earn a bonus.
    progress: tuple[float, float]  # The share of all training that is done before it, and after it.
    needed: Sequence[float]  # From each moment on, the reward that would have saved its episode.
    ordinary: np.ndarray  # Observations at steps that are not critical.
    setbacks: Setbacks | None  # Where the moments come from instead, as training goes.


class Novelty:
    """Random network distillation (Burda et al., 2019): a state is new where a random network is still mispredicted."""

    def __init__(self, layout: Layout, usual: np.ndarray) -> None:
        self._target, self._predictor = Scorer(layout, 16), Scorer(layout, 16)
        nn.init.normal_(self._target.head.weight)
        for network in (self._target, self._predictor):
            network.standardize_to(usual)
        self._optimizer, self._errors, self._usual_error = Adam(self._predictor.parameters()), list[torch.Tensor](), 0.0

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
    steps: Steps
    rewards: np.ndarray  # With any bonus.
    terminated: np.ndarray
    ended: np.ndarray
    after: np.ndarray  # What followed each action, before any new start.


class Arena:
    """Lanes that each start anew when their episode ends."""

    def __init__(self, runner: Runner, lanes: int) -> None:
        self._runner, self._sims = runner, runner.world.apart(lanes)
        self._ages = np.zeros(len(self._sims), int)
        self._novelty: Novelty | None = None
        self._origins: list[Setback | int] = [0] * len(self._sims)  # What each lane retries, or else its seed.
        self._histories: list[list[tuple[Steps, np.ndarray | None]]] = [[] for _ in self._sims]
        self.lanes = len(self._sims)
        self.memory = runner.task.agent.blank_memory(self.lanes)  # As it was at each lane's start.

    def begin(self, lesson: Lesson) -> None:
        self._lesson, self._rng = lesson, generator(self._runner.seed, lesson.purpose)
        if lesson.curious and not self._novelty:
            usual = np.concatenate([probe.observations for probe in self._runner.world.start.probes])
            self._novelty = Novelty(self._runner.task.layout, usual)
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
        return self._runner.budget.allowance >= self.lanes

    def step(self, actions: np.ndarray) -> Stepped:
        actions, seen, legal = self._runner.task.actions.checked(actions).copy(), self.observations, self.legal
        outcome = self._runner.world.step_apart(self._sims, actions)
        steps = Steps(seen, actions, outcome, after := self.observations)
        for history in self._histories if self._lesson.setbacks else ():
            history.append((steps, legal))
        self._ages += 1
        ended = outcome.terminated | outcome.truncated | (self._ages >= self._runner.longest)
        for lane in np.flatnonzero(ended).tolist():
            if self._lesson.setbacks:
                self._review(lane, self._lesson.setbacks)
            self._start(lane)
        rewards = outcome.rewards + (self._novelty(after) if self._novelty else 0)
        return Stepped(steps, rewards, outcome.terminated, ended, after)

    def _review(self, lane: int, setbacks: Setbacks) -> None:
        (steps, masks), origin = zip(*self._histories[lane], strict=True), self._origins[lane]
        rewards = np.array([step.outcome.rewards[lane] for step in steps])
        if isinstance(origin, Setback):
            return setbacks.retried(origin, rewards.sum(), len(steps))
        seen, actions = (np.concatenate([step[column][[lane]] for step in steps]) for column in range(2))
        legal = None if masks[0] is None else np.array([mask[lane] for mask in masks])
        terminated = bool(steps[-1].outcome.terminated[lane])
        episode = Episode(origin, float(rewards.sum()), len(steps), terminated, seen, actions, rewards, legal)
        return setbacks.note(episode, self._sims[lane], self._rng)

    def _start(self, lane: int) -> None:
        sim, lesson, rng, runner = self._sims[lane], self._lesson, self._rng, self._runner
        point = lesson.moments[int(rng.integers(len(lesson.moments)))] if lesson.moments else None
        if setback := lesson.setbacks and lesson.setbacks.draw(rng):
            point, self._origins[lane] = setback.moment, setback
        if point and rng.random() < lesson.share and runner.world.replays * point.step < runner.budget.allowance:
            sim.restore([point.state], np.zeros(1, int))
            sim.redraw(rng.integers(2**63, size=1).astype(np.uint64))
            self.memory[lane] = point.memory
        else:
            self._origins[lane] = seed = FIRST_PRIVATE_SEED + int(rng.integers(FIRST_PRIVATE_SEED))
            sim.reset([seed])
            self.memory[lane] = runner.task.agent.blank_memory(1)[0]
        self._ages[lane], self._histories[lane] = 0, []
