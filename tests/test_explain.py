"""`explain` and `branch` against exact answers."""

import json

import gymnasium as gym
import numpy as np
import pytest
import torch
from scipy.stats import spearmanr

import toys
import whyrl
from marks import slow
from whyrl._core.judge.verdict import Contest, judge
from whyrl._core.rollout.manager import check_thoroughly


@pytest.fixture(scope="module")
def lake_task(small_lake):
    return whyrl.load(small_lake.act, "FrozenLake-v1")


@pytest.mark.thorough
def test_branch_finds_the_exact_effects_of_a_table(small_lake, lake_task):
    explainer = whyrl.fit(lake_task, budget=2_000_000)
    states = np.flatnonzero(small_lake.effects() > 0)
    assert explainer.span == 1
    assert spearmanr(explainer.importance(states), small_lake.effects()[states]).statistic > 0.9
    np.testing.assert_allclose(explainer.importance(states), small_lake.effects()[states], atol=0.04)


@pytest.mark.thorough
def test_intervals_cover_the_exact_effects(small_lake, lake_task):
    explainer, covered = whyrl.fit(lake_task, budget=200_000, span=1), []
    for seed in range(0, 120, 20):
        result = whyrl.explain(lake_task, explainer, episodes=10, seed=seed, budget=500_000)
        assert result.verdict.gain > 0
        covered += [
            moment.low <= small_lake.effects(step=moment.step)[episode.observations[moment.step]] <= moment.high
            for episode in result.episodes
            for moment in episode.moments
        ]
    assert 0.9 <= np.mean(covered) < 1


def test_a_mistake_has_a_negative_effect():
    result = whyrl.explain(whyrl.load(toys.always_zero, toys.Gate), episodes=3, span=1, budget=60_000)
    [mistake] = [moment for moment in result.episodes[0].moments if moment.kind == "harmful"]
    assert mistake.step == 7
    assert mistake.low < -(0.99**12) / 2 < mistake.high
    assert result.verdict.status == "better"
    assert "clearest mistake is at step 7" in repr(result)


def test_mirrored_actions_measure_a_linear_effect_exactly():
    class Paid(toys.Gate):
        """Step t pays t times the action, whose random mean is 1."""

        action_space = gym.spaces.Box(0, 2, (1,))

        def step(self, action):
            observation, _, *rest = super().step(0)
            return observation, (self.clock - 1) * float(action[0]), *rest

    steady = torch.nn.Linear(1, 1)  # Unlike a function, a network is known to use no chance.
    steady.load_state_dict({"weight": torch.zeros(1, 1), "bias": torch.tensor([1.5])})
    result = whyrl.explain(whyrl.load(steady, Paid), episodes=1, span=1, budget=30_000)
    np.testing.assert_allclose(result.episodes[0].importance, 0.5 * np.arange(20), atol=1e-4)


def test_excluding_the_agents_own_action_doubles_the_gates_effect():
    task = whyrl.load(toys.always_one, toys.Gate)
    top = whyrl.explain(task, episodes=1, budget=20_000, exclude_own=True, span=1).episodes[0].moments[0]
    assert (top.step, top.effect) == (7, pytest.approx(0.99**12))
    assert top.low < top.effect < top.high  # Identical samples still leave room for doubt.


def test_an_effect_beyond_the_horizon_is_not_counted_and_is_warned_about():
    result = whyrl.explain(whyrl.load(toys.always_one, toys.Gate), episodes=2, horizon=12, budget=20_000)
    assert not result.episodes[0].importance.any()
    assert result.verdict.status == "not-better"
    assert "beyond the horizon" in result.warnings[0]


@pytest.mark.thorough
def test_a_controller_that_shrugs_off_one_mistake_gets_a_longer_span():
    assert whyrl.fit(whyrl.load("cartpole"), budget=1_500_000).span > 1


@pytest.mark.thorough
def test_reported_episodes_replay_in_plain_gymnasium(pendulum_result):
    env = gym.make("Pendulum-v1")
    for seed, episode in enumerate(pendulum_result.episodes):
        np.testing.assert_array_equal(env.reset(seed=seed)[0], episode.observations[0])
        assert [env.step(action)[1] for action in episode.actions] == episode.rewards.tolist()


