"""Each kind of agent, trained and saved by its own library, acts as it does there, and every command takes it."""

import os
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_contrib import RecurrentPPO
from stable_baselines3 import A2C
from stable_baselines3.common.callbacks import BaseCallback, CheckpointCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

import whyrl
from kinds import CHOICE, KINDS, PICTURE, VECTOR
from marks import slow
from toys import Masked, Spaces
from whyrl._core.encoders import Grid
from whyrl._core.layout import Layout
from whyrl._core.networks import Scorer
from whyrl._core.seeds import derive

BRANCHED = ("a2c multi", "ppo dict", "sac", "recurrent", "maskable")  # The others have the same spaces, or are slow.


def trained(kind, folder):
    algorithm, policy, *both_spaces = KINDS[kind]
    make = partial(Masked if kind == "maskable" else Spaces, *both_spaces)
    model = algorithm(f"{policy}Policy", make(), seed=0, device="cpu").learn(16)
    model.save(folder / "model")
    return model, whyrl.load(folder / "model", make)


def played(task, seed=0):
    return whyrl.check(task, episodes=1, seed=seed).episodes[0]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.thorough
def test_a_saved_model_acts_as_its_library_does(kind, tmp_path):
    model, task = trained(kind, tmp_path)
    episode, state = played(task), None
    for step, observation in enumerate(task.layout.unstack(episode.observations)):
        masks = {} if episode.legal is None else {"action_masks": episode.legal[step]}
        action, state = model.predict(observation, state, deterministic=True, **masks)
        np.testing.assert_array_equal(episode.actions[step], action)
    if not task.agent.memory_size:
        quick, _ = task.agent.quick.act(
            episode.observations, task.agent.blank_memory(10), episode.legal, derive(range(10))
        )
        np.testing.assert_allclose(quick, episode.actions, atol=1e-5)
    result = whyrl.explain(task, None if kind in BRANCHED else "random", episodes=1, budget=1500, span=1)
    result.save(tmp_path / "out")
    assert result.explainer.score(whyrl.read(tmp_path / "out").episodes[0]).shape == (10,)


@pytest.mark.parametrize(
    "kind", ["ppo dict", "maskable", *map(slow, ["a2c multi", "ppo binary", "ppo cnn", "recurrent"])]
)
@pytest.mark.thorough
def test_the_other_commands_take_it_too(kind, tmp_path):
    _, task = trained(kind, tmp_path)
    own = played(task).actions[4]
    assert whyrl.why(task, step=4, instead_of=own, budget=1000).total == pytest.approx(0, abs=1e-4)
    attacked = whyrl.attack(task, "rice", ratio=0.3, episodes=6, span=1, budget=4000)
    assert attacked.ratio < 0.5 and len(attacked.drops) == 6
    compared = whyrl.compare(task, ["entropy"], episodes=4, span=1, budget=2500)
    assert compared.methods["entropy"].fidelity_change is not None


@pytest.mark.thorough
def test_masked_actions_are_never_played(tmp_path):
    trained("maskable", tmp_path)
    task = whyrl.load(tmp_path / "model.zip", Masked(VECTOR, CHOICE), stochastic=True)
    result = whyrl.explain(task, "lazy", episodes=1, budget=4000)
    assert result.subject.restore.method != "none"
    assert (result.episodes[0].actions % 2 == np.arange(10) % 2).all()


@pytest.mark.parametrize(
    ("policy", "observations"),
    [
        ("Cnn", spaces.Box(0, 255, (36, 36, 1), np.uint8)),
        ("Cnn", spaces.Box(0, 255, (2, 36, 36), np.uint8)),
        ("MultiInput", spaces.Dict(picture=PICTURE, vector=VECTOR)),
        ("Mlp", VECTOR),
    ],
)
@pytest.mark.thorough
def test_a_frame_stack_is_found_in_either_channel_order(policy, observations, tmp_path):
    make = partial(Spaces, observations, CHOICE)
    env = VecFrameStack(DummyVecEnv([make]), 3)
    model = A2C(f"{policy}Policy", env, seed=0).learn(5)
    model.save(tmp_path / "model")
    for task in (whyrl.load(tmp_path / "model", make), whyrl.load(model, make)):
        episode, memory = played(task, seed=4), task.agent.blank_memory(1)
        env.seed(4)
        stacked = env.reset()
        for step, action in enumerate(episode.actions):
            seen, memory = task.agent.inputs(episode.observations[[step]], memory)
            np.testing.assert_equal(seen, dict(stacked) if isinstance(stacked, dict) else stacked)
            assert action == model.predict(stacked, deterministic=True)[0]
            stacked = env.step([action])[0]


