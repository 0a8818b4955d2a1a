"""Multi-step returns, as pure functions of arrays."""

import numpy as np


def lambda_returns(
    rewards: np.ndarray, discounts: np.ndarray, next_values: np.ndarray, lambdas: np.ndarray | float
) -> np.ndarray:
    """The λ-return `G[t] = r[t] + d[t]·((1 − λ[t])·V[t] + λ[t]·G[t + 1])` (Sutton and Barto, 2018, section 12.8).

    λ = 0 gives one-step targets, and λ = 1 gives Monte Carlo returns. The last step always bootstraps from its value.
    Less the value of the state before each step, the result is the generalised advantage estimate (GAE).
    Several episodes may lie end to end, if λ is 0 at the last step of each.

    Args:
        rewards: `[T]`, the reward of each step.
        discounts: `[T]`, γ, or 0 where the step terminated its episode. A time limit is not terminal.
        next_values: `[T]`, the value of the state after each step.
        lambdas: `[T]`, or one number for all steps.

    Returns:
        `[T]`, in double precision.
    """
    lambdas = np.full(len(rewards), lambdas, np.float64)
    lambdas[-1:] = 0
    returns = rewards + discounts * (1 - lambdas) * next_values
    # A scan in log₂ T passes. Before each, G[t] = returns[t] + weights[t]·G[t + stride].
    weights = discounts * lambdas
    stride = 1
    while weights.any():
        returns[:-stride] += weights[:-stride] * returns[stride:]
        weights[:-stride] = weights[:-stride] * weights[stride:]
        stride *= 2
    return returns
