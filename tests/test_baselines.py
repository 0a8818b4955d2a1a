"""The explainers beside `branch` and `statemask`, each against a known answer."""

import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import A2C, DQN, SAC

import small_tasks
import toys
import whyrl
from marks import slow
from whyrl._core.importance import controls
from whyrl._core.importance.methods import METHODS
from whyrl._core.seeds import private_episode_seeds


def seen_in(task, episodes=1):
    return np.concatenate([episode.observations for episode in whyrl.check(task, episodes=episodes).episodes])


@pytest.fixture(scope="module")
def lake_task(small_lake):
    return whyrl.load(small_lake.act, "FrozenLake-v1")


def test_value_is_the_agents_own_critic_and_survives_saving(tmp_path):
    model = A2C("MlpPolicy", "CartPole-v1", seed=0)
    model.policy.value_net.bias.data += 50
    task = whyrl.load(model)
    whyrl.fit(task, "value", span=1, budget=2000).save(tmp_path)
    seen = seen_in(task)
    expected = model.policy.predict_values(torch.from_numpy(seen)).detach().numpy().ravel()
    np.testing.assert_allclose(whyrl.load_explainer(tmp_path, task).importance(seen), expected, rtol=1e-6)
    with pytest.raises(whyrl.InputError, match=r"load_explainer\(folder, task\)"):
        whyrl.load_explainer(tmp_path).importance(seen)


@pytest.mark.slow
def test_value_is_fitted_where_the_agent_has_no_critic(small_lake, lake_task):
    states = np.flatnonzero(small_lake.effects() > 0)
    exact = small_lake.unlimited_q.max(axis=1)[states]
    np.testing.assert_allclose(
        whyrl.fit(lake_task, "value", span=1, budget=900_000).importance(states), exact, atol=0.05
    )


@pytest.mark.parametrize(("gate", "absolute"), [(0, True), (19, False)])
@pytest.mark.thorough
def test_value_keeps_whichever_of_its_two_forms_does_better(gate, absolute):
    class Costly(toys.Gate):
        """V rises from −20 to 0, so |V| points at the first step and V at the last."""

        def reward(self, ended):
            return super().reward(ended) / 2 - 1

    explainer = whyrl.fit(whyrl.load(toys.always_one, lambda: Costly(gate)), "value", span=1, budget=8000)
    assert explainer.training.figures["absolute"] == absolute
    assert explainer.importance(np.arange(20)[:, None] / 20).argmax() == gate


@pytest.mark.slow
def test_lazy_matches_the_exact_gap_of_a_table(small_lake, lake_task):
    q, states = small_lake.unlimited_q, np.flatnonzero(small_lake.effects() > 0)
    found = whyrl.fit(lake_task, "lazy", span=1, budget=2_500_000).importance(states)
    np.testing.assert_allclose(found, (q.max(axis=1) - q.mean(axis=1))[states], atol=0.025)


def test_lazy_reads_a_q_network_exactly(small_lake):
    model, q = DQN("MlpPolicy", "FrozenLake-v1", buffer_size=10, policy_kwargs={"net_arch": []}), small_lake.unlimited_q
    model.q_net.q_net[0].load_state_dict({"weight": torch.tensor(q.T), "bias": torch.zeros(4)})
    explainer = whyrl.fit(whyrl.load(model), "lazy", span=1)
    np.testing.assert_allclose(explainer.importance(range(16)), q.max(axis=1) - q.mean(axis=1), atol=1e-6)
    assert explainer.training.steps == 0


def test_lazy_samples_continuous_actions():
    model = SAC("MlpPolicy", "Pendulum-v1", buffer_size=10, seed=0, policy_kwargs={"net_arch": []})
    for critic in model.critic.q_networks:  # Q = 3·(the action, scaled to [-1, 1]), so the gap is 3.
        critic[0].load_state_dict({"weight": torch.tensor([[0.0, 0, 0, 3]]), "bias": torch.zeros(1)})
    task = whyrl.load(model)
    np.testing.assert_allclose(whyrl.fit(task, "lazy", span=1).importance(seen_in(task)), 3, atol=0.1)


@pytest.mark.thorough
def test_lazy_branches_continuous_actions_without_a_q_network():
    class Paid(toys.Gate):
        action_space = spaces.Box(-1, 1, (1,))

        def step(self, action):
            paid = float(action[0]) * (self.clock >= 10)
            observation, _, *rest = super().step(0)
            return observation, paid, *rest

    explainer = whyrl.fit(whyrl.load(lambda observation: [1.0], Paid), "lazy", span=1, budget=12_000)
    np.testing.assert_allclose(explainer.importance([[0.2], [0.8]]), [0, 1], atol=0.2)


def test_entropy_worked_by_hand():
    model = A2C("MlpPolicy", "CartPole-v1")
    model.policy.action_net.load_state_dict({"weight": torch.zeros(2, 64), "bias": torch.tensor([0.2, 0.8]).log()})
    score = whyrl.fit(whyrl.load(model), "entropy", span=1).importance([[0, 0, 0, 0]])
    assert score == pytest.approx(0.2 * np.log(0.2) + 0.8 * np.log(0.8))
    with pytest.raises(whyrl.InputError, match="distribution over actions"):
        whyrl.fit(whyrl.load(toys.always_one, toys.Gate), "entropy")


