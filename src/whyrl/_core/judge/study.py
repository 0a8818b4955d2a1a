"""What `explain` wants to learn, as goals for the scheduler."""

from dataclasses import fields, replace
from typing import NamedTuple

import numpy as np

from whyrl._core.importance.attribution import NearbyStates
from whyrl._core.importance.branch import NetworkData
from whyrl._core.importance.explainer import Explainer
from whyrl._core.importance.methods import branch_fitted_to
from whyrl._core.importance.survey import Survey
from whyrl._core.judge.audit import Audit
from whyrl._core.judge.claims import with_error_control, within_measurements
from whyrl._core.judge.inquiry import Inquiry
from whyrl._core.judge.moments import Confirmed, pick_moments, unchecked
from whyrl._core.judge.played import PlayedEpisodes
from whyrl._core.judge.revisits import Revisits
from whyrl._core.judge.value_trace import ValueTraces
from whyrl._core.records import EffectSettings, Episode, ExplainedEpisode
from whyrl._core.rollout.late_effects import LateEffect, Lengthening
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.rollout.span import SpanSearch
from whyrl._core.schedule.budget import BudgetTooSmall
from whyrl._core.schedule.scheduler import Goal, schedule

_ENOUGH_PRIVATE_STATES = 500  # With fewer, the network learns from the reported episodes too.


class Findings(NamedTuple):
    explainer: Explainer
    settings: EffectSettings
    span_chosen: bool
    episodes: list[ExplainedEpisode]
    confirmed: list[Confirmed]
    unmeasured: list[int]  # The seeds of the episodes whose importance is only the network's guess.
    nearby: list[np.ndarray]  # Observations around the agent's own.
    late_effect: LateEffect | None  # That changes the answer under the horizon that was asked for.
    stride: int  # One step in so many was measured, where the importance comes from measurements.


