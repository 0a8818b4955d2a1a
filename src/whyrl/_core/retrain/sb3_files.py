"""Writes files that Stable-Baselines3 itself loads."""

import copy
import io
import pickle
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from whyrl._core.agents.normalizer import Normalizer
from whyrl._core.agents.sb3 import Sb3Agent
from whyrl._core.retrain.models import make_model
from whyrl._core.rollout.task import Task


class _Spaces(gym.Env):
    def __init__(self, observations: gym.Space, actions: gym.Space) -> None:
        self.observation_space = observations
        self.action_space = actions


def zipped_model(agent: Sb3Agent) -> bytes:
    """Today's Stable-Baselines3 loads it, however old the input was."""
    assert agent.algorithm_settings
    env = DummyVecEnv([lambda: _Spaces(*agent.spaces)])
    file = io.BytesIO()
    model = make_model(agent.algorithm_settings, type(agent.policy), env, period_steps=20_000)
    model.policy.load_state_dict(agent.policy.state_dict())
    model.save(file)
    return file.getvalue()


def pickled_statistics(normalizer: Normalizer, task: Task) -> bytes:
    """For `VecNormalize.load`. whyrl itself reads it as plain data."""
    boxes = {key: gym.spaces.Box(-np.inf, np.inf, shape) for key, shape in normalizer.shapes().items()}
    space = copy.deepcopy(task.env_factory.first.observation_space)
    if isinstance(space, gym.spaces.Dict):
        space = gym.spaces.Dict(
            {key: own for key, own in boxes.items() if own.shape != space[key].shape}
            | {key: own for key, own in space.items() if key not in boxes or boxes[key].shape == own.shape}
        )
    elif boxes and boxes[""].shape != space.shape:
        space = boxes[""]
    keys = list(boxes) if isinstance(space, gym.spaces.Dict) else None
    env = DummyVecEnv([lambda: _Spaces(space, task.actions.space)])
    wrapper: Any = VecNormalize(env, False, bool(boxes), task.reward_unit != 1, normalizer.clip, norm_obs_keys=keys)
    wrapper.ret_rms.var = np.float64(task.reward_unit**2)
    for key, (mean, spread) in normalizer.moments.items():
        statistics = wrapper.obs_rms[key] if keys else wrapper.obs_rms
        statistics.mean = mean
        statistics.var = spread**2 - wrapper.epsilon
        statistics.count = max(normalizer.steps, 1)
    return pickle.dumps(wrapper)
