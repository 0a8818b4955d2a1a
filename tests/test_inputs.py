"""Agents and environments in the forms that people really have."""

import pickle
import shutil
import sys
import warnings
import zipfile
from collections import OrderedDict
from functools import partial
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch
import yaml
from gymnasium.spaces import Box, Discrete
from sb3_contrib import MaskablePPO
from sb3_contrib.common.wrappers import ActionMasker
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecMonitor, VecNormalize

import small_tasks
import whyrl
from whyrl._core.agents import inert_pickle
from whyrl._core.cli.running import split_flags
from whyrl._core.report.words import number
from whyrl._core.sim.engines.mujoco_versions import EarlierObservations, earlier_layout


def played(agent, env, **options):
    return whyrl.check(whyrl.load(agent, env, **options), episodes=2, workers=1)


def module(forward):
    return type("Actor", (torch.nn.Module,), {"forward": lambda self, seen: forward(seen)})()


def exported(network, path, inputs, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(network, (torch.zeros(1, inputs),), path, dynamo=False, **options)
    return path


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "model.zip"
    PPO("MlpPolicy", "Pendulum-v1", seed=0).save(path)
    return path


def torque(seen):
    return 0.2 * seen[:, 2:]


@pytest.mark.parametrize(
    "forward",
    [
        lambda seen: ((torque(seen), torch.ones(len(seen), 1)), None),
        lambda seen: {"value": seen[:, :1], "log_std": seen[:, 1:2], "action": torque(seen)},
        lambda seen: (seen, torque(seen)),
        lambda seen: torch.cat([torque(seen), seen[:, :1]], 1),
        lambda seen: [torch.distributions.Normal(torque(seen), 1), seen[:, :1]],
    ],
)
def test_the_action_is_found_among_the_outputs(forward):
    [episode, _] = played(module(forward), "Pendulum-v1", max_steps=5).episodes
    assert episode.actions == pytest.approx(torque(episode.observations))


def test_an_output_that_is_in_doubt_is_named_and_can_be_chosen():
    actor = module(lambda seen: (seen[:, :1], torque(seen)))
    assert "--output" in whyrl.load(actor, "Pendulum-v1").subject.substitutions[0]
    [episode, _] = played(actor, "Pendulum-v1", max_steps=5, output=1).episodes
    assert episode.actions == pytest.approx(torque(episode.observations))
    with pytest.raises(whyrl.InputError, match=r"0 of shape \(1, 1\)"):
        whyrl.load(actor, "Pendulum-v1", output="mean")


def test_probabilities_are_sampled_as_they_are_and_not_as_logits():
    actor = module(lambda seen: (seen[:, :1] + 0.5, torch.tensor([[0.9, 0.1, 0.0]]).expand(len(seen), 3)))
    actions = np.concatenate([e.actions for e in played(actor, "MountainCar-v0", stochastic=True).episodes])
    assert np.bincount(actions, minlength=3) / len(actions) == pytest.approx([0.9, 0.1, 0], abs=0.04)


def test_ml_agents_outputs(tmp_path):
    def forward(seen):
        return torch.tensor([3.0]), torch.tensor([0.0]), torque(seen) + 1, torque(seen)

    names = ["version_number", "memory_size", "continuous_actions", "deterministic_continuous_actions"]
    path = exported(module(forward), tmp_path / "brain.onnx", 3, output_names=names)
    [episode, _] = played(path, "Pendulum-v1", max_steps=5).episodes
    assert episode.actions == pytest.approx(torque(episode.observations))


@pytest.mark.parametrize(
    ("scale", "action"), [("none", 1.5), ("clip", 1.5), ("rescale", 2), ("tanh", 2 * np.tanh(1.5))]
)
def test_action_scales(scale, action):
    for agent in (lambda seen: [1.5], module(lambda seen: 1.5 + 0 * torque(seen))):
        assert played(agent, "Pendulum-v1", max_steps=2, action_scale=scale).episodes[0].actions == pytest.approx(
            action
        )


def test_an_actor_that_stops_at_one_gets_a_warning():
    squashed = module(lambda seen: torque(seen).tanh())
    assert "--action-scale rescale" in whyrl.load(squashed, "Pendulum-v1").warnings[0]
    assert not whyrl.load(squashed, "Pendulum-v1", action_scale="none").warnings
    assert not whyrl.load(module(lambda seen: 2 * torque(seen).tanh()), "Pendulum-v1").warnings


def zoo_folder(saved, tmp_path, config):
    (tmp_path / "Pendulum-v1").mkdir()
    shutil.copy(saved, tmp_path / "Pendulum-v1.zip")
    (tmp_path / "Pendulum-v1/args.yml").write_text("env: Pendulum-v1\n")
    (tmp_path / "Pendulum-v1/config.yml").write_text(yaml.dump(OrderedDict(config)))
    return tmp_path


def test_classes_and_numpy_values_in_a_zoo_config(saved, tmp_path):
    config = {
        "env_wrapper": [gym.wrappers.ClipAction, {gym.wrappers.TimeLimit: {"max_episode_steps": np.int64(7)}}],
        "vec_env_wrapper": VecMonitor,
        "env_kwargs": {"g": np.float32(2.5), "shape": SimpleNamespace(a=1)},
        "unused": np.eye(2).T,
    }
    task = whyrl.load(zoo_folder(saved, tmp_path, config))
    assert (task.env_factory.first.unwrapped.g, task.time_limit) == (2.5, 7)
    assert task.actions.high.tolist() == [2]
    assert "'shape' is a Python object" in task.warnings[0]


def test_an_unknown_wrapper_class_is_named(saved, tmp_path):
    with pytest.raises(whyrl.InputError, match="StickyAction"):
        whyrl.load(zoo_folder(saved, tmp_path, {"env_wrapper": gym.wrappers.StickyAction}))


def test_a_config_that_refers_to_itself_over_and_over_is_refused(saved, tmp_path):
    nested = [0] * 10
    for _ in range(9):
        nested = [nested] * 10
    with pytest.raises(whyrl.InputError, match="over 1,000,000 values"):
        whyrl.load(zoo_folder(saved, tmp_path, {"env_kwargs": {"g": nested}}))


def test_new_statistics_get_a_warning(saved):
    model = PPO.load(saved, VecNormalize(make_vec_env("Pendulum-v1")))
    assert "next to no observations" in whyrl.load(model).warnings[0]


@pytest.mark.parametrize("protocol", [4, 5])
@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 1, 0), (1, 2, 0), (2, 0, 1)])
def test_an_array_is_read_in_any_memory_order(axes, protocol):
    array = np.arange(24).reshape(2, 3, 4).transpose(axes)
    assert np.array_equal(inert_pickle.to_array(inert_pickle.loads(pickle.dumps(array, protocol))), array)


