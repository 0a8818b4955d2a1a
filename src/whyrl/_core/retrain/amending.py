"""Learns an amendment by trying other actions at chosen moments, in the simulator."""

import itertools
from contextlib import suppress

import numpy as np

from whyrl._core.networks import Scorer, regress
from whyrl._core.records import EffectSettings
from whyrl._core.retrain.amendments import Amended, Corrections, LookUp
from whyrl._core.retrain.fine_tuner import Weights, copied
from whyrl._core.retrain.restart_env import TrainingPhase
from whyrl._core.rollout.comparison import Arm, Comparison
from whyrl._core.rollout.interventions import Intervention, StepBatch, blind_window
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.rollout.recording import Snapshot
from whyrl._core.rollout.trials import try_each, usual_choices
from whyrl._core.rollout.worker import Measure
from whyrl._core.schedule.budget import OutOfBudget
from whyrl._core.seeds import generator
from whyrl._core.sim.simulator import Outcome

_STOCHASTIC_REPEATS = 4
_LEAST_GAIN = 0.15  # Of the measured gains' spread.
_TRIES = 10
_MOST_ENTRIES = 20_000


class _Amending:
    """What was measured is not in a checkpoint, so a resumed run goes on from its new measurements."""

    def __init__(self, manager: RolloutManager, amendment: Corrections | LookUp, settings: EffectSettings) -> None:
        self._manager = manager
        self._settings = settings
        self.agent = Amended(manager.task.agent, amendment, manager.task.actions)

    def weights(self) -> Weights:
        return copied(self.agent.amendment)

    def load(self, weights: Weights) -> None:
        self.agent.amendment.load_state_dict(weights)


class Correcting(_Amending):
    """One step of policy iteration: every candidate is held against the agent's own action, with shared randomness."""

    def __init__(self, manager: RolloutManager, settings: EffectSettings) -> None:
        self._model = Corrections(manager.task.layout, manager.task.actions)
        super().__init__(manager, self._model, settings)
        self._repeats = _STOCHASTIC_REPEATS if manager.is_stochastic else 1
        self._seen: list[np.ndarray] = []
        self._gains: list[np.ndarray] = []

    def steps_a_moment(self) -> float:
        manager = self._manager
        rollouts = self._repeats * (1 + usual_choices(manager, self._model.candidates))
        return float(rollouts * manager.typical_branch_steps(self._settings.horizon))

    def learn(self, phase: TrainingPhase) -> None:
        settings = self._settings
        if snapshots := phase.moments[: int(self._manager.budget.allowance / self.steps_a_moment())]:
            measure = Measure(settings.horizon, settings.gamma)
            actions = self._model.candidates
            gains = try_each(
                self._manager,
                snapshots,
                actions,
                settings.span,
                measure,
                phase.purpose,
                self._repeats,
                against_agent=True,
            )
            reached = np.isfinite(gains).any(axis=1)
            self._gains += [gains[reached]] if reached.any() else []
            self._seen += [snapshot.observation for snapshot in itertools.compress(snapshots, reached)]
        if self._seen and (spread := np.sqrt(np.mean(np.nan_to_num(gains := np.concatenate(self._gains)) ** 2))):
            self._fit(np.concatenate(self._seen), gains / spread, phase.ordinary)

    def _fit(self, seen: np.ndarray, gains: np.ndarray, ordinary: np.ndarray) -> None:
        """Ordinary states are taught a gain of zero, so that it acts at critical moments only."""
        rng = generator(self._manager.seed, "corrections", len(seen))
        seen = np.concatenate([seen, calm := rng.permutation(ordinary)[: len(seen) // 2]])
        gains = np.concatenate([gains.clip(-4, 4), np.zeros((len(calm), gains.shape[1]))])
        for i in range(len(self._model.members)):
            self._model.members[i] = member = Scorer(self._manager.task.layout, gains.shape[1])
            member.standardize_to(seen)
            rows = rng.integers(len(seen), size=len(seen))  # Resampled, so that the members disagree about noise.
            regress(member, seen[rows], gains[rows].squeeze(1) if gains.shape[1] == 1 else gains[rows], updates=300)
        self._model.least_gain.fill_(_LEAST_GAIN)


class Tabulating(_Amending):
    """At a lost episode's moment, random actions are tried with its own randomness. The first that win are stored."""

    def __init__(self, manager: RolloutManager, settings: EffectSettings) -> None:
        self._table = LookUp(manager.task.layout, manager.task.actions)
        self._table.encoder.standardize_to(np.concatenate([probe.observations for probe in manager.world.start.probes]))
        super().__init__(manager, self._table, settings)

    def steps_a_moment(self) -> float:
        return _TRIES * self._manager.typical_branch_steps(self._manager.longest)

    def learn(self, phase: TrainingPhase) -> None:
        manager = self._manager.with_agent(self.agent)
        with suppress(OutOfBudget):
            for snapshot, needed in zip(phase.moments, phase.needed, strict=True):
                is_full = len(self._table.moves.values) > _MOST_ENTRIES
                if is_full or manager.budget.allowance < self.steps_a_moment() / 2:
                    break
                self._try(manager, snapshot, needed, phase.purpose)

    def _try(self, manager: RolloutManager, snapshot: Snapshot, needed: float, purpose: str) -> None:
        span = self._settings.span
        openings: list[list[tuple[np.ndarray, np.ndarray]]] = [[] for _ in range(_TRIES)]
        in_job: list[int] = []  # The try that each lane of the present job plays.

        def blinding(states: np.ndarray, repeats: np.ndarray) -> Intervention:
            in_job[:] = repeats.tolist()
            return blind_window(0, span)

        def watch(batch: StepBatch, outcome: Outcome, after: np.ndarray) -> None:
            for row, lane in enumerate(batch.lanes if batch.step < span else ()):
                openings[in_job[lane]].append((batch.observations[[row]], batch.actions[[row]]))

        measure = Measure(manager.longest, 1, reseed=False)
        tries = Comparison(manager, [snapshot], [Arm(blinding)], measure, purpose, watch)
        tries.sample(_TRIES)
        for win in np.flatnonzero(tries.returns[:, 0, 0] >= needed)[:1]:
            self._add(openings[win])

    def _add(self, steps: list[tuple[np.ndarray, np.ndarray]]) -> None:
        (seen, actions) = map(np.concatenate, zip(*steps, strict=True))
        table = self._table
        for column, rows in ((table.states, table.scaled(seen).numpy()), (table.moves, actions.reshape(len(seen), -1))):
            column.set(np.concatenate([column.get().reshape(-1, rows.shape[1]), rows]))
