"""Checks the moments, and then other steps, for consequences beyond the horizon."""

from collections.abc import Sequence

import numpy as np

from whyrl._core.judge.moments import Moments
from whyrl._core.perturbation import Perturbation
from whyrl._core.records import EffectSettings
from whyrl._core.rollout.comparison import Arm, Comparison
from whyrl._core.rollout.effects import own_play
from whyrl._core.rollout.interventions import blind_window
from whyrl._core.rollout.late_effects import LateEffect, LateEffects, Lengthening, to_the_end
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.rollout.revisited import Revisited
from whyrl._core.schedule import phases
from whyrl._core.schedule.scheduler import coarse_to_fine

_SAMPLES_OF_A_CLAIM = 6  # A random action may be the agent's own, so one sample is not enough.
_SAMPLES_OF_A_STEP = 2
_BATCH_ON_ARRAYS = 32  # A smaller one would take just as long.


class WholeEpisode(LateEffects):
    def __init__(self, manager: RolloutManager, settings: EffectSettings, lengthening: Lengthening) -> None:
        arms = [own_play(manager, manager.longest), Arm.of(blind_window(0, settings.span, Perturbation.of(settings)))]
        measure = to_the_end(manager, settings.horizon, settings.gamma, lengthening)
        super().__init__(Comparison(manager, [], arms, measure, "whole episode", reported=not manager.world.is_stock))
        self._budget = manager.budget
        self._least_samples = _BATCH_ON_ARRAYS if manager.world.has_arrays else 1
        self._horizon = settings.horizon
        self._longest = manager.longest
        self._furthest = 0
        self._span = settings.span
        self._states: dict[tuple[Revisited, int], int] = {}
        self._episodes: Sequence[Revisited] = []
        self._steps: dict[int, int] = {}

    def least_steps(self) -> float:
        return self._least_samples * super().least_steps()

    def found(self) -> LateEffect | None:
        late = super().found()
        return late and late._replace(span=self._span)

    def follow(self, episodes: Sequence[Revisited], moments: Moments, furthest: int) -> None:
        """Mistakes come first, since a cost that pays off late looks like one.

        `furthest` is the most steps that an episode came to in any rollout within the horizon.
        """
        if (episodes, furthest) != (self._episodes, self._furthest):
            self._episodes = episodes
            self._furthest = furthest
            self.whole.forget([self._states.pop(place) for place in list(self._states) if place[0] not in episodes])
            self._steps = dict.fromkeys(self._states_of(self._spread_steps()), _SAMPLES_OF_A_STEP)
        claims = moments.claims()
        self.largest_claim = max(map(abs, claims.values()), default=0)
        places = sorted((place for place in claims if self._has_late_steps(*place)), key=lambda place: claims[place])
        self.claims = dict(zip(self._states_of(places), (claims[place] for place in places), strict=True))
        self.screening = dict.fromkeys(self.claims, _SAMPLES_OF_A_CLAIM)
        # Other steps would keep a run going whose answer is clear.
        if self.spent < phases.LATE_EFFECTS * self._budget.spent:
            self.screening |= {state: least for state, least in self._steps.items() if state not in self.claims}
        else:
            self.screening |= {state: 0 for state in self._steps if state not in self.claims}

    def _spread_steps(self) -> list[tuple[Revisited, int]]:
        """Each episode's first step, where a commitment is most often made, and then ever finer."""
        places = []
        turns: list[float] = []
        for episode in self._episodes:
            steps = [step for step in np.union1d(0, episode.grid).tolist() if self._has_late_steps(episode, step)]
            places += [(episode, step) for step in steps]
            turns += [-1, *coarse_to_fine(len(steps))[1:]] if steps else []
        return [places[i] for i in np.argsort(turns, kind="stable")]

    def _has_late_steps(self, episode: Revisited, step: int) -> bool:
        """After other actions, an episode may go on where the agent's own ended."""
        end = step + self._horizon
        return end < episode.episode.length or (end <= self._furthest and end < self._longest)

    def _states_of(self, places: list[tuple[Revisited, int]]) -> list[int]:
        if new := [place for place in places if place not in self._states]:
            states = self.whole.add([episode.snapshots[step] for episode, step in new])
            self._states.update(zip(new, states.tolist(), strict=True))
        return [self._states[place] for place in places]
