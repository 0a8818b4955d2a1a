"""Sets up a Stable-Baselines3 algorithm for an agent that is already good."""

import copy
import inspect
from typing import Any

import numpy as np
from gymnasium import spaces
from sb3_contrib import ARS, QRDQN, TRPO
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from whyrl._core.agents.algorithm_settings import AlgorithmSettings
from whyrl._core.layout import Layout
from whyrl._core.retrain.ars_actor import actor_critic_arguments
from whyrl._core.retrain.quantiles import SortedQRDQN

# An off-policy agent has one update for a step of all its lanes.
_ON_POLICY_LANES = 16
_OFF_POLICY_LANES = 8
_BUFFER_BYTES = 2**30
_SDE_STEPS = 4  # Between two draws of the exploration matrix. A2C draws one for each of its short rollouts.


def for_fine_tuning(own: AlgorithmSettings, actions: spaces.Space) -> AlgorithmSettings:
    """PPO learns far more from a step than A2C, TRPO or ARS, and trains the same network."""
    if own.algorithm is ARS:
        return AlgorithmSettings(PPO, actor_critic_arguments(actions))
    if own.algorithm not in (A2C, TRPO):
        return own
    settings = {name: value for name, value in own.settings.items() if name != "gae_lambda"}
    if settings.get("sde_sample_freq", -1) < 0:
        settings["sde_sample_freq"] = _SDE_STEPS
    return AlgorithmSettings(PPO, own.policy_arguments, settings)


def lanes_for(algorithm: Any) -> int:
    return _OFF_POLICY_LANES if issubclass(algorithm, OffPolicyAlgorithm) else _ON_POLICY_LANES


def make_model(algorithm_settings: AlgorithmSettings, policy: Any, env: Any, period_steps: float) -> Any:
    algorithm = algorithm_settings.algorithm
    lanes = env.num_envs
    if issubclass(algorithm, OffPolicyAlgorithm):
        row_bytes = 8 * Layout.of(env.observation_space).feature_count
        settings = {
            "learning_rate": 3e-4,
            "buffer_size": max(1000, min(int(12 * period_steps), _BUFFER_BYTES // row_bytes)),
            "learning_starts": 0,  # Before it, actions would be random.
            "batch_size": 256,
            "train_freq": max(1, _OFF_POLICY_LANES // lanes),
            "target_update_interval": 1000 if isinstance(env.action_space, spaces.Discrete) else 1,
            "exploration_initial_eps": 0.05,
            "exploration_final_eps": 0.05,
        }
        if "policy_delay" in algorithm_settings.settings and "ent_coef" not in algorithm_settings.settings:
            settings["action_noise"] = NormalActionNoise(*np.multiply.outer([0, 0.1], np.ones(env.action_space.shape)))
    else:
        steps = 4 * int(np.clip(period_steps / lanes / 24, 2, 1024 // lanes))
        settings = {"learning_rate": 3e-4, "n_steps": steps, "batch_size": lanes * steps // 4, "target_kl": 0.03}
    accepted = inspect.signature(algorithm).parameters
    settings = {name: value for name, value in (settings | algorithm_settings.settings).items() if name in accepted}
    arguments = {name: value for name, value in algorithm_settings.policy_arguments.items() if name != "use_sde"}
    algorithm = SortedQRDQN if algorithm is QRDQN else algorithm
    return algorithm(policy, env, policy_kwargs=copy.deepcopy(arguments), device="cpu", **settings)
