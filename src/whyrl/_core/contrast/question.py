"""What is asked: the agent's action against an alternative, and what the adversary does meanwhile."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from whyrl._core.agents.agent import Agent
from whyrl._core.robust.model import Model
from whyrl._core.rollout.interventions import Intervention, StepBatch
from whyrl._core.rollout.recording import Snapshot
from whyrl._core.rollout.task import Task
from whyrl._core.rollout.worker import episode_key
from whyrl._core.seeds import derive, uniforms

JITTER = 1e-3  # Of an action's range.

# The adversary's part while the two actions differ: its own choice, nothing, or for each point a given action.
AdversaryMode = Literal["adversary", "none"] | np.ndarray


@dataclass(frozen=True, eq=False)
class Alternative:
    """Either `values`, where NaN keeps the agent's own, or another agent with its memory at each point."""

    values: np.ndarray | None = None
    agent: Agent | None = None
    memories: Sequence[np.ndarray] = ()
    by_point: bool = False  # Whether `values` holds a whole action for each point.

    def playing(self, picks: np.ndarray) -> Intervention:
        """Lane i is at point `picks[i]`. Where the alternative is illegal, the agent's own action stands."""
        memory = np.stack(self.memories)[picks] if self.agent else np.zeros(0)

        def intervene(batch: StepBatch) -> None:
            if self.agent:
                chosen, memory[batch.lanes] = self.agent.act(
                    batch.observations, memory[batch.lanes], batch.legal, batch.keys
                )
            elif self.by_point:
                chosen = self.values[picks[batch.lanes]]  # type: ignore[index]
            else:
                chosen = np.where(np.isnan(self.values), batch.actions, self.values)  # type: ignore[arg-type]
            batch.prefer(batch.action_set.checked(chosen))

        return intervene


@dataclass(frozen=True, eq=False)
class Question:
    alternative: Alternative
    first: tuple[np.ndarray, np.ndarray]  # Both actions at each point. An agent that samples must not draw again.
    span: int
    gamma: float
    horizon: int
    adversary: Model | None

    def repeated(self, times: int) -> "Question":
        """For one point that is listed so many times."""
        alternative = replace(self.alternative, memories=[*self.alternative.memories] * times)
        return replace(
            self, alternative=alternative, first=(self.first[0].repeat(times, 0), self.first[1].repeat(times, 0))
        )

    def arm(
        self, instead: bool, adversary_mode: AdversaryMode, picks: np.ndarray, jittered: np.ndarray
    ) -> Intervention:
        """One of the two futures. After the span, the agent and its adversary resume."""
        alternative = self.alternative.playing(picks) if instead else None

        def intervene(batch: StepBatch) -> None:
            early = batch.step < self.span
            if early and alternative:
                alternative(batch)
            if not batch.step:
                batch.prefer(self.first[instead][picks[batch.lanes]])
            if early and batch.action_set.continuous:
                _jitter(batch, jittered[batch.lanes])
            if self.adversary and early and not isinstance(adversary_mode, str):
                self.adversary.disturb(batch, adversary_mode[picks[batch.lanes]])
            elif self.adversary and (not early or adversary_mode == "adversary"):
                self.adversary.disturb(batch)

        return intervene


def first_actions(
    task: Task, snapshots: Sequence[Snapshot], alternative: Alternative
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The agent's action at each point, as in a reported episode; the alternative; and whether that is legal."""
    seen = np.concatenate([snapshot.observation for snapshot in snapshots])
    memory = np.stack([snapshot.memory for snapshot in snapshots])
    legal = None if snapshots[0].legal is None else np.array([snapshot.legal for snapshot in snapshots])
    keys = derive(episode_key([snapshot.seed for snapshot in snapshots]), [snapshot.step for snapshot in snapshots])
    own = task.actions.checked(task.agent.act(seen, memory, legal, keys)[0])
    lanes = np.arange(len(snapshots))
    batch = StepBatch(0, lanes, seen, legal, memory, keys, own, np.zeros(len(own), bool), task.actions, task.agent, own)
    alternative.playing(lanes)(batch)
    return own, batch.actions, batch.overridden


def _jitter(batch: StepBatch, where: np.ndarray) -> None:
    """Inwards from a bound, where clipping would undo it."""
    if where.any():
        actions = batch.actions[where]
        shares = 2 * JITTER * uniforms(derive(batch.keys[where], "size"), 1)
        towards = batch.action_set.random(derive(batch.keys[where], "jitter"))
        batch.replace(where, actions + (shares[:, 0] * (towards - actions).T).T)
