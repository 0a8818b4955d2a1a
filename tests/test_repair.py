"""`repair`: what it mends, what it refuses to hand back, and the folder that it writes."""

import json
import os
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from sb3_contrib.common.utils import quantile_huber_loss
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import small_tasks
import whyrl
from kinds import KINDS
from marks import slow
from toys import Doors, Gate, Masked, Spaces, first_door
from whyrl._core.judge.paired import paired_change
from whyrl._core.retrain import arms
from whyrl._core.retrain.evaluation import evaluation, is_acceptable
from whyrl._core.retrain.quantiles import quantile_huber_slopes
from whyrl._core.retrain.restart_env import RestartEnv, TrainingPhase
from whyrl._core.retrain.tuning import TunedPolicy
from whyrl._core.rollout.manager import running


def shorten(monkeypatch):
    """Two periods in place of ten."""
    for module in ("retrain.arms", "arguments.repair_setup"):
        monkeypatch.setattr(f"whyrl._core.{module}.PERIODS", 2)


def returns(task, episodes):
    return [episode.return_ for episode in whyrl.check(task, episodes=episodes).episodes]


@pytest.fixture(scope="module")
def doors_model(tmp_path_factory):
    """It prefers the first door whatever the sign says, so it fails half the time."""
    folder, env = tmp_path_factory.mktemp("doors"), VecNormalize(make_vec_env(Doors, 1, seed=0), norm_reward=False)
    model = PPO("MlpPolicy", env, n_steps=64, seed=0, learning_rate=1e-9, policy_kwargs={"net_arch": [16]}).learn(64)
    with torch.no_grad():
        model.policy.action_net.bias[0] = 0.2
    model.save(folder / "model")
    env.save(folder / "vecnormalize.pkl")
    return folder / "model.zip"


@pytest.mark.thorough
def test_a_repaired_model_is_an_agent_here_and_in_stable_baselines(doors_model, tmp_path, monkeypatch):
    shorten(monkeypatch)
    before = {path: path.read_bytes() for path in doors_model.parent.iterdir()}
    result = whyrl.repair(
        whyrl.load(doors_model, Doors), "position", strategy="patch", episodes=30, budget=30_000, out=tmp_path
    )
    assert result.accepted and result.after.mean == 1 and result.gain.low > 0.2
    assert result.fixed == [seed for seed, score in enumerate(result.before.returns) if score == 0] != result.broken
    assert result.steps_used <= 30_000 and result.controls.keys() == {"plain", "random-starts"}
    for course in result.courses.values():
        assert 0.9 <= course.steps[-1] / result.settings.steps_each <= 1  # PPO takes whole rollouts only.
    assert {path: path.read_bytes() for path in doors_model.parent.iterdir()} == before
    assert returns(whyrl.load(tmp_path, Doors), 30) == whyrl.read(tmp_path).after.returns

    env = VecNormalize.load(tmp_path / "vecnormalize.pkl", make_vec_env(Doors, 1))
    model = PPO.load(tmp_path / "model.zip", env)
    original = VecNormalize.load(doors_model.with_name("vecnormalize.pkl"), env.venv)
    signs = np.array([[0.5, -1], [0.5, 1]], np.float32)
    np.testing.assert_allclose(env.normalize_obs(signs), original.normalize_obs(signs), atol=1e-6)
    assert model.predict(env.normalize_obs(signs), deterministic=True)[0].tolist() == [0, 1]
    with pytest.raises(whyrl.InputError, match="never overwrites"):
        whyrl.repair(whyrl.load(doors_model, Doors), out=doors_model.parent)


