"""The strategy `rescue`, and the choice of the agent that a repair hands back."""

from functools import partial

import numpy as np
import pytest
import torch
from sb3_contrib import ARS, TRPO
from stable_baselines3 import A2C, DQN, PPO

import whyrl
from kinds import KINDS
from marks import slow
from roads import Dice, Road, Steered, driver, linear_driver
from test_repair import returns, shorten
from toys import Doors, Masked, Spaces, first_door
from whyrl._core.failure import Condition, FailureRule
from whyrl._core.records import Episode
from whyrl._core.retrain.evaluation import Judged, best_acceptable
from whyrl._core.retrain.evolution import InputEvolution
from whyrl._core.retrain.harvest import Situations, harvest
from whyrl._core.retrain.imitation import Imitation
from whyrl._core.retrain.rescues import Demonstration, RescueFinder
from whyrl._core.retrain.rescuing import Rescuing
from whyrl._core.retrain.restart_env import TrainingPhase
from whyrl._core.retrain.tuning import TunedPolicy
from whyrl._core.rollout.manager import running

CRASHES = FailureRule((Condition("terminated"),))


def train(manager, fine_tuner, periods, steps):
    for period in range(periods):
        progress = (period / periods, (period + 1) / periods)
        with manager.budget.steps(steps):
            fine_tuner.learn(TrainingPhase(str(period), [], 0, False, progress, [], np.zeros(0)))


def failure_rate(manager, agent, episodes):
    played = manager.with_agent(agent).play(range(episodes), "test")
    return np.mean([CRASHES.failed(episode) for episode in played])


def test_a_rescue_is_the_right_action_at_the_step_that_matters():
    rule = FailureRule((Condition("below", 0.5),))
    with running(whyrl.load(first_door, Doors), 0) as manager:
        played = harvest(manager, range(12), rule, "test")
        shown = RescueFinder(rule).find(manager, played.failures, "test")
    assert 0 < len(played.failures) < 12
    seen = Situations.joined([own.situations for own in shown]).observations
    actions = np.concatenate([own.actions for own in shown])
    assert set(actions) == {1} and set(seen[:, 1]) == {0, 1}
    assert len(played.failures) <= (seen[:, 1] == 1).sum() <= 2 * len(played.failures)


def test_luck_is_seldom_taken_for_a_rescue():
    with running(whyrl.load(driver, Dice), 0) as manager:
        failures = harvest(manager, range(120), CRASHES, "test").failures
        shown = RescueFinder(CRASHES).find(manager, failures, "test")
    assert len(failures) > 20 and len(shown) <= 0.2 * len(failures)


@pytest.mark.parametrize("kind", [slow(kind) if kind in ("ppo cnn", "tqc", "td3", "qrdqn") else kind for kind in KINDS])
def test_each_kind_moves_towards_the_action_of_a_rescue(kind, monkeypatch):
    monkeypatch.setattr("whyrl._core.retrain.imitation._UPDATES", 10)
    monkeypatch.setattr("whyrl._core.retrain.imitation._RESCUE_WEIGHT", 100)
    algorithm, policy, *both_spaces = KINDS[kind]
    make = partial(Masked if kind == "maskable" else Spaces, *both_spaces)
    task = whyrl.load(algorithm(f"{policy}Policy", make(), seed=0, device="cpu"), make, max_steps=10)
    probe = task.world.start.probes[0]
    situations = Situations(probe.observations, task.agent.blank_memory(10), probe.legal)
    keys = np.arange(10, dtype=np.uint64)
    own = task.agent.act(*situations, keys)[0].reshape(10, -1)
    wanted = task.actions.random(keys, probe.legal)
    imitation = Imitation(task.agent, task.actions)

    def read():
        """The actions by the outputs that are trained, and their distance from the wanted ones."""
        outputs = imitation._outputs(situations).detach()
        if task.actions.continuous:
            actions = outputs.numpy().clip(task.actions.low, task.actions.high)
            return actions, np.square(actions - wanted).sum()
        chosen = torch.as_tensor(wanted).long().reshape(10, -1, 1)
        return outputs.argmax(dim=2).numpy(), -outputs.log_softmax(dim=2).gather(2, chosen).sum()

    actions, before = read()
    np.testing.assert_allclose(actions, own, atol=1e-5)
    imitation.add_anchors(situations)
    imitation.add_rescues([Demonstration(situations, wanted)])
    imitation.fit(np.random.default_rng(0))
    assert read()[1] < before


