"""Agents saved by today's libraries, live models, functions, and files that try to run code."""

import base64
import io
import json
import pickle
import zipfile
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import A2C, DQN
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

import whyrl
from kinds import KINDS
from toys import Gate, Spaces
from whyrl._core.agents import inert_pickle
from whyrl._core.agents.sb3_policy import rebuild
from whyrl._core.seeds import derive

VECTOR, PUSH, CHOICE = spaces.Box(-1, 1, (3,)), spaces.Box(-2, 3, (2,)), spaces.Discrete(4)


@pytest.mark.parametrize(
    "order", [(VecNormalize, partial(VecFrameStack, n_stack=3)), (partial(VecFrameStack, n_stack=3), VecNormalize)]
)
@pytest.mark.thorough
def test_a_live_model_brings_its_environment_normalisation_and_frame_stack(order):
    env = order[1](order[0](make_vec_env("Pendulum-v1", 1)))
    model = A2C("MlpPolicy", env, seed=0).learn(50)
    model.get_vec_normalize_env().training = False
    [episode] = whyrl.check(whyrl.load(model), episodes=1, seed=4).episodes
    env.seed(4)
    observation = env.reset()
    for played in episode.actions[:20]:
        action, _ = model.predict(observation, deterministic=True)
        np.testing.assert_allclose(played, action[0], atol=1e-6)
        observation = env.step(action)[0]


def test_statistics_beside_a_zip_are_used_only_if_it_was_trained_with_some(tmp_path):
    env = VecNormalize(make_vec_env("Pendulum-v1", 1))
    model = A2C("MlpPolicy", env, seed=0).learn(50)
    model.save(tmp_path / "with")
    env.save(tmp_path / "vec_normalize.pkl")
    A2C("MlpPolicy", "Pendulum-v1").learn(10).save(tmp_path / "without")
    assert whyrl.load(tmp_path / "without", "Pendulum-v1").subject.normalization is None
    [episode] = whyrl.check(whyrl.load(tmp_path / "with", "Pendulum-v1"), episodes=1).episodes
    expected, _ = model.predict(env.normalize_obs(episode.observations), deterministic=True)
    np.testing.assert_allclose(episode.actions, expected, atol=1e-6)


@pytest.mark.parametrize("kind", ["ppo elu", "ppo squashed sde", "a2c multi", "ppo binary", "sac"])
def test_sampled_actions_follow_the_librarys_distribution(kind):
    algorithm, policy, *both_spaces = KINDS[kind]
    model = algorithm(f"{policy}Policy", Spaces(*both_spaces), seed=0)
    for weights in model.policy.parameters():
        weights.data += 0.05 * torch.randn_like(weights)
    agent = whyrl.load(model, stochastic=True).agent
    seen = np.array([model.observation_space.sample()] * 4000)
    ours, _ = agent.act(seen, agent.blank_memory(4000), None, derive(np.arange(4000)))
    if model.use_sde:
        model.policy.reset_noise(4000)
    theirs, _ = model.predict(seen, deterministic=False)
    for statistic in (np.mean, np.std):
        np.testing.assert_allclose(
            statistic(ours, axis=0), statistic(theirs, axis=0), atol=0.08 * theirs.std(axis=0).max()
        )


def test_old_shared_layers_become_a_copy_for_each_head():
    shared, own, head = torch.nn.Linear(3, 5), torch.nn.Linear(5, 6), torch.nn.Linear(6, 4)
    modules = {
        "mlp_extractor.shared_net.0": shared,
        "mlp_extractor.policy_net.0": own,
        "action_net": head,
        "value_net": torch.nn.Linear(5, 1),
    }
    weights = {
        f"{name}.{part}": tensor for name, layer in modules.items() for part, tensor in layer.state_dict().items()
    }
    policy = rebuild(
        "stable_baselines3.common.policies.ActorCriticPolicy", VECTOR, CHOICE, {"net_arch": [5, {"pi": [6]}]}, weights
    )
    seen = torch.randn(50, 3)
    expected = head(own(shared(seen).tanh()).tanh()).softmax(dim=1)
    torch.testing.assert_close(policy.get_distribution(seen).distribution.probs, expected)


def test_old_linear_ars_weights():
    weights = {"action_net.weight": torch.tensor([[1.0, 0, 0], [0, 2, 0]])}
    policy = rebuild("sb3_contrib.ars.policies.ARSLinearPolicy", VECTOR, PUSH, {}, weights)
    assert policy.predict(np.array([0.5, 0.5, 0.5], np.float32))[0].tolist() == [0.5, 1.0]


def test_a_function_sees_the_environments_own_observations():
    seen = []
    whyrl.check(whyrl.load(lambda observation: seen.append(observation) or 0, "Blackjack-v1"), episodes=1)
    env = gym.make("Blackjack-v1")
    assert env.reset(seed=0)[0] in seen and all(env.observation_space.contains(observation) for observation in seen)


