"""What the methods learn with: the λ-return, the optimiser and the regression loop."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from whyrl._core.returns import lambda_returns


@pytest.mark.parametrize(
    ("discounts", "lambdas", "expected"),
    [
        ([0.5, 0.5, 0.5], 0.0, [1 + 4, 2 + 2, 4 + 8]),
        ([0.5, 0.5, 0.5], 1.0, [1 + 4, 2 + 6, 4 + 8]),
        ([0.5, 0.5, 0.5], 0.5, [1 + (8 + 6) / 4, 2 + (4 + 12) / 4, 12]),
        ([0.5, 0.5, 0.0], 1.0, [1 + 2, 2 + 2, 4]),  # It terminates.
        ([0.5, 0.5, 0.5], [1, 0, 1], [1 + 2, 2 + 2, 12]),  # A time limit after two steps, and then another episode.
    ],
)
def test_lambda_returns_worked_by_hand(discounts, lambdas, expected):
    found = lambda_returns(np.array([1, 2, 4]), np.array(discounts), np.array([8, 4, 16]), lambdas)
    assert found.tolist() == expected


SHARES = st.sampled_from([0, 0.5, 0.9, 1])


@given(st.lists(st.tuples(st.floats(-1, 1), SHARES, st.floats(-1, 1), SHARES), min_size=1, max_size=40))
def test_lambda_returns_equal_the_recursion_and_change_no_argument(rows):
    columns = np.array(rows, float).T
    expected = [rows[-1][2]]
    for reward, discount, value, weight in reversed(rows):
        expected.insert(0, reward + discount * ((1 - weight) * value + weight * expected[0]))
    np.testing.assert_allclose(lambda_returns(*columns), expected[:-1], atol=1e-9)
    assert np.array_equal(columns.T, rows)