@pytest.mark.parametrize("strategy", ["correct", slow("table")])
@pytest.mark.thorough
def test_a_function_gets_an_override_that_acts_at_the_critical_step_only(strategy, tmp_path, monkeypatch):
    shorten(monkeypatch)
    result = whyrl.repair(whyrl.load(first_door, Doors), strategy=strategy, episodes=20, budget=14_000)
    assert result.accepted and result.after.mean == 1
    assert "an override learned from every step" in str(result) and "fine-tuning" not in str(result)
    result.save(tmp_path)
    for episode in whyrl.check(whyrl.load(tmp_path, Doors, base=first_door), episodes=8).episodes:
        assert episode.actions.tolist() == [0, 0, 0, episode.observations[3, 1] > 0, 0, 0]
    with pytest.raises(whyrl.InputError, match="--base module:attribute"):
        whyrl.load(tmp_path, Doors)


@pytest.mark.thorough
def test_episodes_that_outgrow_the_budget_shorten_the_training():
    class Fatal(Gate):
        def step(self, action):
            observation, reward, ended, *rest = super().step(action)
            return observation, reward, ended or (self.clock > self.gate and not self.passed), *rest

    result = whyrl.repair(whyrl.load(first_door, partial(Fatal, gate=0)), "position", episodes=10, budget=7000)
    assert (result.before.mean, result.after.mean) == (0, 1) and result.steps_used <= 7000
    assert len(result.courses["correct"].steps) < 10 and "ended training early" in result.warnings[-1]


def test_a_perfect_agent_comes_back_unchanged(whyrl_command, monkeypatch):
    shorten(monkeypatch)
    status, output, _ = whyrl_command("repair cartpole --max-steps 30 --episodes 5 --budget 11000 --out o")
    document = json.loads(Path("o/result.json").read_text())
    assert (status, document["accepted"], document["gain"]["mean"]) == (0, False, 0)
    assert document["after"] == document["before"]
    assert "The original is kept, unchanged" in output and "scores 30 in every one" in output
    kept, original = (whyrl.load(name).agent.policy.state_dict() for name in ("o", "cartpole"))
    assert all(torch.equal(kept[name], original[name]) for name in original)
    assert whyrl.load("o").time_limit == 30
    assert "already holds a repair" in whyrl_command("repair cartpole --out o")[2]
    assert "whose record would be overwritten" in whyrl_command("check o --out o")[2]


@pytest.mark.thorough
def test_a_killed_repair_resumes(doors_model, tmp_path, whyrl_command):
    flags = f"--strategy patch --method position --episodes 4 --budget 14000 --out {tmp_path}"
    line, before = f"repair {doors_model} --env toys:Doors {flags}", doors_model.read_bytes()
    paths = os.environ | {"PYTHONPATH": str(Path(__file__).parent)}
    with subprocess.Popen([sys.executable, "-m", "whyrl", *line.split()], env=paths) as process:
        while process.poll() is None and not (tmp_path / "repair-checkpoint.safetensors").exists():
            time.sleep(0.02)
        process.send_signal(signal.SIGKILL)
    assert not (tmp_path / "result.json").exists()
    assert "has not finished" in whyrl_command(f"check {tmp_path}")[2]
    assert "seed was 0, not 1" in whyrl_command(f"{line} --resume --seed 1")[2]
    assert whyrl_command(f"{line} --resume")[0] == 0
    result = whyrl.read(tmp_path)
    assert result.steps_used <= 14_000
    assert [len(course.steps) for course in result.courses.values()] == [10, 10, 10]
    assert doors_model.read_bytes() == before and not (tmp_path / "repair-checkpoint.safetensors").exists()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.thorough