def test_an_unzipped_or_rezipped_model(saved, tmp_path):
    zipfile.ZipFile(saved).extractall(tmp_path / "top/model")
    again = shutil.make_archive(tmp_path / "again", "zip", tmp_path / "top", "model")
    returns = {played(path, "Pendulum-v1", max_steps=9).mean_return for path in (saved, again, tmp_path / "top/model")}
    assert len(returns) == 1


def test_other_files_are_called_what_they_are(saved, tmp_path):
    network = torch.nn.Linear(4, 2)
    torch.save(network.state_dict(), tmp_path / "weights.pth")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.jit.trace(network, torch.zeros(1, 4)).save(tmp_path / "script.pt")
    for name in ("pointer.zip", "pointer.onnx", "pointer.pt"):
        (tmp_path / name).write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n")
    shutil.make_archive(tmp_path / "nested", "zip", saved.parent)
    for name, cause in {
        "weights.pth": "module:attribute",
        "script.pt": "--trust-code",
        "pointer.zip": "git lfs pull",
        "pointer.onnx": "git lfs pull",
        "pointer.pt": "git lfs pull",
        "nested.zip": "Unzip it",
    }.items():
        with pytest.raises(whyrl.InputError, match=cause):
            whyrl.load(tmp_path / name, "CartPole-v1")
    trusted = played(tmp_path / "script.pt", "CartPole-v1", trust_code=True)
    assert trusted.mean_return == played(network, "CartPole-v1").mean_return


