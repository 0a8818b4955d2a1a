"""`branch`: measures effects by branching the simulator, and fits a network to them."""

from collections.abc import Callable

import numpy as np

from whyrl._core.importance.explainer import Explainer, Options, Scored, lacks_restores
from whyrl._core.importance.regression import EffectModel
from whyrl._core.layout import distinct
from whyrl._core.perturbation import Perturbation
from whyrl._core.records import EffectSettings, Training
from whyrl._core.rollout.effects import Effects, sample_steps
from whyrl._core.rollout.interventions import StepBatch
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.rollout.recording import Snapshot
from whyrl._core.rollout.shortcut import Shortened, shortened
from whyrl._core.rollout.task import Task
from whyrl._core.schedule import phases
from whyrl._core.schedule.budget import BudgetTooSmall
from whyrl._core.schedule.scheduler import Goal
from whyrl._core.seeds import generator, seeded_globals
from whyrl._core.stats import systematic_counts

Measured = tuple[np.ndarray, np.ndarray, np.ndarray]  # Observations, with the mean and the count of their samples.

_ROUNDS = 4
# Of a round. With more steps than they need, each state is measured more often.
_MOST_STATES = 2000
_MOST_ARRAY_STATES = 8000
_CANDIDATES_PER_STATE = 3
_FEWEST_REPEATS = 3
_NOISE = 0.1
_AIMED_NOISE = 0.7
_AIMED_QUANTILE = 0.8
_GUIDE_UPDATES = 200
_STATES_PER_UPDATE = 8
_UPDATES = (400, 3000)
_FIRST_ROUND_SAMPLES = 200
_SAMPLES_OF_OBSERVATION = 400  # Where observations recur, so many leave a twentieth of one sample's noise.
_GUIDED_STATES = 500  # A rough fit to fewer would guide nothing.


class Branch(Explainer):
    _in_reward_units = True
    _surveys = True
    _network: EffectModel

    @classmethod
    def _lacks(cls, task: Task) -> str | None:
        return lacks_restores(task)

    def _build(self) -> EffectModel:
        return EffectModel(self._description.observations)

    def _step(self, observations: np.ndarray, memory: np.ndarray, legal: np.ndarray | None) -> Scored:
        return self._network.predict(observations), memory

    def _fit(self, manager: RolloutManager, options: Options) -> Training:
        data = TrainingData(manager, self._description.settings)
        for round_ in range(_ROUNDS):
            with manager.budget.equal_part(_ROUNDS - round_):
                data.collect(guided=True)
        if not data.states:
            raise BudgetTooSmall("to measure any effect")
        return self._fit_to(data.measured)

    def _fit_to(self, measured: list[Measured]) -> Training:
        seen, means, counts = map(np.concatenate, zip(*measured, strict=True))
        self._network.fit(seen, means, counts, updates=int(np.clip(len(seen) / _STATES_PER_UPDATE, *_UPDATES)))
        return Training(figures={"states": len(seen), "rollouts": int(counts.sum())})


