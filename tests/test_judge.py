"""`compare`, `attack`, safety margins, and what makes a moment critical."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from scipy import stats

import small_tasks
import toys
import whyrl
from whyrl._core.judge import fidelity
from whyrl._core.judge.attack import Attacker
from whyrl._core.judge.margins import violation_bound
from whyrl._core.judge.ranking import ahead
from whyrl._core.perturbation import RANDOM
from whyrl._core.rollout.manager import running
from whyrl._core.rollout.windows import equal_window, longest_top_run
from whyrl._core.stats import resampled

RNG = np.random.default_rng(0)


def test_windows_worked_by_hand():
    importance = np.zeros(40)
    importance[[5, 20, 21, 22, 30, 31]] = [9, 2, 2, 2, 5, 5]
    assert equal_window(importance, RNG) == (30, 2)
    assert longest_top_run(importance, 0.15, RNG) == (20, 3)
    assert len({equal_window(np.ones(40), RNG).start for _ in range(30)}) > 10


def test_the_score_worked_by_hand():
    assert fidelity.fidelity_score(np.array([10.0, 30.0]), np.array([0.1, 0.1]), widest=50) == pytest.approx(np.log(4))
    assert fidelity.fidelity_score(np.zeros(2), np.full(2, 0.1), widest=50) == pytest.approx(np.log(0.01))


def test_the_bootstrap_of_few_episodes_covers_the_mean():
    intervals = [resampled(lambda drawn, x=x: x[drawn].mean(), 8, 0) for x in RNG.normal(size=(150, 8))]
    assert np.mean([interval.low < 0 < interval.high for interval in intervals]) > 0.9


class Saturating(toys.Gate):
    """100 steps. The first mistake costs 1 in the first half and 2 in the second; further ones are free."""

    LENGTH = 100

    def step(self, action):
        cost = 0 if self.passed or action == 1 else 1 + (self.clock >= 50)
        self.passed, self.clock = self.passed or action != 1, self.clock + 1
        return self.observe(), -float(cost), self.clock == self.LENGTH, False, {}


def test_short_runs_game_the_papers_score_but_not_the_equal_length_one():
    with running(whyrl.load(toys.always_one, Saturating), 0, 150_000) as manager:
        episodes = list(manager.play_each_reported(range(30)))
        truthful, noise = [np.arange(100.0).clip(max=90)] * 30, list(RNG.random((30, 100)))
        equal = fidelity.equal_length(manager, episodes, [truthful, noise], RANDOM)
        paper = fidelity.as_in_the_paper(manager, episodes, [truthful, noise], RANDOM)[20]
    assert paper.score(1, 2, 0).low > paper.score(0, 2, 0).high
    assert equal.score(0, 2, 0).low > equal.score(1, 2, 0).high
    assert equal.changes[0].mean() == pytest.approx(2 * (1 - 0.5**5), abs=0.08)


@pytest.fixture(scope="module")
def gate_task():
    return whyrl.load(toys.always_one, toys.Gate)


@pytest.mark.thorough
def test_compare_picks_the_method_that_finds_the_gate(gate_task, tmp_path):
    result = whyrl.compare(gate_task, ["value", "branch"], episodes=40, budget=220_000)
    branch, value = result.methods["branch"], result.methods["value"]
    assert (list(result.methods), result.recommended) == (["value", "branch", "random"], "branch")
    assert branch.fidelity.low < np.log(0.5 / 0.05) < branch.fidelity.high
    assert branch.attack["10"].low < 0.5 < branch.attack["10"].high
    assert {"fidelity", "attack"} <= set(branch.beats_random_at)
    assert (value.fidelity_change, value.fidelity_behind[0], branch.fidelity_behind) == (0, "branch", [])
    assert "value" in result.no_better_than_random
    assert result.steps_used <= 220_000
    result.save(tmp_path)
    assert whyrl.read(tmp_path).methods["branch"].fidelity == branch.fidelity


@pytest.mark.slow
def test_agreement_is_high_for_the_truth_and_nil_for_noise(small_lake):
    result = whyrl.compare(
        whyrl.load(small_lake.act, "FrozenLake-v1"), ["branch"], episodes=60, span=1, budget=4_000_000
    )
    assert result.methods["branch"].agreement.mean > result.retest.mean > 0.1
    assert result.methods["random"].agreement.low < 0 < result.methods["random"].agreement.high


@pytest.mark.thorough
def test_without_restores_only_attacks_are_compared():
    result = whyrl.compare(whyrl.load(toys.always_one, toys.RemoteGate), episodes=10, budget=24_000)
    assert list(result.methods) == ["statemask", "value", "random"]
    assert all(scores.fidelity is scores.agreement is None for scores in result.methods.values())
    assert result.methods["random"].attack["30"].ratio > 0.2  # The jitter must not pick a weaker attack.


@pytest.mark.thorough
def test_an_attack_on_the_gate(gate_task, tmp_path):
    result = whyrl.attack(gate_task, ratio=0.06, episodes=200, max_drop=0.3, budget=120_000)
    assert result.drop == pytest.approx(0.5, abs=3 * 0.5 / np.sqrt(200))
    assert 0.05 <= result.ratio <= 0.0615  # Calibrated on other episodes; one standard error is about 0.0015.
    assert (result.worst.drop, result.passed) == (1, False)
    assert result.untimed.high < 0.15
    assert result.failing_seeds == np.flatnonzero(result.drops).tolist()
    assert result.steps_used <= 120_000
    result.save(tmp_path)
    assert whyrl.read(tmp_path).failing_seeds == result.failing_seeds


class Lottery(toys.Gate):
    """Every action but 1 lowers the odds of a win, so the most damaging attack uses the whole ratio."""

    LENGTH = 12

    def reset(self, *, seed=None, options=None):
        self.odds = 0.65
        return super().reset(seed=seed)

    def step(self, action):
        if action != 1:
            self.odds *= 0.8
            self.np_random.random()  # As in a game, another move meets other luck.
        return super().step(action)

    def reward(self, ended):
        return float(ended and self.np_random.random() < self.odds)


@pytest.mark.parametrize(("budget", "weak"), [(7000, 0.1), (3000, 0.15)])
def test_the_luck_of_few_episodes_seldom_picks_a_weak_attack(budget, weak):
    task, ratios, shares = whyrl.load(toys.always_one, Lottery), np.array([0.1, 0.2, 0.3]), []
    explainer = whyrl.fit(task, "random", span=1)
    for seed in range(20):
        with running(task, seed, budget) as manager:
            with manager.budget.steps(560):
                attacker = Attacker(manager, explainer, RANDOM)
            shares.append(attacker.calibrate(ratios, attacker.perturb, 100))
    assert np.mean(shares < ratios / 2) <= weak


def test_a_gate_cannot_pass_without_an_attack():
    with pytest.raises(whyrl.InputError, match="too small to find a threshold"):
        whyrl.attack(whyrl.load("cartpole"), "value", span=3, max_drop=10, episodes=20, budget=30_000)


class Reshuffling(toys.Gate):
    """The first action reshuffles a fair draw worth ±3, and the gate's is worth 1."""

    def reset(self, *, seed=None, options=None):
        self.first = 1
        return super().reset(seed=seed)

    def step(self, action):
        self.first = action if self.clock == 0 else self.first
        return super().step(action)

    def reward(self, ended):
        return ended * (self.passed + 3.0 * self.np_random.choice([-1, 1], 2)[self.first])


