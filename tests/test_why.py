import json

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3 import DQN

import parted
import small_tasks
import toys
import whyrl
from whyrl._core.contrast.estimate import estimate
from whyrl._core.contrast.reading import minimal_sets, read

ABOVE_THE_CLIFF, ABOVE_THE_GOAL = "3.5,1.2,0,0", "5.5,1.3,0,0"


@pytest.fixture(scope="module")
def cliffworld():
    return whyrl.load("cliffworld")


@pytest.fixture
def ledger():
    return whyrl.load(parted.half, parted.Prefixed)


@pytest.mark.parametrize(
    ("difference", "reasons", "costs"),
    [
        ({"a": 5, "b": 3, "c": 1, "d": -4, "e": -2, "f": -0.5}, ["a", "b"], ["d", "e"]),
        ({"a": 1, "b": 9, "c": -2, "d": -3}, ["b"], ["d"]),
        ({"a": 2, "b": 1, "c": -2}, ["a", "b"], ["c"]),
        ({"a": 2, "b": 0}, ["a"], []),
    ],
)
def test_reasons_and_costs_worked_by_hand(difference, reasons, costs):
    assert minimal_sets(difference) == (reasons, costs)


@given(st.dictionaries(st.sampled_from("abcdef"), st.integers(-9, 9), min_size=1))
def test_the_reasons_are_sufficient_and_minimal(difference):
    reading, against = read(difference, 0), -sum(min(value, 0) for value in difference.values())
    assert reading.status == ["tie", "explained", "alternative-better"][np.sign(sum(difference.values()))]
    if reading.status == "explained":
        assert sum(difference[name] for name in reading.reasons) > against
        assert sum(sorted(difference.values())[::-1][: len(reading.reasons) - 1]) <= against
        assert difference[reading.dominant] == max(difference.values())


def test_the_answer_names_reason_cost_and_timing(ledger):
    result = whyrl.why(ledger, step=1, instead_of="0", gamma=1)
    assert (result.status, result.reasons, result.costs) == ("explained", ["pay"], ["effort"])
    assert "because of pay (+1.5), giving up effort (−0.25)" in result.sentence
    assert result.arrivals["pay"] == pytest.approx([0, 0, 1.5, 0])
    assert result.arrivals["effort"] == pytest.approx([-0.25, 0, 0, 0])
    assert result.critic is result.undisturbed is result.disturbance is None


def test_a_better_or_equal_alternative_is_called_so(ledger):
    better = whyrl.why(ledger, step=4, instead_of=0)
    assert (better.status, better.reasons, better.total) == ("alternative-better", [], pytest.approx(-0.25))
    assert whyrl.why(ledger, step=1, instead_of="_").status == "tie"


def test_another_agent_can_be_the_alternative_or_lead_to_the_state(ledger):
    held = whyrl.why(ledger, step=0, instead_of="parted:idle", span=2, gamma=1)
    assert held.difference == pytest.approx({"pay": 3, "effort": -0.5})
    along = whyrl.why(ledger, step=2, along=parted.idle, instead_of=0, gamma=1)
    # The other agent had earned no pay before this step.
    assert along.futures[0].rewards == pytest.approx([-0.25, -0.25, 1.25])


def test_chaos_is_not_sold_as_a_reason():
    result = whyrl.why(whyrl.load(parted.half, parted.Chaos), step=0, instead_of=0.25)
    assert result.total == pytest.approx(np.sin(5e5) - np.sin(2.5e5))
    assert abs(result.total) > 0.5
    assert result.status == "tie"


def test_discrete_actions_under_chance_match_the_exact_values(small_lake):
    task = whyrl.load(small_lake.act, "FrozenLake-v1")
    own = small_lake.act(13)
    result = whyrl.why(task, state=13, instead_of=0, horizon=100)
    assert result.action == own
    assert result.low < small_lake.q()[13, own] - small_lake.q()[13, 0] < result.high < result.low + 0.15
    assert result.status == "explained"


def test_a_state_is_placed_only_where_that_works(ledger):
    placed = whyrl.why(ledger, state=[2, 0, 1], instead_of=0, gamma=1)
    assert placed.futures[1].rewards == pytest.approx([3, -0.25, -0.25])
    with pytest.raises(whyrl.InputError, match="continued differently"):
        whyrl.why(whyrl.load(parted.half, parted.Mirror), state=[2, 0, 1], instead_of=0)


def test_the_cliff_and_the_goal_are_the_reasons(cliffworld):
    down = whyrl.why(cliffworld, state=ABOVE_THE_CLIFF, instead_of="_,-1")
    up = whyrl.why(cliffworld, state=ABOVE_THE_GOAL, instead_of=[None, 1])
    assert (down.reasons, up.reasons) == (["cliff"], ["goal"])
    assert (down.critic_alone.dominant, up.critic_alone.dominant) == ("cliff", "goal")
    assert down.instead_of.tolist() == [down.action[0], -1]
    assert down.futures[1].terminated


