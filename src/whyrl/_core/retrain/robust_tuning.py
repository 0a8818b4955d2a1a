"""Fine-tunes an agent from `whyrl train` as it was trained: with its adversary, and a critic for each part."""

from dataclasses import replace

import numpy as np
import torch

from whyrl._core.retrain.fine_tuner import Weights
from whyrl._core.retrain.restart_env import RestartEnv, TrainingPhase
from whyrl._core.robust.learner import Learner
from whyrl._core.robust.model import RobustAgent
from whyrl._core.robust.replay_buffer import ReplayBuffer
from whyrl._core.robust.tuning import tuning_for
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.rollout.task import Task
from whyrl._core.seeds import generator

# A round is so many steps of all lanes, and then as many updates of each player.
_LANES = 8
_ROUND = 32
_NOISE = 0.2
_LR_SCALE = 0.3
_CRITICS_FIRST = 0.1


def knows_parts(task: Task) -> bool:
    """Whether the task splits its reward as the agent's critics do, if it has several."""
    model = task.agent.unamended.robust_model
    return model is None or len(model.parts) == 1 or task.world.parts.names[: len(model.parts)] == model.parts


class TunedRobust:
    def __init__(self, manager: RolloutManager, original: RobustAgent, period_steps: float) -> None:
        self._manager = manager
        self._restart_env = RestartEnv(manager, _LANES)
        model = original.model
        features = model.observations.feature_count
        parts = len(model.parts)
        tuning = tuning_for(model.design.gamma)
        self._learner = Learner(model.design, tuning, features, model.code, parts, [manager.seed], manager.world.draws)
        stacks = {name: network.stack for name, network in self._learner.networks.items()}
        self.agent = RobustAgent(replace(model, **stacks))  # type: ignore[arg-type]
        self.load({f"{name}.{i}": own for name in stacks for i, own in enumerate(getattr(model, name).tensors)})
        self._replay = ReplayBuffer(1, int(12 * period_steps) + _LANES * _ROUND, features, model.code.width, parts)
        self._replay.center[:] = model.center
        self._replay.spread[:] = model.spread
        self._replay.unit[:] = model.unit

    def learn(self, phase: TrainingPhase) -> None:
        design = self._learner.design
        rng = generator(self._manager.seed, phase.purpose, "tuning")
        self._restart_env.begin(phase)
        while rows := [self._step(rng) for _ in range(_ROUND) if self._restart_env.can_go_on]:
            self._replay.add(np.concatenate(rows)[None], rescale=False)
            waits = phase.progress[0] < _CRITICS_FIRST
            for player in self._learner.players:
                batches = self._replay.batches(len(rows), design.batch, design.gamma, self._learner.parts, [rng])
                self._learner.learn(batches, None if waits else player, _LR_SCALE * (1 - phase.progress[0]), False)
            self._manager.budget.show()

    def _step(self, rng: np.random.Generator) -> np.ndarray:
        model = self.agent.model
        seen = self._restart_env.observations
        parts = self._manager.world.parts
        codes = model.code.encode(model.act(seen)) + _NOISE * rng.standard_normal((len(seen), model.code.width))
        codes = model.disturbance.executed(
            codes, model.code.encode(model.adversary_action(seen)), rng.random(len(seen))
        )
        stepped = self._restart_env.step(model.code.decode(codes := codes.clip(-1, 1)))
        if knows_parts(self._manager.task):
            rewards = parts(stepped.steps)[:, : len(model.parts)]
        else:  # The actor follows the sum of the critics, which stays right.
            rewards = np.outer(stepped.rewards, np.full(len(model.parts), 1 / len(model.parts)))
        rewards[:, -1] += stepped.rewards - rewards.sum(axis=1)  # The last part takes any bonus, and all else.
        features = model.observations.features
        going = ~stepped.steps.outcome.terminated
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
