"""Picks an episode's moments from both ends of its importance, and measures them again on new rollouts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from whyrl._core.records import EffectSettings, Episode, Future, Moment
from whyrl._core.rollout.budget import OutOfBudget
from whyrl._core.rollout.effects import Effects, Example, affordable_samples
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.seeds import generator
from whyrl._core.stats import mean_interval, telling

TOP_MOMENTS, BOTTOM_MOMENTS = 3, 2
FEWEST_ROLLOUTS = 4
_MOST_ROLLOUTS = 1024
_MOMENT_SHARE = 0.65
_CONTROLS = (8, 64)  # Random steps an episode: the fewest and the most.
_NOTABLE_MISTAKE = 0.1  # Of the episode's largest importance.
_EXAMPLES = 64


class Pick(NamedTuple):
    step: int
    tail: Literal["top", "bottom"]


def pick_moments(importance: np.ndarray, span: int, in_reward_units: bool) -> list[Pick]:
    """Peaks that lie apart. Where the scale has no zero, the lowest step is the one candidate for a mistake."""
    length = len(importance)
    apart, free, picks = max(span, -(-length // 40)), np.ones(length, bool), []

    def take(tail: Literal["top", "bottom"], order: np.ndarray, count: int) -> None:
        for step in order.tolist():
            if count and free[step]:
                picks.append(Pick(step, tail))
                free[max(0, step - apart + 1) : step + apart], count = False, count - 1

    ascending, descending = np.argsort(importance, kind="stable"), np.argsort(-importance, kind="stable")
    if in_reward_units:
        take("bottom", ascending[importance[ascending] < -_NOTABLE_MISTAKE * np.abs(importance).max()], BOTTOM_MOMENTS)
    take("top", descending, min(TOP_MOMENTS, -(-length // 5)))
    if not in_reward_units:
        take("bottom", ascending, 1)
    return sorted(picks, key=lambda pick: pick.tail != "top")


@dataclass
class Confirmed:
    """One episode's moments, each with a rollout to show, and the effects at randomly chosen steps."""

    moments: list[Moment]
    examples: list[Example | None]
    controls: np.ndarray


def unchecked(picks: list[Pick], span: int) -> Confirmed:
    moments = [Moment(step, span, None, None, None, "unchecked", tail, 0) for step, tail in picks]
    return Confirmed(moments, [None] * len(picks), np.zeros(0))


def fewest_checking_steps(manager: RolloutManager, horizon: int) -> float:
    """For one episode: twice the fewest rollouts at each moment, and two at each of the fewest random steps."""
    samples = 2 * (FEWEST_ROLLOUTS * (TOP_MOMENTS + BOTTOM_MOMENTS) + _CONTROLS[0])
    return samples * manager.budget.allowance / max(affordable_samples(manager, horizon), 1e-9)


def confirm(
    manager: RolloutManager, episodes: Sequence[Episode], picks: list[list[Pick]], settings: EffectSettings
) -> list[Confirmed]:
    chosen, candidates = [], []
    try:
        for episode, own in zip(episodes, picks, strict=True):
            # With replacement, so that even the shortest episode has enough of them to compare with.
            random_steps = generator(manager.seed, "controls", episode.seed).integers(episode.length, size=_CONTROLS[1])
            snapshots = manager.revisit(episode, [pick.step for pick in own] + random_steps.tolist())
            chosen += snapshots[: len(own)]
            candidates.append(snapshots[len(own) :])
    except OutOfBudget:
        return [unchecked(own, settings.span) for own in picks]
    at_moments = Effects(manager, chosen, settings, "moments", _EXAMPLES, manager.world.parts.tells_more)
    with manager.budget.stage(_MOMENT_SHARE):
        at_moments.measure(_MOST_ROLLOUTS)
    per_episode = affordable_samples(manager, settings.horizon) / len(episodes)
    wanted = int(np.clip(per_episode / _control_repeats(at_moments), *_CONTROLS))
    at_random = Effects(
        manager, [snapshot for snapshots in candidates for snapshot in snapshots[:wanted]], settings, "controls"
    )
    at_random.measure(_MOST_ROLLOUTS // 8)
    seen = max(at_moments.largest_difference, at_random.largest_difference)
    surprise = seen or float(np.abs(at_moments.agent_returns).max()) or 1.0
    measured = iter(zip(at_moments.samples(), at_moments.examples, at_moments.by_part(), strict=True))
    results = []
    for i, own in enumerate(picks):
        result, rows = unchecked(own, settings.span), slice(i * wanted, (i + 1) * wanted)
        result.controls = at_random.mean[rows][at_random.count[rows] > 0]
        for j, (pick, (samples, examples, stakes)) in enumerate(zip(own, measured, strict=False)):
            if len(samples) >= FEWEST_ROLLOUTS:
                differences = np.array([example.difference for example in examples])
                example = result.examples[j] = examples[telling(differences, samples.mean())]
                result.moments[j] = replace(_moment(pick, settings.span, samples, surprise, example), **stakes)
        results.append(result)
    return results


def _control_repeats(at_moments: Effects) -> float:
    """Enough rollouts that a control's noise is a quarter of a moment's effect. More controls beat more than that."""
    noise = at_moments.squared_deviations.sum() / max(at_moments.count.sum(), 1)
    return max(FEWEST_ROLLOUTS, 16 * noise / (np.mean(at_moments.mean**2) or 1))


def _moment(pick: Pick, span: int, samples: np.ndarray, surprise: float, example: Example) -> Moment:
    effect = mean_interval(samples, surprise)
    kind: Literal["helpful", "harmful", "unclear"] = (
        "helpful" if effect.low > 0 else "harmful" if effect.high < 0 else "unclear"
    )
    as_far = samples >= example.difference if effect.mean >= 0 else samples <= example.difference
    future = Future(
        float(example.difference), float(as_far.mean()), example.trajectory.terminated, example.trajectory.rewards
    )
    return Moment(pick.step, span, effect.mean, effect.low, effect.high, kind, pick.tail, len(samples), future)
