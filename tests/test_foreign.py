"""Agents from other libraries: ONNX files, modules, batched and stateful functions, and custom extractors."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecEnvWrapper, VecNormalize
from torch import nn

import whyrl
from toys import Gate, Masked, Spaces

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
export = partial(torch.onnx.export, dynamo=False)


def played(task, seed=0):
    return whyrl.check(task, episodes=1, seed=seed).episodes[0]


def explained(task, budget=4000, **options):
    return whyrl.explain(task, episodes=1, budget=budget, span=1, **options).episodes[0]


class Exportable(nn.Module):
    """As in Stable-Baselines3's guide to exporting: it gives actions, values and log-probabilities."""

    def __init__(self, policy):
        super().__init__()
        self.policy = policy

    def forward(self, observations):
        return self.policy(observations, deterministic=True)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.thorough
def test_an_exported_policy_acts_as_its_library_does(dynamic, tmp_path):
    env = VecNormalize(make_vec_env("Pendulum-v1", 1))
    model, path = A2C("MlpPolicy", env, seed=0).learn(50), tmp_path / "mein Agent é.onnx"
    env.save(tmp_path / "statistics.pkl")
    export(
        Exportable(model.policy),
        torch.zeros(1, 3),
        path,
        input_names=["x"],
        dynamic_axes={"x": {0: "n"}} if dynamic else None,
    )
    task = whyrl.load(path, "Pendulum-v1", normalization=tmp_path / "statistics.pkl", max_steps=20)
    episode = explained(task)
    expected, _ = model.predict(env.normalize_obs(episode.observations), deterministic=True)
    np.testing.assert_allclose(episode.actions, expected, atol=1e-5)


@pytest.mark.parametrize("form", ["module", "onnx", "onnx without a batch axis", "batched function"])
@pytest.mark.thorough
def test_scores_become_the_best_legal_action(form, tmp_path):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(3, 4), nn.Dropout(0.5))
    export(network, torch.zeros(3 if "without" in form else (1, 3)), tmp_path / "q.onnx")
    function = whyrl.Policy(lambda seen: network[0](torch.from_numpy(seen)), batched=True)
    agent = {"module": network, "batched function": function}.get(form, tmp_path / "q.onnx")
    episode = explained(whyrl.load(agent, Masked(spaces.Box(-1, 1, (3,)), spaces.Discrete(4))))
    scores = network[0](torch.from_numpy(episode.observations)).detach().numpy()
    np.testing.assert_array_equal(episode.actions, np.where(episode.legal, scores, -np.inf).argmax(axis=1))
    assert network.training


def test_dict_and_tuple_observations_reach_the_right_inputs(tmp_path):
    class Difference(nn.Module):
        def forward(self, second, first):
            return (first - second) / 2

    box = spaces.Box(-1, 1, (2,))
    export(Difference(), (torch.zeros(1, 2), torch.zeros(1, 2)), tmp_path / "two.onnx", input_names=["b", "a"])
    by_name = played(whyrl.load(tmp_path / "two.onnx", Spaces(spaces.Dict(a=box, b=box), box)))
    np.testing.assert_allclose(by_name.actions, (by_name.observations["a"] - by_name.observations["b"]) / 2)
    for agent in (tmp_path / "two.onnx", whyrl.Policy(lambda seen: (seen[1] - seen[0]) / 2, batched=True)):
        in_order = played(whyrl.load(agent, Spaces(spaces.Tuple([box, box]), box)))
        np.testing.assert_allclose(in_order.actions, (in_order.observations["1"] - in_order.observations["0"]) / 2)


def test_scores_are_sampled_by_their_softmax():
    task = whyrl.load(whyrl.Policy(lambda observation: np.log([0.2, 0.8])), Gate, stochastic=True)
    assert np.mean([episode.actions for episode in whyrl.check(task, episodes=50).episodes]) == pytest.approx(
        0.8, abs=0.04
    )


class Recall(gym.Env):
    """A cue shows at step 3, if the action of step 2 was to look. Naming it at the last step earns 1."""

    observation_space, action_space = spaces.Box(-1, 1, (1,)), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock, self.cue, self.looked = 0, int(self.np_random.choice([-1, 1])), False
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.clock += 1
        shown, ended = self.cue * (self.clock == 3 and action == 1), self.clock == 12
        return np.array([shown], np.float32), float(ended and action - 1 == self.cue), ended, False, {}


class Remembering(nn.Module):
    """Looks until it has seen the cue, and names it from then on."""

    def forward(self, observations, memory):
        memory = memory + observations
        return torch.cat([-memory, 0 * memory + 0.5, memory], dim=1), memory


@pytest.mark.parametrize("form", ["module", "onnx", "function"])
@pytest.mark.thorough
def test_memory_is_restored_with_the_simulator(form, tmp_path):
    export(Remembering(), (torch.zeros(1, 1), torch.zeros(1, 1)), tmp_path / "recurrent.onnx")
    agent = {
        "module": whyrl.Policy(Remembering(), memory=torch.zeros(1)),
        "onnx": tmp_path / "recurrent.onnx",
        "function": whyrl.Policy(lambda seen, memory: (1 + int(memory + seen[0]), memory + seen[0]), memory=0.0),
    }[form]
    task = whyrl.load(agent, Recall)
    assert {moment.step for moment in explained(task, 20_000, gamma=1).moments if moment.kind == "helpful"} == {2, 11}
    # Had the memory been lost, the agent would fail in both futures.
    assert whyrl.why(task, step=11, instead_of=1).total == 1


