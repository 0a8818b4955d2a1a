"""Keeps what `explain` says within what it has measured."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from whyrl._core.judge.moments import Confirmed
from whyrl._core.records import EffectSettings, Interval, Moment
from whyrl._core.stats import holm, p_value

_FALSE_CLAIMS = 0.025  # Over all the moments of a result. The verdict has the other half of 5%.


def with_error_control(episodes: Sequence[Confirmed]) -> list[Confirmed]:
    """Of 25 intervals, one or two exclude zero by luck. So a moment is `unclear` unless it passes Holm's test too."""
    measured = [moment for own in episodes for moment in own.moments if moment.effect is not None]
    passes = holm(np.array([_doubt(moment) for moment in measured]), _FALSE_CLAIMS)
    failed = {moment for moment, passed in zip(measured, passes, strict=True) if not passed}
    return [
        replace(own, moments=[replace(m, kind="unclear") if m in failed else m for m in own.moments])
        for own in episodes
    ]


def _doubt(moment: Moment) -> float:
    assert moment.effect is not None and moment.low is not None and moment.high is not None
    return p_value(Interval(moment.effect, moment.low, moment.high), moment.rollouts)


def within_measurements(
    importance: np.ndarray, moments: Sequence[Moment], settings: EffectSettings, end: int, reward_range: float
) -> np.ndarray:
    """For importance in reward units, which borrows from other steps and so can overshoot.

    No effect exceeds what the steps before `end` could pay, and a moment's lies in its measured interval.
    """
    steps_left = np.clip(end - np.arange(len(importance)), 1, settings.horizon)
    at_stake = reward_range * np.cumsum(settings.gamma ** np.arange(steps_left.max()))[steps_left - 1]
    importance = np.clip(importance, -at_stake, at_stake)
    for moment in moments:
        if moment.effect is not None:
            importance[moment.step] = np.clip(importance[moment.step], moment.low, moment.high)
    return importance