class TrainingData:
    """Effects at states of private episodes, collected in rounds. A rough fit to the earlier ones guides the next."""

    def __init__(self, manager: RolloutManager, settings: EffectSettings) -> None:
        self.measured: list[Measured] = []
        self.most_states = _MOST_ARRAY_STATES if manager.world.has_arrays else _MOST_STATES
        self._manager = manager
        self._settings = shortened(manager.task, settings)
        self._guide: EffectModel | None = None
        self._threshold = np.inf
        self._round = 0

    @property
    def states(self) -> int:
        return sum(len(counts) for _, _, counts in self.measured)

    @property
    def samples(self) -> int:
        return sum(int(counts.sum()) for _, _, counts in self.measured)

    @property
    def sample_steps(self) -> float:
        return sample_steps(self._manager, self._settings.horizon)

    def collect(self, guided: bool) -> None:
        """One round, within the allowance."""
        budget = self._manager.budget
        if guided and self.measured:
            self._refit_guide()
        # Where rollouts are scarce enough to be shortened, more states tell more than more repeats.
        fewest = 0 if isinstance(self._settings, Shortened) else _FEWEST_REPEATS
        states = int(np.clip(budget.allowance / self.sample_steps / (fewest + 1), 1, self.most_states))
        if snapshots := self._visit(_CANDIDATES_PER_STATE * states):
            observations = np.concatenate([snapshot.observation for snapshot in snapshots])
            effects = Effects(self._manager, snapshots, self._settings, f"branch {self._round}")
            repeats = max(fewest, int(np.ceil(budget.allowance / self.sample_steps / states)))
            effects.sample_within(repeats * self._allocate(observations, states))
            means = effects.estimates
            if (kept := means.count > 0).any():
                self.measured.append((observations[kept], means.mean[kept], means.count[kept]))
        self._round += 1

    def _refit_guide(self) -> None:
        with seeded_globals(self._manager.seed, "guide", self._round):
            self._guide = EffectModel(self._manager.task.layout)
            seen, means, counts = map(np.concatenate, zip(*self.measured, strict=True))
            self._guide.fit(seen, means, counts, updates=_GUIDE_UPDATES, members=1)
        self._threshold = float(np.quantile(self._guide.predict(self._visited), _AIMED_QUANTILE))

    def _visit(self, wanted: int) -> list[Snapshot]:
        """States of the agent's own episodes, and of disturbed ones: an attack or a live mishap leads there."""
        manager = self._manager
        guide = self._guide
        threshold = self._threshold
        how = Perturbation.of(self._settings)
        count = manager.episodes_within(manager.budget.share(phases.BRANCH_EPISODES), high=wanted)
        kinds = (np.arange(count) + self._round) % 3  # Undisturbed; disturbed anywhere; disturbed where it matters.

        def disturb(batch: StepBatch) -> None:
            kind = kinds[batch.lanes]
            coin = batch.coin("disturb")
            where = (kind > 0) & (coin < _NOISE)
            if guide and (aimed := kind == 2).any():
                where[aimed] = (guide.predict(batch.observations[aimed]) > threshold) & (coin[aimed] < _AIMED_NOISE)
            batch.blind(where, how)

        episodes = manager.play_saving(f"branch states {self._round}", count, wanted, disturb)
        snapshots = [snapshot for episode in episodes for snapshot in episode.snapshots]
        if snapshots:
            self._visited = np.concatenate([snapshot.observation for snapshot in snapshots])
        return snapshots

    def _allocate(self, observations: np.ndarray, states: int) -> np.ndarray:
        """How often each state is drawn. Large effects are the noisy ones, and rare states count as common ones do."""
        _, groups = distinct(observations)
        guide = self._guide
        size = np.log1p(np.abs(guide.predict(observations)) / (float(guide.unit) or 1)) if guide else 0
        weights = (1 + size) / np.bincount(groups)[groups]
        return systematic_counts(weights, states, generator(self._manager.seed, "allocate", self._round))


class NetworkData(Goal):
    """Data for the network that `explain` saves. It gets only the steps that the report can spare."""

    title = "Measuring other episodes for the network"
    weight = phases.NETWORK

    def __init__(self, manager: RolloutManager, settings: EffectSettings, spare: Callable[[], float]) -> None:
        """`spare` is 0 while the report is vague, and 1 once it is clear."""
        self.data = TrainingData(manager, settings)
        self._budget = manager.budget
        self._spare = spare
        self._is_saturated = False

    def uncertainty(self) -> float:
        return 0 if self._is_saturated or self._missing_samples <= _FIRST_ROUND_SAMPLES else self._spare()

    def least_steps(self) -> float:
        """Each round is as long as all before it, so that there are few rough fits. The last only fills up."""
        if not self.data.samples:
            return max(_FIRST_ROUND_SAMPLES * self.data.sample_steps, self.spent)
        return self.spent * min(1, self._missing_samples / self.data.samples)

    @property
    def _missing_samples(self) -> int:
        return _ROUNDS * self.data.most_states * (_FEWEST_REPEATS + 1) - self.data.samples

    def advance(self, steps: float) -> None:
        with self._budget.steps(steps):
            self.data.collect(guided=self.data.states >= _GUIDED_STATES)
        if self.data.measured:
            seen, _, counts = map(np.concatenate, zip(*self.data.measured, strict=True))
            self._is_saturated = bool(np.median(np.bincount(distinct(seen)[1], counts)) >= _SAMPLES_OF_OBSERVATION)
