"""Plays one episode in the real environment, with or without an override, as a user's own script would."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from whyrl._core.diagnosis.overrides import Hold, override
from whyrl._core.diagnosis_records import Playback
from whyrl._core.records import Episode
from whyrl._core.rollout.interventions import StepBatch
from whyrl._core.rollout.ledger import Ledger
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.sim.conditions import EXECUTED_ACTION
from whyrl._core.sim.simulator import Outcome


@dataclass(frozen=True)
class Replay:
    episode: Episode
    playback: Playback
    executed: np.ndarray  # The actions after any delay and noise.
    moves: list[dict[int, str]]  # At each step of a game, the names of the legal ones.


def replay(
    manager: RolloutManager, seed: int, hold: Hold | None = None, before: Sequence[Any] | np.ndarray = ()
) -> Replay:
    """The episode begins with the actions in `before`, whatever the agent would do. Raises OutOfBudget."""
    task = manager.task
    ledger = Ledger(manager.world.parts, 1, 1.0)
    executed = []
    moves = []

    def intervene(batch: StepBatch) -> None:
        moves.append(manager.world.move_names())
        if batch.step < len(before):
            batch.replace(np.ones(1, bool), before[batch.step])
        if hold and hold.step <= batch.step < hold.step + hold.length:
            override(batch, np.ones(1, bool), np.array(hold.actions[batch.step - hold.step])[None])

    def watch(batch: StepBatch, outcome: Outcome, after: np.ndarray) -> None:
        ledger(batch, outcome, after)
        executed.append(outcome.infos[0].get(EXECUTED_ACTION, batch.actions[0]))

    episode = manager.play_alone(seed, manager.world.single, task.agent, intervene, watch, manager.step_limit).episode()
    rows = np.array(ledger.by_step)
    names = [*manager.world.parts.names, *manager.world.parts.signals]
    parts = {name: column for name, column in zip(names, rows.T, strict=True) if column.any() and name != "reward"}
    entries = task.layout.numbers(episode.observations) if task.subject.observation_names else np.zeros((len(rows), 0))
    playback = Playback(entries.astype(np.float32), episode.actions, episode.rewards, parts)
    return Replay(episode, playback, np.array(executed), moves)
