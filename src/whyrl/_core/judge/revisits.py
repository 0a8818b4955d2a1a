"""Saves the states of the episodes that are to be explained."""

import numpy as np

from whyrl._core.importance.explainer import Explainer
from whyrl._core.judge.moments import pick_moments
from whyrl._core.judge.played import PlayedEpisodes
from whyrl._core.judge.random_steps import MOST_RANDOM_STEPS
from whyrl._core.judge.value_trace import MOST_TRACED_STEPS, traced_steps
from whyrl._core.records import Episode
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.rollout.revisited import Revisited, grid_of, revisited
from whyrl._core.schedule.scheduler import Goal


class Revisits(Goal):
    title = "Saving the episodes' states"

    def __init__(
        self, manager: RolloutManager, episodes: PlayedEpisodes, explainer: Explainer | None, span: int
    ) -> None:
        """Without an `explainer`, any step may turn out to be a moment."""
        self.weight = episodes.weight
        self.can_trace = 2 * MOST_TRACED_STEPS * episodes.to_keep <= manager.world.most_states
        self._manager = manager
        self._episodes = episodes
        self._explainer = explainer
        self._span = span
        self._done: dict[Episode, Revisited] = {}

    def ready(self) -> list[Revisited]:
        """Of the kept episodes, in their order."""
        self._done = {episode: self._done[episode] for episode in self._episodes.kept if episode in self._done}
        return list(self._done.values())

    def uncertainty(self) -> float:
        return float(bool(self._waiting()))

    def least_steps(self) -> float:
        return self._waiting()[0].length

    def advance(self, steps: float) -> None:
        waiting = self._waiting()
        count = np.searchsorted(np.cumsum([episode.length for episode in waiting]), steps, side="right")
        for episode in waiting[: max(1, int(count))]:
            self._done[episode] = self._revisit(episode)

    def _waiting(self) -> list[Episode]:
        return [episode for episode in self._episodes.kept if episode not in self._done]

    def _revisit(self, episode: Episode) -> Revisited:
        explainer = self._explainer
        further = traced_steps(episode) if self.can_trace else []
        scores = None
        most = np.inf
        if explainer:
            scores = explainer.score(episode)
            further += [
                pick.step for pick in pick_moments(scores, self._span, explainer._in_reward_units, episode.seed)
            ]
            most = np.inf if explainer._surveys else MOST_RANDOM_STEPS
        grid = grid_of(self._manager, episode, self._episodes.to_keep, most)
        if most == np.inf:  # The survey must be able to follow up a late effect of the first step.
            grid = np.union1d(0, grid)
        return revisited(self._manager, episode, scores, grid, further)
