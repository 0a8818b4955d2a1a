"""The pure functions under the measurements."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from whyrl._core.actions import ActionSet
from whyrl._core.importance.regression import EffectModel
from whyrl._core.importance.smoothing import Neighbours, posterior
from whyrl._core.judge.moments import pick_moments
from whyrl._core.judge.value_trace import lasting_fall
from whyrl._core.judge.verdict import Contest, judge
from whyrl._core.layout import Layout
from whyrl._core.report.words import number
from whyrl._core.seeds import derive, uniforms
from whyrl._core.stats import Means, mean_interval

KEYS = derive("test", np.arange(6000))


def test_streams_are_uniform_and_unrelated():
    draws = np.hstack([uniforms(KEYS, 2), uniforms(derive(KEYS, 0), 1), uniforms(derive(KEYS, "blind"), 1)])
    assert min(stats.kstest(column, "uniform").pvalue for column in draws.T) > 0.001
    assert np.abs(np.corrcoef(draws.T) - np.eye(4)).max() < 0.05
    assert derive(1, 2) != derive(2, 1)


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(3, start=-1),
        spaces.MultiDiscrete([2, 4]),
        spaces.MultiBinary(2),
        spaces.Box(-1, 3, (2, 1)),
        spaces.Box(1, 4, (1,), int),
    ],
)
def test_random_actions_are_spread_as_the_spaces_own_samples(space):
    space.seed(0)
    ours, theirs = ActionSet(space).random(KEYS), np.array([space.sample() for _ in KEYS])
    assert all(space.contains(action) for action in ours)
    assert stats.ks_2samp(ours.ravel(), theirs.ravel()).pvalue > 0.001


@given(st.lists(st.booleans(), min_size=4, max_size=4).filter(any), st.integers(0, 3))
def test_random_actions_are_the_legal_ones_less_the_agents_own(legal, own):
    found = ActionSet(spaces.Discrete(4)).random(KEYS[:200], np.tile(legal, (200, 1)), np.full(200, own))
    assert set(found) == (set(np.flatnonzero(legal)) - {own} or {own})


def test_nested_observations_survive_a_batch():
    space = spaces.Dict({"a": spaces.Tuple([spaces.Discrete(3, start=1), spaces.Box(0, 9, (2,))])})
    layout, values = Layout.of(space), [{"a": (3, np.array([4, 5], np.float32))}]
    assert str(layout.unstack(layout.stack(values))) == str(values)
    assert layout.features(layout.stack(values)).tolist() == [[0, 0, 1, 4, 5]]


def test_the_interval_is_students():
    samples = np.array([1.0, 4.0, 2.0, 9.0])
    interval = mean_interval(samples)
    assert (interval.low, interval.high) == pytest.approx(stats.ttest_1samp(samples, 0).confidence_interval())


def test_the_interval_covers_a_rare_disaster():
    rng = np.random.default_rng(0)
    intervals = [mean_interval(10.0 * (rng.random(40) < 0.03), surprise=10) for _ in range(1000)]
    assert np.mean([interval.low <= 0.3 <= interval.high for interval in intervals]) > 0.95


def test_the_network_learns_the_mean_of_rare_disasters():
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    seen = rng.uniform(-1, 1, (20_000, 1))
    model = EffectModel(Layout("box", (1,)))
    samples = np.where(seen[:, 0] > 0, 100.0 * (rng.random(20_000) < 0.05), 0.5)
    model.fit(seen, samples, np.ones(20_000), 600)
    # Fitting compressed samples would give about 0.5 on both sides.
    for side in (seen[:, 0] < -0.2, seen[:, 0] > 0.2):
        assert model.predict(seen[side]).mean() == pytest.approx(samples[side].mean(), rel=0.2)


def test_the_posterior_beats_both_of_its_sources_and_keeps_a_spike():
    rng = np.random.default_rng(0)
    truth = rng.normal(0, 3, 2000)
    prior, samples = truth + rng.normal(0, 1, 2000), truth + rng.normal(0, 3, (9, 2000))
    samples[:, 0] += 50
    estimate, _ = posterior(prior, Means(np.full(2000, 9), samples.mean(axis=0), 9 * samples.var(axis=0)))
    errors = [np.mean((guess - truth)[1:] ** 2) for guess in (estimate, prior, samples.mean(axis=0))]
    assert errors[0] < 0.7 * min(errors[1:])
    assert estimate[0] == pytest.approx(samples[:, 0].mean(), abs=0.5)


def test_neighbours_fill_in_a_smooth_miss_and_leave_a_spike_alone():
    steps = np.arange(100)
    neighbours = Neighbours(np.zeros(100, int), steps, None)
    wave = np.sin(steps / 8)
    np.testing.assert_allclose(neighbours.guess(wave * (steps % 2), steps % 2)[3:-3], wave[3:-3], atol=0.05)
    np.testing.assert_allclose(neighbours.guess(1.0 * (steps == 7), np.ones(100)), 0.01)  # Only the overall mean.


@given(st.lists(st.floats(-5, 5), min_size=1, max_size=60), st.integers(1, 5), st.booleans())
def test_moments_never_overlap(importance, span, in_reward_units):
    steps = sorted(pick.step for pick in pick_moments(np.array(importance), span, in_reward_units, 0))
    assert steps
    assert (np.diff(steps) >= span).all()


def test_moments_come_from_both_tails():
    importance = np.zeros(20)
    importance[[0, 3, 4, 9, 12, 17]] = [1, 5, 4, -2, 3, -0.1]
    assert pick_moments(importance, 2, True, 0) == [(3, "top"), (12, "top"), (0, "top"), (9, "bottom")]


@pytest.mark.parametrize("episodes", [1, 2, 5, 20])
@pytest.mark.thorough
def test_moments_drawn_by_lot_are_rarely_judged_better(episodes):
    rng = np.random.default_rng(0)

    def verdict(boost):
        effects = rng.lognormal(0, 1.5, (episodes, 1)) * rng.lognormal(0, 1.5, (episodes, 23))
        contests = [Contest(row[:3] + boost * row.max(), np.ones(3), row[3:], np.zeros(20), 96, 1) for row in effects]
        return judge(contests, 0, 1).status

    assert sum(verdict(0) == "better" for _ in range(100)) <= 5
    assert verdict(1) == "better"


@pytest.mark.parametrize(("noise", "status"), [(0, "not-better"), (1, "inconclusive")])
def test_a_ranking_is_rejected_against_the_spread_of_effects_and_not_of_noise(noise, status):
    """The same measurements, with a gain of 0 ± 0.25 and a variance of 1, which is real or else all noise."""
    controls = np.tile([-1.0, 1.0], 10)
    contests = [Contest(controls[:2], np.ones(2), controls, np.full(20, noise), 64, 1)] * 30
    assert judge(contests, 0, 1).status == status


@pytest.mark.parametrize(("rollouts", "status"), [(5, "inconclusive"), (100, "not-better")])
def test_rollouts_that_all_agree_leave_the_gain_open_by_the_rule_of_three(rollouts, status):
    verdict = judge([Contest(np.zeros(1), np.ones(1), np.zeros(8), np.zeros(8), rollouts, 2)] * 3, 0, 1)
    assert (verdict.status, verdict.low, verdict.high) == (status, -2 / rollouts, 2 / rollouts)


def test_one_lucky_rollout_at_a_random_step_does_not_reject_a_ranking():
    """Four rollouts at each step, of which one in all won a point."""
    lucky = np.eye(8)[0] / 4
    contests = [Contest(np.zeros(1), np.ones(1), controls, controls**2, 4, 1) for controls in (lucky, 0 * lucky)]
    assert judge(contests, 0, 1).status == "inconclusive"


def test_a_fall_without_chance_runs_from_the_last_high_to_half_way_down():
    fall = lasting_fall(np.arange(0, 70, 10), np.array([50.0, 100, 70, 98, 80, 40, 0]))
    assert (fall.step, fall.until, fall.before, fall.after) == (30, 50, 98, 40)


def test_numbers_read_naturally():
    assert [number(x) for x in (2441.26, -0.012345, 500.0, 0, -1e-12, 99.96, 2.5e-7)] == [
        "2,441",
        "−0.0123",
        "500",
        "0",
        "0",
        "100",
        "2.5e−07",
    ]
