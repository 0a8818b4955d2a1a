"""Groups failures into kinds, each with a rule that is then tested on episodes that did not choose it."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from whyrl._core.diagnosis.rules import Bags, Rule, category_rule, find_rule, holds
from whyrl._core.diagnosis_records import Bound, Failure, Pattern
from whyrl._core.report.words import conditions_in_words
from whyrl._core.stats import share_interval

_MOST_KINDS = 3  # With a rule, for each ending.
_DIAGNOSED_WEIGHT = 4  # There the deciding steps are known, and elsewhere only guessed.
_SHORT_LEAD = 0.25  # The quantile of the rescues' distances from the end, by which a rule must hold.
_WIDER_WINDOW = 1.5
_USUAL_LEAD = 0.1  # Of a failure's length, where no rescue shows when the agent could still act.
_DISTINCT_LENGTHS = 1.3  # The ratio across a gap that parts early failures from late ones.
_FEWEST_EARLY = 3


class Sample(NamedTuple):
    """An episode's named entries, and how it failed, if it did."""

    seed: int
    rows: np.ndarray
    ending: str | None


def find_patterns(
    failures: Sequence[Failure],
    choosing: Sequence[Sample],
    testing: Sequence[Sample],
    names: list[str],
    categorical: bool,
) -> list[Pattern]:
    """The most common ending comes first. Failures that no rule covers make a kind without one."""
    patterns = []
    endings = [failure.ending for failure in failures]
    for ending in sorted(dict.fromkeys(endings), key=lambda ending: -endings.count(ending)):
        own = [failure for failure in failures if failure.ending == ending]
        found = _Kinds(own, choosing, testing, names, categorical).with_rules() if names else []
        if rest := [failure.seed for failure in own if not any(failure.seed in pattern.seeds for pattern in found)]:
            found.append(Pattern(ending, rest, None, [], 0, None, None, 0, 0))
        patterns += found
    return patterns


class _Kinds:
    """Of one ending."""

    def __init__(
        self,
        failures: list[Failure],
        choosing: Sequence[Sample],
        testing: Sequence[Sample],
        names: list[str],
        categorical: bool,
    ) -> None:
        self._names = names
        self._categorical = categorical
        self._ending = failures[0].ending
        self._never_succeeds = all(sample.ending for sample in choosing)
        self._early_below = self._gap_in_lengths(choosing) if self._never_succeeds else np.inf
        self._diagnosed = [failure for failure in failures if failure.length < self._early_below]
        self._choosing = self._split([own for own in choosing if own.seed not in {f.seed for f in failures}])
        self._testing = self._split(testing)
        leads = [failure.length - step for failure in failures if (step := _deciding_step(failure)) is not None]
        lengths = [len(rows) for rows in self._choosing[0]] + [failure.length for failure in self._diagnosed]
        guessed = max(1, int(_USUAL_LEAD * np.median(lengths or [0])))
        self._lead = int(np.quantile(leads, _SHORT_LEAD, method="lower")) if leads else guessed
        self._longest_lead = int(_WIDER_WINDOW * max(leads)) if leads else max(lengths, default=0)

    def with_rules(self) -> list[Pattern]:
        others, successes = self._choosing
        bags = [(self._deciding_rows(failure), _DIAGNOSED_WEIGHT) for failure in self._diagnosed]
        bags = [(rows, weight) for rows, weight in bags + [(self._window(rows), 1) for rows in others] if len(rows)]
        lead_ups = [self._lead_up(rows) for rows in (*(own.playback.observations for own in self._diagnosed), *others)]
        cued = Counter(self._names.index(cue.name) for failure in self._diagnosed for cue in failure.cues)
        cues = {entry: count / len(self._diagnosed) for entry, count in cued.items()}
        patterns: list[Pattern] = []
        while bags and successes and len(patterns) < _MOST_KINDS:
            sides = Bags(*zip(*bags, strict=True)), Bags(successes)
            rule = category_rule(*sides) if self._categorical else find_rule(*sides, lead_ups, cues)
            if not (rule and (pattern := self._tested(rule, [seed for own in patterns for seed in own.seeds]))):
                break
            patterns.append(pattern)
            bags = [(rows, weight) for rows, weight in bags if not holds(rule, rows).any()]
        return patterns

    def _tested(self, rule: Rule, taken: list[int]) -> Pattern | None:
        failures, successes = self._testing
        hits = sum(bool(holds(rule, self._lead_up(rows)).any()) for rows in failures)
        alarms = sum(bool(holds(rule, rows).any()) for rows in successes)
        if not (failures and successes):
            return None
        if share_interval(hits, len(failures)).low <= share_interval(alarms, len(successes)).high:
            return None
        covered = [own.seed for own in self._diagnosed if holds(rule, self._deciding_rows(own)).any()]
        bounds = [Bound(self._names[entry], relation, value) for entry, relation, value in rule]
        return Pattern(
            self._ending,
            [seed for seed in covered if seed not in taken],
            conditions_in_words(bounds),
            bounds,
            self._lead,
            hits / len(failures),
            alarms / len(successes),
            len(failures),
            len(successes),
            self._never_succeeds,
        )

    def _split(self, samples: Sequence[Sample]) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """The failures with this ending, and what they are held against."""
        own = [sample.rows for sample in samples if sample.ending == self._ending]
        if not self._never_succeeds:
            return own, [sample.rows for sample in samples if not sample.ending]
        later = [rows[: int(self._early_below)] for rows in own if len(rows) >= self._early_below]
        return [rows for rows in own if len(rows) < self._early_below], later

    def _gap_in_lengths(self, samples: Sequence[Sample]) -> float:
        lengths = np.sort([len(sample.rows) for sample in samples if sample.ending == self._ending])
        lengths = lengths[_FEWEST_EARLY - 1 : len(lengths) - _FEWEST_EARLY + 1]
        ratios = lengths[1:] / lengths[:-1]
        if not len(ratios) or ratios.max() < _DISTINCT_LENGTHS:
            return np.inf
        return float(np.sqrt(lengths[ratios.argmax()] * lengths[ratios.argmax() + 1]))

    def _lead_up(self, rows: np.ndarray) -> np.ndarray:
        return rows[: max(0, len(rows) - self._lead + 1)].astype(np.float64)

    def _window(self, rows: np.ndarray) -> np.ndarray:
        return self._lead_up(rows)[max(0, len(rows) - self._longest_lead) :]

    def _deciding_rows(self, failure: Failure) -> np.ndarray:
        rows = failure.playback.observations
        step = _deciding_step(failure)
        if step is None:
            return self._window(rows)
        # A rescue may steer clear of the trouble before it begins, so the steps after it count too.
        until = step + 1 if self._categorical else max(step + 1, len(rows) - self._lead + 1)
        return rows[step:until].astype(np.float64)


def _deciding_step(failure: Failure) -> int | None:
    return failure.rescue.step if failure.rescue else failure.unlucky_step
