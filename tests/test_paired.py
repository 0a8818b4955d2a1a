"""The paired statistics of two agents, against known answers."""

import numpy as np
import pytest

from whyrl._core.judge.paired import episodes_to_tell, paired_change
from whyrl._core.records import Interval
from whyrl._core.report.paired import change_sentences
from whyrl._core.stats import share_change


def test_fixed_and_broken_episodes_come_largest_first():
    old, new = np.array([9.0, 0, 8, 1, 9, 0]), np.array([2.0, 7, 0, 9, 9, 0])
    paired = paired_change(range(10, 16), old, new, old < 5, new < 5)
    assert (paired.fixed, paired.broken) == ([13, 11], [12, 10])
    assert paired.change.mean == paired.failure_change.mean == 0
    _, rate, seeds = change_sentences(paired, old, new, old_failures=3, new_name="the repair")
    assert rate.startswith("The failure rate goes from 50% to 50%: a change of 0 points")
    assert seeds == "The repair fixes 2 episodes (seeds 13, 11) and breaks 2 episodes (seeds 12, 10)."


def test_equal_returns_give_zero_unless_a_surprise_is_possible():
    returns = np.arange(100.0)
    same = paired_change(range(100), returns, returns, returns < 5, returns < 5)
    assert same.change == same.failure_change == Interval(0, 0, 0)
    unsure = paired_change(range(100), returns, returns, returns < 5, returns < 5, surprise=100)
    assert unsure.change.high == pytest.approx(3.5, abs=0.2)  # A little more than by the rule of three.
    assert unsure.failure_change.high == pytest.approx(0.03, abs=0.005)


@pytest.mark.parametrize(("count", "broken", "fixed"), [(20, 0.05, 0), (30, 0.3, 0.1), (100, 0.02, 0.02), (50, 0.9, 0)])
def test_the_interval_of_the_failure_rate_covers(count, broken, fixed):
    draws = np.random.default_rng(0).random((1000, count))
    intervals = [share_change(own > 1 - fixed, own < broken) for own in draws]
    assert np.mean([own.low <= broken - fixed <= own.high for own in intervals]) >= 0.94


def test_the_suggested_episodes_usually_tell():
    rng = np.random.default_rng(0)
    pilot = rng.standard_normal(20)
    count = episodes_to_tell((pilot - pilot.mean()) / pilot.std(ddof=1) - 0.2, 0, 0, most=10**5)
    assert 196 <= count <= 300  # A t-test needs 196 for a power of 80%.
    none = np.zeros(count)
    runs = [paired_change(range(count), none, rng.normal(-0.2, 1, count), none, none) for _ in range(200)]
    assert np.mean([run.change.high < 0 for run in runs]) >= 0.8
    assert episodes_to_tell(pilot - pilot.mean(), 0, 0, most=10**5) is None