def test_a_longer_vector_with_other_bounds_is_no_frame_stack(tmp_path):
    A2C("MlpPolicy", Spaces(spaces.Box(-2, 2, (6,)), CHOICE)).save(tmp_path / "model")
    with pytest.raises(whyrl.InputError, match="observation spaces differ"):
        whyrl.load(tmp_path / "model", Spaces(VECTOR, CHOICE))


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        *((shape, (4, 42, 42)) for shape in [(4, 84, 84), (84, 84, 4), (4, 84, 84, 1)]),
        ((84, 84), (1, 42, 42)),
        ((3, 6, 7), (3, 6, 7)),
        ((8, 8, 111), (111, 8, 8)),
        *((shape, None) for shape in [(3, 3, 3), (5, 162), (380,)]),
    ],
)
def test_pictures_and_boards_are_told_by_their_shape(shape, expected):
    grid = Grid.of(Layout("box", shape))
    assert (grid and grid.shape) == expected


def test_a_picture_is_averaged_down_by_channel_and_an_odd_edge_is_cut():
    picture = np.zeros((1, 81, 80, 2), np.uint8)
    picture[0, 2:4, 6:8, 1], picture[0, 80] = [[255, 255], [255, 1]], 9
    [planes] = Grid.of(Layout("box", (81, 80, 2))).features(picture).reshape(1, 2, 40, 40)
    assert planes.nonzero().tolist() == [[1, 1, 3]]
    assert planes[1, 1, 3] == 191.5


def test_an_lstm_scores_episodes_at_once_as_it_does_step_by_step():
    torch.manual_seed(0)
    scorer, seen = Scorer(Layout("box", (2,)), recurrent=True), np.random.default_rng(0).normal(size=(9, 2))
    torch.nn.init.normal_(scorer.head.weight)
    stepped = []
    for episode in np.split(seen, [2, 7]):
        memory = np.zeros((1, scorer.memory_size))
        for row in episode:
            score, memory = scorer.step(row[None], memory)
            stepped += score.tolist()
    np.testing.assert_allclose(scorer.predict(seen, [2, 5, 2]), stepped, atol=1e-5)


