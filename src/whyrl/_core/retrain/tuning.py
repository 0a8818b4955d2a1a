"""Fine-tunes a policy with a Stable-Baselines3 algorithm."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from sb3_contrib import MaskablePPO
from sb3_contrib.ars.policies import ARSPolicy
from stable_baselines3.common.callbacks import ConvertCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

from whyrl._core.agents.algorithm_settings import AlgorithmSettings
from whyrl._core.agents.sb3 import Sb3Agent
from whyrl._core.retrain.ars_actor import ArsActor
from whyrl._core.retrain.fine_tuner import Weights, copied
from whyrl._core.retrain.models import for_fine_tuning, lanes_for, make_model
from whyrl._core.retrain.restart_env import RestartEnv, TrainingPhase
from whyrl._core.retrain.restart_vec_env import RestartVecEnv
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.rollout.task_settings import USUAL_GAMMA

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
            if not isinstance(model, OffPolicyAlgorithm):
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


class TunedPolicy(_Tuned):
    """A Stable-Baselines3 agent."""

    def __init__(self, manager: RolloutManager, original: Sb3Agent, period_steps: float) -> None:
        assert original.algorithm_settings
        settings = for_fine_tuning(original.algorithm_settings, original.spaces[1])
        restart_env = RestartEnv(manager, lanes_for(settings.algorithm))
        is_ars = isinstance(original.policy, ARSPolicy)
        unit = _return_spread(manager) if is_ars else manager.task.reward_unit
        super().__init__(manager, RestartVecEnv(restart_env, *original.spaces, original.inputs, unit))
        self.model = make_model(settings, "MlpPolicy" if is_ars else type(original.policy), self._env, period_steps)
        policy = self.model.policy
        if isinstance(original.policy, ARSPolicy):
            policy = copy.deepcopy(original.policy)
            self.model.policy.action_net = ArsActor(policy)
            self.model.policy.optimizer.add_param_group({"params": policy.parameters()})
        self.agent = original.with_policy(policy)
        self.load(original.policy.state_dict())

    def weights(self) -> Weights:
        return copied(self.agent.policy)

    def load(self, weights: Weights) -> None:
        self.agent.policy.load_state_dict(weights)


def _return_spread(manager: RolloutManager) -> float:
    """A new critic learns best in the unit that VecNormalize would choose."""
    from scipy.signal import lfilter  # Slow to import, and every command loads this module.

    sums = [lfilter([1], [1, -USUAL_GAMMA], probe.rewards) for probe in manager.world.start.probes]
    return float(np.concatenate(sums).std()) or 1.0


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
