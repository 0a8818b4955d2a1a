"""The effect of a moment: the agent's return, less its return after a few perturbed actions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from whyrl._core.perturbation import Perturbation
from whyrl._core.records import EffectSettings
from whyrl._core.rollout.comparison import AGENT, Arm, Comparison
from whyrl._core.rollout.interventions import blind_window, mirror, round_otherwise
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.rollout.recording import Snapshot
from whyrl._core.rollout.shortcut import Shortened
from whyrl._core.rollout.worker import Measure
from whyrl._core.stats import Means


class Effects(Comparison):
    """The comparison of the agent with `settings.span` perturbed actions."""

    def __init__(
        self,
        manager: RolloutManager,
        snapshots: Sequence[Snapshot],
        settings: EffectSettings,
        purpose: str,
        recorded: int = 0,
        by_part: bool = False,
        mirrored: bool = False,
        reported: bool = False,
    ) -> None:
        """A `mirrored` sample is the mean of two rollouts with opposite random actions, whose linear effects cancel."""
        blinding = blind_window(0, settings.span, Perturbation.of(settings))
        arms = [own_play(manager, settings.horizon), Arm.of(blinding, recorded)]
        if mirrored:
            arms.append(Arm.of(mirror(blinding)))
        value = settings.value if isinstance(settings, Shortened) else None
        measure = Measure(settings.horizon, settings.gamma, by_part=by_part, value=value)
        super().__init__(manager, snapshots, arms, measure, purpose, reported=reported)

    @property
    def differences(self) -> np.ndarray:
        """By sample."""
        return effect_of(self.returns)[:, 0]

    @property
    def estimates(self) -> Means:
        return self.means(self.differences)

    @property
    def agent_returns(self) -> np.ndarray:
        return self.means(self.returns[:, 0, 0]).mean

    @property
    def largest_difference(self) -> float:
        return float(np.abs(self.differences).max(initial=0))

    def by_part(self, state: int) -> dict[str, Any]:
        """Its `parts`, which sum to its mean, and its `signals`."""
        if not self._measure.by_part:
            return {}
        means = effect_of(self.of_state(state)).mean(axis=0)[1:]
        return dict(zip(("parts", "signals"), self._manager.world.parts.by_name(means, means), strict=True))


def own_play(manager: RolloutManager, horizon: int) -> Arm:
    """Over hundreds of steps, contact dynamics turn rounding into another episode. One rollout is then one sample."""
    is_long = horizon > manager.task.horizon
    return Arm.of(round_otherwise) if is_long and manager.task.actions.continuous else AGENT


def effect_of(returns: np.ndarray) -> np.ndarray:
    """From `[..., arms, columns]` to `[..., columns]`."""
    return returns[..., 0, :] - returns[..., 1:, :].mean(axis=-2)


def sample_steps(manager: RolloutManager, horizon: int) -> float:
    """What a sample of the effect should cost, at a typical step of an episode."""
    return (1 + manager.is_stochastic) * manager.typical_branch_steps(horizon)
