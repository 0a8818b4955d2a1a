"""Fine-tunes an agent from `whyrl train` as it was trained: with its adversary, and a critic for each part."""

from dataclasses import replace

import numpy as np
import torch

from whyrl._core.retrain.arena import Arena, Lesson
from whyrl._core.retrain.pupil import Weights
from whyrl._core.robust.learner import Learner
from whyrl._core.robust.model import RobustAgent
from whyrl._core.robust.replay import Replay
from whyrl._core.robust.tuning import tuning_for
from whyrl._core.rollout.runner import Runner
from whyrl._core.seeds import generator

_LANES, _ROUND = 8, 32  # A round is so many steps of all lanes, and then as many updates of each player.
_NOISE, _PACE, _CRITICS_FIRST = 0.2, 0.3, 0.1


class TunedRobust:
    def __init__(self, runner: Runner, original: RobustAgent, period_steps: float) -> None:
        self._runner, self._arena, model = runner, Arena(runner, _LANES), original.model
        features, parts = model.observations.feature_count, len(model.parts)
        tuning = tuning_for(model.design.gamma)
        self._learner = Learner(model.design, tuning, features, model.code, parts, [runner.seed], runner.world.draws)
        stacks = {name: network.stack for name, network in self._learner.networks.items()}
        self.agent = RobustAgent(replace(model, **stacks))  # type: ignore[arg-type]
        self.load({f"{name}.{i}": own for name in stacks for i, own in enumerate(getattr(model, name).tensors)})
        self._replay = Replay(1, int(12 * period_steps) + _LANES * _ROUND, features, model.code.width, parts)
        self._replay.center[:], self._replay.spread[:], self._replay.unit[:] = model.center, model.spread, model.unit

    def learn(self, lesson: Lesson) -> None:
        design, rng = self._learner.design, generator(self._runner.seed, lesson.purpose, "tuning")
        self._arena.begin(lesson)
        while rows := [self._step(rng) for _ in range(_ROUND) if self._arena.can_go_on]:
            self._replay.add(np.concatenate(rows)[None], rescale=False)
            waits = lesson.progress[0] < _CRITICS_FIRST
            for player in self._learner.players:
                batches = self._replay.batches(len(rows), design.batch, design.gamma, self._learner.parts, [rng])
                self._learner.learn(batches, None if waits else player, _PACE * (1 - lesson.progress[0]), False)
            self._runner.budget.show()

    def _step(self, rng: np.random.Generator) -> np.ndarray:
        model, seen, parts = self.agent.model, self._arena.observations, self._runner.world.parts
        codes = model.code.encode(model.act(seen)) + _NOISE * rng.standard_normal((len(seen), model.code.width))
        codes = model.disturbance.executed(codes, model.code.encode(model.hostile(seen)), rng.random(len(seen)))
        stepped = self._arena.step(model.code.decode(codes := codes.clip(-1, 1)))
        rewards = parts(stepped.steps)[:, : len(model.parts)]
        rewards[:, -1] += stepped.rewards - rewards.sum(axis=1)  # The last part takes any bonus, and all else.
        features, going = model.observations.features, ~stepped.steps.outcome.terminated
        return np.column_stack([features(seen), codes, rewards, going, features(stepped.steps.after)])

    def _tensors(self) -> Weights:
        networks = self._learner.networks
        return {f"{name}.{i}": own for name in networks for i, own in enumerate(networks[name].stack.tensors)}

    def weights(self) -> Weights:
        return {name: tensor.clone() for name, tensor in self._tensors().items()}

    @torch.no_grad()
    def load(self, weights: Weights) -> None:
        for name, tensor in self._tensors().items():
            tensor.copy_(weights[name])
        for network in self._learner.networks.values():
            network.catch_up()
