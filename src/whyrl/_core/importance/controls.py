"""Controls, which an explainer must beat to be worth its cost: `entropy`, `random` and `position`."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from whyrl._core.importance.agent_reader import AgentReader
from whyrl._core.importance.explainer import Explainer, Options, Scored, lacks_restores
from whyrl._core.networks import FittedArray
from whyrl._core.records import Episode, Training
from whyrl._core.rollout.effects import Effects, sample_steps
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.rollout.recording import Trajectory
from whyrl._core.rollout.task import Task
from whyrl._core.schedule import phases
from whyrl._core.schedule.budget import BudgetTooSmall
from whyrl._core.seeds import derive, uniforms

_REPEATS = 3
_MOST_REPEATS = 64
_MOST_STATES = 20_000
_STATES_PER_BIN = 8


class Entropy(AgentReader):
    """Minus the entropy of the policy: a sure agent is taken to be at an important step."""

    _reading = "entropy"

    @classmethod
    def _lacks(cls, task: Task) -> str | None:
        return None if task.agent.offers("entropy") else "needs a distribution over actions, which this agent lacks"

    def _build(self) -> FittedArray:
        return FittedArray()

    def _read(self, insight: Any, observations: np.ndarray, memory: np.ndarray, legal: np.ndarray | None) -> np.ndarray:
        return -insight.entropy(observations, memory, legal)

    def _fit(self, manager: RolloutManager, options: Options) -> Training:
        return Training(figures={"reads_agent": True})


class Random(Explainer):
    """Noise, new at each step of each episode."""

    _sees_state = False

    def _build(self) -> FittedArray:
        return FittedArray()

    def _fit(self, manager: RolloutManager, options: Options) -> Training:
        return Training(figures={"seed": manager.seed})

    @classmethod
    def _lacks_in_log(cls, task: Task, episodes: int) -> str | None:
        return None

    def _fit_to_log(self, episodes: Iterable[Trajectory], seed: int) -> Training:
        return Training(figures={"seed": seed})

    def _blank_memory(self, keys: np.ndarray) -> np.ndarray:
        return derive(int(self.training.figures["seed"]), "noise", keys)

    def _step(self, observations: np.ndarray, memory: np.ndarray, legal: np.ndarray | None) -> Scored:
        return uniforms(memory, 1)[:, 0], derive(memory, "next")


class ByTime(Explainer):
    """Scores a step by its index alone."""

    _needs_history = True
    _sees_state = False
    _network: FittedArray

    def _build(self) -> FittedArray:
        return FittedArray()

    def _at(self, steps: np.ndarray, episode: Episode | None) -> np.ndarray:
        """`episode` is None while it is still being played."""
        raise NotImplementedError

    def _blank_memory(self, keys: np.ndarray) -> np.ndarray:
        return np.zeros(len(keys), int)

    def _step(self, observations: np.ndarray, memory: np.ndarray, legal: np.ndarray | None) -> Scored:
        return self._at(memory, None), memory + 1

    def _score(self, observations: np.ndarray, episode: Episode) -> np.ndarray:
        return self._at(np.arange(episode.length), episode)


class Position(ByTime):
    """The mean effect at each time index: all that can be said without looking at the state."""

    _in_reward_units = True

    @classmethod
    def _lacks(cls, task: Task) -> str | None:
        return lacks_restores(task)

    def _at(self, steps: np.ndarray, episode: Episode | None) -> np.ndarray:
        knots, effects = self._network.get()
        return np.interp(steps, knots, effects)

    def _fit(self, manager: RolloutManager, options: Options) -> Training:
        settings = self._description.settings
        samples = manager.budget.share(phases.POSITION_ROLLOUTS) / sample_steps(manager, settings.horizon)
        states = int(np.clip(samples / (_REPEATS + 1), 1, _MOST_STATES))
        count = manager.episodes_within(manager.budget.share(phases.POSITION_EPISODES), high=states)
        snapshots = [
            snapshot for episode in manager.play_saving("position", count, states) for snapshot in episode.snapshots
        ]
        effects = Effects(manager, snapshots, settings, "position")
        effects.sample_within(_MOST_REPEATS)
        if not (measured := effects.count > 0).any():
            raise BudgetTooSmall("to measure any effect")
        steps = np.array([snapshot.step for snapshot in snapshots])[measured]
        # Steps with few states share a bin with their neighbours.
        _, bins = np.unique(np.searchsorted(np.sort(steps), steps) // _STATES_PER_BIN, return_inverse=True)
        self._network.set(
            np.array([np.bincount(bins, column) for column in (steps, effects.estimates.mean[measured])])
            / np.bincount(bins)
        )
        return Training(figures={"states": int(measured.sum())})
