"""All that is measured of the reported episodes under one definition of the effect."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from whyrl._core.importance.survey import Scores, Survey
from whyrl._core.judge.moments import Confirmed, Moments
from whyrl._core.judge.random_steps import RandomSteps
from whyrl._core.judge.whole_episode import WholeEpisode
from whyrl._core.records import EffectSettings
from whyrl._core.rollout.effects import Effects
from whyrl._core.rollout.late_effects import Lengthening
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.rollout.revisited import Revisited
from whyrl._core.schedule.scheduler import Goal


class Inquiry:
    """A survey ranks the steps, unless an explainer has. The moments are then checked against random steps."""

    def __init__(
        self,
        manager: RolloutManager,
        settings: EffectSettings,
        survey: Survey | None,
        in_reward_units: bool,
        lengthening: Lengthening,
    ) -> None:
        self.settings = settings
        self.whole_episode = WholeEpisode(manager, settings, lengthening)
        self.survey = survey
        self.moments = Moments(manager, settings, in_reward_units)
        self.scores: dict[Revisited, Scores] = {}  # Of the episodes that have any yet.
        self._random_steps = RandomSteps(manager, settings, self.moments)
        self._followed: tuple[list[Revisited], int] = [], 0

    @property
    def goals(self) -> list[Goal]:
        return [goal for goal in (self.survey, self.moments, self._random_steps, self.whole_episode) if goal]

    @property
    def spent(self) -> int:
        return sum(goal.spent for goal in self.goals)

    def follow(self, episodes: Sequence[Revisited]) -> None:
        """Takes in the episodes as they stand, and what the survey has found since the last call."""
        if self.survey:
            self.survey.follow(episodes)
        state = list(episodes), self.survey.samples if self.survey else 0
        if state != self._followed:
            self._followed = state
            self.scores = {episode: scores for episode in episodes if (scores := self._scores_of(episode))}
            self.moments.follow(self.scores)
            self._random_steps.follow(list(self.scores))
        self.whole_episode.follow(list(self.scores), self.moments, self.furthest)

    @property
    def rewards(self) -> list[float]:
        """The extremes of those that single steps of its rollouts have paid."""
        return [reward for effects in self._measured for reward in effects.rewards]

    @property
    def furthest(self) -> int:
        """The most steps that an episode came to in any of its rollouts."""
        return max((effects.furthest for effects in self._measured), default=0)

    @property
    def _measured(self) -> list[Effects]:
        every = self.moments.effects, self._random_steps.effects, *([self.survey.effects] if self.survey else [])
        return [effects for effects in every if effects.count.any()]

    def confirmed(self, episode: Revisited) -> Confirmed:
        surprise = max(self.moments.surprise, self._random_steps.effects.largest_difference)
        controls = self._random_steps.measured(episode)
        return replace(self.moments.confirmed(episode, surprise), controls=controls, surprise=surprise)

    def _scores_of(self, episode: Revisited) -> Scores | None:
        measured = self.survey.scores(episode) if self.survey else None
        if measured or episode.scores is None:
            return measured
        return self.scores.get(episode) or Scores(episode.scores, np.zeros(len(episode.scores)))
