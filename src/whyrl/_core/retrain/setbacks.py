"""The critical moments of training episodes that went badly, to be tried again until they go well."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from whyrl._core.importance.explainer import Explainer
from whyrl._core.records import Episode
from whyrl._core.rollout.recording import Point
from whyrl._core.rollout.roller import saved_point
from whyrl._core.rollout.runner import Runner, remembered
from whyrl._core.sim.simulator import Simulator

_RECENT_EPISODES, _MOST_KEPT = 200, 100
_MARGIN = 0.5  # Standard deviations below the recent mean, from which an episode went badly.
_REPLAYING_SHARE = 0.05  # Of the training steps: reaching a moment again takes a replay.
_FADING = 0.3


@dataclass(eq=False)
class Setback:
    moment: Point
    latest: float  # The reward from the moment on, in its latest try.
    swing: float  # How much that has changed from try to try. Where it never does, there is nothing to learn.


class Setbacks:
    def __init__(self, runner: Runner, explainer: Explainer) -> None:
        self._runner, self._explainer = runner, explainer
        self._returns: deque[float] = deque(maxlen=_RECENT_EPISODES)
        self._kept: deque[Setback] = deque(maxlen=min(_MOST_KEPT, runner.world.most_states))
        self._spare_steps = 0.0

    def draw(self, rng: np.random.Generator) -> Setback | None:
        """Each gets tries by its swing, and none once it is mastered or proves hopeless."""
        weights = np.array([setback.swing for setback in self._kept])
        weights = weights * (weights > self._margin)
        return self._kept[rng.choice(len(weights), p=weights / weights.sum())] if weights.any() else None

    def retried(self, setback: Setback, return_: float, steps: int) -> None:
        self._spare_steps += _REPLAYING_SHARE * steps
        setback.swing += _FADING * (abs(return_ - setback.latest) - setback.swing)
        setback.latest = return_

    def note(self, episode: Episode, sim: Simulator, rng: np.random.Generator) -> None:
        """An episode from a usual start has just ended in `sim`."""
        self._returns.append(episode.return_)
        self._spare_steps += _REPLAYING_SHARE * episode.length
        shortfall = float(np.mean(self._returns)) - episode.return_
        if shortfall <= self._margin or self._spare_steps < 0 or episode.length > self._runner.budget.allowance:
            return
        weights = (importance := critical(self._explainer, episode)) - importance.min() + 1e-12
        step = int(rng.choice(episode.length, p=weights / weights.sum()))
        sim.reset([episode.seed])
        for action in episode.actions[:step, None]:
            sim.step(action)
        *_, memory = remembered(self._runner.task.agent, episode, step)
        self._spare_steps -= step
        self._kept.append(
            Setback(saved_point(sim, 0, episode.seed, step, memory), episode.rewards[step:].sum(), shortfall)
        )

    @property
    def _margin(self) -> float:
        return _MARGIN * float(np.std(self._returns)) if self._returns else 0.0


def critical(explainer: Explainer, episode: Episode) -> np.ndarray:
    """A mistake is as critical as a save."""
    importance = explainer.score(episode)
    return np.abs(importance) if explainer._in_reward_units else importance
