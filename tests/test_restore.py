"""The self-check picks an exact way to restore, or says that there is none."""

import random

import gymnasium as gym
import numpy as np
import pytest
from sb3_contrib.common.wrappers import ActionMasker

import toys
import whyrl
from marks import slow
from restoring import assert_restores_exactly
from whyrl._core.rollout.manager import running
from whyrl._core.rollout.worker import Measure
from whyrl._core.seeds import derive
from whyrl._core.sim.engines import mujoco


def steady(env):
    action = (env.action_space.high * 0.3).astype(np.float32) if isinstance(env.action_space, gym.spaces.Box) else 1
    return lambda observation: action


@pytest.mark.parametrize(
    ("env_id", "method", "chance"),
    [
        ("Hopper-v5", "mujoco", "none"),
        ("Ant-v5", "mujoco", "none"),
        ("Reacher-v5", "mujoco", "none"),
        ("LunarLander-v3", "replay", "redrawn"),
        ("BipedalWalker-v3", "replay", "given-seed"),
    ],
)
@pytest.mark.thorough
def test_stock_simulators(env_id, method, chance):
    task = whyrl.load(steady(gym.make(env_id)), env_id, max_steps=120)
    assert (task.subject.restore.method, task.subject.restore.chance) == (method, chance)
    assert_restores_exactly(task)


def test_an_edited_mujoco_model_and_its_wrappers_are_kept():
    env = gym.wrappers.FrameStackObservation(gym.make("Hopper-v5", max_episode_steps=60), 3)
    env.unwrapped.model.body_mass[:] *= 2
    task = whyrl.load(steady(env), env)
    assert task.subject.restore.method == "mujoco"
    assert_restores_exactly(task)


def test_the_self_check_notices_a_fault_that_shows_only_in_the_first_reward(monkeypatch):
    monkeypatch.setattr(mujoco, "_DERIVED", ())
    restore = whyrl.load(steady(gym.make("Ant-v5")), "Ant-v5", max_steps=40).subject.restore
    assert restore.method == "replay"
    assert "a reward differed" in restore.rejected[0]


def test_a_parameter_set_on_a_box2d_instance_reaches_every_lane():
    env = gym.make("LunarLander-v3")
    env.unwrapped.gravity = -3.0
    task = whyrl.load(toys.always_zero, env)
    assert task.subject.restore.description == "a replay from the seed, stepped in batches"
    assert_restores_exactly(task, snapshots=3)


@pytest.mark.parametrize(
    ("env", "way", "rejection"),
    [
        (toys.Gate, "a copy of the environment", None),
        (toys.ForgetfulGate, "a replay from the seed", "a copy"),
        slow(toys.SlotGate, "a replay from the seed", "a reward differed"),
        (toys.SharedGate, "a replay from the seed, one instance at a time", "a copy"),
        slow(toys.GlobalNoiseGate, None, None),
        (toys.UnseededGate, None, None),
        (toys.WornGate, None, None),
    ],
)
@pytest.mark.thorough
def test_awkward_environments_are_still_explained_correctly(env, way, rejection):
    result = whyrl.explain(whyrl.load(toys.always_one, env), episodes=2, gamma=1, budget=40_000)
    restore = result.subject.restore
    assert restore.description == way or (way is None and result.subject.substitutions)
    assert rejection is None or rejection in restore.rejected[0]
    assert result.settings.span == 1
    for episode in result.episodes:
        top = episode.moments[0]
        assert (top.step, top.kind, int(episode.importance.argmax())) == (7, "helpful", 7)
        assert top.effect == pytest.approx(0.5, abs=0.25)
        assert np.abs(np.delete(episode.importance, 7)).max() < 0.1


@pytest.mark.thorough
def test_an_agent_that_reads_its_environment_is_given_that_very_instance():
    env = toys.Gate()
    result = whyrl.explain(whyrl.load(lambda observation: int(env.clock == 7), env), episodes=2, gamma=1, budget=30_000)
    top = result.episodes[0].moments[0]
    assert (top.step, top.kind) == (7, "helpful")


def test_masks_that_a_copy_would_read_from_the_original_rule_it_out():
    def make():
        env = toys.Gate()
        return ActionMasker(env, lambda _: np.arange(2) == env.clock % 2)

    restore = whyrl.load(lambda observation: round(observation[0] * 20) % 2, make).subject.restore
    assert (restore.method, "reads the original" in restore.rejected[0]) == ("replay", True)


def test_an_environment_that_holds_much_data_is_replayed():
    env = toys.Gate()
    env.prices = np.zeros(10**5)
    assert "too large" in whyrl.load(toys.always_one, env).subject.restore.rejected[0]


def test_global_chance_is_found_even_if_reset_seeds_it():
    class Seeding(toys.GlobalNoiseGate):
        LENGTH = 250

        def reset(self, *, seed=None, options=None):
            np.random.seed(seed), random.seed(seed)
            return super().reset(seed=seed)

    assert whyrl.load(toys.always_one, Seeding).subject.restore.chance == "redrawn"


def test_trained_running_statistics_are_not_overwritten():
    env = gym.wrappers.NormalizeObservation(toys.Gate())
    env.obs_rms.update(np.array([[1.0], [2.0], [6.0]]))
    whyrl.check(whyrl.load(toys.always_one, env))
    assert env.obs_rms.mean == pytest.approx(3, abs=0.01)


def test_the_reported_episodes_are_audited_too():
    class RareLoss(toys.SlotGate):
        """Forgets in a copy only in the episode with seed 3, which the self-check never plays."""

        def reset(self, *, seed=None, options=None):
            self.fragile = seed == 3
            return super().reset(seed=seed)

        def __deepcopy__(self, memo):
            twin = super().__deepcopy__(memo)
            twin.passed = self.passed and not self.fragile
            return twin

    task = whyrl.load(toys.always_one, lambda: RareLoss(gate=0))
    assert task.subject.restore.method == "copy"
    assert whyrl.check(task, seed=3, episodes=1).subject.restore.method == "replay"


@pytest.mark.thorough
def test_an_unrestorable_simulator_is_explained_by_stepping_forward():
    task = whyrl.load(toys.always_one, toys.RemoteGate)
    with pytest.raises(whyrl.InputError, match=r"cannot be restored exactly.*statemask"):
        whyrl.explain(task, "branch")
    result = whyrl.explain(task, budget=15_000)
    assert (result.settings.method, result.verdict.status, result.verdict.gain) == ("statemask", "unchecked", None)
    assert any("cannot be restored" in warning for warning in result.warnings)
    top = result.episodes[0].moments[0]
    assert top.effect is None
    assert top.step == 7


@pytest.mark.parametrize("env", [toys.NoisyGate, toys.GlobalNoiseGate, toys.UnseededGate])
def test_a_redraw_changes_the_future_and_equal_keys_share_it(env):
    task = whyrl.load(toys.always_one, env)
    with running(task, 0) as manager:
        snapshots = manager.revisit(manager.play_reported(0), [3])
        branches = manager.branch(snapshots, np.zeros(3, int), derive([1, 1, 2]), None, Measure(10, 1.0))
    assert task.subject.restore.chance == "redrawn"
    assert branches.returns[0] == branches.returns[1] != branches.returns[2]
    assert branches.drew.all()


def test_the_callers_random_state_is_left_alone():
    def draws():
        return random.random(), np.random.random()

    random.seed(1), np.random.seed(1)
    expected = draws()
    random.seed(1), np.random.seed(1)
    whyrl.check(whyrl.load(toys.always_one, toys.GlobalNoiseGate), episodes=1)
    assert draws() == expected