def test_each_disturbance_is_the_one_that_is_played(cliffworld):
    result = whyrl.why(cliffworld, step=3, instead_of="0,0", mass=1.5)
    assert result.futures[1].actions[0] == pytest.approx(0.1 * result.disturbance)
    assert result.undisturbed.disturbance is None
    env = gym.make("whyrl/CliffWorld-v0", mass=1.5)
    [episode] = whyrl.check(whyrl.load("cliffworld", env_kwargs={"mass": 1.5}), episodes=1).episodes
    env.reset(seed=0)
    replayed = [env.step(action)[1] for action in [*episode.actions[:3], *result.futures[1].actions]]
    assert replayed[3:] == pytest.approx(result.futures[1].rewards)
    assert "only seen the nominal mass" in result.warnings[0]


def test_without_a_simulator_the_critic_answers_or_abstains(cliffworld):
    familiar = whyrl.why(cliffworld, state=ABOVE_THE_CLIFF, instead_of="_,-1", simulate=False)
    assert (familiar.reasons, familiar.difference, familiar.steps_used) == (["cliff"], None, 0)
    strange = whyrl.why(cliffworld, state="3.5,1.2,-8,8", instead_of="_,-1", simulate=False)
    assert (strange.status, strange.reasons) == ("unsupported", [])


def test_an_ensemble_that_disagrees_abstains():
    agreeing, split = np.array([[[5, 1], [4, 2]], [[0, 0], [0, 0]]]), np.array([[[5, 1], [1, 4]], [[0, 0], [0, 0]]])
    assert estimate(["a", "b"], agreeing, True)[1].dominant == "a"
    assert estimate(["a", "b"], split, True)[1].status == "unsupported"


@pytest.mark.thorough
def test_an_adversary_and_critics_are_fitted_to_a_frozen_agent(ledger):
    result = whyrl.why(ledger, step=1, instead_of=-0.5, alpha=0.2, gamma=0.9, budget=30_000)
    # Pay rises faster than effort, so the worst is −1, and the actions executed are 0.2 and −0.6.
    by_hand = {"pay": 3 * 0.8 * 0.9**2, "effort": 0.36 - 0.04}
    assert result.disturbance == pytest.approx([-1], abs=0.02)
    assert result.difference == pytest.approx(by_hand, abs=0.02)
    assert result.critic == pytest.approx(by_hand, abs=0.1)
    assert result.own_worst.difference == pytest.approx(by_hand, abs=0.02)
    assert result.undisturbed.difference == pytest.approx({"pay": 3 * 0.9**2, "effort": 0}, abs=0.02)


def test_a_discrete_agent_gets_an_adversary_that_takes_over():
    # Two steps right reach the goal, and any step down falls into a hole.
    task = whyrl.load(lambda cell: 2, "FrozenLake-v1", env_kwargs={"is_slippery": False, "desc": ["SFG", "HHH"]})
    result = whyrl.why(task, step=0, instead_of=1, alpha=0.25, budget=15_000)
    assert result.disturbance == 1
    three_standard_errors = 0.75 * (result.high - result.low)
    assert abs(result.total - 0.75**2 * 0.99) < three_standard_errors < 0.1
    assert result.critic == pytest.approx({"reward": 0.75**2 * 0.99}, abs=0.05)
    assert abs(result.undisturbed.total - 0.75 * 0.99) < three_standard_errors


def test_a_q_network_stands_beside_the_measurement():
    model = DQN("MlpPolicy", "CartPole-v1", seed=0, buffer_size=10)
    task = whyrl.load(model)
    [episode] = whyrl.check(task, episodes=1).episodes
    values, own = model.q_net(model.policy.obs_to_tensor(episode.observations[2])[0])[0].tolist(), episode.actions[2]
    assert whyrl.why(task, step=2, instead_of=1 - own).critic == pytest.approx(
        {"reward": values[own] - values[1 - own]}
    )


@pytest.mark.slow
def test_hopper_matches_a_replay_in_plain_gymnasium(zoo):
    task = whyrl.load(zoo / "ppo/Hopper-v3_1")
    result = whyrl.why(task, step=300, instead_of="0,0,0")

    def plain(replacement):
        env, total = gym.make("Hopper-v5"), 0
        observation, _ = env.reset(seed=0)
        for step in range(400):
            action = task.agent.policy.predict(
                task.agent.inputs(observation[None], np.zeros((1, 0)))[0], deterministic=True
            )[0][0]
            observation, reward, terminated, *_ = env.step(
                replacement if step == 300 and replacement is not None else action
            )
            total += 0.99 ** (step - 300) * reward * (step >= 300)
            if terminated:
                break
        return total

    assert list(result.difference) == ["forward", "ctrl", "survive"]
    assert sum(result.difference.values()) == pytest.approx(plain(None) - plain(np.zeros(3, np.float32)), abs=1e-8)


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"step": 5}, "past the end.*from 0 to 4"),
        ({"step": -1}, "step must be"),
        ({"step": None}, "Name the state"),
        ({"state": "0,0,0"}, "Name the state"),
        ({"step": None, "state": "0,0"}, "3 finite numbers"),
        ({"step": None, "state": "0,0,99"}, "outside the observation space"),
        ({"instead_of": "0,0"}, "wrong shape"),
        ({"instead_of": "1.5"}, "out of bounds"),
        ({"instead_of": "nan"}, "out of bounds"),
        ({"instead_of": "0,x"}, "not all numbers"),
        ({"instead_of": "cartpole"}, "observation spaces differ"),
        ({"alpha": 1.5}, "alpha must be"),
        ({"mass": 2}, "no mass"),
        ({"simulate": False}, "no critic"),
        ({"budget": 12}, "too small"),
    ],
)
def test_a_bad_question_is_refused(ledger, asked, message):
    with pytest.raises(whyrl.InputError, match=message):
        whyrl.why(ledger, **{"step": 1, "instead_of": 0} | asked)


