"""`statemask`: learns where the agent can be blinded without changing its return (Cheng et al., NeurIPS 2023)."""

from collections import defaultdict
from dataclasses import replace
from typing import ClassVar

import numpy as np
import torch

from whyrl._core.importance.explainer import Explainer, Options, Scored
from whyrl._core.importance.ppo import EXPLORING, MaskTrainer
from whyrl._core.importance.return_gap import Gap, Reference, blinded_share, held_out_figures, is_forced, masking
from whyrl._core.networks import Scorer
from whyrl._core.perturbation import Perturbation
from whyrl._core.records import Episode, Training
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.rollout.shortcut import own_value
from whyrl._core.schedule import phases
from whyrl._core.schedule.budget import BudgetTooSmall

TOLERANCE = 0.005
_ITERATIONS = 80
_ENOUGH_EPISODES = 100  # A round. Fewer wins and losses cannot tell which steps mattered.
_MOST_TEST_EPISODES = 2000
_CRITIC_ONLY = 2  # Iterations: a mask that followed an untrained critic would lock in its noise.
_FIRST_PRICE = 3e-4
_PRICE_RANGE = (1e-6, 0.3)
_FIRST_EPISODE_PRICE = 0.06  # Of blinding every step. A short game's moves each carry much of its return.
_PRICE_RATE = 0.15
_PRICE_CHANGE_RANGE = (-1.5, 1)
_MOST_W = 1.0
# Blinding half of the steps from the start would teach only about states that the agent never sees.
_FIRST_LOGIT = -2.0
_FORCED_LOGIT = 8.0
_LAMBDA_RATE = 40.0  # β times the number of iterations: a lasting gap of 5% takes λ to 1 in a quarter of the run.
_SHIFTS = (0.0, -0.25, -0.5, -1.0, -2.0, -4.0, -8.0)


def next_lambda(lam: float, gap: float, expected_gain: float, rate: float) -> float:
    """`max(0, λ − β(2η̄ − 2η_old − S))`, where `gap` is η_old − η̄ and both it and S are over the return's scale."""
    return max(0.0, lam + rate * (2 * gap + expected_gain))


def next_price(price: float, gap: Gap, sign: float, tolerance: float) -> float:
    """The multiplier of the sparsity constraint: the return that a blinded step may cost, over the scale.

    It falls when the return strays in the direction that the mask is resisting, and otherwise rises.
    """
    room = tolerance - max(-sign * gap.discounted, -sign * gap.undiscounted)
    change = np.clip(room / max(tolerance, gap.standard_error), *_PRICE_CHANGE_RANGE)
    return float(np.clip(price * np.exp(_PRICE_RATE * change), *_PRICE_RANGE))


def shift_within_noise(gap: Gap, tolerance: float) -> float:
    """Shrinks the gap to what the episodes resolve. Costly steps are seldom blinded, so it falls as e^shift."""
    allowed = max(tolerance, gap.standard_error)
    return float(np.log(allowed / max(gap.size, allowed)))


def _importance(logits: np.ndarray, legal: np.ndarray | None) -> np.ndarray:
    return -np.where(is_forced(legal, len(logits)), _FORCED_LOGIT, logits)