class Old:
    """As written for gym before 0.26."""

    observation_space = Box(0, 9, (2,))
    action_space = Discrete(2)

    def seed(self, seed):
        self.rng = np.random.RandomState(seed % 2**32)

    def reset(self):
        self.clock = 0
        return np.float32([0, self.rng.rand()])

    def step(self, action):
        self.clock += 1
        return np.float32([self.clock, 0]), float(action), self.clock == 5, {"TimeLimit.truncated": self.clock == 5}


class OldInside(Old, gym.Env):
    pass


class OldStep(OldInside):
    def reset(self, *, seed=None, options=None):
        self.seed(seed)
        return super().reset(), {}


@pytest.mark.parametrize("env", [Old, Old(), OldInside, OldStep, lambda: gym.wrappers.TimeLimit(OldInside(), 50)])
def test_the_old_interface(env):
    task = whyrl.load(lambda seen: 1, env, max_steps=20)
    episode = whyrl.check(task, seed=3, episodes=1, workers=1).episodes[0]
    assert (episode.return_, episode.terminated) == (5, False)
    assert episode.observations[0, 1] == np.float32(np.random.RandomState(3).rand())
    assert whyrl.why(task, step=1, instead_of=0, budget=500, workers=1).total == 1


def test_a_synchronous_vector_environment():
    def make():
        return gym.make_vec("CartPole-v1", 2, "sync")

    expected = played(lambda seen: 0, "CartPole-v1").mean_return
    assert played(lambda seen: 0, make).mean_return == played(lambda seen: 0, make()).mean_return == expected
    with pytest.raises(whyrl.InputError, match="NormalizeObservation"):
        whyrl.load(lambda seen: 0, gym.wrappers.vector.NormalizeObservation(make()))


def test_clip_action_keeps_the_bounds_and_needs_no_warning():
    result = played(lambda seen: [5.0], lambda: gym.wrappers.ClipAction(gym.make("Pendulum-v1")), max_steps=5)
    assert (result.mean_return, result.warnings) == (
        played(lambda seen: [2.0], "Pendulum-v1", max_steps=5).mean_return,
        [],
    )


@pytest.mark.parametrize("as_instance", [False, True])
def test_a_copy_never_closes_the_originals_simulator(as_instance):
    worlds = {}

    class Client:
        def __init__(self):
            self.number = id(self)
            worlds[self.number] = 0

        def __del__(self):
            del worlds[self.number]

    class Remote(gym.Env):
        observation_space = Box(0, 9, (1,))
        action_space = Discrete(2)

        def __init__(self):
            self.client = Client()

        def reset(self, *, seed=None, options=None):
            self.clock = worlds[self.client.number] = 0
            return np.zeros(1, np.float32), {}

        def step(self, action):
            self.clock += 1
            worlds[self.client.number] += action
            return np.float32([self.clock]), worlds[self.client.number], self.clock == 6, False, {}

    task = whyrl.load(lambda seen: 1, Remote() if as_instance else Remote)
    assert whyrl.why(task, step=2, instead_of=0, gamma=1, budget=900, workers=1).total == 4


