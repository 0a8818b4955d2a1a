"""Atari under both usual preprocessings, and the catalog's Pong."""

import gymnasium as gym
import numpy as np
import pytest
import yaml
from stable_baselines3 import A2C
from stable_baselines3.common.atari_wrappers import AtariWrapper
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import VecFrameStack

import whyrl
from marks import slow
from pong_ball import ball_speeds
from restoring import assert_restores_exactly
from whyrl._core.importance.survey import Survey
from whyrl._core.records import EffectSettings
from whyrl._core.rollout.manager import running
from whyrl._core.rollout.revisited import grid_of, revisited
from whyrl._core.rollout.shortcut import shortened
from whyrl._core.schedule.scheduler import schedule

ale_py = pytest.importorskip("ale_py")


def gymnasiums(game="ALE/Seaquest-v5"):
    env = gym.wrappers.AtariPreprocessing(gym.make(game, frameskip=1, repeat_action_probability=0.25))
    return gym.wrappers.TimeLimit(gym.wrappers.FrameStackObservation(env, 4), 60)


def stable_baselines(game="BreakoutNoFrameskip-v4"):
    return gym.wrappers.TimeLimit(AtariWrapper(gym.make(game), action_repeat_probability=0.25), 60)


def restless(pixels):
    return int(pixels.sum()) % 4


@pytest.mark.parametrize("make", [gymnasiums, slow(stable_baselines)])
@pytest.mark.thorough
def test_restores_are_exact_with_sticky_actions(make):
    task = whyrl.load(restless, make)
    assert (task.subject.restore.method, task.subject.restore.chance) == ("atari", "redrawn")
    assert_restores_exactly(task, snapshots=50, most_each=20, window=15)
    episode, stock = whyrl.check(task, episodes=1, seed=3).episodes[0], make()
    seen = [stock.reset(seed=3)[0], *(stock.step(action)[0] for action in episode.actions[:-1])]
    np.testing.assert_array_equal(episode.observations, seen)


@pytest.mark.thorough
def test_an_agent_trained_on_make_atari_env_needs_only_the_games_id(tmp_path):
    env = VecFrameStack(make_atari_env("BreakoutNoFrameskip-v4"), 4)
    model = A2C("CnnPolicy", env, seed=0, policy_kwargs={"features_extractor_kwargs": {"features_dim": 8}}).learn(5)
    model.save(tmp_path / "agent")
    tasks = [whyrl.load(tmp_path / "agent", "BreakoutNoFrameskip-v4", max_steps=20)]
    wrapper = "stable_baselines3.common.atari_wrappers.AtariWrapper"
    (tmp_path / "config.yml").write_text(yaml.dump({"env_wrapper": [wrapper], "frame_stack": 4}))
    (tmp_path / "args.yml").write_text("env: BreakoutNoFrameskip-v4")
    assert whyrl.load(tmp_path).agent.memory_size == tasks[0].agent.memory_size == 3 * 84 * 84
    result = whyrl.explain(tasks[0], "statemask", episodes=1, seed=2, budget=800, span=1)
    assert result.subject.restore.method == "atari"
    env = VecFrameStack(make_atari_env("BreakoutNoFrameskip-v4", seed=2), 4)
    stacked = env.reset()
    for seen, action in zip(result.episodes[0].observations, result.episodes[0].actions, strict=True):
        np.testing.assert_array_equal(stacked[0, ..., -1:], seen)
        assert action == model.predict(stacked, deterministic=True)[0]
        stacked = env.step([action])[0]


@pytest.mark.slow
def test_pong_is_decided_while_the_ball_approaches():
    """The survey alone, without a fitted network. benchmarks/games.py tests a whole report, and the win rate."""
    task = whyrl.load("pong")
    assert (task.gamma, task.horizon, task.subject.restore.method) == (1, 500, "atari")
    with running(task, 0, budget=9000) as manager:
        episode, settings = manager.play_reported(0), shortened(task, EffectSettings(1, 500, 8, False))
        saved = revisited(manager, episode, None, grid_of(manager, episode, 1), [])
        survey = Survey(manager, settings)
        survey.follow([saved])
        schedule(manager.budget, lambda: [survey])
        importance = survey.scores(saved).importance
    speeds = ball_speeds(episode)
    assert episode.rewards[-1] == episode.return_ == 1
    assert importance[speeds > 0].mean() > max(0.01, 2 * importance[speeds < 0].mean())


@pytest.mark.parametrize(("game", "differs"), [("Berzerk", True), ("Breakout", False)])
def test_a_game_whose_sticky_actions_are_not_the_emulators_says_so(game, differs):
    task = whyrl.load(lambda seen: 0, f"ALE/{game}-v5", env_kwargs={"obs_type": "ram"})
    assert any("sticky actions" in warning for warning in task.warnings) == differs
