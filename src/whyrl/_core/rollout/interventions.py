"""Blinding, fidelity tests, attacks and noise are all one thing: a change to the agent's actions in a rollout."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from whyrl._core.actions import ActionSet
from whyrl._core.agents.agent import Agent
from whyrl._core.perturbation import RANDOM, Perturbation
from whyrl._core.seeds import derive, uniforms

_ROUNDING = 1e-6  # Of an action's range: a few units in the last place of a float32.


@dataclass
class StepBatch:
    """One step of the lanes that are still running, before its actions are played."""

    step: int  # Since the rollout began.
    lanes: np.ndarray  # Positions among all the rollouts asked for.
    observations: np.ndarray
    legal: np.ndarray | None
    memory: np.ndarray
    keys: np.ndarray
    actions: np.ndarray  # The agent's, until an intervention replaces some.
    overridden: np.ndarray
    action_set: ActionSet
    agent: Agent
    previous: np.ndarray  # The actions of the step before. At an episode's first step, the agent's present ones.

    def coin(self, purpose: str) -> np.ndarray:
        return uniforms(derive(self.keys, purpose), 1)[:, 0]

    def replace(self, where: np.ndarray, actions: np.ndarray) -> None:
        self.actions = self.actions.copy()
        self.actions[where] = actions
        self.overridden = self.overridden | where

    def prefer(self, actions: np.ndarray) -> None:
        """Replace every lane's action, where the new one is legal."""
        where = self.action_set.allows(actions, self.legal)
        self.replace(where, actions[where])

    def blind(self, where: np.ndarray, how: Perturbation = RANDOM) -> None:
        if not where.any():
            return
        own = self.actions[where]
        legal = None if self.legal is None else self.legal[where]
        keys = derive(self.keys[where], "blind")
        if how.kind == "random":
            self.replace(where, self.action_set.random(keys, legal, own if how.exclude_own else None))
        elif how.kind == "repeat":
            allowed = self.action_set.allows(self.previous[where], legal)
            own[allowed] = self.previous[where][allowed]
            self.replace(where, own)
        else:
            unclipped = self.agent.unclipped_actions(self.observations[where], self.memory[where], self.keys[where])
            self.replace(where, self.action_set.noisy(own if unclipped is None else unclipped, keys, how.sizes))


Intervention = Callable[[StepBatch], None]


def blind_window(starts: np.ndarray | int, lengths: np.ndarray | int, how: Perturbation = RANDOM) -> Intervention:
    """Perturbed actions for a run of steps; arrays give each lane its own."""

    def intervene(batch: StepBatch) -> None:
        start, length = (value[batch.lanes] if isinstance(value, np.ndarray) else value for value in (starts, lengths))
        inside = (start <= batch.step) & (batch.step < start + length)
        if np.any(inside):
            batch.blind(np.broadcast_to(inside, batch.lanes.shape), how)

    return intervene


def mirror(intervene: Intervention) -> Intervention:
    """The same intervention, with each of its actions reflected."""

    def mirrored(batch: StepBatch) -> None:
        intervene(batch)
        if batch.overridden.any():
            batch.replace(batch.overridden, batch.action_set.mirrored(batch.actions[batch.overridden]))

    return mirrored


def hold(actions: np.ndarray, steps: int) -> Intervention:
    """Each lane plays its own one of `actions` for its first steps, wherever that is legal."""

    def intervene(batch: StepBatch) -> None:
        if batch.step < steps:
            batch.prefer(actions[batch.lanes])

    return intervene


def round_otherwise(batch: StepBatch) -> None:
    """Moves the first continuous action by about as much as another batch size or machine would."""
    if batch.step == 0:
        towards = batch.action_set.random(derive(batch.keys, "rounding"))
        batch.actions = (batch.actions + _ROUNDING * (towards - batch.actions)).astype(batch.actions.dtype)


def light_disturbance(batch: StepBatch) -> None:
    """Every other lane acts at random one step in ten, which leads to the states around the agent's own."""
    batch.blind((batch.lanes % 2 == 1) & (batch.coin("disturb") < 0.1))


def blind_always(batch: StepBatch) -> None:
    batch.blind(np.ones(len(batch.lanes), bool))
