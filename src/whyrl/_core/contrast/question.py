"""What is asked: the agent's action against an alternative, and what the adversary does meanwhile."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from whyrl._core.agents.agent import Agent
from whyrl._core.robust.model import Model
from whyrl._core.rollout.interventions import Intervention, Tick
from whyrl._core.rollout.recording import Point
from whyrl._core.rollout.roller import episode_key
from whyrl._core.rollout.task import Task
from whyrl._core.seeds import derive, uniforms

JITTER = 1e-3  # Of an action's range.

# The adversary's part while the two actions differ: its own choice, nothing, or for each point a given action.
Opening = Literal["adversary", "none"] | np.ndarray


@dataclass(frozen=True, eq=False)
class Alternative:
    """Either `values`, where NaN keeps the agent's own, or another agent with its memory at each point."""

    values: np.ndarray | None = None
    agent: Agent | None = None
    memories: Sequence[np.ndarray] = ()

    def playing(self, picks: np.ndarray) -> Intervention:
        """Lane i is at point `picks[i]`. Where the alternative is illegal, the agent's own action stands."""
        memory = np.stack(self.memories)[picks] if self.agent else np.zeros(0)

        def intervene(tick: Tick) -> None:
            if self.agent:
                chosen, memory[tick.lanes] = self.agent.act(
                    tick.observations, memory[tick.lanes], tick.legal, tick.keys
                )
            else:
                chosen = np.where(np.isnan(self.values), tick.actions, self.values)  # type: ignore[arg-type]
            tick.prefer(tick.action_set.checked(chosen))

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

    def arm(self, instead: bool, opening: Opening, picks: np.ndarray, jittered: np.ndarray) -> Intervention:
        """One of the two futures. After the span, the agent and its adversary resume."""
        alternative = self.alternative.playing(picks) if instead else None

        def intervene(tick: Tick) -> None:
            early = tick.step < self.span
            if early and alternative:
                alternative(tick)
            if not tick.step:
                tick.prefer(self.first[instead][picks[tick.lanes]])
            if early and tick.action_set.continuous:
                _jitter(tick, jittered[tick.lanes])
            if self.adversary and early and not isinstance(opening, str):
                self.adversary.disturb(tick, opening[picks[tick.lanes]])
            elif self.adversary and (not early or opening == "adversary"):
                self.adversary.disturb(tick)

        return intervene


def first_actions(
    task: Task, points: Sequence[Point], alternative: Alternative
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The agent's action at each point, as in a reported episode; the alternative; and whether that is legal."""
    seen, memory = np.concatenate([point.observation for point in points]), np.stack([point.memory for point in points])
    legal = None if points[0].legal is None else np.array([point.legal for point in points])
    keys = derive(episode_key([point.seed for point in points]), [point.step for point in points])
    own, lanes = task.actions.checked(task.agent.act(seen, memory, legal, keys)[0]), np.arange(len(points))
    tick = Tick(0, lanes, seen, legal, memory, keys, own, np.zeros(len(own), bool), task.actions)
    alternative.playing(lanes)(tick)
    return own, tick.actions, tick.overridden


def _jitter(tick: Tick, where: np.ndarray) -> None:
    """Inwards from a bound, where clipping would undo it."""
    if where.any():
        actions, shares = tick.actions[where], 2 * JITTER * uniforms(derive(tick.keys[where], "size"), 1)
        towards = tick.action_set.random(derive(tick.keys[where], "jitter"))
        tick.replace(where, actions + (shares[:, 0] * (towards - actions).T).T)
