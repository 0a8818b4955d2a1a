"""Fine-tunes a policy with its own Stable-Baselines3 algorithm."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from sb3_contrib import ARS, MaskablePPO
from stable_baselines3.common.callbacks import ConvertCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

from whyrl._core.agents.agent import Agent
from whyrl._core.agents.algorithm_settings import AlgorithmSettings
from whyrl._core.agents.sb3 import Sb3Agent
from whyrl._core.retrain.fine_tuner import Weights, copied
from whyrl._core.retrain.models import lanes_for, make_model
from whyrl._core.retrain.restart_env import RestartEnv, TrainingPhase
from whyrl._core.retrain.restart_vec_env import RestartVecEnv
from whyrl._core.rollout.manager import RolloutManager

_WARM_UP = 0.06  # Of training: an off-policy actor waits for the buffer to fill and its critic to adapt.
# With less entropy, a game's network settles on the first opening that works.
_FOR_GAMES = {"gamma": 1, "ent_coef": 0.04, "learning_rate": 1.5e-3, "n_epochs": 4, "batch_size": 256, "target_kl": 0.1}


class _Tuned:
    model: Any

    def __init__(self, manager: RolloutManager, env: RestartVecEnv) -> None:
        self._manager = manager
        self._env = env
        self._started: float | None = None  # No buffer is in a checkpoint, so a resumed run warms up again.

    def learn(self, phase: TrainingPhase) -> None:
        model = self.model
        budget = self._manager.budget
        (before, after) = phase.progress
        allowance = max(budget.allowance, 1)
        started = before if self._started is None else self._started
        self._started = started

        def done() -> float:
            return after - (after - before) * budget.allowance / allowance

        def rate(_: float) -> float:
            return model.learning_rate * min(1, 0.1 + 10 * (done() - started), 0.05 + 1.5 * (1 - done()))

        def going(*_: Any) -> bool:
            model.gradient_steps = int(done() > started + _WARM_UP / 3)
            if hasattr(model.policy, "actor"):
                model.policy.actor.requires_grad_(done() > started + _WARM_UP)
            budget.show()
            return self._env.restart_env.can_go_on

        self._env.restart_env.begin(phase)
        # Without a last observation, it looks at the lanes afresh.
        model.lr_schedule = rate
        model._last_obs = None
        model.set_logger(Logger(None, []))
        with torch.enable_grad():
            if isinstance(model, ARS):
                self._evolve()
            elif not isinstance(model, OffPolicyAlgorithm):
                self._learn_from_whole_rollouts()
            elif going():
                model.learn(10**12, ConvertCallback(going), reset_num_timesteps=False)
        model.policy.set_training_mode(False)

    def _learn_from_whole_rollouts(self) -> None:
        """Part of one would be thrown away, so its steps are left to the next period."""
        budget = self._manager.budget
        steps = self.model.n_steps * self.model.n_envs
        while budget.allowance >= steps:
            self.model.learn(steps, reset_num_timesteps=False)
            budget.show()

    def _evolve(self) -> None:
        """ARS asks no callback within an update, so it makes one only where the allowance surely covers it."""
        model = self.model
        manager = self._manager
        model.weights = torch.nn.utils.parameters_to_vector(model.policy.parameters()).detach()
        while manager.budget.allowance > model.pop_size * manager.longest * (1 + manager.world.replays):
            model.learn(1)


class TunedPolicy(_Tuned):
    """A Stable-Baselines3 agent."""

    def __init__(self, manager: RolloutManager, original: Sb3Agent, period_steps: float) -> None:
        assert original.algorithm_settings
        algorithm = original.algorithm_settings.algorithm
        task = manager.task
        restart_env = RestartEnv(manager, lanes_for(algorithm))
        super().__init__(manager, RestartVecEnv(restart_env, *original.spaces, original.inputs, task.reward_unit))
        self.model = make_model(original.algorithm_settings, type(original.policy), self._env, period_steps)
        self.load(original.policy.state_dict())
        self.agent: Agent = original.with_policy(self.model.policy)

    def weights(self) -> Weights:
        return copied(self.model.policy)

    def load(self, weights: Weights) -> None:
        self.model.policy.load_state_dict(weights)


class _OwnOutputs(BaseFeaturesExtractor):
    def __init__(self, observation_space: spaces.Space, player: Callable[[], Any], actions: int) -> None:
        super().__init__(observation_space, actions + 1)
        self._player = player()
        self.network = self._player.network

    def forward(self, seen: Any) -> torch.Tensor:
        batch = {key: part.numpy() for key, part in seen.items()} if isinstance(seen, dict) else seen.numpy()
        logits, values = self._player.outputs(batch, None)
        return torch.cat([logits, values[:, None]], dim=1)


class _Columns(torch.nn.Module):
    def __init__(self, columns: slice) -> None:
        super().__init__()
        self._columns = columns

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return features[:, self._columns]


class TunedNetwork(_Tuned):
    """A game's own network, which gives logits and a value. MaskablePPO trains it."""

    def __init__(self, manager: RolloutManager, original: Any, period_steps: float) -> None:
        task = manager.task
        player = original.with_network(copy.deepcopy(original.network))
        observations = task.env_factory.first.observation_space
        actions = task.actions.space

        def inputs(seen: np.ndarray, memory: np.ndarray) -> tuple[Any, np.ndarray]:
            return {key: seen[key].copy() for key in task.layout.parts} or seen, memory

        super().__init__(
            manager, RestartVecEnv(RestartEnv(manager, lanes_for(MaskablePPO)), observations, actions, inputs, 1.0)
        )
        own = {"player": lambda: player, "actions": task.actions.layout.sizes[0]}
        arguments = {"features_extractor_class": _OwnOutputs, "features_extractor_kwargs": own, "net_arch": []}
        algorithm_settings = AlgorithmSettings(MaskablePPO, arguments | {"ortho_init": False}, _FOR_GAMES)
        self.model = make_model(
            algorithm_settings, "MultiInputPolicy" if task.layout.parts else "MlpPolicy", self._env, period_steps
        )
        self.model.policy.action_net = _Columns(slice(-1))
        self.model.policy.value_net = _Columns(slice(-1, None))
        self.agent: Any = player

    def weights(self) -> Weights:
        return copied(self.agent.network)

    def load(self, weights: Weights) -> None:
        self.agent.network.load_state_dict(weights)
