"""Plays overrides from a failed episode's states, and judges each rollout at the episode's end."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from whyrl._core.actions import ActionSet
from whyrl._core.diagnosis.overrides import Hold, override
from whyrl._core.failure import FailureRule
from whyrl._core.records import Episode
from whyrl._core.rollout.comparison import Arm, Comparison
from whyrl._core.rollout.interventions import Intervention, StepBatch
from whyrl._core.rollout.manager import RolloutManager, samples_actions
from whyrl._core.rollout.recording import Snapshot, Trajectory
from whyrl._core.rollout.worker import Measure
from whyrl._core.seeds import derive, uniforms

JITTER = 0.02  # Of the way from the middle of a Box to its bounds.

Variation = Literal["randomness", "jitter", "none"]


def variation_in(manager: RolloutManager) -> Variation:
    """What makes two rollouts from one state differ. There is no jittering a discrete action."""
    if manager.world.draws or samples_actions(manager, manager.task.agent):
        return "randomness"
    return "jitter" if manager.task.actions.continuous else "none"


@dataclass(frozen=True)
class WholeEpisodeJudge:
    """Joins a rollout to the steps that came before it, since a rule is about whole episodes."""

    rule: FailureRule
    episode: Episode

    @classmethod
    def of(cls, rule: FailureRule, episode: Episode) -> "WholeEpisodeJudge":
        """It is sent with every job, so it holds no more than the rule reads."""
        seen = episode.observations if rule.needs_observations else np.zeros((episode.length, 0))
        return cls(rule, replace(episode, observations=seen, legal=None))

    @property
    def needs_observations(self) -> bool:
        return self.rule.needs_observations

    def __call__(self, start: Snapshot, rollout: Trajectory) -> bool:
        observations, actions, rewards = (
            np.concatenate([getattr(self.episode, name)[: start.step], getattr(rollout, name)])
            for name in ("observations", "actions", "rewards")
        )
        whole = start.seed, float(rewards.sum()), len(rewards), rollout.terminated, observations, actions, rewards, None
        return not self.rule.failed(Episode(*whole, info=start.info | rollout.info))


class Outcomes:
    """The rollouts of one purpose. Each `Hold` is a state of one comparison."""

    def __init__(
        self,
        manager: RolloutManager,
        snapshots: Mapping[int, Snapshot],
        judge: WholeEpisodeJudge,
        purpose: str,
        as_it_happened: bool = False,
        paired: bool = False,
    ) -> None:
        """`as_it_happened` keeps the episode's own randomness. With `paired`, the agent alone is a second arm."""
        self._snapshots = snapshots
        self._states: dict[Hold, int] = {}
        self._holds: list[Hold] = []
        jitter = not as_it_happened and variation_in(manager) == "jitter"
        playing = partial(overriding, self._holds, manager.task.actions, jitter)
        recorded = as_it_happened and manager.task.settings.whole_moves
        arms = [Arm(partial(playing, applied), recorded=recorded) for applied in (True, False)[: 1 + paired]]
        measure = Measure(manager.longest, 1.0, reseed=not as_it_happened, succeeded=judge)
        self._comparison = Comparison(manager, [], arms, measure, purpose, reported=paired)

    @property
    def tried(self) -> list[Hold]:
        return [hold for hold in self._holds if self.count(hold)]

    @property
    def drew(self) -> bool:
        return self._comparison.drew

    def sample(self, holds: Sequence[Hold], total: int) -> None:
        """Until each has so many samples. Raises OutOfBudget."""
        new = [hold for hold in dict.fromkeys(holds) if hold not in self._states]
        added = self._comparison.add([self._snapshots[hold.step] for hold in new])
        self._states.update(zip(new, added.tolist(), strict=True))
        self._holds += new
        states = [self._states[hold] for hold in holds]
        repeats = np.zeros(len(self._holds), int)
        repeats[states] = np.maximum(total - self._comparison.count[states], 0)
        self._comparison.sample(repeats)

    def count(self, hold: Hold) -> int:
        return int(self._comparison.count[self._states[hold]]) if hold in self._states else 0

    def successes(self, hold: Hold, arm: int = 0) -> np.ndarray:
        return self._comparison.of_state(self._states[hold])[:, arm, -1] > 0

    def returns(self, hold: Hold, arm: int = 0) -> np.ndarray:
        """From the hold's step on."""
        return self._comparison.of_state(self._states[hold])[:, arm, 0]

    def rollout(self, hold: Hold) -> Trajectory:
        """Only a game's are kept, and only as it happened."""
        return self._comparison.recorded[self._states[hold]][0].trajectory

    def share(self, hold: Hold) -> tuple[float, float]:
        """Of successes, with its standard error. Half a sample on each side keeps a few alike from seeming certain."""
        successes = self.successes(hold)
        share = (successes.sum() + 0.5) / (len(successes) + 1)
        return float(share), float(np.sqrt(share * (1 - share) / (len(successes) + 1)))


def overriding(
    holds: list[Hold], actions: ActionSet, jitter: bool, applied: bool, states: np.ndarray, repeats: np.ndarray
) -> Intervention:
    lengths = np.array([holds[state].length for state in states]) * applied
    longest = lengths.max()
    chosen = np.zeros((len(states), longest, actions.width))
    for lane in np.flatnonzero(lengths):
        chosen[lane, : lengths[lane]] = holds[states[lane]].actions
    chosen[np.arange(longest) >= lengths[:, None]] = actions.low

    def intervene(batch: StepBatch) -> None:
        if batch.step < longest:
            override(batch, batch.step < lengths[batch.lanes], chosen[batch.lanes, batch.step])
        if jitter:
            add_jitter(batch)

    return intervene


def add_jitter(batch: StepBatch) -> None:
    low, high = batch.action_set.low, batch.action_set.high
    flat = batch.actions.reshape(len(batch.lanes), -1)
    moved = flat + JITTER * (high - low) * (uniforms(derive(batch.keys, "jitter"), len(low)) - 0.5)
    moved = moved.clip(np.minimum(low, flat), np.maximum(high, flat))
    batch.actions = moved.reshape(batch.actions.shape).astype(batch.actions.dtype)
