"""Each kind of confident wrong answer, against an exact value."""

import itertools
import random
import re
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import small_tasks
import whyrl
from traps import CARD, COINS, HOMES, Trap, claims_where_nothing_matters
from whyrl._core.records import EffectSettings
from whyrl._core.rollout.effects import Effects
from whyrl._core.rollout.manager import running
from whyrl._core.rollout.span import SpanSearch
from whyrl._core.stats import benjamini_hochberg, holm, mean_interval, p_value


def scripted(length, reward, actions=2, truncates=False):
    """`reward(env, action)` may read `env.clock` and `env.played`."""

    class Scripted(gym.Env):
        observation_space = Box(0, 1, (1,))
        action_space = Discrete(actions)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.clock = 0
            self.played = ()
            return np.zeros(1, np.float32), {}

        def step(self, action):
            self.played += (int(action),)
            paid = reward(self, action)
            self.clock += 1
            ends = self.clock == length
            return np.float32([self.clock / length]), paid, ends and not truncates, ends and truncates, {}

    return Scripted


def ask(agent, env, **options):
    return whyrl.why(whyrl.load(agent, env), **{"gamma": 1, "budget": 8000, "workers": 1} | options)


@pytest.mark.parametrize("seed", range(2000, 2016))
@pytest.mark.thorough
def test_a_sample_of_the_grammar_is_right_or_flagged(seed):
    trap = Trap.drawn(seed)
    trap = replace(trap, timing="rare branch") if trap.timing == "beyond the horizon" else trap  # Those are slow.
    outcomes = (trap.outcome(own) for own in (seed, seed + 1))  # One interval in 20 may miss.
    expected = {"refused"} if trap.coin == "system entropy" else {"exact", "covered", "hindsight"}
    assert next(outcome for outcome in outcomes if outcome != "missed") in expected


@pytest.mark.parametrize("home", HOMES)
def test_state_is_restored_wherever_it_lives(home):
    result = Trap(home=home, timing="rare branch").ask()
    assert (result.low, result.high, result.subject.hindsight) == (-5, -5, None)


@pytest.mark.parametrize("coin", [name for name in COINS if name not in ("none", "system entropy")])
@pytest.mark.thorough
def test_a_generator_that_only_a_rare_branch_draws_is_redrawn(coin):
    result = Trap(coin=coin, timing="rare branch").ask()
    assert result.total == pytest.approx(-5, abs=1.2)
    assert 0.3 < result.high - result.low < 3
    assert result.subject.restore.chance == "redrawn"


def test_randomness_that_no_seed_reaches_is_refused():
    assert Trap(coin="system entropy", timing="rare branch").outcome() == "refused"


def test_a_card_is_redrawn_where_the_environment_offers_it():
    result = Trap(hidden="redrawable card").ask()
    assert result.total == pytest.approx(-5, abs=CARD / 3)
    assert "hindsight" not in str(result)


@pytest.mark.parametrize(("hidden", "coin"), list(itertools.product(["card", "series"], ["none", "np_random"])))
def test_hindsight_is_named_in_the_sentence_whatever_else_is_drawn(hidden, coin):
    assert "with hindsight" in Trap(hidden=hidden, coin=coin).ask().sentence


@pytest.mark.thorough
def test_every_command_names_hindsight():
    task = whyrl.load(lambda observation: 0, Trap(hidden="card").env_maker())
    options = {"budget": 40_000, "workers": 1}
    explained = whyrl.explain(task, span=1, **options)
    assert "clearest mistake, with hindsight," in str(explained)
    assert "with hindsight" in whyrl.why_map(task, instead_of=1, episodes=2, **options).findings[0]
    assert "with hindsight" in whyrl.diagnose(task, fail_when="return<1", episodes=10, **options).findings[0]


def test_the_hole_card_of_blackjack_is_redrawn():
    """Sticking on 20 against a 6 is worth 0.704 with an infinite deck, and hitting −0.853."""
    env = gym.make("Blackjack-v1")
    seed = next(seed for seed in itertools.count() if env.reset(seed=seed)[0] == (20, 6, 0))
    result = ask(lambda seen: int(seen[0] < 17), "Blackjack-v1", step=0, instead_of=1, seed=seed)
    assert result.total == pytest.approx(0.704 + 0.853, abs=0.1)


