"""Takes a live Stable-Baselines3 model, and its vectorised environment, apart."""

import copy
from typing import Any

import gymnasium as gym
from stable_baselines3.common import vec_env
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.policies import BasePolicy

from whyrl._core.agents import normalizer
from whyrl._core.agents.agent import Origin
from whyrl._core.agents.algorithm_settings import algorithm_settings_of
from whyrl._core.agents.saved import Sb3Parts
from whyrl._core.errors import InputError

_HARMLESS = (vec_env.VecMonitor, vec_env.VecTransposeImage, vec_env.VecCheckNan, vec_env.VecVideoRecorder)


def read_live(model: BaseAlgorithm | BasePolicy) -> Sb3Parts:
    if isinstance(model, BasePolicy):
        return Sb3Parts(model, Origin(model.observation_space, model.action_space))
    origin = Origin(
        model.observation_space,
        model.action_space,
        gamma=getattr(model, "gamma", None),
        recorded_returns=[float(episode["r"]) for episode in model.ep_info_buffer or []],
    )
    algorithm_settings = algorithm_settings_of(
        model.policy, dict(model.policy_kwargs), vars(model), getattr(model, "log_ent_coef", None)
    )
    parts = Sb3Parts(model.policy, origin, None, algorithm_settings)
    adopt_preprocessing(model.get_env(), parts)
    return parts


def adopt_preprocessing(vectorized: Any, parts: Sb3Parts) -> None:
    """Normalisation and frame stacks around a vectorised environment are the agent's."""
    while isinstance(vectorized, vec_env.VecEnvWrapper):
        if isinstance(vectorized, vec_env.VecNormalize):
            parts.normalizer = normalizer.from_wrapper(vectorized)
            parts.origin.normalization = "the live VecNormalize"
        elif isinstance(vectorized, vec_env.VecFrameStack):
            parts.origin.frame_stack = vectorized.stacked_obs.n_stack
        vectorized = vectorized.venv


def preprocesses(vectorized: vec_env.VecEnv) -> bool:
    return any(vec_env.is_vecenv_wrapped(vectorized, kind) for kind in (vec_env.VecNormalize, vec_env.VecFrameStack))


def single_env(vectorized: vec_env.VecEnv) -> gym.Env:
    while isinstance(vectorized, (*_HARMLESS, vec_env.VecNormalize, vec_env.VecFrameStack)):
        vectorized = vectorized.venv
    if not isinstance(vectorized, vec_env.DummyVecEnv):
        raise InputError(
            f"whyrl cannot take one environment out of a {type(vectorized).__name__}. "
            "Pass env as a Gymnasium id, or as a function that makes one environment."
        )
    return _unmonitored(vectorized.envs[0])


def _unmonitored(env: gym.Env) -> gym.Env:
    """whyrl's episodes must not end up in the training log. The user's own wrappers stay as they are."""
    if not isinstance(env, gym.Wrapper):
        return env
    inner = _unmonitored(env.env)
    if type(env) is Monitor or inner is env.env:
        return inner if type(env) is Monitor else env
    twin = copy.copy(env)
    twin.env = inner
    return twin
