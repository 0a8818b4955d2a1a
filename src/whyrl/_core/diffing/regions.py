"""Rules on named observations: where two agents differ, and where that breaks an episode."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import bdtrc

from whyrl._core.diagnosis.rules import Bags, Rule, category_rule, find_rule, holds
from whyrl._core.diagnosis_records import Bound
from whyrl._core.diff_records import Differences, Region
from whyrl._core.diffing.gaps import ROUNDING
from whyrl._core.records import Episode
from whyrl._core.report.words import conditions_in_words
from whyrl._core.rollout.task import Task
from whyrl._core.stats import share_interval

_MOST_NUMBERS = 2_000_000  # Of the observations of one kind of episode.
_MOST_BAGS = 300  # On each side of a rule for steps.
_LEVEL = 0.025
_LEAST_CONTRAST = 1.5  # Between the shares of differing steps inside a rule and outside it.
_ALIKE_OUTSIDE = 0.05
_COVERED = 0.8  # Of the deciding disagreements.
_SEARCHED_WEIGHT = 4
_SHORT_LEAD = 0.25  # The quantile of their distances from the end. A rule that holds only later shows a symptom.


class Visit(NamedTuple):
    """An episode of the new agent."""

    seed: int
    rows: np.ndarray  # Its named entries.
    gaps: np.ndarray
    kind: str


class Visits(list[Visit]):
    """It takes no more than fits in memory, and keeps room for each kind."""

    def __init__(self) -> None:
        self._held: Counter[str] = Counter()

    def add(self, task: Task, episode: Episode, gaps: np.ndarray, kind: str) -> None:
        if self._held[kind] < _MOST_NUMBERS and task.subject.observation_names:
            self.append(Visit(episode.seed, task.layout.numbers(episode.observations).astype(np.float32), gaps, kind))
            self._held[kind] += self[-1].rows.size


def kind_of(old_failed: bool, new_failed: bool) -> str:
    return "success" if not new_failed else "both fail" if old_failed else "broken"


class Deciding(NamedTuple):
    rows: np.ndarray  # At the steps of a deciding disagreement.
    lead: int  # From its first step to the episode's end.


class RuleFinder:
    """Some episodes choose each rule, and others test it. Of their kinds, it reads "broken" and "success"."""

    def __init__(self, task: Task, choosing: Sequence[Visit], testing: Sequence[Visit]) -> None:
        self._names = task.subject.observation_names
        self._categorical = task.layout.kind == "discrete"
        self._choosing = choosing
        self._testing = testing
        self._sharp: Rule | None = None  # One outside which the two hardly differ.

    def located(self, differences: Differences) -> Differences:
        """With the rule for the steps at which the two differ, if one holds up."""
        threshold = differences.threshold or ROUNDING
        if not (self._choosing and self._testing and (rule := self._rule_for_steps(threshold))):
            return differences
        counts = np.array([_counts(rule, visit, threshold) for visit in self._testing])
        differing, steps = counts[:, 0], counts[:, 1]
        # An episode's steps are not independent, so each episode has one vote.
        votes = np.sign(differing[:, 0] * steps[:, 1] - differing[:, 1] * steps[:, 0])
        if not votes.any():  # No episode has steps on both sides.
            votes = np.sign(differing[:, 0] - differing[:, 1])
        inside, outside = (differing.sum(axis=0) / np.maximum(steps.sum(axis=0), 1)).tolist()
        is_significant = bdtrc((votes > 0).sum() - 1, np.count_nonzero(votes), 0.5) <= _LEVEL
        if not (is_significant and steps[:, 1].any() and inside >= _LEAST_CONTRAST * outside):
            return differences
        self._sharp = rule if outside <= _ALIKE_OUTSIDE else None
        bounds = self._bounds(rule)
        return replace(differences, rule=conditions_in_words(bounds), conditions=bounds, inside=inside, outside=outside)

    def region(self, deciding: Mapping[int, Deciding]) -> Region | None:
        """`located` comes first: where the two differ in one region only, its border is known far better."""
        if not deciding:
            return None
        if self._sharp and len(_covered(self._sharp, deciding)) >= _COVERED * len(deciding):
            return self._measured(self._sharp, deciding, lead=1)
        lead = int(np.quantile([own.lead for own in deciding.values()], _SHORT_LEAD, method="lower"))
        if not (rule := self._rule_for_episodes(deciding, lead)):
            return None
        region = self._measured(rule, deciding, lead)
        if region.in_broken is None or region.in_successes is None:
            return None
        hits = share_interval(round(region.in_broken * region.broken), region.broken)
        alarms = share_interval(round(region.in_successes * region.successes), region.successes)
        return region if hits.low > alarms.high else None

    def _rule_for_steps(self, threshold: float) -> Rule | None:
        differing = np.concatenate([visit.rows[visit.gaps >= threshold] for visit in self._choosing])
        alike = np.concatenate([visit.rows[visit.gaps < threshold] for visit in self._choosing])
        if not (len(differing) and len(alike)):
            return None
        # As many bags as differing steps, or a rule could afford many false alarms where those steps are rare.
        bags = np.array_split(alike, min(len(alike), len(differing)))
        steps = list(_thinned(differing)[:, None])
        return self._fit(Bags(steps), Bags([bags[i] for i in _thinned(np.arange(len(bags)), 10)]))

    def _rule_for_episodes(self, deciding: Mapping[int, Deciding], lead: int) -> Rule | None:
        """In a broken episode that was not searched, any disagreement as far from the end may be the deciding one."""
        longest = max(own.lead for own in deciding.values())
        guessed = []
        for visit in self._choosing:
            if visit.kind == "broken" and visit.seed not in deciding:
                left = np.arange(len(visit.rows), 0, -1)
                guessed.append(visit.rows[(lead <= left) & (left <= longest) & (visit.gaps >= ROUNDING)])
        bags = [(own.rows, _SEARCHED_WEIGHT) for own in deciding.values()] + [(own, 1) for own in guessed if len(own)]
        successes = [visit.rows for visit in self._choosing if visit.kind == "success"]
        return self._fit(Bags(*zip(*bags, strict=True)), Bags(successes)) if successes else None

    def _fit(self, ours: Bags, theirs: Bags) -> Rule | None:
        return category_rule(ours, theirs) if self._categorical else find_rule(ours, theirs, [ours.rows], {})

    def _measured(self, rule: Rule, deciding: Mapping[int, Deciding], lead: int) -> Region:
        def disagree_there(kind: str, lead: int) -> list[bool]:
            visits = [visit for visit in self._testing if visit.kind == kind]
            marks = [holds(rule, visit.rows.astype(np.float64)) & (visit.gaps >= ROUNDING) for visit in visits]
            return [bool(own[: max(0, len(own) - lead + 1)].any()) for own in marks]

        broken = disagree_there("broken", lead)
        successes = disagree_there("success", 1)
        bounds = self._bounds(rule)
        return Region(
            rule=conditions_in_words(bounds),
            conditions=bounds,
            seeds=_covered(rule, deciding),
            lead=lead,
            in_broken=float(np.mean(broken)) if broken else None,
            in_successes=float(np.mean(successes)) if successes else None,
            broken=len(broken),
            successes=len(successes),
        )

    def _bounds(self, rule: Rule) -> list[Bound]:
        return [Bound(self._names[entry], relation, value) for entry, relation, value in rule]


def _counts(rule: Rule, visit: Visit, threshold: float) -> list[list[int]]:
    """Of differing steps and of all steps, each inside the rule and outside it."""
    inside = holds(rule, visit.rows.astype(np.float64))
    differs = visit.gaps >= threshold
    return [[(differs & inside).sum(), (differs & ~inside).sum()], [inside.sum(), (~inside).sum()]]


def _covered(rule: Rule, deciding: Mapping[int, Deciding]) -> list[int]:
    return [seed for seed, own in deciding.items() if holds(rule, own.rows.astype(np.float64)).any()]


def _thinned(rows: np.ndarray, times: int = 1) -> np.ndarray:
    return rows[np.linspace(0, len(rows) - 1, min(len(rows), times * _MOST_BAGS)).astype(int)]