def test_rare_failures_are_mended_by_imitation_and_the_rest_stays():
    class Ledge(Doors):
        """The second door is the right one in one episode of 80."""

        def reset(self, **options):
            start = super().reset(**options)
            self.door = int(self.np_random.random() < 1 / 80)
            return start

    model = PPO("MlpPolicy", Ledge(), policy_kwargs={"net_arch": [32]}, seed=0)
    with torch.no_grad():
        model.policy.action_net.bias[0] = 0.5
    task = whyrl.load(model, Ledge)
    with running(task, 0) as manager:
        rule = FailureRule((Condition("below", 0.5),))
        rescuing = Rescuing(manager, TunedPolicy(manager, task.agent, 3000), rule)
        before = manager.budget.spent
        train(manager, rescuing, 2, 3000)
        assert manager.budget.spent - before <= 6000 and rescuing._imitation
    seen = np.array([[0, 0], [0.5, -1], [0.5, 1], [5 / 6, 0]], np.float32)
    assert model.predict(seen, deterministic=True)[0].tolist() == [0, 0, 0, 0]
    assert rescuing.agent.policy.predict(seen, deterministic=True)[0].tolist() == [0, 0, 1, 0]


def test_a_biased_input_is_mended_by_evolution():
    task = whyrl.load(linear_driver(0.2), Road)
    with running(task, 0) as manager:
        rescuing = Rescuing(manager, TunedPolicy(manager, task.agent, 1000), CRASHES)
        train(manager, rescuing, 8, 1200)
        # Each of eight forks lies in the bias with probability 0.1.
        assert failure_rate(manager, task.agent, 200) == pytest.approx(1 - 0.9**8, abs=0.1)
        assert rescuing._evolution and failure_rate(manager, rescuing.agent, 200) < 0.15


def test_a_generation_of_unexpectedly_long_episodes_is_not_lost():
    task = whyrl.load("cartpole", max_steps=50)
    rule = FailureRule((Condition("truncated"),))
    with running(task, 0) as manager:
        rescuing = Rescuing(manager, TunedPolicy(manager, task.agent, 1000), rule)
        rescuing._evolution = InputEvolution(manager, rescuing.agent, rule, harvest(manager, range(8), rule, "test"))
        rescuing._evolution._length = 20
        before = manager.budget.spent
        with manager.budget.steps(1000):
            rescuing.learn(TrainingPhase("test", [], 0, False, (0, 0.25), [], np.zeros(0)))
        assert rescuing._played > 10 and 1000 < manager.budget.spent - before <= 4000


@pytest.mark.parametrize(("bias", "algorithm"), [(0.2, DQN), (9, PPO)], ids=["off-policy", "ignores its inputs"])
def test_an_agent_that_evolution_does_not_suit_is_fine_tuned(bias, algorithm):
    task = whyrl.load(linear_driver(bias, algorithm), Road)
    with running(task, 0) as manager:
        rescuing = Rescuing(manager, tuner := TunedPolicy(manager, task.agent, 400), CRASHES)
        train(manager, rescuing, 2, 400)
    assert tuner.model.num_timesteps > 200 and not (rescuing._evolution or rescuing._imitation)


