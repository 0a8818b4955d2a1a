"""`check` names the cause of a planted shortfall."""

import pickle
from collections import deque

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import whyrl
from whyrl._core.judge.shortfall import is_unacceptable


class Threshold(gym.Env):
    """Pays for telling whether the observation is above `centre`."""

    observation_space = Box(-99, 99, (1,))
    action_space = Discrete(2)

    def __init__(self, centre=0.0, must_vary=False):
        self.centre = centre
        self.must_vary = must_vary

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock = self.last = 0
        return self.draw(), {}

    def draw(self):
        self.seen = np.float32([self.centre + self.np_random.normal() * (not self.must_vary)])
        return self.seen

    def step(self, action):
        reward = action != self.last if self.must_vary else action == (self.seen[0] > self.centre)
        self.clock += 1
        self.last = action
        return self.draw(), 2.0 * reward - (not self.must_vary), False, self.clock == 40, {}


gym.register("Threshold-v0", Threshold)
gym.register("Threshold-v1", Threshold, kwargs={"centre": 10.0})


def save_agent(path, recorded=40):
    """It takes action 1 for an observation above 0."""
    model = PPO("MlpPolicy", Threshold(), policy_kwargs={"net_arch": []})
    model.policy.action_net.weight.data = torch.tensor([[-50.0], [50.0]])
    model.ep_info_buffer = deque({"r": recorded + noise, "l": 40} for noise in (-1, 0, 1))
    model.save(path)
    return path


def save_statistics(path, mean):
    wrapper = VecNormalize(make_vec_env(Threshold))
    wrapper.obs_rms.mean[:] = mean
    wrapper.obs_rms.count = 10**6
    wrapper.save(path)
    return path


def cause(task, **options):
    result = whyrl.check(task, episodes=4, workers=1, **options)
    best = result.remedies[0]
    assert (result.passed, best.recovers) == (False, True)
    assert str(result).splitlines()[-1].startswith("No, ")
    assert f"--{best.argument.replace('_', '-')}" in result.findings[-1]
    return best.argument, best.value


def test_a_sound_agent_gets_a_yes(tmp_path):
    result = whyrl.check(whyrl.load(save_agent(tmp_path / "model.zip"), "Threshold-v0"), workers=1)
    assert (result.passed, result.remedies) == (True, [])
    assert str(result).splitlines()[-1].startswith("Yes")


def test_sampling(tmp_path):
    task = whyrl.load(save_agent(tmp_path / "model.zip"), "Threshold-v0", env_kwargs={"must_vary": True})
    assert cause(task) == ("stochastic", True)


class Bet(Threshold):
    """Is won with probability 0.55 if the agent varies its actions, and 0.15 if not."""

    def __init__(self):
        super().__init__(must_vary=True)

    def step(self, action):
        self.clock += 1
        self.last += action
        ended = self.clock == 10
        won = ended and self.np_random.random() < (0.55 if 0 < self.last < 10 else 0.15)
        return self.seen, float(won), ended, False, {}


@pytest.mark.parametrize("seed", range(0, 5000, 1000))
def test_a_cause_is_found_among_wins_and_losses(tmp_path, seed):
    task = whyrl.load(save_agent(tmp_path / "model.zip"), Bet)
    [remedy] = whyrl.check(task, episodes=200, seed=seed, expected=0.55, workers=1).remedies
    assert (remedy.argument, remedy.recovers) == ("stochastic", True)


def test_a_change_that_too_few_episodes_cannot_confirm_is_not_ruled_out(tmp_path):
    task = whyrl.load(save_agent(tmp_path / "model.zip"), Bet)
    result = whyrl.check(task, episodes=10, seed=1000, expected=0.9, workers=1)
    [remedy] = result.remedies
    assert not remedy.recovers
    assert f"--stochastic ({remedy.mean_return:g} over 10 episodes). More --episodes" in result.findings[-1]


def test_statistics_that_do_not_belong(tmp_path):
    statistics = save_statistics(tmp_path / "statistics.pkl", 10)
    task = whyrl.load(save_agent(tmp_path / "model.zip"), Threshold, normalization=statistics)
    assert cause(task) == ("normalization", "none")


@pytest.mark.parametrize("name", ["b_vecnormalize.pkl", "env.pkl"])
def test_statistics_in_another_file(tmp_path, name):
    save_statistics(tmp_path / "a_vecnormalize.pkl", -10)
    (tmp_path / "returns.pkl").write_bytes(pickle.dumps([1.0, 2.0]))
    right = save_statistics(tmp_path / name, 10)
    assert cause(whyrl.load(save_agent(tmp_path / "model.zip"), lambda: Threshold(10))) == ("normalization", str(right))


def test_another_version(tmp_path):
    assert cause(whyrl.load(save_agent(tmp_path / "model.zip"), "Threshold-v1")) == ("env", "Threshold-v0")


@pytest.mark.parametrize("expected", [None, -100])
@pytest.mark.thorough
def test_rescaled_actions(expected):
    class Squashed(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.policy = whyrl.load("pendulum").agent.policy

        def forward(self, seen):
            return (self.policy._predict(seen, deterministic=True) / 2).clip(-1, 1)

    assert cause(whyrl.load(Squashed(), "Pendulum-v1"), expected=expected) == ("action_scale", "rescale")


def test_a_shortfall_without_a_known_cause_is_a_no(tmp_path):
    result = whyrl.check(whyrl.load(save_agent(tmp_path / "model.zip", 400), "Threshold-v0"), episodes=20, workers=1)
    assert not result.passed
    assert "no cause was found" in result.findings[-1]
    assert "--stochastic" in result.findings[-1]
    assert result.remedies[0].episodes == 3


def test_a_mean_far_below_a_widely_spread_training_is_a_no():
    recorded = [20, 60, 100, 140, 180]
    assert is_unacceptable(recorded, [30, 35, 40, 35], is_expected=False)
    assert not is_unacceptable(recorded, [70, 75, 80, 75], is_expected=False)
    assert is_unacceptable([100], [70, 75, 80, 75], is_expected=True)


def test_observations_beyond_the_limit_are_dropped(monkeypatch):
    monkeypatch.setattr("whyrl._core.workflows.check.MOST_OBSERVATION_BYTES", 400)
    task = whyrl.load(lambda seen: 0, Threshold)
    result = whyrl.check(task, episodes=4, fail_when=lambda episode: episode.observations[0, 0] > 0, workers=1)
    assert [len(episode.observations) for episode in result.episodes] == [40, 40, 0, 0]
    assert sorted(result.failure.seeds) == [seed for seed in range(4) if Threshold().reset(seed=seed)[0][0] > 0]