@pytest.mark.parametrize("method", ["branch", slow("statemask")])
@pytest.mark.thorough
def test_the_same_seed_gives_the_same_numbers(method, tmp_path):
    def sloppy(observation):
        return int(np.random.random() < 0.9)

    documents = []
    for i, seed in enumerate((1, 1, 2)):
        whyrl.explain(whyrl.load(sloppy, toys.NoisyGate), method, seeds=[5, 9], seed=seed, budget=3000).save(
            tmp_path / str(i)
        )
        documents.append(json.loads((tmp_path / str(i) / "result.json").read_text())["episodes"])
    assert documents[0] == documents[1] != documents[2]
    assert [episode["actions"] for episode in documents[0]] == [episode["actions"] for episode in documents[2]]


@pytest.mark.parametrize("method", ["branch", "statemask"])
@pytest.mark.parametrize("env", [toys.NoisyGate, toys.ForgetfulGate])
@pytest.mark.parametrize("budget", [1500, slow(9000)])
def test_every_step_is_counted_and_the_budget_holds(method, env, budget):
    task = whyrl.load(toys.always_one, lambda: toys.Counting(env()))
    check_thoroughly(task, None)  # No budget covers the self-check.
    toys.Counting.steps = 0
    result = whyrl.explain(task, method, budget=budget, episodes=2)
    assert budget / 2 < toys.Counting.steps == result.steps_used <= budget


def test_fitting_never_plays_a_reported_episode():
    seeds = set()

    class Watched(toys.Gate):
        def reset(self, *, seed=None, options=None):
            seeds.add(seed)
            return super().reset(seed=seed)

    task = whyrl.load(toys.always_one, Watched)
    seeds.clear()
    for method in ("branch", "statemask"):
        whyrl.fit(task, method, budget=3000)
    assert min(seeds) >= 2**30


def test_worst_finds_the_failures_and_where_they_collapsed(lake_task):
    result = whyrl.explain(lake_task, episodes=40, worst=2, budget=400_000)
    assert (len(result.returns), [episode.return_ for episode in result.episodes]) == (40, [0, 0])
    assert [episode.seed for episode in result.episodes] == np.flatnonzero(np.array(result.returns) == 0)[:2].tolist()
    fallen = [episode for episode in result.episodes if episode.terminated]
    assert fallen
    for episode in fallen:
        collapse = episode.outlook.collapse
        assert collapse.before - collapse.after > 0.15
        assert collapse.until >= episode.length - 10
    assert "expected return collapsed" in repr(result)


def test_a_steady_cost_is_no_collapse():
    class Costly(toys.NoisyGate):
        LENGTH = 400

        def reward(self, ended):
            return self.noise() / 10 - 1

    result = whyrl.explain(whyrl.load(toys.always_one, Costly), "random", episodes=3, worst=1, span=1, budget=100_000)
    assert result.episodes[0].outlook.collapse is None


def test_a_budget_too_small_to_tell_names_one_that_would_do(lake_task):
    result = whyrl.explain(lake_task, episodes=3, budget=6000)
    verdict = result.verdict
    assert any(f"--budget {verdict.suggested_budget}, or --time " in line for line in result.findings)
    assert verdict.status == "inconclusive"
    assert verdict.suggested_budget > 6000


@pytest.mark.parametrize(("budget", "seed"), [(2000, 0), (5000, 0), (5000, 2)])
def test_a_short_run_in_which_no_rollouts_differ_rules_out_no_rare_reward(budget, seed):
    class RarePrize(toys.Gate):
        def reward(self, ended):
            return super().reward(ended) * (self.np_random.random() < 0.03)

    result = whyrl.explain(whyrl.load(toys.always_one, RarePrize), episodes=2, span=1, budget=budget, seed=seed)
    assert (result.verdict.status, result.verdict.gain) == ("inconclusive", 0)
    gate = 0.03 * 0.99**12 / 2  # Its exact effect.
    assert min(result.verdict.high, *(episode.moments[0].high for episode in result.episodes)) > gate


def test_an_inconclusive_verdict_suggests_a_run_that_is_allowed():
    result = whyrl.explain(whyrl.load("pendulum"), "random", seeds=[3, 5], span=1, budget=20_000)
    assert result.verdict.status == "inconclusive"
    assert "without --seeds" in repr(result)
    contests = [Contest(np.array([gain]), np.ones(1), np.zeros(2), np.zeros(2), 32, 1) for gain in [1.01, -1] * 450]
    assert judge(contests, 0, 1000).suggested_episodes == 1000