@pytest.mark.parametrize("algorithm", [PPO, partial(ARS, zero_policy=False)])
def test_a_change_of_the_inputs_goes_into_the_weights_exactly(algorithm):
    task = whyrl.load(algorithm("MlpPolicy" if algorithm is PPO else "LinearPolicy", Steered(), seed=0), Steered)
    with running(task, 0) as manager:
        evolution = InputEvolution(manager, task.agent, CRASHES, harvest(manager, range(8), CRASHES, "test"))
        change = np.array([[0.5, -0.3, 0.2], [0.4, 0.1, -0.6]])
        [before] = manager.play([3], "test")
        [tried] = evolution._play([3], change[None], "test")
        evolution._absorb(change)
        [after] = manager.play([3], "test")
    np.testing.assert_allclose(after.actions, tried.actions, atol=1e-6)
    assert not np.allclose(after.actions[0], before.actions[0], atol=1e-4)


@pytest.mark.parametrize("algorithm", [A2C, slow(TRPO), ARS])
def test_ppo_trains_an_agent_that_its_own_class_loads(algorithm, tmp_path, monkeypatch):
    shorten(monkeypatch)
    monkeypatch.setattr("whyrl._core.workflows.repair.CONTROLS", ())
    model = algorithm("MlpPolicy", Doors(), policy_kwargs={"net_arch": [16]}, seed=0)
    with torch.no_grad():
        for weights in model.policy.parameters():
            weights.normal_(std=0.3, generator=torch.Generator().manual_seed(0)).mul_(weights.shape[0] > 2)
    result = whyrl.repair(whyrl.load(model, Doors), strategy="plain", episodes=20, budget=9000, out=tmp_path)
    assert result.before.mean < 0.8 and result.after.mean == 1
    signs = np.array([[0.5, -1], [0.5, 1]], np.float32)
    assert algorithm.load(tmp_path / "model.zip").predict(signs, deterministic=True)[0].tolist() == [0, 1]


def test_rescue_is_the_default_and_a_better_control_is_handed_back(tmp_path, monkeypatch):
    shorten(monkeypatch)
    monkeypatch.setattr("whyrl._core.workflows.repair.CONTROLS", ("plain",))
    monkeypatch.setattr(Rescuing, "learn", lambda *_: None)
    model = PPO("MlpPolicy", Doors(), policy_kwargs={"net_arch": [16]}, seed=0)
    with torch.no_grad():
        model.policy.action_net.bias[0] = 0.2
    result = whyrl.repair(whyrl.load(model, Doors), episodes=20, budget=14_000, out=tmp_path)
    assert (result.settings.strategy, result.accepted, result.handed_back) == ("rescue", True, "plain")
    assert result.candidate == result.before and result.after == result.controls["plain"] and result.after.mean == 1
    assert result.failure_change.mean == -result.before.failure_rate.mean
    assert "the control with plain fine-tuning did best" in result.findings[0]
    assert returns(whyrl.load(tmp_path, Doors), 20) == [1] * 20


def agent_with(score, failures):
    """100 episodes with this mean return, the first of which fail."""
    scores = score + np.random.default_rng(int(10 * score) + 50).normal(size=100) * 3
    scores += score - scores.mean()
    episodes = [Episode(seed, own, 1, False, *[np.zeros(1)] * 3, None) for seed, own in enumerate(scores)]
    return Judged(episodes, scores, [seed < failures for seed in range(100)])


@pytest.mark.parametrize(
    ("strategy", "control", "best"),
    [
        ((0.2, 29), (0.3, 28), None),
        ((0.1, 5), (0, 30), "strategy"),  # Fewer failures are enough,
        ((-3, 5), (0, 30), None),  # unless they cost return.
        ((0, 30), (3, 30), "control"),
        ((3, 10), (3.2, 10), "control"),
        ((3, 10), (3.2, 12), "strategy"),
        ((3, 10), (6, 12), "control"),
        ((3, 10), (6, 28), "strategy"),
        ((3, 28), (2.9, 10), "control"),
    ],
)
def test_which_agent_is_handed_back(strategy, control, best):
    arms = {"strategy": agent_with(*strategy), "control": agent_with(*control)}
    assert best_acceptable(agent_with(0, 30), arms) == best
