"""Takes a Stable-Baselines3 vectorised environment apart: its preprocessing is the agent's, and the rest is one env."""

from typing import Any

import gymnasium as gym
from stable_baselines3.common import vec_env

from whyrl._core.agents import normalizer
from whyrl._core.errors import InputError

_HARMLESS = (vec_env.VecMonitor, vec_env.VecTransposeImage, vec_env.VecCheckNan, vec_env.VecVideoRecorder)
_PREPROCESSING = (vec_env.VecNormalize, vec_env.VecFrameStack)
_KNOWN = _HARMLESS + _PREPROCESSING


def normalizer_of(vectorized: vec_env.VecEnv) -> normalizer.Normalizer | None:
    wrapper = _innermost(vectorized, vec_env.VecNormalize)
    return None if wrapper is None else normalizer.from_wrapper(wrapper)


def frame_stack_of(vectorized: vec_env.VecEnv) -> int | None:
    wrapper = _innermost(vectorized, vec_env.VecFrameStack)
    return None if wrapper is None else wrapper.stacked_obs.n_stack


def preprocesses(vectorized: vec_env.VecEnv) -> bool:
    return any(vec_env.is_vecenv_wrapped(vectorized, kind) for kind in _PREPROCESSING)


def unknown_wrappers(vectorized: vec_env.VecEnv) -> list[str]:
    names = []
    while isinstance(vectorized, vec_env.VecEnvWrapper):
        names += [] if isinstance(vectorized, _KNOWN) else [type(vectorized).__name__]
        vectorized = vectorized.venv
    return names


def single_env(vectorized: vec_env.VecEnv) -> gym.Env:
    while isinstance(vectorized, _KNOWN):
        vectorized = vectorized.venv
    if not isinstance(vectorized, vec_env.DummyVecEnv):
        raise InputError(
            f"whyrl cannot take one environment out of a {type(vectorized).__name__}. "
            "Pass env as a Gymnasium id, or as a function that makes one environment."
        )
    return vectorized.envs[0]


def _innermost(vectorized: vec_env.VecEnv, kind: type) -> Any:
    found = None
    while isinstance(vectorized, vec_env.VecEnvWrapper):
        if isinstance(vectorized, kind):
            found = vectorized
        vectorized = vectorized.venv
    return found