def test_each_kind_is_tuned(kind, tmp_path):
    algorithm, policy, *both_spaces = KINDS[kind]
    make = partial(Masked if kind == "maskable" else Spaces, *both_spaces)
    model = algorithm(f"{policy}Policy", make(), seed=0, device="cpu")
    model.save(tmp_path / "model")
    task = whyrl.load(tmp_path / "model", make, max_steps=10)
    with running(task, 0) as manager:
        fine_tuner = TunedPolicy(manager, task.agent, period_steps=100)
        before, quick = fine_tuner.weights(), fine_tuner.agent.quick
        with manager.budget.steps(40 if hasattr(model, "replay_buffer") else 140):
            fine_tuner.learn(TrainingPhase("test", [], 0, False, (0, 1), [], np.zeros(0)))
    assert isinstance(fine_tuner.model, PPO if kind.startswith(("a2c", "ars")) else type(model))
    # The quick copy judges the checkpoints, so it must follow the learning.
    asked = (
        task.world.start.probes[1].observations,
        quick.blank_memory(10),
        task.world.start.probes[1].legal,
        np.zeros(10, np.uint64),
    )
    np.testing.assert_allclose(quick.act(*asked)[0], fine_tuner.agent.act(*asked)[0], atol=1e-5)
    assert any(not torch.equal(weights, before[name]) for name, weights in fine_tuner.weights().items())
    assert all(torch.equal(weights, before[name]) for name, weights in task.agent.policy.state_dict().items())


def test_an_old_zoo_agent_keeps_its_entropy_weight_and_loads_in_todays_library(zoo, tmp_path):
    from stable_baselines3 import SAC

    from whyrl._core.folders import write_files
    from whyrl._core.retrain.files import repaired_files

    task = whyrl.load(zoo / "sac/Pendulum-v1_1")
    write_files(tmp_path, repaired_files(task, task.agent, []))
    model, [episode] = SAC.load(tmp_path / "model.zip", gym.make("Pendulum-v1")), whyrl.check(task, episodes=1).episodes
    np.testing.assert_allclose(model.predict(episode.observations, deterministic=True)[0], episode.actions, atol=1e-5)
    assert model.log_ent_coef.item() < -1
    assert returns(whyrl.load(tmp_path), 1) == [episode.return_]


@pytest.mark.parametrize(("name", "budget"), [("cliffworld-naive", 15_000), ("tic-tac-toe-weak", 4000)])
@pytest.mark.thorough
def test_the_catalogs_own_networks_are_tuned_and_saved(name, budget, tmp_path, monkeypatch):
    shorten(monkeypatch)
    for module in ("workflows.repair", "arguments.repair_setup"):
        monkeypatch.setattr(f"whyrl._core.{module}.CONTROLS", ("plain",))
    # Accepted whatever it gained, so that the tuned weights are the ones saved.
    monkeypatch.setattr("whyrl._core.retrain.evaluation.is_acceptable", lambda _: True)
    result = whyrl.repair(whyrl.load(name), strategy="plain", episodes=20, budget=budget, out=tmp_path)
    assert returns(whyrl.load(tmp_path), 20) == result.after.returns
    first, second = result.courses["plain"].returns
    assert first != second
    assert result.after.returns != result.before.returns or first > second  # A robust actor rests in the first period.


def test_episodes_start_at_the_moments_with_the_share_asked_for():
    with running(whyrl.load(first_door, Doors), 0) as manager:
        restart_env, starts = RestartEnv(manager, 8), []
        restart_env.begin(
            TrainingPhase("test", manager.revisit(manager.play_reported(0), [4]), 0.25, False, (0, 1), [], np.zeros(0))
        )
        for _ in range(400):
            ended = restart_env.step(np.zeros(8, int)).ended
            starts += restart_env.observations[ended, 0].tolist()
    assert np.mean(np.array(starts) > 0) == pytest.approx(0.25, abs=0.05)


@pytest.mark.parametrize("env", ["FrozenLake-v1", "Pendulum-v1"])
def test_array_lanes_apart_step_together_as_each_would_alone(env):
    task = whyrl.load(lambda _: 1 if "Lake" in env else [1.0], env, max_steps=4)
    together, alone, action = task.world.apart(3), task.world.apart(3), task.world.start.probes[0].actions[:1]
    for seed, pair in enumerate(zip(together, alone, strict=True)):
        for sim in pair:
            sim.reset([seed])
            for _ in range(seed):
                sim.step(action)
    outcome, expected = task.world.step_apart(together, action.repeat(3, axis=0)), [sim.step(action) for sim in alone]
    assert task.world.has_arrays and outcome.truncated.tolist() == [False] * 3
    np.testing.assert_allclose(outcome.rewards, [own.rewards[0] for own in expected])
    np.testing.assert_allclose(*([sim.observations for sim in sims] for sims in (together, alone)))
    assert task.world.step_apart(together, action.repeat(3, axis=0)).truncated.tolist() == [False, False, True]


