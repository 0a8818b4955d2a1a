"""Each algorithm, as its library saves it, with and without VecNormalize, beside a stranger's statistics."""

import copy

import gymnasium as gym
import numpy as np
import pytest
import sb3_contrib
import stable_baselines3 as sb3
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.vec_env import VecNormalize

import whyrl

ON_POLICY = {"n_steps": 32}
OFF_POLICY = {"buffer_size": 200, "learning_starts": 56, "batch_size": 8}


class Masked(gym.Wrapper):
    def action_masks(self):
        return np.ones(2, bool)


def short(name):
    return lambda: gym.make(name, max_episode_steps=20)


def bits():
    return gym.wrappers.TimeLimit(BitFlippingEnv(4, continuous=False), 4)


ALGORITHMS = {
    "A2C": (sb3.A2C, short("CartPole-v1"), ON_POLICY),
    "PPO": (sb3.PPO, short("Pendulum-v1"), ON_POLICY | {"batch_size": 32, "n_epochs": 1}),
    "DQN": (sb3.DQN, short("MountainCar-v0"), OFF_POLICY),
    "DDPG": (sb3.DDPG, short("Pendulum-v1"), OFF_POLICY),
    "TD3": (sb3.TD3, short("Pendulum-v1"), OFF_POLICY),
    "SAC": (sb3.SAC, short("Pendulum-v1"), OFF_POLICY),
    "HER": (sb3.DQN, bits, OFF_POLICY | {"replay_buffer_class": sb3.HerReplayBuffer}),
    "ARS": (sb3_contrib.ARS, short("Pendulum-v1"), {"n_delta": 2, "zero_policy": False}),
    "CrossQ": (sb3_contrib.CrossQ, short("Pendulum-v1"), OFF_POLICY),
    "MaskablePPO": (sb3_contrib.MaskablePPO, lambda: Masked(short("CartPole-v1")()), ON_POLICY | {"batch_size": 32}),
    "QRDQN": (sb3_contrib.QRDQN, short("CartPole-v1"), OFF_POLICY),
    "RecurrentPPO": (sb3_contrib.RecurrentPPO, short("CartPole-v1"), ON_POLICY | {"batch_size": 32, "n_epochs": 1}),
    "TQC": (sb3_contrib.TQC, short("Pendulum-v1"), OFF_POLICY),
    "TRPO": (sb3_contrib.TRPO, short("Pendulum-v1"), ON_POLICY | {"batch_size": 32}),
}


def vectorized(make, normalized, seed):
    env = make_vec_env(make, seed=seed)
    if not normalized:
        return env
    if isinstance(env.observation_space, spaces.Dict):  # VecNormalize takes only Boxes.
        return VecNormalize(env, norm_obs_keys=[])
    return VecNormalize(env)


def trained(name, normalized, seed=0, steps=64, callback=None):
    algorithm, make, options = ALGORITHMS[name]
    policy = {"HER": "MultiInputPolicy", "RecurrentPPO": "MlpLstmPolicy"}.get(name, "MlpPolicy")
    model = algorithm(policy, vectorized(make, normalized, seed), seed=seed, policy_kwargs={"net_arch": [8]}, **options)
    return model.learn(steps, callback)


def strangers(make, folder, steps):
    """Of another run in the same environment."""
    env = vectorized(make, True, 99)
    env.action_space.seed(0)
    env.reset()
    for _ in range(steps):
        env.step(np.array([env.action_space.sample()]))
    env.save(folder / "a_vecnormalize.pkl")


def assert_acts_alike(model, result):
    wrapper = model.get_vec_normalize_env()
    for episode in result.episodes:
        state = None
        for step, action in enumerate(episode.actions):
            seen = episode.observations[step]
            seen = {key: seen[key] for key in seen.dtype.names} if seen.dtype.names else seen
            own, state = model.predict(wrapper.normalize_obs(seen) if wrapper else seen, state, deterministic=True)
            assert own == pytest.approx(action, abs=1e-5)


@pytest.mark.parametrize("normalized", [False, True])
@pytest.mark.parametrize("name", ALGORITHMS)
@pytest.mark.thorough
def test_it_acts_as_in_its_library(name, normalized, tmp_path):
    make = ALGORITHMS[name][1]
    model = trained(name, normalized)
    model.save(tmp_path / "model.zip")
    strangers(make, tmp_path, model.num_timesteps)
    if normalized:
        model.get_vec_normalize_env().save(tmp_path / "vec_normalize.pkl")
    result = whyrl.check(whyrl.load(tmp_path / "model.zip", make), episodes=1, workers=1)
    assert_acts_alike(model, result)
    assert result.warnings == []
    assert "a_vecnormalize" not in (result.subject.normalization or "")


@pytest.mark.parametrize("name", ["PPO", "SAC"])
@pytest.mark.parametrize("steps", [64, 2000])
def test_a_strangers_statistics_do_not_stand_in_for_missing_ones(name, steps, tmp_path):
    trained(name, True).save(tmp_path / "model.zip")
    strangers(ALGORITHMS[name][1], tmp_path, steps)
    task = whyrl.load(tmp_path / "model.zip", "Pendulum-v1")
    assert task.subject.normalization is None
    assert name == "SAC" or "a_vecnormalize.pkl could not be shown" in task.warnings[0]


@pytest.mark.parametrize("name", ["PPO", "SAC"])
def test_statistics_that_a_callback_saved_are_found(name, tmp_path):
    class Saving(BaseCallback):
        def _on_step(self):
            if self.num_timesteps == 50:
                self.model.save(tmp_path / "best_model.zip")
                self.model.get_vec_normalize_env().save(tmp_path / "vecnormalize_best.pkl")
            return True

    trained(name, True, callback=Saving())
    assert whyrl.load(tmp_path / "best_model.zip", "Pendulum-v1").subject.normalization.endswith("best.pkl")


@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.int16, np.uint16, np.int64, np.bool_])
def test_numpy_values_and_any_dtype_of_observation(dtype, tmp_path):
    class Counting(gym.Env):
        observation_space = spaces.Box(0, 1, (2, 3), dtype)
        action_space = spaces.Discrete(np.int64(3))

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.clock = 0
            return self.step(0)[0], {}

        def step(self, action):
            self.clock += 1
            seen = self.np_random.integers(2, size=(3, 2)).astype(dtype).T
            return seen, np.float32(action), False, self.clock > 6, {}

    arguments = {"net_arch": list(np.array([8, 4])), "normalize_images": np.False_}
    model = sb3.DQN("MlpPolicy", Counting(), gamma=np.float32(0.5), policy_kwargs=copy.deepcopy(arguments), seed=0)
    model.learn(np.int64(20)).save(tmp_path / "model.zip")
    task = whyrl.load(tmp_path / "model.zip", Counting)
    assert task.origin.gamma == 0.5
    assert_acts_alike(model, whyrl.check(task, episodes=1, workers=1))
