"""Learns an amendment by trying other actions at chosen moments, in the simulator."""

from contextlib import suppress

import numpy as np

from whyrl._core.networks import Scorer, regress
from whyrl._core.records import EffectSettings
from whyrl._core.retrain.amendments import Amended, Corrections, LookUp
from whyrl._core.retrain.arena import Lesson
from whyrl._core.retrain.pupil import Weights, copied
from whyrl._core.rollout.budget import OutOfBudget
from whyrl._core.rollout.effects import arms_per_sample
from whyrl._core.rollout.interventions import Tick, blind_window
from whyrl._core.rollout.runner import Runner
from whyrl._core.rollout.trials import try_each, usual_choices
from whyrl._core.seeds import derive, generator
from whyrl._core.sim.simulator import Outcome

_REPEATS_UNDER_CHANCE = 4
_LEAST_GAIN = 0.15  # Of the measured gains' spread.
_TRIES, _MOST_ENTRIES = 10, 20_000


class _Amending:
    """What was measured is not in a checkpoint, so a resumed run goes on from its new measurements."""

    def __init__(self, runner: Runner, amendment: Corrections | LookUp, settings: EffectSettings) -> None:
        self._runner, self._settings = runner, settings
        self.agent = Amended(runner.task.agent, amendment, runner.task.actions)

    def weights(self) -> Weights:
        return copied(self.agent.amendment)

    def load(self, weights: Weights) -> None:
        self.agent.amendment.load_state_dict(weights)


class Correcting(_Amending):
    """One step of policy iteration: every candidate is held against the agent's own action, under the same chance."""

    def __init__(self, runner: Runner, settings: EffectSettings) -> None:
        self._model = Corrections(runner.task.layout, runner.task.actions)
        super().__init__(runner, self._model, settings)
        self._repeats = _REPEATS_UNDER_CHANCE if arms_per_sample(runner) == 2 else 1
        self._seen: list[np.ndarray] = []
        self._gains: list[np.ndarray] = []

    def steps_a_moment(self) -> float:
        runner = self._runner
        rollouts = self._repeats * (1 + usual_choices(runner, self._model.candidates))
        return float(rollouts * runner.typical_branch_steps(self._settings.horizon))

    def learn(self, lesson: Lesson) -> None:
        runner, settings, model = self._runner, self._settings, self._model
        rollout, size = {"horizon": settings.horizon, "gamma": settings.gamma}, runner.world.lanes.max_lanes
        for first in range(0, len(lesson.moments), size):
            count = min(size, int(runner.budget.allowance / self.steps_a_moment()))
            if not (points := lesson.moments[first : first + count]):
                break
            purpose = f"{lesson.purpose} {first}"
            picks, turns = np.divmod(np.arange(len(points) * self._repeats), self._repeats)
            own = runner.branch(points, picks, derive(runner.seed, purpose, picks, turns), None, partly=True, **rollout)  # type: ignore[arg-type]
            values = try_each(runner, points, model.candidates, purpose, self._repeats, settings.span, **rollout)
            self._gains.append(values - own.returns.reshape(len(points), -1).mean(axis=1, keepdims=True))
            self._seen.append(np.concatenate([point.observation for point in points]))
        if self._seen and (spread := np.sqrt(np.mean(np.nan_to_num(gains := np.concatenate(self._gains)) ** 2))):
            self._fit(np.concatenate(self._seen), gains / spread, lesson.ordinary)

    def _fit(self, seen: np.ndarray, gains: np.ndarray, ordinary: np.ndarray) -> None:
        """Ordinary states are taught a gain of zero, so that it acts at critical moments only."""
        rng = generator(self._runner.seed, "corrections", len(seen))
        seen = np.concatenate([seen, calm := rng.permutation(ordinary)[: len(seen) // 2]])
        gains = np.concatenate([gains.clip(-4, 4), np.zeros((len(calm), gains.shape[1]))])
        for i in range(len(self._model.members)):
            self._model.members[i] = member = Scorer(self._runner.task.layout, gains.shape[1])
            member.standardize_to(seen)
            rows = rng.integers(len(seen), size=len(seen))  # Resampled, so that the members disagree about noise.
            regress(member, seen[rows], gains[rows].squeeze(1) if gains.shape[1] == 1 else gains[rows], updates=300)
        self._model.least_gain.fill_(_LEAST_GAIN)


class Tabulating(_Amending):
    """At a lost episode's moment, random actions are tried under its own chance. The first that win are stored."""

    def __init__(self, runner: Runner, settings: EffectSettings) -> None:
        self._table = LookUp(runner.task.layout, runner.task.actions)
        self._table.encoder.standardize_to(np.concatenate([probe.observations for probe in runner.world.start.probes]))
        super().__init__(runner, self._table, settings)

    def steps_a_moment(self) -> float:
        return _TRIES * self._runner.typical_branch_steps(self._runner.longest)

    def learn(self, lesson: Lesson) -> None:
        runner, span, opening = self._runner.with_agent(self.agent), self._settings.span, list[Tick]()

        def watch(tick: Tick, outcome: Outcome, after: np.ndarray) -> None:
            opening.extend([tick] * (tick.step < span))

        with suppress(OutOfBudget):
            for point, needed in zip(lesson.moments, lesson.needed, strict=True):
                if runner.budget.allowance < self.steps_a_moment() / 2 or len(self._table.moves.values) > _MOST_ENTRIES:
                    break
                opening.clear()
                keys = derive(runner.seed, lesson.purpose, point.seed, np.arange(_TRIES))
                blinding = blind_window(0, span)
                tries = runner.branch(
                    [point], np.zeros(_TRIES, int), keys, blinding, runner.longest, 1, redraw=False, watch=watch
                )
                for win in np.flatnonzero(tries.returns >= needed)[:1]:
                    self._add([(t.observations[t.lanes == win], t.actions[t.lanes == win]) for t in opening])

    def _add(self, steps: list[tuple[np.ndarray, np.ndarray]]) -> None:
        (seen, actions), table = map(np.concatenate, zip(*steps, strict=True)), self._table
        for column, rows in ((table.states, table.scaled(seen).numpy()), (table.moves, actions.reshape(len(seen), -1))):
            column.set(np.concatenate([column.get().reshape(-1, rows.shape[1]), rows]))
