"""Trains a mask by PPO on whole episodes, as the paper does. It only ever steps the simulator forward."""

import numpy as np

from whyrl._core.importance.mask_objective import Curves, MaskSettings, next_lambda
from whyrl._core.importance.ppo import EXPLORING, MaskTrainer
from whyrl._core.importance.return_gap import Gap, Reference, masking
from whyrl._core.networks import Scorer
from whyrl._core.perturbation import Perturbation
from whyrl._core.records import EffectSettings
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.rollout.shortcut import own_value
from whyrl._core.schedule.budget import BudgetTooSmall

_ITERATIONS = 80
_ENOUGH_EPISODES = 100  # A round. Fewer wins and losses cannot tell which steps mattered.
_CRITIC_ONLY = 2  # Iterations: a mask that followed an untrained critic would lock in its noise.
_FIRST_PRICE = 3e-4
_PRICE_RANGE = (1e-6, 0.3)
_FIRST_EPISODE_PRICE = 0.06  # Of blinding every step. A short game's moves each carry much of its return.
_PRICE_RATE = 0.15
_PRICE_CHANGE_RANGE = (-1.5, 1)
_MOST_W = 1.0


def next_price(price: float, gap: Gap, sign: float, tolerance: float) -> float:
    """The multiplier of the sparsity constraint: the return that a blinded step may cost, over the scale.

    It falls when the return strays in the direction that the mask is resisting, and otherwise rises.
    """
    room = tolerance - max(-sign * gap.discounted, -sign * gap.undiscounted)
    change = np.clip(room / max(tolerance, gap.standard_error), *_PRICE_CHANGE_RANGE)
    return float(np.clip(price * np.exp(_PRICE_RATE * change), *_PRICE_RANGE))


def train_forward(
    manager: RolloutManager,
    mask: Scorer,
    reference: Reference,
    settings: EffectSettings,
    asked: MaskSettings,
    w_is_reward: bool,
) -> Curves:
    budget = manager.budget
    count = manager.episodes_within(
        budget.allowance / _ITERATIONS, high=min(2048, len(reference.seeds), manager.most_held)
    )
    iterations = manager.episodes_within(budget.allowance / count, high=_ITERATIONS + 20)
    guide = own_value(manager.task) if manager.task.settings.stakes and count < _ENOUGH_EPISODES else None
    trainer = MaskTrainer(mask, settings.gamma, reference.scale[0], reference.mean[0], guide)
    first_price = max(_FIRST_PRICE, _FIRST_EPISODE_PRICE / manager.typical_length)
    intervene = masking(mask, Perturbation.of(settings))
    price = first_price
    lam = 0.0
    curves = Curves(budget.spent)
    for iteration in range(iterations):
        episodes = budget.allowance and manager.play(reference.next_seeds(count), f"mask {iteration}", intervene)
        if not episodes:
            break
        bonus = asked.w if w_is_reward and asked.w else 0.0
        batch = trainer.prepare(episodes, bonus)
        gap = reference.gap(episodes)
        # w weighs against normalised advantages. Held as a price, it cannot swamp them once failures widen them.
        w = min(price / batch.spread, _MOST_W) if asked.w is None else asked.w
        curves.add(budget.spent, episodes, gap, w, lam)
        # λ lags behind the gap. Turned by λ alone, the sign would swing the return far past the agent's own.
        sign = 0.0 if iteration < _CRITIC_ONLY else -1.0 if lam > 1 and gap.discounted > 0 else 1.0
        expected_gain = trainer.update(batch, sign, 0.0 if w_is_reward else w, iteration / iterations)
        lam = next_lambda(lam, gap.discounted, expected_gain, asked.lambda_rate / iterations)
        wanted = next_price(price, gap, sign, asked.tolerance)
        if iteration < EXPLORING * iterations and sign >= 0:  # So far the barrier, not the price, makes the gap.
            wanted = max(wanted, first_price)
        price = wanted if w < _MOST_W else min(price, wanted)
    if not curves:
        raise BudgetTooSmall("to train a mask")
    return curves
