"""What `explain` wants to learn, as goals for the scheduler."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from whyrl._core.importance.attribution import NearbyStates
from whyrl._core.importance.branch import NetworkData
from whyrl._core.importance.explainer import Explainer
from whyrl._core.importance.methods import branch_fitted_to
from whyrl._core.judge.audit import Audit
from whyrl._core.judge.inquiry import Inquiry
from whyrl._core.judge.moments import Confirmed, pick_moments, unchecked
from whyrl._core.judge.played import PlayedEpisodes
from whyrl._core.judge.revisits import Revisits
from whyrl._core.judge.value_trace import ValueTraces
from whyrl._core.records import EffectSettings, ExplainedEpisode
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


class Study:
    def __init__(
        self,
        manager: RolloutManager,
        episodes: PlayedEpisodes,
        explainer: Explainer | None,
        settings: EffectSettings,
        span_open: bool,
        audited: bool,
    ) -> None:
        """Without an `explainer`, the steps are measured directly, and a `branch` network is fitted at the end."""
        self._manager = manager
        self._episodes = episodes
        self._explainer = explainer
        self._settings = settings
        self._span_open = span_open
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
        self._inquiries: dict[int, Inquiry] = {}  # By span, since the search may change its mind.
        self._network_data: NetworkData | None = None

    def _goals(self) -> list[Goal]:
        if not self._manager.world.can_restore:
            return [self._episodes, self._nearby]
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

    @property
    def _inquiry(self) -> Inquiry:
        """For the span as it stands. Until the search has an answer, that is 1."""
        span = (self._search and self._search.span) or self._settings.span
        if span not in self._inquiries:
            explainer = self._explainer
            surveys = explainer is None or explainer._surveys
            in_reward_units = explainer is None or explainer._in_reward_units
            self._inquiries[span] = Inquiry(self._manager, replace(self._settings, span=span), surveys, in_reward_units)
        return self._inquiries[span]

    def _spare(self) -> float:
        """How far the report can do without further steps."""
        if not self._manager.world.can_restore:
            return float(self._episodes.rule is not None)
        return 1 - self._inquiry.moments.uncertainty() if self._inquiry.scores else 0.0

    def _reported_inquiry(self) -> Inquiry:
        """A span that was chosen just before the end gives way to one that has been measured."""
        longest = max([self._inquiry, *self._inquiries.values()], key=lambda inquiry: inquiry.spent)
        inquiry = self._inquiry if 2 * self._inquiry.spent >= longest.spent else longest
        inquiry.follow(self._revisits.ready())
        return inquiry

    def _findings(self) -> Findings:
        inquiry = self._reported_inquiry()
        explainer = self._explainer or self._fitted_network(inquiry)
        scored = {own.episode: own for own in inquiry.scores}
        explained = []
        confirmed = []
        for episode in self._episodes.kept:
            if own := scored.get(episode):
                importance = inquiry.scores[own].importance
                checked = inquiry.confirmed(own)
            else:
                importance = explainer.score(episode)
                picks = pick_moments(importance, inquiry.settings.span, explainer._in_reward_units)
                checked = unchecked(picks, inquiry.settings.span)
            if self._episodes.worst:
                checked = checked.mistakes_first()
            trace = self._traces.trace(own) if own else None
            confirmed.append(checked)
            explained.append(
                ExplainedEpisode(
                    **vars(episode), importance=importance, moments=checked.moments, outlook=trace, frames=None
                )
            )
        unmeasured = [episode.seed for episode in self._episodes.kept if episode not in scored and not self._explainer]
        span_chosen = bool(self._search and self._search.span == inquiry.settings.span)
        return Findings(explainer, inquiry.settings, span_chosen, explained, confirmed, unmeasured, self._nearby.seen)

    def _fitted_network(self, inquiry: Inquiry) -> Explainer:
        assert inquiry.survey
        if not inquiry.scores:
            raise BudgetTooSmall("to measure any effect")
        private = self._network_data if inquiry is self._inquiry else None
        measured = list(private.data.measured) if private else []
        borrows = not private or private.data.states < _ENOUGH_PRIVATE_STATES
        reported = inquiry.survey.measured() if borrows else None
        return branch_fitted_to(self._manager, inquiry.settings, measured, reported, private.spent if private else 0)
