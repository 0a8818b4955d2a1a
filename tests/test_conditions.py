"""Conditions, and names for actions."""

import gymnasium as gym
import numpy as np
import pytest

import toys
import whyrl

NOTHING = {"mass": [], "friction": [], "action_noise": [], "observation_noise": [], "delay": []}


@pytest.mark.parametrize("agent", ["pendulum", "cartpole"])
@pytest.mark.parametrize(
    ("name", "level"), [("mass", 3), ("delay", 3), ("action_noise", 0.7), ("observation_noise", 2.5)]
)
@pytest.mark.thorough
def test_any_cell_of_a_sweep_can_be_played_again(agent, name, level):
    swept = whyrl.sweep(whyrl.load(agent, max_steps=60), **NOTHING | {name: [level]}, episodes=3, seed=5)
    [cell] = swept.grid + swept.curves
    checked = whyrl.check(whyrl.load(agent, max_steps=60, **{name: level}), episodes=3, seed=5)
    assert [episode.return_ for episode in checked.episodes] == cell.returns
    assert agent == "cartpole" or cell.returns != swept.nominal[0].returns
    assert checked.subject.conditions == {name: level}
    assert checked.subject.restore.method != "none"


def test_a_delay_by_hand():
    [episode] = whyrl.check(whyrl.load("pendulum", max_steps=20, delay=2), episodes=1).episodes
    env = gym.make("Pendulum-v1")
    env.reset(seed=0)
    assert [env.step(episode.actions[max(0, step - 2)])[1] for step in range(20)] == episode.rewards.tolist()


def test_the_flags_reach_the_environment(whyrl_command):
    flags = """--axis g=0 --reset-options '{"x_init": 0, "y_init": 0}' --max-steps 5"""
    status, output, _ = whyrl_command(f"check pendulum --episodes 1 {flags}")
    assert status == 0
    assert "It runs under --axis g=0 --reset-options" in output
    assert whyrl.read("out/check").episodes[0].observations[0].tolist() == [1, 0, 0]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--axis g=8,10", "one value"),
        ("--axis gravity=8", "neither an argument"),
        ("--delay -1", "delay must be"),
        ("--friction 2", "no friction"),
        ("--reset-options {low", "--reset-options is not JSON"),
        ("--reset-options [1]", "maps names to values"),
        ("""--reset-options '{"x_init": "far"}'""", "refuses these --reset-options"),
    ],
)
def test_bad_conditions_are_refused(flags, message, whyrl_command):
    status, _, errors = whyrl_command(f"diagnose pendulum {flags}")
    assert status == 2
    assert message in errors


class NamedGate(toys.Gate):
    action_names = ("wait", "Open the gate")


def test_an_action_is_given_and_told_by_its_name():
    task = whyrl.load(lambda seen: 0, NamedGate)
    result = whyrl.why(task, step=7, instead_of=" open THE gate", gamma=1)
    assert result.sentence.startswith("At step 7, the alternative Open the gate is better than the agent's wait")
    with pytest.raises(whyrl.InputError, match=r"Did you mean wait\? Give one of wait, Open the gate, or best"):
        whyrl.why(task, step=7, instead_of="waitt")


def test_another_agent_is_called_by_its_name():
    task = whyrl.load(lambda seen: 0, NamedGate)
    sentence = whyrl.why(task, step=5, instead_of=toys.always_one, span=4, gamma=1).sentence
    assert sentence.startswith("At step 5, always_one, in control for 4 steps, is better than the agent's wait")


@pytest.mark.parametrize(
    ("env_id", "action", "name"),
    [("LunarLander-v3", 2, "main engine"), ("highway-fast-v0", 4, "slower"), ("FrozenLake-v1", 1, "down")],
)
def test_stock_actions_need_no_names(env_id, action, name):
    assert whyrl.load(lambda seen: 0, env_id).action_names[action] == name


def test_the_best_alternative_is_the_best_by_the_exact_values(small_lake):
    task = whyrl.load(lambda state: 3 if state == 13 else small_lake.act(state), "FrozenLake-v1")
    result = whyrl.why(task, state=13, instead_of="best")
    assert (int(result.instead_of), result.status) == (small_lake.act(13), "alternative-better")
    assert "the best alternative, right, is better than the agent's up" in result.sentence


def test_the_best_alternative_to_a_right_choice_is_explained_as_worse():
    result = whyrl.why(whyrl.load(toys.always_one, toys.Gate), step=7, instead_of="best", gamma=1)
    assert (int(result.instead_of), result.total, result.status) == (0, 1, "explained")
    assert np.isclose(result.high, 1)


def test_physics_is_not_changed_in_a_copy_that_plays_otherwise():
    def make():
        env = gym.make("CartPole-v1")
        return gym.wrappers.TransformReward(env, lambda reward: reward - abs(env.unwrapped.state[2]))

    assert whyrl.check(whyrl.load(toys.always_one, make, mass=2), episodes=1).mean_return > 0
    with pytest.raises(whyrl.InputError, match="Pass env as a function"):
        whyrl.load(toys.always_one, make(), mass=2)


class Randomized(gym.Wrapper):
    """Draws the masses anew at each reset, around those that it finds when it is made, or at its first reset."""

    def __init__(self, lazily):
        super().__init__(gym.make("InvertedPendulum-v5"))
        self.nominal = None if lazily else self.unwrapped.model.body_mass.copy()

    def reset(self, **arguments):
        shown, masses = self.env.reset(**arguments), self.unwrapped.model.body_mass
        self.nominal = masses.copy() if self.nominal is None else self.nominal
        masses[:] = self.nominal * self.np_random.uniform(0.9, 1.1)
        return shown


def test_a_reset_that_undoes_the_scaling_of_a_model_is_refused():
    pytest.importorskip("mujoco")
    with pytest.raises(whyrl.InputError, match="reset overwrites the model's mass"):
        whyrl.load(lambda seen: [0], Randomized, env_kwargs={"lazily": False}, mass=20)
    heavy = whyrl.load(lambda seen: [0], Randomized, env_kwargs={"lazily": True}, mass=20)
    assert heavy.env_factory.first.unwrapped.model.body_mass.sum() > 17 * Randomized(False).nominal.sum()