def test_replays_to_the_moments_take_a_tenth_of_the_steps(monkeypatch):
    monkeypatch.setattr("whyrl._core.sim.ways.WayMaker._copy_seconds", None)
    with running(whyrl.load(first_door, Doors), 0) as manager:
        restart_env, moments = RestartEnv(manager, 8), manager.revisit(manager.play_reported(0), [4])
        restart_env.begin(TrainingPhase("test", moments, 1, False, (0, 1), [], np.zeros(0)))
        before = manager.budget.spent
        for _ in range(100):
            restart_env.step(np.zeros(8, int))
        assert manager.world.replays and manager.budget.spent - before == pytest.approx(880, abs=8)


def test_sorted_quantiles_give_the_stock_gradient():
    quantiles, targets = 2 * torch.randn(2, 5, 17, generator=torch.Generator().manual_seed(0))
    targets[0] = targets[0, 0]  # As after a last step.
    quantile_huber_loss(quantiles.requires_grad_(), targets).backward()
    torch.testing.assert_close(quantile_huber_slopes(quantiles.detach(), targets), quantiles.grad)


def test_figures_worked_by_hand():
    own = evaluation(np.arange(20.0), failed=[True] * 5 + [False] * 15, seed=0)
    assert (own.mean, own.failure_rate.mean, own.worst_tenth.mean) == (9.5, 0.25, 0.5)
    assert (own.failure_rate.low, own.failure_rate.high) == pytest.approx(
        (0.0866, 0.4910), abs=1e-4
    )  # Clopper-Pearson.
    few, many = (paired_change(range(100), np.zeros(100), np.arange(100) < n, [0] * 100, [0] * 100) for n in (3, 12))
    assert not is_acceptable(few) and is_acceptable(many)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"strategy": "patch"}, "cannot train this agent"),
        ({"strategy": "corect"}, "Did you mean correct?"),
        ({"budget": 500}, "Give at least"),
        ({"resume": True}, "needs the folder"),
    ],
)
def test_bad_input_names_its_cause(arguments, message):
    with pytest.raises(whyrl.InputError, match=message):
        whyrl.repair(whyrl.load(first_door, Doors), **arguments)


@pytest.mark.thorough
def test_restarts_are_found_in_long_episodes_and_an_agent_that_always_fails_is_not_called_flawless(monkeypatch):
    found, find_moments = {}, arms.find_moments

    def counting(manager, name, *rest):
        moments, ordinary = find_moments(manager, name, *rest)
        found[name] = found.get(name, 0) + len(moments)
        return moments, ordinary

    monkeypatch.setattr(arms, "find_moments", counting)
    task = whyrl.load(PPO("MlpPolicy", Gate(), seed=0, device="cpu"), Gate, max_steps=20)
    result = whyrl.repair(task, strategy="patch", method="random", episodes=10, fail_when="return<2", budget=14_000)
    assert 0.1 * result.settings.steps_each / arms.PERIODS < 2 * Gate.LENGTH  # The usual share holds no episode.
    assert min(found["patch"], found["random-starts"]) >= arms.PERIODS
    assert result.failure.rate == 1 and len(set(result.before.returns)) == 1
    assert not any("no failure to repair" in finding for finding in result.findings)


def test_a_test_episode_that_never_ends_can_be_cut():
    task = whyrl.load(lambda _: 0, small_tasks.Pit)
    with running(task, 0, 5000) as manager:
        survivor = manager.with_agent(whyrl.load(lambda _: 1, small_tasks.Pit, max_steps=5).agent)
        [episode] = survivor.play_each_reported([0], manager.longest)
    assert (episode.length, episode.terminated) == (1000, False)
