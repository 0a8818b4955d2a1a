"""A Stable-Baselines3 model, or its bare policy, in the user's own process."""

from dataclasses import dataclass
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import VecEnv

from whyrl._core.agents.algorithm_settings import algorithm_settings_of
from whyrl._core.agents.origin import TrainingRecord
from whyrl._core.loading.formats import sb3
from whyrl._core.loading.formats.base import AgentFormat, Given


@dataclass(frozen=True, eq=False)
class LiveSb3(sb3.Sb3Format):
    env: VecEnv | None = None  # The one that the model is trained in.

    @classmethod
    def recognizes(cls, given: Given) -> bool:
        return isinstance(given.agent, BaseAlgorithm | BasePolicy)

    @classmethod
    def read(cls, given: Given) -> AgentFormat:
        model = given.agent
        shape = model.observation_space.shape or ()
        if isinstance(model, BasePolicy):
            return cls(model, training=TrainingRecord(observation_shape=shape), view=sb3.view_of(model))
        training = TrainingRecord(
            gamma=getattr(model, "gamma", None),
            steps=model.num_timesteps,
            returns=tuple(float(episode["r"]) for episode in model.ep_info_buffer or []),
            observation_shape=shape,
        )
        log_entropy_weight = getattr(model, "log_ent_coef", None)
        settings = algorithm_settings_of(model.policy, dict(model.policy_kwargs), vars(model), log_entropy_weight)
        env = model.get_env()
        live = cls(model.policy, settings, env=env, training=training, view=sb3.view_of(model.policy))
        return live if env is None else live.behind(env)

    def default_env(self) -> Any:
        return self.env
