"""What the methods learn with: the λ-return, the optimiser and the regression loop."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from whyrl._core.layout import Layout
from whyrl._core.networks import EarlyStopping, Scorer, minimize, regress
from whyrl._core.optimizer import Adam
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


def test_adam_equals_pytorchs_class():
    torch.manual_seed(0)
    ours = torch.nn.Linear(3, 2)
    theirs = copy.deepcopy(ours)
    x = torch.randn(8, 3)
    optimizer = Adam(ours.parameters(), 0.1)
    reference = torch.optim.AdamW(theirs.parameters(), 0.01, weight_decay=0.1)
    for _ in range(20):
        reference.zero_grad()
        (ours(x).square().sum() + theirs(x).square().sum()).backward()
        optimizer.step(0.01)
        reference.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize("rows", [60, 600])
def test_least_squares_finds_each_mean_and_leaves_out_nan(rows):
    torch.manual_seed(0)
    states = np.arange(rows) % 2
    targets = np.resize([0.0, -1.0, 1.0, -1.0, np.nan, np.nan], rows)
    scorer = Scorer(Layout("box", (1,)))
    regress(scorer, states[:, None], targets, updates=150)
    assert scorer.predict(np.array([[0], [1]])) == pytest.approx([0.5, -1], abs=0.05)


def test_early_stopping_waits_out_its_patience_and_keeps_the_best_weights():
    scorer = Scorer(Layout("box", (1,)))
    errors = [3, 1, 2, 2, 2, 0]
    biases = []

    def error():
        biases.append(scorer.head.bias.item())
        return errors[len(biases) - 1]

    stopping = EarlyStopping(error, check_every=5, patience=10)
    minimize(scorer, lambda rows: scorer.head.bias.sum(), 1, 100, 0.1, 0.0, stopping)
    assert len(set(biases)) == len(biases) == 5
    assert scorer.head.bias.item() == biases[1]
