"""Finds a short rule that holds at some step before each of some failures, and at no step of the successes.

The units are whole episodes, so a decision tree, which counts steps, would optimise the wrong thing.
"""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

Relation = Literal["<", ">", "="]

_MOST_CONDITIONS = 3
_BEAM = 8
_FALSE_ALARM_COST = 1.5
_CONDITION_COST = 0.04
_AS_GOOD = 0.08
_FINALISTS = 24
# Of rules that tell about equally well, the one that warns first is nearer the cause than the symptom.
_EARLY_BONUS = 0.08
_CUE_BONUS = 0.08
# Of the way from the failures' values to the nearest success's. A last chance lies deep inside the region that causes
# the failure, so the successes show its border far better.
_WIDENING = 0.9
_SAMPLED_STEPS = 1000


class Condition(NamedTuple):
    entry: int
    relation: Relation
    value: float

    def holds(self, rows: np.ndarray) -> np.ndarray:
        column = rows[:, self.entry]
        return column == self.value if self.relation == "=" else self.sign * column > self.sign * self.value

    @property
    def sign(self) -> int:
        return -1 if self.relation == "<" else 1


Rule = tuple[Condition, ...]


def holds(rule: Rule, rows: np.ndarray) -> np.ndarray:
    return np.all([np.ones(len(rows), bool), *(condition.holds(rows) for condition in rule)], axis=0)


class Bags:
    """The steps of some episodes, end to end."""

    def __init__(self, bags: Sequence[np.ndarray], weights: Sequence[float] | None = None) -> None:
        self.rows = np.concatenate(bags).astype(np.float64)
        self.starts = np.cumsum([0, *map(len, bags)])[:-1]
        self.weights = np.ones(len(bags)) if weights is None else np.array(weights, float)
        self.weights /= self.weights.sum()

    def share(self, rule: Rule) -> float:
        return float(self.weights @ np.logical_or.reduceat(holds(rule, self.rows), self.starts))

    def extremes(self, rule: Rule, sign: int) -> np.ndarray:
        """`[episodes, entries]`: the highest of `sign` times each entry, at the steps where the rule holds."""
        return np.maximum.reduceat(np.where(holds(rule, self.rows)[:, None], sign * self.rows, -np.inf), self.starts)


def find_rule(
    failures: Bags, successes: Bags, lead_ups: Sequence[np.ndarray], cues: Mapping[int, float]
) -> Rule | None:
    """`lead_ups` are failures from their start on. `cues` says how often the agent's choice turned on an entry."""
    scores: dict[Rule, float] = {}
    beam: list[Rule] = [()]
    for _ in range(_MOST_CONDITIONS):
        promise = {}
        for rule in beam:
            for condition, covered, alarms, alarming_steps in _extensions(rule, failures, successes):
                longer = tuple(sorted((*rule, condition)))
                scores[longer] = covered - _FALSE_ALARM_COST * alarms - _CONDITION_COST * len(longer)
                promise[longer] = covered - (alarms + alarming_steps) / 3
        beam = _best_of_each_form(promise, _BEAM)
    if not scores or max(scores.values()) <= 0:
        return None
    bar = max(scores.values()) - _AS_GOOD
    finalists = {
        _widened(rule, successes, failures): scores[rule]
        for rule in _best_of_each_form(scores, _FINALISTS)
        if scores[rule] >= bar
    }
    warned = np.array([[np.logical_or.accumulate(holds(rule, own)).sum() for own in lead_ups] for rule in finalists])
    earliness = dict(zip(finalists, (warned / np.maximum(warned.max(axis=0), 1)).mean(axis=1), strict=True))

    def merit(rule: Rule) -> float:
        cued = [cues.get(entry, 0) for entry in {condition.entry for condition in rule}]
        refund = _CONDITION_COST * sum(cued)  # An entry that the agent is known to react to costs nothing.
        return float(finalists[rule] + refund + _EARLY_BONUS * earliness[rule] + _CUE_BONUS * np.mean(cued))

    return max(finalists, key=merit)


def _best_of_each_form(values: dict[Rule, float], count: int) -> list[Rule]:
    """Rules that differ only in their thresholds would crowd out the others."""
    best: dict[object, Rule] = {}
    for rule in sorted(values, key=lambda rule: -values[rule]):
        best.setdefault(tuple(condition[:2] for condition in rule), rule)
    return list(best.values())[:count]


def _extensions(rule: Rule, failures: Bags, successes: Bags) -> list[tuple[Condition, float, float, float]]:
    """Further conditions, with the shares of the failures, of the successes and of their steps that then remain."""
    found = []
    inside = successes.rows[holds(rule, successes.rows)]
    sampled = inside[:: max(1, len(inside) // _SAMPLED_STEPS)]
    step_share = len(inside) / len(successes.rows) / max(len(sampled), 1)
    used = {condition[:2] for condition in rule}
    relations: tuple[tuple[Relation, int], ...] = ((">", 1), ("<", -1))
    for relation, sign in relations:
        ours = failures.extremes(rule, sign)
        theirs = successes.extremes(rule, sign)
        for entry in range(ours.shape[1]):
            levels = np.unique(ours[np.isfinite(ours[:, entry]), entry])
            if (entry, relation) in used or not len(levels):
                continue
            covered = (ours[:, entry] >= levels[:, None]) @ failures.weights
            alarms = (theirs[:, entry] >= levels[:, None]) @ successes.weights
            steps = (sign * sampled[:, entry] >= levels[:, None]).sum(axis=1) * step_share
            for i in {(covered - _FALSE_ALARM_COST * alarms).argmax(), (covered - (alarms + steps) / 3).argmax()}:
                condition = Condition(entry, relation, float(sign * np.nextafter(levels[i], -np.inf)))
                found.append((condition, covered[i], alarms[i], steps[i]))
    return found


def _widened(rule: Rule, successes: Bags, failures: Bags) -> Rule:
    """Each threshold moves from the failures' edge towards the successes, and to a number that is short to read."""
    for i, condition in enumerate(rule):
        others = (*rule[:i], *rule[i + 1 :])
        edge = np.nextafter(condition.sign * condition.value, np.inf)
        theirs = successes.extremes(others, condition.sign)[:, condition.entry]
        below = theirs[np.isfinite(theirs) & (theirs < edge)]
        column = np.append(successes.rows[:, condition.entry], failures.rows[:, condition.entry])
        nearest = below.max() if len(below) else edge - (column.std() or 1) / 10
        if (column == column.round()).all():
            value = float(np.floor(edge - 1 - _WIDENING * max(edge - 1 - nearest, 0)))
        else:
            value = _short_number(nearest, edge, edge - _WIDENING * (edge - nearest))
        rule = (*rule[:i], condition._replace(value=condition.sign * value + 0.0), *rule[i + 1 :])
    return rule


def _short_number(low: float, high: float, near: float) -> float:
    for decimals in range(-6, 12):
        if low <= (rounded := round(near, decimals)) < high and abs(rounded - near) <= (high - low) / 4:
            return float(rounded)
    return float(near)


def category_rule(failures: Bags, successes: Bags) -> Rule | None:
    """For an observation that is one category, whose number says nothing."""
    rules: list[Rule] = [(Condition(0, "=", value),) for value in np.unique(failures.rows).tolist()]
    scores = {rule: failures.share(rule) - successes.share(rule) for rule in rules}
    best = max(rules, key=scores.__getitem__)
    return best if scores[best] > 0 else None