@pytest.mark.parametrize("agent", ["object", "closure"])
@pytest.mark.parametrize("timing", ["every step", "rare branch"])
def test_an_agents_memory_is_restored(agent, timing):
    result = Trap(agent=agent, timing=timing).ask()
    assert (result.low, result.high) == (-4.5, -4.5)
    assert "memory is restored" in str(result)


def test_a_modules_memory_is_restored():
    class EveryThird(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("calls", torch.zeros(1))

        def forward(self, observations):
            self.calls += 1
            return (self.calls % 3 == 0).long().expand(len(observations))

    env = scripted(12, lambda env, action: float(action * env.clock * env.played[min(3, env.clock)]))
    # With 1 at step 3, it collects 3 there, and then 5, 8 and 11.
    assert ask(EveryThird(), env, step=3, instead_of=1).total == -27


def test_a_log_of_calls_is_no_memory_and_is_left_alone():
    log = []
    result = ask(lambda seen: log.append(1) or 0, scripted(9, lambda env, action: -action), step=3, instead_of=1)
    assert (result.total, result.subject.restored_variables) == (1, [])
    assert len(log) > 100


def test_a_memory_out_of_reach_gets_no_verdict():
    ticks = itertools.count()
    task = whyrl.load(lambda seen: int(next(ticks) % 7 < 3), scripted(10, lambda env, action: -action))
    options = {"budget": 5000, "workers": 1}
    explained = whyrl.explain(task, **options)
    assert {moment.kind for episode in explained.episodes for moment in episode.moments} == {"unchecked"}
    assert explained.verdict.status == "unchecked"
    assert any("memory" in warning for warning in explained.warnings)
    assert whyrl.why(task, step=3, instead_of=1, **options).status == "unsupported"
    diagnosed = whyrl.diagnose(task, fail_when="return<0", episodes=3, **options)
    assert {failure.cause for failure in diagnosed.failures} == {"unresolved"}


def test_an_agents_own_generator_is_shared_by_both_arms():
    own = random.Random()
    env = scripted(10, lambda env, action: float(action))
    result = ask(lambda seen: own.randrange(2) if seen[0] else 1, env, step=0, instead_of=0)
    assert result.total == 1


def test_corrections_for_many_tests():
    doubts = np.array([0.04, 0.012, 0.5, 0.016, 0.001])
    assert holm(doubts, 0.05).tolist() == [False, True, False, True, True]
    assert benjamini_hochberg(doubts, 0.05).tolist() == [True, True, False, True, True]
    assert p_value(mean_interval(np.array([1.0, 2, 3])), 3) == pytest.approx(0.0742, abs=1e-4)


@pytest.mark.thorough
def test_where_nothing_matters_little_is_claimed():
    assert sum(bool(claims_where_nothing_matters(seed, 15_000)) for seed in range(1000, 1012)) <= 2


@pytest.mark.thorough
def test_a_map_of_noise_is_all_ties_and_leaves_out_the_agents_own_action():
    env = scripted(20, lambda env, action: float(env.np_random.normal(size=2)[action]))
    task = whyrl.load(lambda seen: int(seen[0] > 0.72), env)
    result = whyrl.why_map(task, instead_of=1, episodes=8, budget=200_000, workers=1)
    assert result.shares["tie"] == 1
    assert sum(state.same_action for state in result.states) == 8 * 5
    task = whyrl.load(lambda seen: int(seen[0] > 0.72), scripted(20, lambda env, action: -1.0 * action))
    assert whyrl.why_map(task, instead_of=1, episodes=1, workers=1).shares["explained"] == 1


def test_absence_says_what_could_have_been_missed():
    task = whyrl.load(lambda seen: 0, scripted(10, lambda env, action: 1.0))
    result = whyrl.explain(task, budget=20_000, workers=1)
    moments = [moment for episode in result.episodes for moment in episode.moments]
    rarity = min(moment.rollouts for moment in moments) // 3
    assert f"of the {len(moments)} moments measured" in result.findings[1]
    assert f"rarer than 1 in {rarity}" in result.findings[1]
    assert f"an effect of up to {max(max(moment.high, -moment.low) for moment in moments):.3g}" in result.findings[1]


def test_an_unseen_disaster_is_allowed_for():
    env = scripted(5, lambda env, action: -1.0 if action else -1e9 * (env.np_random.random() < 1e-8))
    result = ask(lambda seen: 1, env, step=2, instead_of=0, budget=30_000)
    assert result.rollouts == 2048
    assert "rarer than 1 in 682" in result.findings[1]


@pytest.mark.parametrize("truncates", [False, True])
def test_bars_and_moments_stay_within_the_episode(truncates):
    env = scripted(30, lambda env, action: float(action and env.np_random.random() < 0.7), truncates=truncates)
    result = whyrl.explain(whyrl.load(lambda seen: 1, env), span=6, gamma=1, budget=12_000, workers=1)
    for episode in result.episodes:
        assert (np.abs(episode.importance) <= 30 - np.arange(30)).all()
        for moment in episode.moments:
            assert moment.step + moment.span <= 30
            assert moment.effect is None or moment.low <= episode.importance[moment.step] <= moment.high


def explained_with_late_costs(**limits):
    """The result, and the span, the step and the effect in its warning."""

    def reward(env, action):
        """Only a run of wrong actions costs anything soon, so a long span is chosen at first."""
        late = -10.0 * env.played[:60].count(0) if env.clock == 169 else 0.0
        return late - 0.01 * (env.played[-4:] == (0, 0, 0, 0))

    result = whyrl.explain(whyrl.load(lambda seen: 1, scripted(170, reward)), episodes=1, workers=1, **limits)
    [warning] = [warning for warning in result.warnings if "lengthened" in warning]
    span, step, worth = re.search(r"avoiding (\d+) random actions at step (\d+).* is worth ([\d.]+)", warning).groups()
    return result, int(span), int(step), float(worth)


@pytest.mark.thorough
def test_the_late_warning_names_the_span_that_it_measured():
    result, span, step, worth = explained_with_late_costs(budget=250_000)
    assert span != result.settings.span
    assert worth == pytest.approx(5 * min(span, 60 - step), rel=0.35)


@pytest.mark.thorough
def test_a_longer_horizon_keeps_the_span_and_renews_the_default_budget(monkeypatch):
    """As on a slow simulator, choosing the span again costs more than the budget."""
    cost = SpanSearch.least_steps
    monkeypatch.setattr(SpanSearch, "least_steps", lambda own: cost(own) if own._settings.horizon == 100 else np.inf)
    monkeypatch.setattr("whyrl._core.workflows.explain.explaining_budget", lambda task, effort: 250_000)
    result, span, _, _ = explained_with_late_costs()
    top = result.episodes[0].moments[0]
    assert result.settings.span == span > 1
    assert top.effect == pytest.approx(5 * span, rel=0.35)
    assert 275_000 < result.settings.budget <= 510_000
    again = explained_with_late_costs(budget=result.settings.budget)[0]
    assert (again.episodes[0].moments[0].effect, again.steps_used) == (top.effect, result.steps_used)


class Chaotic(gym.Env):
    """Any change of an action, however small, throws the coin again that decides the last reward."""

    observation_space = action_space = Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        self.clock = 0
        self.state = 0.3
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.clock += 1
        self.state = (3 * self.state + float(action[0]) / 7 + 0.1) % 1
        is_over = self.clock == 130
        return np.float32([self.clock / 130]), 100.0 * (is_over and self.state > 0.5), False, is_over, {}


def test_one_chaotic_rollout_is_not_taken_for_the_agents_return():
    task = whyrl.load(lambda seen: np.float32([0.25]), Chaotic)
    with running(task, 0, workers=1) as manager:
        settings = EffectSettings(gamma=1, horizon=130, span=1, exclude_own=False)
        effects = Effects(manager, manager.revisit(manager.play_reported(0), [0]), settings, "test")
        effects.sample(200)
    assert effects.agent_returns[0] == pytest.approx(50, abs=12)
    assert effects.differences.mean() == pytest.approx(0, abs=15)


def investment(step, cost):
    def reward(env, action):
        return -cost * action * (env.clock == step) + (100.0 * env.played[step] if env.clock == 139 else 0.0)

    return scripted(140, reward)


@pytest.mark.parametrize(("step", "cost"), [(0, 1), (20, 1), (0, 0)])
@pytest.mark.thorough
def test_a_late_payoff_lengthens_the_horizon(step, cost):
    task = whyrl.load(lambda seen: 1, investment(step, cost))
    answer = whyrl.why(task, step=step, instead_of=0, budget=6000, workers=1)
    assert (answer.status, answer.total, answer.settings.gamma) == ("explained", 100 - cost, 1)
    result = whyrl.explain(task, span=1, episodes=1, budget=300_000, workers=1)
    top = result.episodes[0].moments[0]
    assert (top.step, top.kind) == (step, "helpful")
    assert top.effect == pytest.approx((100 - cost) / 2, abs=15)
    assert "clearest mistake" not in str(result)
    assert any("horizon was lengthened" in warning for warning in result.warnings)


def test_the_users_own_horizon_stands_with_a_warning():
    answer = ask(lambda seen: 1, investment(0, 1), step=0, instead_of=0, horizon=50)
    assert (answer.total, answer.settings.horizon) == (-1, 50)
    assert any("horizon" in warning and "worth 99" in warning for warning in answer.warnings)


def test_the_users_own_gamma_stands():
    answer = ask(lambda seen: 1, investment(0, 1), step=0, instead_of=0, gamma=0.99)
    assert answer.total == pytest.approx(100 * 0.99**139 - 1)


@pytest.mark.parametrize("scaled", [True, False])
def test_a_critics_unit_survives_a_flag_that_was_turned_off(scaled, tmp_path):
    env = scripted(3, lambda env, action: 200.0 * (1 + action))
    wrapper = VecNormalize(make_vec_env(env, seed=0), norm_reward=scaled, gamma=0.5)
    options = {"learning_rate": 0.02, "gamma": 0.5, "train_freq": 1, "target_update_interval": 20, "seed": 0}
    model = DQN("MlpPolicy", wrapper, learning_starts=100, exploration_final_eps=1, **options).learn(500)
    wrapper.training = wrapper.norm_reward = False
    model.save(tmp_path / "model.zip")
    wrapper.save(tmp_path / "vec_normalize.pkl")
    task = whyrl.load(tmp_path / "model.zip", env, normalization=tmp_path / "vec_normalize.pkl")
    assert whyrl.why(task, step=2, instead_of=0, budget=500, workers=1).critic["reward"] == pytest.approx(200, rel=0.3)


def test_training_options_and_steps_in_an_environment_with_the_global_generator():
    seen = {"options": [], "steps": 0}

    class Drifting(gym.Env):
        observation_space = action_space = Box(-1, 1, (1,))
        training_options = {"spread": 1}  # noqa: RUF012

        def reset(self, *, seed=None, options=None):
            seen["options"].append(options)
            self.clock = 0
            return np.float32([np.random.rand()]), {}

        def step(self, action):
            seen["steps"] += 1
            self.clock += 1
            return np.float32([np.random.rand()]), -float(action[0] ** 2), False, self.clock == 10, {}

    result = whyrl.train(Drifting, steps=500, seeds=[0, 1], episodes=2, workers=1)
    assert seen["options"].count({"spread": 1}) >= 2 * 500 / 10
    trial = 1  # The step that tells gym's old interface from the new one.
    assert result.steps_used == seen["steps"] - result.subject.restore.check_steps - trial


def test_an_attacks_interval_is_that_of_its_drops_and_decides_the_gate():
    task = whyrl.load(lambda seen: 1, scripted(50, lambda env, action: 100.0 * action))
    options = {"episodes": 12, "span": 1, "budget": 60_000, "workers": 1}
    result = whyrl.attack(task, "random", **options)
    own = mean_interval(result.drops)
    assert (result.low, result.high) == pytest.approx((own.low, own.high))
    unsure = whyrl.attack(task, "random", max_drop=(result.drop + result.high) / 2, **options)
    assert (unsure.passed, unsure.findings[-1][:10]) == (False, "Not passed")
    assert whyrl.attack(task, "random", max_drop=result.high + 1, **options).passed


def test_a_vector_reward_is_said_to_be_summed():
    result = ask(lambda seen: 0, scripted(5, lambda env, action: np.array([1.0, -3.0 * action])), step=1, instead_of=1)
    assert result.total == 3
    assert any("vector" in warning and "sum" in warning for warning in result.warnings)


@pytest.mark.parametrize("home", ["class", "module"])
@pytest.mark.thorough
def test_shared_state_that_matters_only_beyond_the_horizon(home):
    result = Trap(home=home, coin="np_random", timing="beyond the horizon", step=9, stake=1, prize=12).ask()
    assert result.total == pytest.approx(-11, abs=2)


def test_why_sees_a_late_reward_that_the_agents_own_short_episode_never_reaches():
    result = whyrl.why(whyrl.load(lambda _: 0, small_tasks.CashOut, max_steps=200), step=0, instead_of=1, budget=20_000)
    assert (result.status, result.total, result.settings.horizon) == ("alternative-better", -99, 200)


def test_explain_sees_a_late_reward_that_the_agents_own_short_episode_never_reaches():
    result = whyrl.explain(whyrl.load(lambda _: 0, small_tasks.CashOut, max_steps=200), episodes=2, budget=30_000)
    [moment] = result.episodes[0].moments
    assert (result.settings.horizon, moment.kind) == (200, "harmful")
    assert moment.low < -49.5 < moment.high


def test_the_best_alternative_may_be_one_that_pays_off_late():
    task = whyrl.load(lambda _: 0, small_tasks.Investment, max_steps=200)
    result = whyrl.why(task, step=0, instead_of="best", budget=20_000)
    assert (int(result.instead_of), result.total) == (2, -98)


def test_random_steps_take_every_phase_of_a_periodic_task():
    task = whyrl.load(lambda _: 0, small_tasks.timetable(80, lambda step, action: step % 2 and not action))
    verdict = whyrl.explain(task, "random", span=1, horizon=5, budget=20_000).verdict
    # Half of the steps matter, and there a random action costs a half.
    assert verdict.random_effect == pytest.approx(0.25, abs=0.07)


def test_random_steps_have_as_much_room_for_the_span_as_the_moments():
    task = whyrl.load(lambda _: 0, small_tasks.timetable(24, lambda step, action: not action))
    verdict = whyrl.explain(task, "random", span=8, gamma=1, budget=30_000).verdict
    assert verdict.random_effect == pytest.approx(8 / 2, abs=0.25)


def test_a_flat_score_is_named_and_gets_no_credit_for_the_first_steps():
    task = whyrl.load(lambda _: 0, small_tasks.timetable(40, lambda step, action: 0.9**step * (not action)))
    result = whyrl.explain(task, lambda seen: np.zeros(len(seen)), span=1, horizon=5, budget=10_000)
    assert result.verdict.status != "better"
    assert any("every step the same score" in warning for warning in result.warnings)


def test_where_not_every_step_can_be_measured_each_is_in_some_episode_and_the_result_says_so(monkeypatch):
    monkeypatch.setattr("whyrl._core.rollout.revisited._MOST_STEPS", 8 * 10)
    task = whyrl.load(lambda _: 0, small_tasks.timetable(20, lambda step, action: 100 * (step == 11 and not action)))
    result = whyrl.explain(task, episodes=8, span=1, horizon=2, budget=10_000)
    assert 11 in {moment.step for own in result.episodes for moment in own.moments if moment.kind == "helpful"}
    assert any("only one in 2 was measured" in warning for warning in result.warnings)


def test_an_explainer_that_was_just_fitted_keeps_its_horizon_and_the_late_reward_is_warned_of():
    task = whyrl.load(lambda _: 2, small_tasks.Investment, max_steps=200)
    result = whyrl.explain(task, "random", episodes=2, span=1, budget=150_000)
    assert result.settings.horizon == 100
    assert any("try --gamma 1 --horizon 200" in warning for warning in result.warnings)