def test_a_cleanrl_style_agent_keeps_its_statistics_frozen():
    def make():
        return gym.wrappers.NormalizeObservation(gym.make("Pendulum-v1", max_episode_steps=20))

    trained, actor = make(), nn.Linear(3, 1)
    trained.reset(seed=1)
    for _ in range(15):
        trained.step(np.ones(1))

    def restored():
        vars((env := make()).obs_rms).update(vars(trained.obs_rms))
        return env

    trained.update_running_mean, episode = False, explained(whyrl.load(actor, restored), seed=7)
    observation, _ = trained.reset(seed=7)
    for action in episode.actions:
        assert action == pytest.approx(actor(torch.tensor(observation)).detach().numpy(), abs=1e-6)
        observation = trained.step(action)[0]


def test_actions_beyond_the_bounds_are_flagged():
    result = whyrl.check(whyrl.load(lambda observation: [5.0], "Pendulum-v1", max_steps=5), episodes=1)
    assert "beyond the bounds" in result.warnings[0]


class Doubling(BaseFeaturesExtractor):
    def __init__(self, observation_space, features_dim):
        super().__init__(observation_space, features_dim)
        self.layer = nn.Linear(3, features_dim)

    def forward(self, observations):
        return 2 * self.layer(observations)


def test_a_custom_extractor_is_supplied_by_the_user(tmp_path):
    arguments = {"features_extractor_class": Doubling, "features_extractor_kwargs": {"features_dim": 5}}
    model = PPO("MlpPolicy", "Pendulum-v1", policy_kwargs=arguments, seed=0)
    model.save(tmp_path / "model")
    with pytest.raises(whyrl.InputError, match=r"custom features_extractor_class.*--extractor module:Class"):
        whyrl.load(tmp_path / "model", "Pendulum-v1")
    episode = explained(whyrl.load(tmp_path / "model", "Pendulum-v1", extractor="test_foreign:Doubling", max_steps=20))
    np.testing.assert_allclose(episode.actions, model.predict(episode.observations, deterministic=True)[0], atol=1e-6)


def test_agents_that_do_not_fit_are_refused(tmp_path):
    (tmp_path / "broken.onnx").write_bytes(b"not a model")
    export(nn.Linear(7, 2), torch.zeros(1, 7), tmp_path / "wide.onnx")
    for agent, options, message in (
        (tmp_path / "broken.onnx", {}, "not an ONNX model"),
        (tmp_path / "wide.onnx", {}, "failed on the environment's first observation"),
        (nn.Module(), {}, "forward"),
        (nn.Linear(4, 5), {}, "the environment takes Discrete"),
        (whyrl.Policy(lambda seen: 0), {"stochastic": True}, "needs a score"),
        (whyrl.Policy(lambda seen, memory: 0, memory="none"), {}, "array of numbers"),
        ("cartpole", {"extractor": Doubling}, "applies to a saved"),
    ):
        with pytest.raises(whyrl.InputError, match=message):
            played(whyrl.load(agent, "CartPole-v1", **options))


def test_a_memory_that_starts_as_a_whole_number_is_not_rounded():
    def damped(seen, earlier):
        return int(seen[2] + 25 * (seen[2] - earlier) > 0), seen[2]

    tasks = [whyrl.load(whyrl.Policy(damped, memory=blank), "CartPole-v1", max_steps=100) for blank in (0, 0.0)]
    assert [whyrl.check(task, episodes=1).mean_return for task in tasks] == [100, 100]


def test_a_module_that_kept_a_tensor_from_training_is_copied():
    module = nn.Linear(4, 2)
    module.last = torch.distributions.Categorical(logits=module(torch.zeros(4)))
    [episode] = whyrl.check(whyrl.load(module, "CartPole-v1", max_steps=5), episodes=1).episodes
    assert episode.actions.tolist() == module(torch.from_numpy(episode.observations)).argmax(1).tolist()


def test_what_a_live_model_does_beyond_its_policy_is_named(tmp_path):
    class Shielded(A2C):
        def predict(self, *arguments, **options):
            return np.array(0), None

    class Doubling(VecEnvWrapper):
        def reset(self):
            return 2 * self.venv.reset()

        def step_wait(self):
            return self.venv.step_wait()

    def warnings(model):
        return " ".join(whyrl.load(model, "CartPole-v1").warnings)

    assert not warnings(A2C("MlpPolicy", "CartPole-v1").learn(5))
    assert "a predict method of its own" in warnings(Shielded("MlpPolicy", "CartPole-v1"))
    assert "trained under Doubling" in warnings(A2C("MlpPolicy", Doubling(make_vec_env("CartPole-v1"))))
    A2C("MlpPolicy", VecNormalize(make_vec_env("CartPole-v1"))).learn(5).save(tmp_path / "model")
    assert "statistics were not found" in warnings(A2C.load(tmp_path / "model"))
