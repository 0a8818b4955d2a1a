"""Which Stable-Baselines3 algorithm trained a policy, and how. A zip does not name it, but its fields tell."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import sb3_contrib
import stable_baselines3
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy

_ALGORITHMS = {
    "sb3_contrib.common.maskable": sb3_contrib.MaskablePPO,
    "sb3_contrib.common.recurrent": sb3_contrib.RecurrentPPO,
    "sb3_contrib.ars": sb3_contrib.ARS,
    "sb3_contrib.crossq": sb3_contrib.CrossQ,
    "sb3_contrib.qrdqn": sb3_contrib.QRDQN,
    "sb3_contrib.tqc": sb3_contrib.TQC,
    "stable_baselines3.dqn": stable_baselines3.DQN,
    "stable_baselines3.sac": stable_baselines3.SAC,
    "stable_baselines3.td3": stable_baselines3.TD3,
    "stable_baselines3.common": stable_baselines3.PPO,
}
# The settings that say what was learned, rather than how quickly.
_KEPT = (
    *("gamma", "gae_lambda", "use_sde", "sde_sample_freq", "ent_coef", "delta_std", "alive_bonus_offset"),
    *("policy_delay", "target_policy_noise", "target_noise_clip", "top_quantiles_to_drop_per_net"),
)


@dataclass
class AlgorithmSettings:
    algorithm: type[BaseAlgorithm]
    policy_arguments: dict[str, Any]
    settings: dict[str, Any] = field(default_factory=dict)


def algorithm_settings_of(
    policy: BasePolicy, arguments: dict[str, Any], fields: Mapping[str, Any], entropy: Any
) -> AlgorithmSettings:
    """`fields` are the model's, and `entropy` is the logarithm of SAC's learned weight of it, if there is one."""
    modules = [kind.__module__ for kind in type(policy).__mro__]
    algorithm: Any = next(own for module in modules for prefix, own in _ALGORITHMS.items() if module.startswith(prefix))
    if algorithm is stable_baselines3.PPO and "clip_range" not in fields:
        algorithm = sb3_contrib.TRPO if "cg_max_steps" in fields else stable_baselines3.A2C
    if algorithm is stable_baselines3.TD3 and fields.get("policy_delay") == 1 and arguments.get("n_critics") == 1:
        algorithm = stable_baselines3.DDPG
    settings = {name: fields[name] for name in _KEPT if isinstance(fields.get(name), int | float)}
    if entropy is not None:
        settings["ent_coef"] = f"auto_{max(float(entropy.detach().exp()), 1e-8):.8f}"
    return AlgorithmSettings(algorithm, arguments, settings)
