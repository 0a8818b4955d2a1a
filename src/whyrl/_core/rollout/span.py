"""Chooses how many random actions in a row make a moment.

One is best, since it names the very step. But a good controller shrugs off any single mistake, and only a run of
them shows where it is vulnerable; too long a run ruins it anywhere. So the span is the shortest run whose mean harm
is a noticeable part of the harm of random play, or 1 if single steps account for that harm.
"""

from dataclasses import replace

import numpy as np

from whyrl._core.records import EffectSettings
from whyrl._core.rollout.defaults import default_budget
from whyrl._core.rollout.effects import Effects, sample_steps
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.rollout.recording import Snapshot
from whyrl._core.rollout.shortcut import shortened
from whyrl._core.schedule import phases
from whyrl._core.schedule.scheduler import Goal
from whyrl._core.seeds import generator, private_episode_seeds

_RUNS = (3, 8, 16)
_NOTICEABLE = 0.04
_ACCOUNTS_FOR = 0.7
_STANDARD_ERRORS = 2.5
_NEGLIGIBLE = 1e-3  # Of the agent's return.
_SAVED_STEPS = 1000
_MOST_STATES = 3000
_WINDOWS = 3
_MOST_RETESTS = 64
_FEWEST_SAMPLES = 40  # Of an attempt.
_LONGER_ATTEMPT = 6

Stretch = list[Snapshot]


class SpanSearch(Goal):
    """Chooses the span several times, each time on more rollouts, so that a short run has an answer too."""

    title = "Choosing the span"
    weight = phases.SPAN

    def __init__(self, manager: RolloutManager, settings: EffectSettings) -> None:
        self.span: int | None = 1 if manager.task.settings.whole_moves else None
        self._manager = manager
        self._settings = settings
        longest = min(phases.SPAN_OF_DEFAULT * default_budget(manager.task), phases.CHOOSING_SPAN.most)
        fewest = _FEWEST_SAMPLES * sample_steps(manager, shortened(manager.task, settings).horizon)
        self._attempts = [] if self.span else [longest]  # Their steps, the next one last.
        while self._attempts and self._attempts[-1] / _LONGER_ATTEMPT >= fewest:
            self._attempts.append(self._attempts[-1] / _LONGER_ATTEMPT)

    def uncertainty(self) -> float:
        return float(bool(self._attempts))

    def least_steps(self) -> float:
        return self._attempts[-1]

    def advance(self, steps: float) -> None:
        with self._manager.budget.steps(self._attempts[-1]):
            span = choose_span(self._manager, self._settings)
        if not self._manager.budget.exhausted:  # An attempt that was cut short does not count.
            self.span = span
            self._attempts.pop()


def choose_span(manager: RolloutManager, settings: EffectSettings) -> int:
    if manager.task.settings.whole_moves:
        return 1
    settings = shortened(manager.task, settings)
    steps = min(manager.budget.share(phases.SPAN_EPISODES), manager.world.most_states)
    count = manager.episodes_within(steps, high=64)
    seeds = private_episode_seeds(manager.seed, "span", count)
    episodes = manager.play(
        seeds, "span", None, lambda batch: np.full(len(batch.lanes), batch.step < _SAVED_STEPS), observations=False
    )
    # A run as long as an episode would point nowhere.
    runs = [run for run in _RUNS if run <= min(settings.horizon, manager.typical_length / 3)]
    starts = [(episode.snapshots, i) for episode in episodes for i in range(len(episode.snapshots))]
    samples = manager.budget.share(phases.SPAN_SCREENING) / sample_steps(manager, settings.horizon) / (len(runs) + 1)
    states = int(min(len(starts), _MOST_STATES, samples))
    if not runs or states < 2:
        return 1
    starts = [starts[i] for i in generator(manager.seed, "span").choice(len(starts), states, replace=False)]

    def screen(run: int, stride: int = 1) -> Effects:
        """For a mean, more states tell more than more repeats."""
        effects = Effects(
            manager, [snapshots[i] for snapshots, i in starts[::stride]], replace(settings, span=run), "span"
        )
        effects.sample_within(int(np.clip(min(samples, _MOST_STATES) / states, 1, 8)))
        return effects

    # A step between numbered states is a whole move, not a tick of control.
    if manager.task.layout.kind == "discrete" and screen(1).largest_difference:
        return 1
    at_stake = abs(screen(settings.horizon, stride=2).estimates.mean.mean())
    for run in runs:
        if abs((screened := screen(run)).estimates.mean.mean()) > _NOTICEABLE * at_stake:
            break
    estimates = screened.estimates.mean
    floor = _NEGLIGIBLE * np.abs(screened.agent_returns).mean()
    order = [i for i in np.argsort(-np.abs(estimates), kind="stable")[:_WINDOWS] if abs(estimates[i]) > floor]
    if not order:
        return 1
    if run == runs[0] and (singles := screen(1)).largest_difference:
        return run if _compounds(estimates, run * singles.estimates.mean) else 1
    windows = [starts[i][0][starts[i][1] :][:run] for i in order]
    return 1 if _one_step_decides(manager, windows, np.sign(estimates[order]), replace(settings, span=run)) else run


def _compounds(together: np.ndarray, apart: np.ndarray) -> bool:
    """Whether, over the same states, a run clearly does more harm than its steps do one at a time."""
    whole = abs(together.mean())
    summed = abs(apart.mean())
    error = np.std(together - apart) / np.sqrt(len(apart))
    return bool(summed <= _ACCOUNTS_FOR * whole and whole - summed > _STANDARD_ERRORS * error)


def _one_step_decides(
    manager: RolloutManager, windows: list[Stretch], signs: np.ndarray, settings: EffectSettings
) -> bool:
    """A lone deciding step is rarely among the sampled states, but it is inside the long runs that did harm."""
    single = replace(settings, span=1)
    with manager.budget.phase(phases.SPAN_RETEST):
        apart = _measured(manager, [snapshot for window in windows for snapshot in window], single, "apart")
    by_window = np.split(apart, np.cumsum(list(map(len, windows)))[:-1])
    best = [window[int(np.argmax(sign * means))] for window, sign, means in zip(windows, signs, by_window, strict=True)]
    with manager.budget.phase(phases.SPAN_RETEST):
        alone = _measured(manager, best, single, "alone")
    together = _measured(manager, [window[0] for window in windows], settings, "together")
    return bool(signs @ alone > _ACCOUNTS_FOR * signs @ together > 0)


def _measured(manager: RolloutManager, snapshots: list[Snapshot], settings: EffectSettings, purpose: str) -> np.ndarray:
    """Afresh, since the windows were picked for their large estimates."""
    effects = Effects(manager, snapshots, settings, f"span {purpose}")
    effects.sample_within(_MOST_RETESTS)
    return effects.estimates.mean
