import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

import whyrl
from whyrl._core.robust.disturbance import ActionCode
from whyrl._core.robust.learner import Batch, Learner
from whyrl._core.robust.tuning import SHORT
from whyrl._core.why_records import Design

CLIFFWORLD = "whyrl/CliffWorld-v1"


def learner_with_critic(weights, bias):
    """Its critic is `relu(weights · action + bias)`, and its actor plays 0."""
    design = Design(False, False, 0.25, False, False, 1, gamma=0.5, width=4, batch=2, minimax=True)
    learner = Learner(design, SHORT, 1, ActionCode(spaces.Box(-1, 1, (2,))), 1, [0])
    for network in learner.networks.values():
        network.state()["weights"].zero_()
    first, first_bias, second, _, last, _ = learner.critics.stack.tensors
    first[0, 1:, 0] = torch.tensor(weights)
    first_bias[..., 0] = bias
    second[0, 0, 0] = last[0, 0, 0] = 1
    for network in learner.networks.values():
        network.catch_up()
    return learner


def batch_of(actions):
    seen = torch.zeros(1, 2, 1)
    return Batch(seen, torch.tensor([actions]), seen + 1, seen + 0.5, seen, torch.zeros(1, 2, 2))


def test_the_target_takes_the_worst_corner():
    # The corner (−1, 1) leaves 4 − 0.25·(2 + 1) = 3.25, so the target is 1 + 0.5·3.25.
    errors = learner_with_critic([2.0, -1.0], 4.0).critic_gradients(batch_of([[0.0, 0.0], [1.0, 1.0]]), False)
    assert errors.flatten().tolist() == pytest.approx([4 - 2.625, 5 - 2.625])


def test_the_actor_leaves_a_plateau_towards_a_better_action():
    # The critic is flat below 0.25. Against its worst corner, the rival (1, 0) executes 0.5 and is worth 0.25.
    learner = learner_with_critic([1.0, 0.0], -0.25)
    learner.player_gradients(batch_of([[1.0, 0.0], [-1.0, 0.0]]), learner.actor)
    assert learner.actor.stack.tensors[-1].grad.flatten().tolist() == pytest.approx([-0.25 / 2, 0])


def test_a_stored_agents_adversary_is_the_corner_of_the_lowest_value(tmp_path):
    assert whyrl.train(CLIFFWORLD, minimax=True, steps=400, episodes=1, width=8, out=tmp_path).settings.minimax
    task = whyrl.load(tmp_path)
    model, seen = task.agent.model, whyrl.check(task, episodes=1).episodes[0].observations
    own, answer = model.act(seen), model.adversary_action(seen)

    def total(push):
        return model.values(seen, 0.9 * own + 0.1 * np.asarray(push)).sum(axis=(1, 2))

    assert (np.abs(answer) == 1).all()
    np.testing.assert_allclose(total(answer), np.min([total((x, y)) for x in (-1, 1) for y in (-1, 1)], 0), atol=1e-4)


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (CLIFFWORLD, {"algo": "ddpg"}, "has no adversary"),
        (CLIFFWORLD, {"probabilistic": True}, "does not work with probabilistic"),
        ("Ant-v5", {}, "up to 6 entries"),
    ],
)
def test_minimax_is_refused_where_it_cannot_work(env, options, message):
    if env == "Ant-v5":
        pytest.importorskip("mujoco")
    with pytest.raises(whyrl.InputError, match=message):
        whyrl.train(env, minimax=True, **options)


@pytest.mark.filterwarnings("ignore:.*out of date")
@pytest.mark.parametrize(("version", "rise"), [("v0", 0.5), ("v1", 1.5)])
def test_the_two_cliffworlds_differ_in_vertical_thrust(version, rise):
    env = gym.make(f"whyrl/CliffWorld-{version}")
    before, _ = env.reset(seed=0)
    assert (env.step(np.array([1, 0.5], np.float32))[0] - before)[:2] == pytest.approx([0.25, rise])