def test_the_result_is_stored_whole(cliffworld, tmp_path):
    result = whyrl.why(cliffworld, step=2, instead_of="cliffworld-naive", budget=20_000)
    result.save(tmp_path)
    document, again = json.loads((tmp_path / "result.json").read_text()), whyrl.read(tmp_path)
    assert document.keys() >= {"action", "instead_of", "status", "reasons", "difference", "critic", "steps_used"}
    assert document["settings"]["gamma"] == 0.97
    assert result.steps_used <= 20_000
    assert again._page() == result._page()


def test_a_map_over_a_grid_matches_the_values_worked_by_hand(ledger, tmp_path):
    result = whyrl.why_map(ledger, instead_of=0, grid={0: range(5)}, gamma=1)
    assert [state.total for state in result.states] == pytest.approx([1.25] * 3 + [-0.25] * 2)
    assert result.shares == {"explained": 0.6, "tie": 0, "alternative-better": 0.4, "unsupported": 0}
    assert result.dominant_shares == {"pay": 1}
    result.save(tmp_path)
    assert whyrl.read(tmp_path)._page() == result._page()


def test_a_map_along_episodes_agrees_with_single_questions(cliffworld):
    result = whyrl.why_map(cliffworld, instead_of="_,-1", episodes=2, along="cliffworld-naive")
    state = result.states[6]
    single = whyrl.why(cliffworld, step=state.step, seed=state.seed, along="cliffworld-naive", instead_of="_,-1")
    assert state.difference == pytest.approx(single.difference, abs=1e-3)
    assert state.critic == pytest.approx(single.critic, abs=1e-3)
    assert result.axes == ["x", "y"]
    assert result.critic_check.clear == sum(state.status == "explained" for state in result.states)


def test_an_agent_that_samples_is_held_to_the_action_that_it_took():
    task = whyrl.load(lambda observation: int(np.random.random() < 0.5), toys.Gate)
    for seed, episode in enumerate(whyrl.check(task, episodes=3).episodes):
        result = whyrl.why(task, step=7, instead_of=0, seed=seed, gamma=1, budget=3000)
        assert result.total == result.action == episode.actions[7]


def test_a_reward_beyond_the_horizon_is_flagged():
    result = whyrl.why(whyrl.load(toys.always_one, toys.Gate), step=7, instead_of=0, horizon=5)
    assert result.status == "tie"
    assert "beyond the horizon" in result.warnings[0]


def test_an_environment_that_cannot_be_restored_leaves_only_a_critic():
    with pytest.raises(whyrl.InputError, match=r"cannot be restored exactly.*no critic"):
        whyrl.why(whyrl.load(parted.half, parted.Unrepeatable), step=1, instead_of=0)


def test_the_best_of_many_combinations_includes_those_one_entry_away_and_says_that_it_is_not_all():
    task = whyrl.load(lambda _: np.array([2, 2, 1]), small_tasks.Dials)
    result = whyrl.why(task, step=0, instead_of="best", budget=5000)
    assert (result.instead_of.tolist(), result.total) == ([2, 2, 2], -3)
    assert any("actions tried, so a better one may exist" in warning for warning in result.warnings)


def test_the_best_alternative_is_found_among_few_legal_combinations():
    task = whyrl.load(lambda _: np.zeros(3, int), small_tasks.MaskedDials)
    assert whyrl.why(task, step=0, instead_of="best", budget=5000).instead_of.tolist() == [0, 0, 4]


def test_a_map_on_a_small_budget_takes_fewer_states_from_all_along_the_episodes():
    result = whyrl.why_map(whyrl.load(lambda _: 0, small_tasks.Toll), instead_of=1, episodes=25, budget=6000)
    assert result.shares["explained"] == 1
    assert len({state.step for state in result.states}) > 1


def test_a_map_with_too_few_rollouts_to_show_anything_is_refused():
    task = whyrl.load(lambda _: 2, "FrozenLake-v1", max_steps=1)
    with pytest.raises(whyrl.InputError, match="too small to tell the two actions apart"):
        whyrl.why_map(task, instead_of=1, episodes=1, budget=11)


def test_a_grid_of_fractions_is_refused_where_states_are_whole_numbers():
    with pytest.raises(whyrl.InputError, match="holds whole numbers"):
        whyrl.why_map(whyrl.load(lambda seen: 1, "FrozenLake-v1"), instead_of=2, grid={0: [0, 0.5, 1]})
