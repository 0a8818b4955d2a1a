"""`branch`: measures effects by branching the simulator, and fits a network to them."""

from collections.abc import Sequence

import numpy as np

from whyrl._core.importance.explainer import Explainer, Options, Scored, lacks_restores
from whyrl._core.importance.regression import EffectModel, distinct
from whyrl._core.importance.survey import survey
from whyrl._core.records import EffectSettings, Episode, Training
from whyrl._core.rollout.effects import Effects, affordable_samples
from whyrl._core.rollout.interventions import StepBatch
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.rollout.recording import Snapshot
from whyrl._core.rollout.shortcut import Shortened, shortened
from whyrl._core.rollout.task import Task
from whyrl._core.seeds import generator

_ROUNDS = 4
_PLAY_SHARE = 0.1
# A round. With more budget than that needs, each state is measured more often.
_MOST_STATES, _MOST_ARRAY_STATES = 2000, 8000
_CANDIDATES_PER_STATE = 3
_FEWEST_REPEATS = 3
_NOISE = 0.1


class Branch(Explainer):
    _in_reward_units = True
    _network: EffectModel

    @classmethod
    def _lacks(cls, task: Task) -> str | None:
        return lacks_restores(task)

    def _build(self) -> EffectModel:
        return EffectModel(self._description.observations)

    def _step(self, observations: np.ndarray, memory: np.ndarray, legal: np.ndarray | None) -> Scored:
        return self._network.predict(observations), memory

    def _survey(
        self, manager: RolloutManager, episodes: Sequence[Episode], settings: EffectSettings
    ) -> list[np.ndarray]:
        return survey(
            manager, episodes, [self.score(episode) for episode in episodes], shortened(manager.task, settings)
        )

    def _fit(self, manager: RolloutManager, options: Options) -> Training:
        settings, measured, threshold = shortened(manager.task, self._description.settings), [], np.inf
        # Where rollouts are scarce enough to be shortened, more states tell more than more repeats.
        fewest = 0 if isinstance(settings, Shortened) else _FEWEST_REPEATS
        most_states = _MOST_ARRAY_STATES if manager.world.has_arrays else _MOST_STATES
        for round_ in range(_ROUNDS):
            with manager.budget.stage(1 / (_ROUNDS - round_)):
                samples = affordable_samples(manager, settings.horizon)
                states = int(np.clip(samples / (fewest + 1), 1, most_states))
                snapshots = self._visit(manager, round_, _CANDIDATES_PER_STATE * states, threshold)
                if not snapshots:
                    continue
                observations = np.concatenate([snapshot.observation for snapshot in snapshots])
                effects = Effects(manager, snapshots, settings, f"branch {round_}")
                repeats = max(fewest, int(np.ceil(affordable_samples(manager, settings.horizon) / states)))
                effects.measure(repeats * self._allocate(manager, round_, observations, states))
            kept = effects.count > 0
            measured.append((observations[kept], effects.mean[kept], effects.count[kept]))
            seen, means, counts = map(np.concatenate, zip(*measured, strict=True))
            if len(seen) and round_ < _ROUNDS - 1:  # A rough fit, to guide the next round.
                self._network.fit(seen, means, counts, updates=200, members=1)
                threshold = float(np.quantile(self._network.predict(observations), 0.8))
        if not sum(len(counts) for _, _, counts in measured):
            raise manager.budget.too_small("to measure any effect")
        self._network.fit(seen, means, counts, updates=int(np.clip(len(seen) / 8, 400, 3000)))
        return Training(figures={"states": len(seen), "rollouts": int(counts.sum())})

    def _visit(self, manager: RolloutManager, round_: int, wanted: int, threshold: float) -> list[Snapshot]:
        """States of the agent's own episodes, and of disturbed ones: an attack or a live mishap leads there."""
        count = manager.episodes_within(_PLAY_SHARE * manager.budget.allowance, high=wanted)
        kinds = (np.arange(count) + round_) % 3  # Undisturbed; disturbed anywhere; disturbed where it matters.

        def disturb(batch: StepBatch) -> None:
            kind, coin = kinds[batch.lanes], batch.coin("disturb")
            where = (kind > 0) & (coin < _NOISE)
            if np.isfinite(threshold) and (aimed := kind == 2).any():
                where[aimed] = (self._network.predict(batch.observations[aimed]) > threshold) & (coin[aimed] < 0.7)
            batch.blind(where)

        episodes = manager.play_saving(f"branch states {round_}", count, wanted, disturb)
        return [snapshot for episode in episodes for snapshot in episode.snapshots]

    def _allocate(self, manager: RolloutManager, round_: int, observations: np.ndarray, states: int) -> np.ndarray:
        """How often each state is drawn. Large effects are the noisy ones, and rare states count as common ones do."""
        _, groups = distinct(observations)
        size = np.log1p(np.abs(self._network.predict(observations)) / (float(self._network.unit) or 1))
        weights = (1 + size) / np.bincount(groups)[groups]
        # Systematic sampling: a state is drawn twice only if its weight calls for it.
        marks = np.floor(
            np.cumsum(weights) / weights.sum() * states + generator(manager.seed, "allocate", round_).random()
        )
        return np.diff(marks, prepend=0).astype(int)
