"""`statemask`: learns where the agent can be blinded without changing its return (Cheng et al., NeurIPS 2023)."""

from typing import ClassVar

import numpy as np

from whyrl._core.importance.explainer import Explainer, Options, Scored
from whyrl._core.importance.forward import train_forward
from whyrl._core.importance.mask_level import find_shift
from whyrl._core.importance.mask_objective import MaskSettings
from whyrl._core.importance.return_gap import POOL, Reference, held_out_figures, is_forced, masking
from whyrl._core.importance.vine import Vine
from whyrl._core.networks import Scorer
from whyrl._core.perturbation import Perturbation
from whyrl._core.records import Episode, Training
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.rollout.recording import Trajectory
from whyrl._core.schedule import phases

TOLERANCE = 0.005
_TOLERATED_GAMES = 0.025  # The share of the games that a mask may lose, where they are won or lost.
_MOST_TEST_EPISODES = 2000
# Blinding half of the steps from the start would teach only about states that the agent never sees.
_FIRST_LOGIT = -2.0
_FORCED_LOGIT = 8.0
_LAMBDA_RATE = 40.0  # β times the number of rounds: a lasting gap of 5% takes λ to 1 in a quarter of the run.
_CALIBRATION_BATCHES = 10


def _importance(logits: np.ndarray, legal: np.ndarray | None) -> np.ndarray:
    return -np.where(is_forced(legal, len(logits)), _FORCED_LOGIT, logits)


class StateMask(Explainer):
    _options: ClassVar[tuple[str, ...]] = ("w", "tolerance")
    _network: Scorer  # The logit of P(blind).
    _lambda_rate = _LAMBDA_RATE
    _usual_w: float | None = None  # None adapts it.
    _w_is_reward = False
    _may_branch = True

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
        reference = Reference(
            manager, settings.gamma, manager.episodes_within(budget.share(phases.MASK_REFERENCE), 2, 4000)
        )
        self._network.standardize_to(reference.observations)
        self._network.start_at(_FIRST_LOGIT)
        asked = MaskSettings(
            self._usual_w if options.w is None else options.w,
            options.tolerance or _TOLERATED_GAMES * reference.game or TOLERANCE,
            self._lambda_rate,
        )
        branches = 0
        with budget.phase(phases.MASK_TRAINING):
            # A replay up to the branch costs more than the branch saves.
            if self._may_branch and manager.world.can_restore and not manager.world.replays:
                vine = Vine(manager, self._network, reference, settings)
                curves = vine.train(asked)
                branches = vine.samples
            else:
                curves = train_forward(manager, self._network, reference, settings, asked, self._w_is_reward)
        if asked.w is None:
            with budget.phase(phases.MASK_CALIBRATION):
                self._calibrate(manager, reference, asked.tolerance)
        figures = self._held_out_figures(manager, _MOST_TEST_EPISODES)
        return Training(figures=figures | {"branches": branches}, curves=dict(curves))

    def _held_out_figures(self, manager: RolloutManager, most_episodes: int) -> dict[str, float]:
        settings = self._description.settings
        count = manager.episodes_within(manager.budget.share(phases.MASK_TEST_ARM), 0)
        intervene = masking(self._network, Perturbation.of(settings))
        return held_out_figures(manager, intervene, settings.gamma, min(count, most_episodes))

    def _calibrate(self, manager: RolloutManager, reference: Reference, tolerance: float) -> None:
        """The last update was never played, so its level is set by measurement."""
        count = manager.episodes_within(manager.budget.allowance / _CALIBRATION_BATCHES)
        how = Perturbation.of(self._description.settings)

        def play(shift: float) -> list[Trajectory]:
            seeds = reference.next_seeds(min(count, manager.episodes_within(manager.budget.allowance, 0)))
            return manager.play(seeds, POOL, masking(self._network, how, shift), observations=False)

        self._network.rescale(1.0, find_shift(self._network, reference, tolerance, _CALIBRATION_BATCHES, play))


class ForwardStateMask(StateMask):
    """As published: its advantages come from whole episodes, even where states can be restored."""

    _may_branch = False


class PpoMask(StateMask):
    """The paper's ablation: λ stays at 0, so the mask maximises the return instead of preserving it."""

    _options = ("w",)
    _lambda_rate = 0.0
    _usual_w = 0.01


class Rice(PpoMask):
    """RICE's mask (Cheng et al., 2024): plain PPO, with w as a reward for each blinded step."""

    _w_is_reward = True
    _may_branch = False
