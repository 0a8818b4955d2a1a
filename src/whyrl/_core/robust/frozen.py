"""Fits an adversary and critics to an agent that stays as it is."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from whyrl._core.robust.disturbance import ActionCode
from whyrl._core.robust.learner import Learner
from whyrl._core.robust.model import Model
from whyrl._core.robust.replay_buffer import ReplayBuffer
from whyrl._core.robust.tuning import SHORT, tuning_for
from whyrl._core.rollout.comparison import Arm, Comparison
from whyrl._core.rollout.interventions import StepBatch
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.rollout.recording import Snapshot
from whyrl._core.rollout.worker import Measure
from whyrl._core.schedule import phases
from whyrl._core.schedule.budget import BudgetTooSmall, OutOfBudget
from whyrl._core.seeds import generator, private_episode_seeds
from whyrl._core.sim.simulator import Outcome
from whyrl._core.sim.stock_parts import Steps
from whyrl._core.stats import discounted
from whyrl._core.why_records import Design

_ROUNDS = 12
_STEPS_AN_UPDATE = 10
_UPDATES_A_DRAW = 50
_SETTLING_ROUNDS = 3
_TAU = 0.05  # With the agent fixed, targets can move faster.
_RANDOM_SHARE = 0.1
_FIRST_STEP_RANDOM_SHARE = 0.8
_BRANCH_STEPS = 30


def fit_to_frozen(manager: RolloutManager, design: Design, snapshots: Sequence[Snapshot]) -> Model:
    """From disturbed episodes, and from short branches at the `snapshots` that will be asked about."""
    task = manager.task
    parts = manager.world.parts
    code = ActionCode(task.actions.space)
    features = task.layout.feature_count
    learner = Learner(
        design,
        replace(SHORT, tau=_TAU, huber_delta=tuning_for(design.gamma).huber_delta),
        features,
        code,
        len(parts.names),
        [manager.seed],
        manager.world.draws or not task.agent.repeatable,
    )
    replay = ReplayBuffer(1, 2 * int(phases.ADVERSARY_FIT.most), features, code.width, len(parts.names), frozen=True)
    rng = generator(manager.seed, "frozen")
    adversary = None if code.discrete else learner.adversary

    def model() -> Model:
        return Model.of(learner, replay, 0, task.layout, code, parts.names)

    for round_ in range(_ROUNDS):
        with manager.budget.equal_part(_ROUNDS - round_):
            steps = manager.budget.allowance
            collector = _Collector(manager, model())
            branch_steps = _BRANCH_STEPS + manager.world.replays * snapshots[-1].step
            picks = rng.integers(
                len(snapshots), size=int(manager.budget.share(phases.ADVERSARY_BRANCHES) / branch_steps)
            )
            measure = Measure(_BRANCH_STEPS, design.gamma)
            arms = [Arm.of(collector.act)]
            branches = Comparison(manager, snapshots, arms, measure, f"frozen {round_}", collector.watch)
            with suppress(OutOfBudget):
                branches.sample(np.bincount(picks, minlength=len(snapshots)))
            seeds = private_episode_seeds(
                manager.seed, f"frozen {round_}", manager.episodes_within(manager.budget.allowance)
            )
            manager.play(seeds, "frozen", collector.act, observations=False, watch=collector.watch)
        if collector.rows:
            replay.add(np.concatenate(collector.rows)[None], rescale=round_ < _ROUNDS // 2)
        if not replay.added:
            raise BudgetTooSmall("to fit an adversary")
        if not round_:
            replay.unit[:] = (
                max(float(np.abs(discounted(probe.rewards, design.gamma))) for probe in manager.world.start.probes) or 1
            )
        for _ in range(1 + int(steps / _STEPS_AN_UPDATE / _UPDATES_A_DRAW)):
            batches = replay.batches(_UPDATES_A_DRAW, design.batch, design.gamma, learner.parts, [rng])
            # At the end the adversary rests, so that the critics can settle on it.
            player = adversary if round_ < _ROUNDS - _SETTLING_ROUNDS else None
            learner.learn(batches, player, min(1, 2 - 2 * round_ / _ROUNDS), evaluating=True)
    fitted = model()
    fitted.remember(replay.features[0])
    fitted.parts = parts.names if replay.rewards[..., -1].any() else parts.names[:-1]
    return fitted


class _Collector:
    """A row is complete once the agent has chosen its next action, or the episode has terminated."""

    def __init__(self, manager: RolloutManager, model: Model) -> None:
        self.rows: list[np.ndarray] = []
        self._parts = manager.world.parts
        self._model = model
        self._waiting = np.zeros(0)
        self._own = np.zeros(0)

    def act(self, batch: StepBatch) -> None:
        self._own = self._model.code.encode(batch.actions)
        if batch.step:
            self.rows.append(np.hstack([self._waiting, self._own]))
        self._model.disturb(batch)
        batch.blind(batch.coin("explore") < (_RANDOM_SHARE if batch.step else _FIRST_STEP_RANDOM_SHARE))

    def watch(self, batch: StepBatch, outcome: Outcome, after: np.ndarray) -> None:
        model = self._model
        rewards = self._parts(Steps(batch.observations, batch.actions, outcome, after))
        seen, next_seen = map(model.observations.features, (batch.observations, after))
        actions = model.code.encode(batch.actions)
        going = ~outcome.terminated
        rows = np.column_stack([seen, actions, rewards[:, : len(model.parts)], going, next_seen, self._own])
        self.rows.append(np.hstack([rows, self._own])[~going])
        self._waiting = rows[going & ~outcome.truncated]
