"""Agreement: do an explainer's scores rank steps as their measured effects do?"""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from whyrl._core.records import EffectSettings, Episode, Interval
from whyrl._core.rollout.effects import Effects, sample_steps
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.schedule import phases
from whyrl._core.schedule.budget import OutOfBudget
from whyrl._core.seeds import generator
from whyrl._core.stats import rank_correlation, resampled

_MOST_STATES = 600
_REPEATS = (4, 64)  # In each half.


class MeasuredSteps:
    """Effects at randomly chosen steps, measured in two independent halves."""

    def __init__(self, manager: RolloutManager, episodes: Sequence[Episode], settings: EffectSettings) -> None:
        self._seed = manager.seed
        snapshots = []
        owners = []
        samples = manager.budget.share(phases.AGREEMENT_ROLLOUTS) / sample_steps(manager, settings.horizon)
        states = int(min(_MOST_STATES, samples / (2 * _REPEATS[0] + 2)))
        used = min(
            len(episodes), states // 2, manager.episodes_within(manager.budget.share(phases.AGREEMENT_EPISODES), 0)
        )
        with suppress(OutOfBudget):
            for i, episode in enumerate(episodes[:used]):
                steps = generator(manager.seed, "agreement", episode.seed).permutation(episode.length)[: states // used]
                snapshots += manager.revisit(episode, steps.tolist())
                owners += [i] * len(steps)
        halves = [Effects(manager, snapshots, settings, f"agreement {half}") for half in range(2)]
        for done, effects in enumerate(halves):
            with manager.budget.equal_part(len(halves) - done):
                effects.sample_within(_REPEATS[1])
        measured = (halves[0].count > 0) & (halves[1].count > 0)
        self._halves = np.array([effects.estimates.mean[measured] for effects in halves])
        self._owners = np.array(owners, int)[measured]
        self._steps = np.array([snapshot.step for snapshot in snapshots], int)[measured]

    @property
    def episodes(self) -> int:
        return len(np.unique(self._owners))

    def retest(self) -> Interval | None:
        """How well the two halves agree with each other: roughly the most that can be shown of any method."""
        return self._correlation(self._halves[0], self._halves[1])

    def agreement(self, scores: list[np.ndarray], confidence: float = 0.95) -> Interval | None:
        at_steps = np.array([scores[owner][step] for owner, step in zip(self._owners, self._steps, strict=True)])
        return self._correlation(at_steps, self._halves.mean(axis=0), confidence)

    def _correlation(self, a: np.ndarray, b: np.ndarray, confidence: float = 0.95) -> Interval | None:
        rows = [np.flatnonzero(self._owners == owner) for owner in np.unique(self._owners)]

        def statistic(drawn: np.ndarray) -> float:
            chosen = np.concatenate([rows[i] for i in drawn])
            return rank_correlation(a[chosen], b[chosen])

        return resampled(statistic, len(rows), self._seed, confidence)