@pytest.mark.parametrize("name", ["Ant", "Humanoid"])
def test_earlier_observations_are_those_of_version_4_without_contact_forces(name):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        old = gym.make(f"{name}-v4", **({"use_contact_forces": True} if name == "Ant" else {}))
    new = gym.make(f"{name}-v5")
    new = EarlierObservations(new, earlier_layout(new, old.observation_space.shape))
    old.reset(seed=0), new.reset(seed=0)
    action = old.action_space.high / 2
    expected = old.step(action)[0]
    expected[-84:] = 0
    assert new.step(action)[0] == pytest.approx(expected)


def test_a_refusal_names_the_version_that_stood_in(saved):
    with pytest.raises(whyrl.InputError, match=r"spaces differ.*Hopper-v5 stands in"):
        whyrl.load(saved, "Hopper-v3")


def test_an_openspiel_game_with_sampled_chance_repeats_its_seed():
    size = pytest.importorskip("pyspiel").load_game("negotiation").num_distinct_actions()
    task = whyrl.load(module(lambda seen: torch.arange(float(size)).expand(len(seen), -1)), "openspiel/negotiation")
    first, second = (whyrl.check(task, episodes=3, workers=1).episodes for _ in range(2))
    assert all(np.array_equal(a.observations, b.observations) for a, b in zip(first, second, strict=True))
    assert not np.array_equal(first[0].observations[0], first[1].observations[0])


def test_a_script_that_parses_its_arguments(tmp_path, monkeypatch):
    parsing = "import argparse\nparser = argparse.ArgumentParser()\nparser.add_argument('--side', default=1{})\n"
    using = "side = parser.parse_args().side\ndef act(seen): return side\n"
    (tmp_path / "lenient_script.py").write_text(parsing.format("") + using)
    (tmp_path / "strict_script.py").write_text(parsing.format(", required=True") + using)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "argv", ["whyrl", "check", "--episodes", "2"])
    assert played("lenient_script:act", "CartPole-v1").episodes[0].actions.all()
    with pytest.raises(whyrl.InputError, match="__main__"):
        whyrl.load("strict_script:act", "CartPole-v1")


@pytest.mark.parametrize(
    "text",
    [
        '{"g": 5, "wind": true, "map": "4x4", "low": [1, 2.5]}',
        "{'g': 5, 'wind': True, 'map': '4x4', 'low': [1, 2.5]}",
        "g=5,wind=true,map=4x4,low=[1, 2.5]",
        "g:5 wind:True map:'4x4' low:[1,2.5]",
        "{g: 5, wind: true, map: 4x4, low: [1, 2.5]}",
    ],
)
def test_arguments_as_people_type_them(text):
    assert split_flags({"env_kwargs": text})[0]["env_kwargs"] == {"g": 5, "wind": True, "map": "4x4", "low": [1, 2.5]}


def test_a_number_in_quotes_is_named():
    with pytest.raises(whyrl.InputError, match="without quotes"):
        whyrl.load("pendulum", env_kwargs={"g": "5"})


def test_a_constructors_traceback_is_shown():
    def make():
        rooms = 0
        assert rooms

    with pytest.raises(whyrl.InputError, match=r"(?s)own code failed.*test_inputs.py.*in make.*assert rooms"):
        whyrl.load(lambda seen: 0, make)


def test_tiny_numbers_impossible_states_and_other_scripts(recwarn):
    assert number(-1.234e-9) == "−1.23e−09"
    task = whyrl.load("pendulum", parts=lambda seen, action, reward, after, info: {"速度": reward})
    with pytest.raises(whyrl.InputError, match="cosine"):
        whyrl.why(task, state=[0, 0, 1], instead_of=0)
    whyrl.why(task, step=5, instead_of=0, horizon=5, workers=1)._page()
    assert not [warning for warning in recwarn if "Glyph" in str(warning.message)]


