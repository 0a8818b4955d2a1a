"""`statemask`: learns where the agent can be blinded without changing its return (Cheng et al., NeurIPS 2023)."""

from collections import defaultdict
from typing import ClassVar

import numpy as np
import torch

from whyrl._core.importance.explainer import Explainer, Options
from whyrl._core.importance.ppo import MaskTrainer
from whyrl._core.importance.return_gap import Reference, blinded_share, held_out_figures, masking
from whyrl._core.networks import Scorer
from whyrl._core.records import Training
from whyrl._core.rollout.runner import Runner

TOLERANCE = 0.005
_ITERATIONS = 80
_CRITIC_ONLY = 2  # Iterations: a mask that followed an untrained critic would lock in its noise.
_FIRST_W, _W_RANGE = 0.02, (1e-3, 1.0)
_W_RATE = 0.15
_ENTROPY_PER_W = 0.25
_LAMBDA_RATE = 40.0  # β times the number of iterations: a lasting gap of 5% takes λ to 1 in a quarter of the run.
_SHIFTS = 5


def next_lambda(lam: float, gap: float, expected_gain: float, rate: float) -> float:
    """`max(0, λ − β(2η̄ − 2η_old − S))`, where `gap` is η_old − η̄ and both it and S are over the return's scale."""
    return max(0.0, lam + rate * (2 * gap + expected_gain))


def next_w(w: float, gap: float, tolerance: float) -> float:
    """w is the multiplier of the sparsity constraint: it rises while the return has room, and falls when not."""
    return float(np.clip(w * np.exp(_W_RATE * np.clip(1 - gap / tolerance, -1, 1)), *_W_RANGE))


class StateMask(Explainer):
    _options: ClassVar[tuple[str, ...]] = ("w", "tolerance")
    _network: Scorer  # The logit of P(blind).

    def _step(self, observations: np.ndarray, memory: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return -self._network.predict(observations), memory

    def _fit(self, runner: Runner, options: Options) -> Training:
        settings, budget = self._description.settings, runner.budget
        reference = Reference(runner, settings.gamma, runner.episodes_within(0.08 * budget.allowance, 2, 4000))
        self._network.standardize_to(reference.observations)
        tolerance = options.tolerance or TOLERANCE
        with budget.stage(0.76):
            curves = self._train(runner, reference, options.w, tolerance)
        if options.w is None:
            with budget.stage(0.6):
                self._calibrate(runner, reference, tolerance)
        intervene = masking(self._network, settings.exclude_own)
        figures = held_out_figures(runner, intervene, settings.gamma, runner.episodes_within(budget.allowance / 2.2, 0, 2000))
        return Training(figures=figures, curves=curves)

    def _train(self, runner: Runner, reference: Reference, fixed_w: float | None, tolerance: float) -> dict[str, list[float]]:
        settings, allowance = self._description.settings, runner.budget.allowance
        count = runner.episodes_within(allowance / _ITERATIONS, high=min(2048, len(reference.seeds)))
        iterations = runner.episodes_within(allowance / count, high=4 * _ITERATIONS)
        trainer = MaskTrainer(self._network, settings.gamma, reference.scale[0], reference.mean[0])
        w, lam = _FIRST_W if fixed_w is None else fixed_w, 0.0
        curves: dict[str, list[float]] = defaultdict(list)
        for iteration in range(iterations):
            intervene = masking(self._network, settings.exclude_own)
            episodes = runner.budget.allowance and runner.play(reference.next_seeds(count), f"mask {iteration}", intervene)
            if not episodes:
                break
            gap = reference.gap(episodes)
            row = {"steps": allowance - runner.budget.allowance, "gap": gap.discounted, "undiscounted_gap": gap.undiscounted}
            for name, value in (row | {"blinded": blinded_share(episodes), "w": w, "lambda": lam}).items():
                curves[name].append(float(value))
            sign = 0.0 if iteration < _CRITIC_ONLY else float(np.copysign(1, 1 - lam))
            expected_gain = trainer.update(episodes, sign, w, _ENTROPY_PER_W * w, iteration / iterations)
            lam = next_lambda(lam, gap.discounted, expected_gain, _LAMBDA_RATE / iterations)
            if fixed_w is None and sign:
                w = next_w(w, gap.size, tolerance)
        if not curves:
            raise runner.budget.too_small("to train a mask")
        return dict(curves)

    def _calibrate(self, runner: Runner, reference: Reference, tolerance: float) -> None:
        """The last update may have overshot. Shift all logits, which keeps their ranking, until the return holds."""
        count = runner.episodes_within(runner.budget.allowance / _SHIFTS, 0, len(reference.seeds))
        seeds, exclude_own = reference.next_seeds(count), self._description.settings.exclude_own
        safe, unsafe, shift = -4.0, 0.0, 0.0
        for _ in range(_SHIFTS):
            if len(episodes := runner.play(seeds, "mask calibration", masking(self._network, exclude_own, shift))) < 2:
                return
            safe, unsafe = (shift, unsafe) if reference.gap(episodes).size <= tolerance else (safe, shift)
            if safe == unsafe:
                break
            shift = (safe + unsafe) / 2
        with torch.no_grad():
            self._network.layers[-1].bias += safe