class Study:
    def __init__(
        self,
        manager: RolloutManager,
        episodes: PlayedEpisodes,
        explainer: Explainer | None,
        settings: EffectSettings,
        span_open: bool,
        lengthening: Lengthening,
        audited: bool,
    ) -> None:
        """Without an `explainer`, the steps are measured directly, and a `branch` network is fitted at the end."""
        self._manager = manager
        self._episodes = episodes
        self._explainer = explainer
        self._settings = settings
        self._span_open = span_open
        self._lengthening = lengthening
        self._late_effect: LateEffect | None = None  # For which the horizon was lengthened.
        self._audit = None if audited else Audit(manager, episodes, self._start)
        self._nearby = NearbyStates(manager, explainer, self._spare)
        self._start()

    def run(self) -> Findings:
        """Until the answer is clear, or the budget or the time ends."""
        schedule(self._manager.budget, self._goals, self._manager.world.has_arrays)
        if not self._episodes.kept:
            raise BudgetTooSmall("to play an episode")
        self._episodes.settle_rule()
        return self._findings()

    def _start(self) -> None:
        manager = self._manager
        self._revisits = Revisits(manager, self._episodes, self._explainer, self._settings.span)
        self._search = SpanSearch(manager, self._settings) if self._span_open else None
        self._traces = ValueTraces(manager, self._settings)
        self._inquiries: dict[EffectSettings, Inquiry] = {}  # The span and the horizon may change along the way.
        self._network_data: NetworkData | None = None

    def _goals(self) -> list[Goal]:
        if not self._manager.world.can_restore:
            return [self._episodes, self._nearby]
        self._lengthen_if_needed()
        inquiry = self._inquiry
        ready = self._revisits.ready()
        inquiry.follow(ready)
        if self._episodes.rule and self._revisits.can_trace:
            seeds = self._episodes.disappointing_seeds()
            self._traces.follow([own for own in ready if own.episode.seed in seeds])
        if not (self._explainer or self._network_data or (self._search and self._search.uncertainty())):
            self._network_data = NetworkData(self._manager, inquiry.settings, self._spare)
        goals = self._episodes, self._revisits, self._audit, self._search, self._traces, self._network_data
        return [goal for goal in (*goals, *inquiry.goals, self._nearby) if goal]

    def _lengthen_if_needed(self) -> None:
        is_open = self._lengthening.allowed and not self._late_effect
        if is_open and (late := self._inquiry.whole_episode.found()) and late.proven:
            self._late_effect = late
            # Under the new horizon, the search for a span may cost more than is left. This span is known to matter.
            longest = self._manager.longest
            self._settings = replace(self._settings, gamma=self._lengthening.gamma, horizon=longest, span=late.span)
            self._manager.budget.start_afresh()
            self._search = SpanSearch(self._manager, self._settings) if self._span_open else None
            self._traces = ValueTraces(self._manager, self._settings)
            self._network_data = None

    @property
    def _inquiry(self) -> Inquiry:
        """For the span as it stands. Until the search has an answer, that is the one in the settings."""
        settings = replace(self._settings, span=(self._search and self._search.span) or self._settings.span)
        if settings not in self._inquiries:
            explainer = self._explainer
            surveys = explainer is None or explainer._surveys
            in_reward_units = explainer is None or explainer._in_reward_units
            survey = Survey(self._manager, settings, self._episodes.are_own) if surveys else None
            self._inquiries[settings] = Inquiry(self._manager, settings, survey, in_reward_units, self._lengthening)
            if survey and self._late_effect:
                survey.lead = self._late_effect.seed, self._late_effect.step
        return self._inquiries[settings]

    def _spare(self) -> float:
        """How far the report can do without further steps."""
        if not self._manager.world.can_restore:
            return float(self._episodes.rule is not None)
        return 1 - self._inquiry.moments.uncertainty() if self._inquiry.scores else 0.0

    def _reported_inquiry(self) -> Inquiry:
        """A span that was chosen just before the end gives way to one that has been measured."""
        every = [self._inquiry, *self._inquiries.values()]
        lengthened = [own for own in every if own.settings.horizon == self._settings.horizon and own.scores]
        longest = max(lengthened or every, key=lambda inquiry: inquiry.spent)
        inquiry = self._inquiry if 2 * self._inquiry.spent >= longest.spent else longest
        inquiry.follow(self._revisits.ready())
        return inquiry

    def _findings(self) -> Findings:
        inquiry = self._reported_inquiry()
        explainer = self._explainer or self._fitted_network(inquiry)
        settings = inquiry.settings
        kept = self._episodes.kept
        scored = {own.episode: own for own in inquiry.scores}
        scores = [inquiry.scores[scored[e]].importance if e in scored else explainer.score(e) for e in kept]
        is_trusted = not self._manager.world.start.agent_keeps_state
        confirmed = with_error_control(
            [
                inquiry.confirmed(scored[episode])
                if episode in scored and is_trusted
                else unchecked(
                    pick_moments(own, settings.span, explainer._in_reward_units, episode.seed), settings.span, len(own)
                )
                for episode, own in zip(kept, scores, strict=True)
            ]
        )
        if self._episodes.worst:
            confirmed = [own.mistakes_first() for own in confirmed]
        reward_range = float(np.ptp(np.concatenate([[0], inquiry.rewards, *(e.rewards for e in kept)])))
        explained = []
        for episode, importance, checked in zip(kept, scores, confirmed, strict=True):
            if explainer._in_reward_units and inquiry.rewards:
                end = self._latest_end(episode, inquiry)
                importance = within_measurements(importance, checked.moments, settings, end, reward_range)
            has_trace = episode in scored and is_trusted and settings.horizon == self._settings.horizon
            trace = self._traces.trace(scored[episode]) if has_trace else None
            played = {own.name: getattr(episode, own.name) for own in fields(Episode)}
            explained.append(
                ExplainedEpisode(**played, importance=importance, moments=checked.moments, outlook=trace, frames=None)
            )
        return Findings(
            explainer,
            settings,
            span_chosen=bool(self._search and self._search.span == settings.span),
            episodes=explained,
            confirmed=confirmed,
            unmeasured=[episode.seed for episode in kept if episode not in scored and not self._explainer],
            nearby=self._nearby.seen,
            late_effect=self._late_effect or inquiry.whole_episode.found(),
            stride=max(
                (round(own.episode.length / len(own.grid)) for own in inquiry.scores if inquiry.survey), default=1
            ),
        )

    def _latest_end(self, episode: Episode, inquiry: Inquiry) -> int:
        """Where all episodes are equally long and no rollout outlasted them, the task has a fixed length."""
        lengths = {own.length for own in self._episodes.played}
        is_fixed = lengths == {episode.length} and inquiry.furthest <= episode.length
        if not self._episodes.are_own:
            return self._manager.longest
        return episode.length if is_fixed or not episode.terminated else self._manager.longest

    def _fitted_network(self, inquiry: Inquiry) -> Explainer:
        assert inquiry.survey
        if not inquiry.scores:
            raise BudgetTooSmall("to measure any effect")
        private = self._network_data if inquiry is self._inquiry else None
        measured = list(private.data.measured) if private else []
        borrows = not private or private.data.states < _ENOUGH_PRIVATE_STATES
        reported = inquiry.survey.measured() if borrows else None
        return branch_fitted_to(self._manager, inquiry.settings, measured, reported, private.spent if private else 0)