@pytest.mark.parametrize(
    ("env", "action", "rule"),
    [
        ("InvertedPendulumBulletEnv-v0", [0.0], "terminated"),
        ("MiniGrid-LavaGapS5-v0", 2, "return<0.1"),
        ("PointMaze_UMaze-v3", [1.0, 0.0], "not info.success"),
    ],
)
@pytest.mark.thorough
def test_third_party_tasks_are_checked_and_diagnosed(env, action, rule):
    task = whyrl.load(lambda seen: action, env, max_steps=30)
    checked = whyrl.check(task, episodes=2, workers=1)
    assert checked.subject.restore.method != "none"
    assert not checked.subject.hindsight or "MiniGrid" in env
    diagnosed = whyrl.diagnose(task, failures=1, episodes=5, fail_when=rule, budget=3000, workers=1)
    assert diagnosed.failures[0].search.overrides


def test_a_trial_step_leaves_a_new_normaliser_blank_and_that_is_warned_of():
    def make():
        return type("Own", (gym.Wrapper,), {})(gym.wrappers.NormalizeObservation(gym.make("Pendulum-v1")))

    task = whyrl.load(lambda _: np.zeros(1), make)
    assert not any("frozen" in own for own in task.subject.substitutions)
    assert any("holds no statistics" in warning for warning in task.warnings)


def test_a_constructor_gets_the_mass_of_why_beside_an_axis():
    class Cart(small_tasks.Clocked):
        def __init__(self, mass=1.0, gravity=1.0):
            self.mass, self.gravity, self.inverse = mass, gravity, 1 / mass

        def play(self, action):
            return action * self.inverse, True, {}

    task = whyrl.load(lambda _: 1, Cart, axes={"gravity": 2})
    assert whyrl.why(task, step=0, instead_of=0, mass=2).total == 0.5


def test_mass_scales_the_value_that_an_axis_sets():
    task = whyrl.load(lambda _: 0, "CartPole-v1", mass=2, axes={"masspole": 1})
    assert task.env_factory.first.unwrapped.masspole == 2


def test_a_masked_agent_without_its_masks_is_warned_of_also_as_the_alternative():
    model = MaskablePPO("MlpPolicy", ActionMasker(small_tasks.Bridge(), lambda _: np.ones(2, bool)), device="cpu")
    assert any("ActionMasker" in warning for warning in whyrl.load(model, small_tasks.Bridge).warnings)
    result = whyrl.why(whyrl.load(lambda _: 0, small_tasks.Bridge), step=0, instead_of=model)
    assert any("ActionMasker" in warning for warning in result.warnings)


def test_a_shorter_time_limit_is_named_as_the_cause_of_a_low_return():
    [remedy, *_] = whyrl.check(whyrl.load("cartpole", max_steps=100), episodes=5).remedies
    assert (remedy.argument, remedy.value, remedy.recovers, remedy.mean_return) == ("max_steps", None, True, 500)


def test_returns_on_another_scale_are_not_held_against_those_of_training():
    scaled = partial(gym.wrappers.TransformReward, func=lambda reward: reward / 10)
    model = PPO("MlpPolicy", make_vec_env("CartPole-v1", wrapper_class=scaled), n_steps=64, device="cpu").learn(128)
    assert whyrl.check(whyrl.load(model), episodes=5).recorded_return is None


def test_a_longer_max_steps_says_that_it_changes_nothing():
    assert any("still end after 200" in warning for warning in whyrl.load("pendulum", max_steps=400).warnings)


def test_a_tensor_reward_a_mask_that_ends_with_the_episode_and_whole_numbers_under_noise():
    class Sloppy(small_tasks.Clocked):
        def reset(self, **options):
            super().reset(**options)
            return np.array([0, 0]), {}

        def step(self, action):
            self.clock += 1
            return np.float32([self.clock, 0]), torch.tensor(1.0), self.clock == 3, False, {}

        def action_masks(self):
            return np.ones((3, 2), bool)[self.clock]

    assert whyrl.check(whyrl.load(lambda _: 0, Sloppy, observation_noise=0.1), episodes=2).mean_return == 3