@pytest.mark.thorough
def test_a_step_that_only_reshuffles_luck_leads_the_unsigned_score_but_not_the_ranking():
    def at_the_gate(observations):
        return -np.abs(observations[:, 0] - 7 / 20)

    def at_the_start(observations):
        return -observations[:, 0]

    task = whyrl.load(toys.always_one, Reshuffling)
    result = whyrl.compare(task, [at_the_gate, at_the_start], episodes=250, span=1, budget=56_000)
    gate, start = result.methods["at_the_gate"], result.methods["at_the_start"]
    assert start.fidelity.low > gate.fidelity.high
    assert gate.fidelity_drop.low < 0.5 < gate.fidelity_drop.high
    assert start.fidelity_drop.low < 0 < start.fidelity_drop.high
    assert "fidelity" in set(gate.beats_random_at) - set(start.beats_random_at)
    assert result.recommended == "at_the_gate"


def test_a_sampling_agents_luck_is_not_taken_for_fidelity():
    class Paid(toys.Gate):
        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, float(action), *rest

    with running(whyrl.load(lambda observation: np.random.randint(2), Paid), 0, 30_000) as manager:
        episodes, time = list(manager.play_each_reported(range(30))), np.arange(20.0)
        early, late = fidelity.equal_length(manager, episodes, [[-time] * 30, [time] * 30], RANDOM).changes.mean(axis=1)
    assert early == pytest.approx(late, abs=0.15)


def test_the_bound_is_clopper_and_pearsons():
    assert violation_bound(3, 150) == pytest.approx(stats.binomtest(3, 150, alternative="less").proportion_ci().high)


@pytest.mark.thorough
def test_margins_hold_on_held_out_states(small_lake, tmp_path):
    task = whyrl.load(small_lake.act, "FrozenLake-v1")
    fitted = whyrl.fit(task, span=1, budget=800_000)
    whyrl.calibrate(task, fitted, tolerance=0.4, budget=8_000_000).save(tmp_path)
    explainer, episodes = whyrl.load_explainer(tmp_path), whyrl.check(task, episodes=40).episodes
    margins = np.concatenate([explainer.margin(episode.observations) for episode in episodes])
    states = np.concatenate([episode.observations for episode in episodes])
    # The exact effect of k random actions, for every k.
    values, blinded = small_lake.unlimited_q.max(axis=1), [small_lake.unlimited_q.max(axis=1)]
    for _ in range(32):
        blinded.append(small_lake.backup(blinded[-1]).mean(axis=1))
    assert np.mean(values[states] - np.array(blinded)[margins, states] <= 0.4) >= explainer.margins.confidence == 0.95
    assert margins.max() >= 4 > margins.min()
    with pytest.raises(whyrl.InputError, match=r"whyrl\.calibrate"):
        fitted.margin([0])