def test_position_is_the_mean_effect_at_each_index():
    task = whyrl.load(toys.always_one, toys.Gate)
    explainer = whyrl.fit(task, "position", span=1, gamma=1, budget=80_000)
    np.testing.assert_allclose(explainer.score(whyrl.check(task).episodes[0]), 0.5 * (np.arange(20) == 7), atol=0.15)
    with pytest.raises(whyrl.InputError, match=r"score\(episode\) or stream"):
        explainer.importance([[0.0]])


class Cue(toys.Gate):
    """Every step shows a random number, and the agent's answer to the one at the gate sets the outcome."""

    observation_space = spaces.Box(-1, 1, (1,))

    def observe(self):
        return self.np_random.uniform(-1, 1, 1).astype(np.float32)


class PaidCue(Cue):
    def reward(self, ended):
        return super().reward(ended) + self.np_random.normal(0, 0.02)


@pytest.mark.parametrize(("env", "gate"), [(Cue, 4), slow(Cue, 15), slow(PaidCue, 9)])
@pytest.mark.thorough
def test_edge_recovers_the_deciding_step(env, gate):
    task = whyrl.load(lambda observation: int(observation[0] > 0), lambda: env(gate))
    explainer = whyrl.fit(task, "edge", span=1, budget=25_000)
    assert {int(explainer.score(episode).argmax()) for episode in whyrl.check(task, episodes=8).episodes} == {gate}


def test_edge_without_its_extra_gives_the_install_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "gpytorch", None)
    with pytest.raises(whyrl.InputError, match=r"pip install .*\[edge\]"):
        whyrl.fit(whyrl.load("cartpole"), "edge")


@pytest.mark.slow
def test_ppomask_improves_the_poor_agent_whose_return_statemask_keeps():
    task = whyrl.load(toys.always_zero, toys.Gate)
    ppomask, statemask = (whyrl.fit(task, name, span=1, w=0.01, budget=30_000) for name in ("ppomask", "statemask"))
    assert set(ppomask.training.curves["lambda"]) == {0}
    assert np.mean(ppomask.training.curves["gap"][-10:]) > 3 * abs(np.mean(statemask.training.curves["gap"][-10:]))


@pytest.mark.thorough
def test_rice_blinds_wherever_its_bonus_is_worth_more_than_the_step():
    scores = whyrl.fit(whyrl.load(toys.always_one, toys.Gate), "rice", span=1, budget=40_000).importance(
        np.arange(20)[:, None] / 20
    )
    assert scores[7] > 0 > scores[-1]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.thorough
def test_every_method_explains_streams_and_is_saved(method, tmp_path):
    task = whyrl.load("cartpole", max_steps=12)
    whyrl.explain(task, method, episodes=2, span=2, budget=5000).save(tmp_path)
    [episode, _], explainer = whyrl.read(tmp_path).episodes, whyrl.load_explainer(tmp_path, task)
    stream = explainer.stream()
    streamed = [stream.step(observation) for observation in episode.observations]
    if method == "random":
        assert len(set(streamed)) == 12
    else:
        np.testing.assert_allclose(streamed, explainer.score(episode), atol=1e-4)
    if method != "branch":
        np.testing.assert_array_equal(explainer.score(episode), episode.importance)


@pytest.mark.thorough
def test_random_is_rarely_judged_better():
    env = gym.make("Pendulum-v1", max_episode_steps=40)
    env.unwrapped.metadata = {}  # Frames would take most of the time.
    task = whyrl.load("pendulum", env)
    verdicts = [
        whyrl.explain(task, "random", seed=5 * i, span=3, horizon=20, budget=20_000).verdict.status for i in range(20)
    ]
    assert verdicts.count("better") <= 1


def test_the_explainer_in_the_architecture_page_needs_one_line(monkeypatch, tmp_path):
    page = (Path(__file__).parents[1] / "docs/architecture.md").read_text(encoding="utf-8")
    names = vars(controls) | {"private_episode_seeds": private_episode_seeds}
    exec(page.partition("```text\n")[2].partition("```")[0], names)
    monkeypatch.setitem(METHODS, "novelty", names["Novelty"])
    whyrl.explain(whyrl.load(toys.always_one, toys.Gate), "novelty", episodes=1, budget=3000).save(tmp_path)
    assert whyrl.read(tmp_path).explainer.importance([[0.475], [0.975]]) == pytest.approx([0, 0.5], abs=1e-6)


@pytest.mark.parametrize("mask", [None, np.isin(np.arange(15), [0, 1, 7, 13])])
def test_lazy_counts_the_agents_own_action_among_many_combinations(mask):
    def pay(step, action):
        return 10 * (step == 3 and action.tolist() == [1, 2, 3])

    task = whyrl.load(lambda _: np.array([1, 2, 3]), small_tasks.timetable(6, pay, spaces.MultiDiscrete([5] * 3), mask))
    importance = whyrl.fit(task, "lazy", span=1, budget=5000).importance(np.float32([[t, 0] for t in range(6)]))
    assert importance[3] > 2 > np.delete(importance, 3).max()


def test_value_does_not_take_the_form_whose_window_only_helps_the_agent():
    # V is −9 up to step 0, where a random action saves 10, and 1 after it, where one loses that 1.
    def pay(step, action):
        return (-10, 1)[step] * (not action)

    explainer = whyrl.fit(whyrl.load(lambda _: 0, small_tasks.timetable(2, pay)), "value", span=1, budget=5000)
    assert explainer.training.figures["absolute"] == 0