class StateMask(Explainer):
    _options: ClassVar[tuple[str, ...]] = ("w", "tolerance")
    _network: Scorer  # The logit of P(blind).
    _lambda_rate = _LAMBDA_RATE
    _usual_w: float | None = None  # None adapts it.
    _w_is_reward = False

    @property
    def _needs_history(self) -> bool:  # type: ignore[override]
        return self._description.agent_remembers

    def _build(self) -> Scorer:
        return Scorer(self._description.observations, recurrent=self._needs_history)

    def _blank_memory(self, keys: np.ndarray) -> np.ndarray:
        return np.zeros((len(keys), self._network.memory_size), np.float32)

    def _step(self, observations: np.ndarray, memory: np.ndarray, legal: np.ndarray | None) -> Scored:
        logits, memory = self._network.step(observations, memory)
        return _importance(logits, legal), memory

    def _score(self, observations: np.ndarray, episode: Episode) -> np.ndarray:
        """An LSTM takes a whole episode far faster than it takes its steps one by one."""
        return _importance(self._network.predict(observations, [episode.length]), episode.legal)

    def _fit(self, manager: RolloutManager, options: Options) -> Training:
        settings = self._description.settings
        budget = manager.budget
        options = replace(options, w=self._usual_w) if options.w is None else options
        reference = Reference(
            manager, settings.gamma, manager.episodes_within(budget.share(phases.MASK_REFERENCE), 2, 4000)
        )
        self._network.standardize_to(reference.observations)
        self._shift(_FIRST_LOGIT)
        with budget.phase(phases.MASK_TRAINING):
            curves = self._train(manager, reference, options)
        if options.w is None:
            with budget.phase(phases.MASK_CALIBRATION):
                self._calibrate(manager, reference, options.tolerance or TOLERANCE)
        return Training(figures=self._held_out_figures(manager, _MOST_TEST_EPISODES), curves=curves)

    def _held_out_figures(self, manager: RolloutManager, most_episodes: int) -> dict[str, float]:
        settings = self._description.settings
        count = manager.episodes_within(manager.budget.share(phases.MASK_TEST_ARM), 0)
        intervene = masking(self._network, Perturbation.of(settings))
        return held_out_figures(manager, intervene, settings.gamma, min(count, most_episodes))

    def _train(self, manager: RolloutManager, reference: Reference, options: Options) -> dict[str, list[float]]:
        settings = self._description.settings
        allowance = manager.budget.allowance
        count = manager.episodes_within(
            allowance / _ITERATIONS, high=min(2048, len(reference.seeds), manager.most_held)
        )
        iterations = manager.episodes_within(allowance / count, high=_ITERATIONS + 20)
        guide = own_value(manager.task) if manager.task.settings.stakes and count < _ENOUGH_EPISODES else None
        trainer = MaskTrainer(self._network, settings.gamma, reference.scale[0], reference.mean[0], guide)
        first_price = max(_FIRST_PRICE, _FIRST_EPISODE_PRICE / manager.typical_length)
        intervene = masking(self._network, Perturbation.of(settings))
        price = first_price
        lam = 0.0
        curves: dict[str, list[float]] = defaultdict(list)
        for iteration in range(iterations):
            episodes = manager.budget.allowance and manager.play(
                reference.next_seeds(count), f"mask {iteration}", intervene
            )
            if not episodes:
                break
            bonus = options.w if self._w_is_reward and options.w else 0.0
            batch = trainer.prepare(episodes, bonus)
            gap = reference.gap(episodes)
            # w weighs against normalised advantages. Held as a price, it cannot swamp them once failures widen them.
            w = min(price / batch.spread, _MOST_W) if options.w is None else options.w
            row = {
                "steps": allowance - manager.budget.allowance,
                "gap": gap.discounted,
                "undiscounted_gap": gap.undiscounted,
            }
            for name, value in (row | {"blinded": blinded_share(episodes), "w": w, "lambda": lam}).items():
                curves[name].append(float(value))
            # λ lags behind the gap. Turned by λ alone, the sign would swing the return far past the agent's own.
            sign = 0.0 if iteration < _CRITIC_ONLY else -1.0 if lam > 1 and gap.discounted > 0 else 1.0
            expected_gain = trainer.update(batch, sign, 0.0 if self._w_is_reward else w, iteration / iterations)
            lam = next_lambda(lam, gap.discounted, expected_gain, self._lambda_rate / iterations)
            wanted = next_price(price, gap, sign, options.tolerance or TOLERANCE)
            if iteration < EXPLORING * iterations and sign >= 0:  # So far the barrier, not the price, makes the gap.
                wanted = max(wanted, first_price)
            price = wanted if w < _MOST_W else min(price, wanted)
        if not curves:
            raise BudgetTooSmall("to train a mask")
        return dict(curves)

    def _calibrate(self, manager: RolloutManager, reference: Reference, tolerance: float) -> None:
        """The last update may have overshot. Lower all logits, which keeps their ranking, until the return holds."""
        count = manager.episodes_within(manager.budget.share(phases.MASK_CALIBRATION_TRIAL), 0, len(reference.seeds))
        how = Perturbation.of(self._description.settings)
        gaps = {}
        for shift in _SHIFTS:
            seeds = reference.next_seeds(min(count, manager.episodes_within(manager.budget.allowance, 0)))
            intervene = masking(self._network, how, shift)
            if len(episodes := manager.play(seeds, "mask calibration", intervene, observations=False)) < 2:
                break
            gaps[shift] = reference.gap(episodes)
            if not shift and gaps[shift].standard_error > tolerance:  # One shift after another would pass by luck.
                seeds = reference.next_seeds(min(3 * count, len(reference.seeds) - len(seeds)))
                episodes += manager.play(seeds, "mask calibration", intervene, observations=False)
                return self._shift(shift_within_noise(reference.gap(episodes), tolerance))
            if gaps[shift].within(tolerance):
                return self._shift(shift)
        return self._shift(min(gaps, key=lambda shift: gaps[shift].size, default=0.0))

    @torch.no_grad()
    def _shift(self, logit: float) -> None:
        self._network.head.bias.add_(logit)


class PpoMask(StateMask):
    """The paper's ablation: λ stays at 0, so the mask maximises the return instead of preserving it."""

    _options = ("w",)
    _lambda_rate = 0.0
    _usual_w = 0.01


class Rice(PpoMask):
    """RICE's mask (Cheng et al., 2024): plain PPO, with w as a reward for each blinded step."""

    _w_is_reward = True