def test_a_function_with_memory_is_warned_about():
    calls = iter(range(10**6))
    result = whyrl.check(whyrl.load(lambda observation: next(calls) % 3 == 0, Gate), episodes=1)
    assert "different actions for the same observation" in result.warnings[0]


@pytest.mark.parametrize("protocol", [3, 4, 5])
@pytest.mark.parametrize(
    "array", [np.arange(6.0).reshape(2, 3), np.asfortranarray(np.eye(3, 2, dtype=">f4")), np.int64(7)]
)
def test_pickled_arrays_are_read_from_their_bytes(array, protocol):
    np.testing.assert_array_equal(inert_pickle.to_array(inert_pickle.loads(pickle.dumps(array, protocol))), array)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.fixture
def run(tmp_path):
    """A Zoo run folder."""
    (tmp_path / "CartPole-v1").mkdir()
    (tmp_path / "CartPole-v1/args.yml").write_text("env: CartPole-v1")
    A2C("MlpPolicy", "CartPole-v1", seed=0).save(tmp_path / "CartPole-v1.zip")
    return tmp_path


def rewrite(archive, name, change):
    with zipfile.ZipFile(archive) as old:
        members = {member: old.read(member) for member in old.namelist()}
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as new:
        for member, content in members.items():
            new.writestr(member, change(content) if member == name else content)


@pytest.mark.parametrize(
    "place", ["policy_class", "policy_kwargs", "observation_space", "weights", "statistics", "env", "wrapper"]
)
def test_no_code_runs_from_a_file(place, run, monkeypatch):
    marker = run / "sprung"
    trap = pickle.dumps(Trap(marker))
    (run / "planted.py").write_text(f"open({str(marker)!r}, 'w')")
    monkeypatch.syspath_prepend(run)
    if place == "weights":
        torch.save({"w": Trap(marker)}, file := io.BytesIO())
        rewrite(run / "CartPole-v1.zip", "policy.pth", lambda _: file.getvalue())
    elif place == "statistics":
        (run / "CartPole-v1/vecnormalize.pkl").write_bytes(trap)
    elif place == "env":
        (run / "CartPole-v1/args.yml").write_text("env: planted:CartPole-v1")
    elif place == "wrapper":
        (run / "CartPole-v1/config.yml").write_text("env_wrapper: planted.Wrapper\nx: !!python/module:planted ''")
    else:
        field = {place: {":serialized:": base64.b64encode(trap).decode()}}
        rewrite(run / "CartPole-v1.zip", "data", lambda data: json.dumps(json.loads(data) | field))
    with pytest.raises(whyrl.InputError):
        whyrl.load(run)
    assert not marker.exists()


def test_zoo_settings_as_windows_saves_them(run):
    config = "env_wrapper:\r\n- gymnasium.wrappers.TimeLimit:\r\n    max_episode_steps: 3\r\n"
    config += "normalize: dict(norm_obs=False)\r\n"
    (run / "CartPole-v1/config.yml").write_bytes(config.encode("utf-8-sig"))
    (run / "CartPole-v1/args.yml").write_bytes(
        "env: CartPole-v1\r\nenv_kwargs: {sutton_barto_reward: true}".encode("utf-16")
    )
    result = whyrl.check(whyrl.load(run), episodes=1)
    assert (result.episodes[0].length, result.mean_return, result.warnings) == (3, 0, [])


def test_damaged_and_oversized_files_are_named(run):
    archive = run / "CartPole-v1.zip"
    whole = archive.read_bytes()
    archive.write_bytes(whole[: len(whole) // 2])
    with pytest.raises(whyrl.InputError, match=r"CartPole-v1\.zip is truncated"):
        whyrl.load(run)
    with archive.open("wb") as file:
        file.truncate(2**30 + 2**20)
    with pytest.raises(whyrl.InputError, match="too large: 1,025 MB"):
        whyrl.load(run)
    archive.write_bytes(whole)
    rewrite(archive, "data", lambda data: json.dumps(json.loads(data) | {"policy_kwargs": {"net_arch": [10**6] * 2}}))
    with pytest.raises(whyrl.InputError, match="layer sizes exceed"):
        whyrl.load(run)
    rewrite(archive, "data", lambda data: data + b" " * 2**27)
    with pytest.raises(whyrl.InputError, match=r"data in .* is too large"):
        whyrl.load(run)


def test_an_off_policy_agent_without_normalisation_is_not_warned_about(tmp_path):
    DQN("MlpPolicy", "CartPole-v1", buffer_size=100, learning_starts=50).learn(8).save(tmp_path / "model")
    assert whyrl.load(tmp_path / "model.zip", "CartPole-v1").warnings == []
