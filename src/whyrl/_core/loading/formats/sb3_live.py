"""A Stable-Baselines3 model, or its bare policy, in the user's own process."""

from dataclasses import dataclass
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import VecEnv

from whyrl._core.agents.algorithm_settings import algorithm_settings_of
from whyrl._core.agents.inert_pickle import by_key
from whyrl._core.agents.origin import TrainingRecord
from whyrl._core.agents.sb3_zip import shows_normalization
from whyrl._core.loading import vectorized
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
            normalized=_was_normalized(model),
            observation_shape=shape,
        )
        log_entropy_weight = getattr(model, "log_ent_coef", None)
        settings = algorithm_settings_of(model.policy, dict(model.policy_kwargs), vars(model), log_entropy_weight)
        env = model.get_env()
        live = cls(
            model.policy,
            settings,
            env=env,
            training=training,
            view=sb3.view_of(model.policy),
            warnings=_left_out(model),
        )
        return live if env is None else live.behind(env)

    def default_env(self) -> Any:
        return self.env


def _was_normalized(model: BaseAlgorithm) -> bool:
    """For a model that was loaded without its environment, by the same signs as in a zip."""
    raw, seen = by_key(model._last_original_obs), by_key(model._last_obs)
    return model.get_env() is None and shows_normalization(
        raw, seen, model.observation_space, hasattr(model, "buffer_size")
    )


def _left_out(model: BaseAlgorithm) -> tuple[str, ...]:
    """What changes the model's play, and is no part of its policy."""
    env = model.get_env()
    warnings = [
        f"The model was trained under {name}, which whyrl does not apply. Make it part of the environment or the agent."
        for name in (vectorized.unknown_wrappers(env) if env else [])
    ]
    if not getattr(model.predict, "__module__", "").startswith(("stable_baselines3.", "sb3_contrib.")):
        warnings.append(
            "The model has a predict method of its own, and whyrl plays only its policy. To include that method, "
            "pass the agent as lambda observation: model.predict(observation, deterministic=True)[0]."
        )
    return tuple(warnings)