def test_a_budget_too_small_for_margins_is_refused_with_a_remedy_that_calibrate_has():
    task = whyrl.load(toys.always_one, toys.Gate)
    with pytest.raises(whyrl.InputError, match=r"too small to calibrate .* simulator steps\.$"):
        whyrl.calibrate(task, whyrl.fit(task, "random", span=1), budget=1000)


@pytest.mark.thorough
def test_margins_rest_on_enough_states_where_the_probes_saw_no_end():
    class LongGate(toys.Gate):
        LENGTH = 100

    task = whyrl.load(toys.always_one, LongGate)
    assert task.world.first_length == 1000
    # The whole return is 1, so every state can afford any run. To prove that takes 59 states.
    explainer = whyrl.calibrate(task, whyrl.fit(task, "random", span=1), tolerance=2, budget=600_000, workers=1)
    assert explainer.margin([[0.5]]).min() >= 1


@pytest.mark.thorough
def test_the_wrapper_adds_importance_and_margin_to_info():
    task = whyrl.load("pendulum")
    explainer = whyrl.calibrate(task, whyrl.fit(task, span=3, budget=400_000), budget=1_500_000)
    [episode] = whyrl.check(task, episodes=1, seed=3).episodes
    env = whyrl.SafetyMargin(gym.make("Pendulum-v1"), explainer)
    infos = [env.reset(seed=3)[1], *(env.step(action)[4] for action in episode.actions[:-1])]
    np.testing.assert_allclose([info["importance"] for info in infos], explainer.score(episode), atol=1e-3)
    assert [info["margin"] for info in infos] == explainer.margin(episode.observations).tolist()
    assert max(info["margin"] for info in infos) > 0
    with pytest.raises(whyrl.InputError, match="this environment gives"):
        whyrl.SafetyMargin(gym.make("CartPole-v1"), explainer)


class Alarm(gym.Env):
    """Action 1 pays only while the alarm rings. The other two entries are noise."""

    observation_space = spaces.Dict({"alarm": spaces.Discrete(2), "noise": spaces.Box(0, 1, (2,))})
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock = 0
        return self.observe(), {}

    def step(self, action):
        self.clock += 1
        reward = float(self.alarm * action)
        return self.observe(), reward, self.clock == 20, False, {}

    def observe(self):
        self.alarm = int(self.np_random.random() < 0.2)
        return {"alarm": self.alarm, "noise": self.np_random.random(2, np.float32)}


@pytest.mark.thorough
def test_the_entry_that_makes_a_moment_critical_is_named():
    result = whyrl.explain(whyrl.load(toys.always_one, Alarm), horizon=2, budget=36_000)
    first, [kind], state_map = result.anatomy.drivers[0], result.anatomy.kinds, result.anatomy.map
    assert (first.name, first.when_critical, first.usually) == ("alarm", 1, 0)
    assert first.share > 0.9
    assert (kind.state["alarm"], kind.effect) == (1, pytest.approx(0.5, abs=0.1))
    assert state_map.importance[state_map.states[:, 0] == 1].mean() == pytest.approx(0.5, abs=0.1)


def test_a_mask_that_was_tested_on_few_episodes_is_tested_again(gate_task):
    mask = whyrl.fit(gate_task, "statemask", budget=1500)
    result = whyrl.compare(gate_task, [mask], episodes=30, span=1, budget=22_000)
    assert mask.training.figures["test_episodes"] < 30 == result.methods["statemask"].mask["test_episodes"]


def test_a_few_episodes_that_all_favour_one_side_are_no_lead():
    # Luck alone gives five alike one time in 32, and six one time in 64.
    assert [ahead(np.arange(1.0, 1 + count), np.zeros(count), 0) for count in (2, 5, 6)] == [False, False, True]


def test_compare_on_too_few_episodes_recommends_nothing_and_says_why():
    task = whyrl.load(toys.always_one, toys.Gate)
    result = whyrl.compare(task, ["position"], episodes=3, span=1, budget=20_000)
    assert result.recommended is None
    assert any("at most 3 episodes, and it takes 7" in warning for warning in result.warnings)


def test_an_attack_does_not_pass_where_random_timing_breaks_the_limit():
    task = whyrl.load(lambda _: 0, small_tasks.Fuse)
    result = whyrl.attack(task, lambda seen: seen[..., 0], episodes=60, max_drop=5, span=1, budget=30_000)
    assert result.high < 5 < result.untimed.low
    assert result.passed is False
    assert "Failed: even at random times" in result.findings[-1]