class Cue(gym.Env):
    """A cue shows at step 0, and then nothing. Naming it at step 2 earns 1 at the end, five steps later."""

    observation_space, action_space = spaces.Box(-1, 1, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock, self.cue, self.named = 0, int(self.np_random.integers(2)), False
        return np.array([2 * self.cue - 1], np.float32), {}

    def step(self, action):
        self.named |= self.clock == 2 and action == self.cue
        self.clock += 1
        return np.zeros(1, np.float32), float(self.clock == 8 and self.named), self.clock == 8, False, {}


@pytest.fixture(scope="module")
def remembering(tmp_path_factory):
    path, sizes = tmp_path_factory.mktemp("cue") / "model", {"lstm_hidden_size": 8, "net_arch": []}
    settings = {"n_steps": 16, "batch_size": 256, "n_epochs": 4, "learning_rate": 0.03, "policy_kwargs": sizes}
    RecurrentPPO("MlpLstmPolicy", make_vec_env(Cue, 16), seed=0, **settings).learn(3000).save(path)
    return whyrl.load(path, Cue)


@pytest.mark.parametrize("method", ["branch", slow("statemask")])
@pytest.mark.thorough
def test_a_recurrent_agents_top_moment_is_the_step_that_needs_its_memory(method, remembering, tmp_path):
    result = whyrl.explain(remembering, method, episodes=4, budget=25_000)
    assert result.returns == [1, 1, 1, 1]
    assert [(e.moments[0].step, e.moments[0].kind) for e in result.episodes] == [(2, "helpful")] * 4
    result.save(tmp_path)
    opened = whyrl.load_explainer(tmp_path)
    episode, stream = result.episodes[0], opened.stream()
    for scores in (opened.score(episode), [stream.step(seen) for seen in episode.observations]):
        np.testing.assert_allclose(scores, result.explainer.score(episode), atol=1e-5)


class Flash(gym.Env):
    """A square shows at one step of six, anywhere in a noisy picture. Action 1 then earns 1 at the end."""

    observation_space, action_space = spaces.Box(0, 255, (24, 24, 1), np.uint8), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock, self.hit, (self.when, *self.where) = 0, False, self.np_random.integers([6, 20, 20]).tolist()
        return self.observe(), {}

    def step(self, action):
        self.hit |= self.clock == self.when and action == 1
        self.clock += 1
        return self.observe(), float(self.clock == 6 and self.hit), self.clock == 6, False, {}

    def observe(self):
        picture, (row, column) = self.np_random.integers(20, size=(24, 24, 1), dtype=np.uint8), self.where
        picture[row : row + 4, column : column + 4] += np.uint8(200 * (self.clock == self.when))
        return picture


@pytest.mark.parametrize("method", ["branch", slow("statemask"), slow("edge")])
@pytest.mark.thorough
def test_a_convolutional_explainer_reads_pictures(method):
    task = whyrl.load(lambda picture: 1, Flash)
    explainer = whyrl.fit(task, method, budget={"edge": 200, "branch": 6000, "statemask": 25_000}[method], span=1)
    episodes = whyrl.check(task, episodes=20).episodes
    found = [explainer.score(e).argmax() == e.observations.max(axis=(1, 2, 3)).argmax() for e in episodes]
    # EDGE's importance depends on the time alone.
    assert np.mean(found) < 0.5 if method == "edge" else np.mean(found) >= 0.9


class SaveStatistics(BaseCallback):
    def _on_step(self):
        self.training_env.save(f"{self.parent.best_model_save_path}/vec_normalize_best.pkl")
        return True


def test_each_file_of_a_run_gets_its_own_statistics_on_a_read_only_folder(tmp_path):
    env, folder = VecNormalize(make_vec_env("Pendulum-v1", 1)), tmp_path / "mes modèles"
    judged = VecNormalize(make_vec_env("Pendulum-v1", 1), training=False)
    best = EvalCallback(judged, SaveStatistics(), None, 1, 140, folder, folder, verbose=0)
    A2C("MlpPolicy", env, seed=0).learn(270, [best, CheckpointCallback(100, folder, "run", save_vecnormalize=True)])
    env.save(folder / "vecnormalize.pkl")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    folder.chmod(0o555)
    pairs = {f"run_{n}_steps": f"run_vecnormalize_{n}_steps.pkl" for n in (100, 200)}
    for name, statistics in (pairs | {"best_model.zip": "vec_normalize_best.pkl"}).items():
        result = whyrl.check(whyrl.load(folder / name, "Pendulum-v1", max_steps=20), episodes=1)
        seen = VecNormalize.load(folder / statistics, env.venv).normalize_obs(result.episodes[0].observations)
        expected, _ = A2C.load(folder / name).predict(seen, deterministic=True)
        np.testing.assert_allclose(result.episodes[0].actions, expected, atol=1e-6)
        assert (result.subject.normalization, result.subject.substitutions) == (os.fspath(folder / statistics), [])
    assert {path: path.read_bytes() for path in folder.iterdir()} == before
    folder.chmod(0o755)
    for path in folder.glob("*_*.pkl"):
        path.unlink()
    [note] = whyrl.load(folder / "best_model", "Pendulum-v1").origin.substitutions
    assert "after 140 steps" in note and "after 271" in note
