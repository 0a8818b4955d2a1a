import html
import re

import gymnasium as gym
import numpy as np
import pytest

import parted
import small_tasks
import toys
import whyrl

NO_CURVES = {"action_noise": [], "observation_noise": [], "delay": []}


def means(cells):
    return [cell.mean for cell in cells]


@pytest.mark.parametrize("env", [parted.Ledger, parted.Ledger(), lambda: parted.Ledger()])
def test_any_argument_or_attribute_is_an_axis(env):
    tasks = [whyrl.load(agent, env) for agent in (parted.half, parted.idle)]
    result = whyrl.sweep(tasks, axes={"wage": [0, 3], "bonus": [0, 2]}, episodes=2, **NO_CURVES)
    assert means(result.grid) == pytest.approx(
        [1.5 * wage + bonus / 2 - 1.25 for wage in (0, 3) for bonus in (0, 2)] + [0] * 4
    )
    assert [cell.agent for cell in result.nominal] == ["half", "idle"]
    assert [cell.failing_seeds for cell in result.grid[1:3]] == [[0, 1], []]
    assert whyrl.check(tasks[0], episodes=1).mean_return == 3.25


def test_a_cell_is_what_check_gives_under_that_physics(tmp_path):
    result = whyrl.sweep(whyrl.load("cliffworld"), mass=[0.5, 2], friction=[0.3, 1], episodes=3, seed=4, **NO_CURVES)
    for cell in result.grid:
        episodes = whyrl.check(whyrl.load("cliffworld", env_kwargs=cell.values), episodes=3, seed=4).episodes
        assert cell.returns == [episode.return_ for episode in episodes]
        assert cell.worst == min(cell.returns)
    result.save(tmp_path)
    assert whyrl.read(tmp_path).grid == result.grid


def test_a_fall_counts_as_a_failure_though_wandering_scores_far_lower():
    result = whyrl.sweep(whyrl.load("cliffworld"), mass=[], **NO_CURVES | {"delay": [0, 3]})
    assert [len(cell.failing_seeds) for cell in result.curves] == [0, 10]


def test_the_default_grid_has_what_the_environment_has():
    result = whyrl.sweep(whyrl.load("pendulum"), budget=4000, **NO_CURVES)
    assert [cell.values for cell in result.grid][::5] == [{"mass": 0.5}, {"mass": 1}, {"mass": 1.5}]
    assert result.grid[5].returns == result.nominal[0].returns != result.grid[0].returns
    assert result.steps_used <= 4000


def test_noise_and_delay_match_values_worked_by_hand():
    def only_at_the_gate(observation):
        return int(abs(observation[0] * 20 - 7) < 0.5)

    task = whyrl.load(only_at_the_gate, toys.Gate)
    result = whyrl.sweep(task, action_noise=[0, 0.5], observation_noise=[0.1], delay=[0, 1], episodes=200)
    # The clock's spread is 5.77 steps, so the noise stays within half a step 61% of the time.
    assert means(result.curves) == pytest.approx([1, 0.75, 0.61, 1, 0], abs=0.08)
    assert "fails at delay 1" in repr(result)
    assert not result.grid


def test_continuous_noise_is_mixed_in():
    result = whyrl.sweep(whyrl.load(parted.half, parted.Ledger), **NO_CURVES | {"action_noise": [0.5]}, episodes=400)
    assert result.curves[0].low < 9 * 0.25 - 5 * (0.25**2 + 0.25 / 3) < result.curves[0].high


def test_an_axis_that_changes_nothing_is_flagged():
    result = whyrl.sweep(whyrl.load(parted.idle, parted.Ledger), axes={"wage": np.arange(2)}, **NO_CURVES)
    assert "No return changed with wage" in result.warnings[-1]


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"axes": {"gates": [1]}}, "neither an argument.*Did you mean gate"),
        ({"axes": {"clock": [3]}}, "reset overwrites 'clock'"),
        ({"axes": {"gate": []}}, "number of values"),
        ({"axes": {"gate": [1], "clock": [1], "passed": [True]}}, "at most two"),
        ({"mass": [1]}, "no mass"),
        ({"mass": [0]}, "mass must be above 0"),
        ({"action_noise": [2]}, "action_noise must be"),
        ({"delay": [0.5]}, "delay must be a whole number"),
        ({"budget": 50}, "too small"),
    ],
)
def test_a_bad_sweep_is_refused(asked, message):
    with pytest.raises(whyrl.InputError, match=message):
        whyrl.sweep(whyrl.load(toys.always_one, toys.Gate), **asked)


def test_cartpoles_derived_quantities_follow():
    core = whyrl.load("cartpole").varied_factory({"mass": 2}, {"length": 2}).first.unwrapped
    assert (core.total_mass, core.polemass_length) == pytest.approx((2.2, 0.4))


def test_a_budget_is_planned_by_the_episodes_own_length_and_a_shortfall_is_stated():
    task = whyrl.load(lambda _: 0, small_tasks.Bridge, max_steps=1000)
    curves = {"action_noise": [], "observation_noise": [], "delay": [1]}
    ample, tight = (whyrl.sweep(task, **curves, budget=budget) for budget in (3000, 100))
    assert ample.settings.episodes == 10
    assert tight.settings.episodes == 1
    assert any("Only 1 episode for each setting" in warning for warning in tight.warnings)


def test_the_call_for_a_cell_in_which_all_episodes_fail_finds_them_failed():
    def swing(seen):
        return np.float32([0.4 if seen[1] >= 0 else -0.4])

    curves = {"action_noise": [], "observation_noise": [], "delay": []}
    task = whyrl.load(swing, "MountainCarContinuous-v0")
    result = whyrl.sweep(task, axes={"power": [0.0015, 0.0002]}, **curves, episodes=3)
    [rule] = re.findall(r"fail_when='(.*?)'", html.unescape(result._page()))
    weak = whyrl.load(swing, "MountainCarContinuous-v0", axes={"power": 0.0002})
    assert whyrl.check(weak, episodes=3, fail_when=rule).failure.rate == 1


def printed_call(result):
    return re.search(r"whyrl\.diagnose\(task.*?\.\.\..*?\)", html.unescape(result._page()))[0]


def test_the_call_for_a_cell_keeps_the_rule_and_tells_an_argument_from_a_curve():
    class Late(gym.Wrapper):
        delay = 0

        def step(self, action):
            return self.env.step(0 if self.delay else action)

    task = whyrl.load(lambda seen: int(seen[2] + seen[3] > 0), lambda: Late(gym.make("CartPole-v1")), max_steps=40)
    result = whyrl.sweep(task, axes={"delay": [0, 1]}, **NO_CURVES | {"delay": [0]}, episodes=3)
    assert "worst at the environment's delay 1" in result.findings[0]
    assert "fail_when='terminated'" in printed_call(result)
    assert "axes={'delay': 1}" in printed_call(result)
