"""Learns an amendment by trying other actions at chosen moments, in the simulator."""

from contextlib import suppress

import numpy as np

from whyrl._core.networks import Scorer, regress
from whyrl._core.records import EffectSettings
from whyrl._core.retrain.amendments import Amended, Corrections, LookUp
from whyrl._core.retrain.fine_tuner import Weights, copied
from whyrl._core.retrain.restart_env import TrainingPhase
from whyrl._core.schedule.budget import OutOfBudget
from whyrl._core.rollout.effects import arms_per_sample
from whyrl._core.rollout.interventions import StepBatch, blind_window
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.rollout.trials import try_each, usual_choices
from whyrl._core.seeds import derive, generator
from whyrl._core.sim.simulator import Outcome

_STOCHASTIC_REPEATS = 4
_LEAST_GAIN = 0.15  # Of the measured gains' spread.
_TRIES, _MOST_ENTRIES = 10, 20_000


class _Amending:
    """What was measured is not in a checkpoint, so a resumed run goes on from its new measurements."""

    def __init__(self, manager: RolloutManager, amendment: Corrections | LookUp, settings: EffectSettings) -> None:
        self._manager, self._settings = manager, settings
        self.agent = Amended(manager.task.agent, amendment, manager.task.actions)

    def weights(self) -> Weights:
        return copied(self.agent.amendment)

    def load(self, weights: Weights) -> None:
        self.agent.amendment.load_state_dict(weights)


class Correcting(_Amending):
    """One step of policy iteration: every candidate is held against the agent's own action, under the same chance."""

    def __init__(self, manager: RolloutManager, settings: EffectSettings) -> None:
        self._model = Corrections(manager.task.layout, manager.task.actions)
        super().__init__(manager, self._model, settings)
        self._repeats = _STOCHASTIC_REPEATS if arms_per_sample(manager) == 2 else 1
        self._seen: list[np.ndarray] = []
        self._gains: list[np.ndarray] = []

    def steps_a_moment(self) -> float:
        manager = self._manager
        rollouts = self._repeats * (1 + usual_choices(manager, self._model.candidates))
        return float(rollouts * manager.typical_branch_steps(self._settings.horizon))

    def learn(self, phase: TrainingPhase) -> None:
        manager, settings, model = self._manager, self._settings, self._model
        rollout, size = {"horizon": settings.horizon, "gamma": settings.gamma}, manager.world.lanes.max_lanes
        for first in range(0, len(phase.moments), size):
            count = min(size, int(manager.budget.allowance / self.steps_a_moment()))
            if not (snapshots := phase.moments[first : first + count]):
                break
            purpose = f"{phase.purpose} {first}"
            picks, turns = np.divmod(np.arange(len(snapshots) * self._repeats), self._repeats)
            keys = derive(manager.seed, purpose, picks, turns)
            own = manager.branch(snapshots, picks, keys, None, settings.horizon, settings.gamma, partly=True)
            values = try_each(manager, snapshots, model.candidates, purpose, self._repeats, settings.span, **rollout)
            self._gains.append(values - own.returns.reshape(len(snapshots), -1).mean(axis=1, keepdims=True))
            self._seen.append(np.concatenate([snapshot.observation for snapshot in snapshots]))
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
    """At a lost episode's moment, random actions are tried under its own chance. The first that win are stored."""

    def __init__(self, manager: RolloutManager, settings: EffectSettings) -> None:
        self._table = LookUp(manager.task.layout, manager.task.actions)
        self._table.encoder.standardize_to(np.concatenate([probe.observations for probe in manager.world.start.probes]))
        super().__init__(manager, self._table, settings)

    def steps_a_moment(self) -> float:
        return _TRIES * self._manager.typical_branch_steps(self._manager.longest)

    def learn(self, phase: TrainingPhase) -> None:
        manager, span, opening = self._manager.with_agent(self.agent), self._settings.span, list[StepBatch]()

        def watch(batch: StepBatch, outcome: Outcome, after: np.ndarray) -> None:
            opening.extend([batch] * (batch.step < span))

        with suppress(OutOfBudget):
            for snapshot, needed in zip(phase.moments, phase.needed, strict=True):
                if (
                    manager.budget.allowance < self.steps_a_moment() / 2
                    or len(self._table.moves.values) > _MOST_ENTRIES
                ):
                    break
                opening.clear()
                keys = derive(manager.seed, phase.purpose, snapshot.seed, np.arange(_TRIES))
                blinding = blind_window(0, span)
                tries = manager.branch(
                    [snapshot], np.zeros(_TRIES, int), keys, blinding, manager.longest, 1, reseed=False, watch=watch
                )
                for win in np.flatnonzero(tries.returns >= needed)[:1]:
                    self._add([(t.observations[t.lanes == win], t.actions[t.lanes == win]) for t in opening])

    def _add(self, steps: list[tuple[np.ndarray, np.ndarray]]) -> None:
        (seen, actions), table = map(np.concatenate, zip(*steps, strict=True)), self._table
        for column, rows in ((table.states, table.scaled(seen).numpy()), (table.moves, actions.reshape(len(seen), -1))):
            column.set(np.concatenate([column.get().reshape(-1, rows.shape[1]), rows]))
