"""Chooses how many random actions in a row make a moment.

One is best, since it names the very step. But a good controller shrugs off any single mistake, and only a run of
them shows where it is vulnerable. So a run is used where it does far more harm than its steps do one at a time.
"""

from dataclasses import replace

import numpy as np

from whyrl._core.records import EffectSettings
from whyrl._core.rollout.effects import Effects, affordable_samples
from whyrl._core.rollout.recording import Point
from whyrl._core.rollout.runner import Runner
from whyrl._core.seeds import generator, private_episode_seeds

_RUNS = (4, 8, 16)
_NEGLIGIBLE = 1e-3  # Of the agent's return.
_COMPOUNDING = 1.5
_SAVED_STEPS = 1000
_REPEATS = 4


def choose_span(runner: Runner, settings: EffectSettings) -> int:
    count = runner.episodes_within(min(runner.budget.allowance / 6, 3 * _SAVED_STEPS), high=64)
    seeds = private_episode_seeds(runner.seed, "span", count)
    episodes = runner.play(seeds, "span", save=lambda tick: np.full(len(tick.lanes), tick.step < _SAVED_STEPS))
    for run in _RUNS:
        windows = [episode.points[i : i + run] for episode in episodes for i in range(len(episode.points) - run + 1)]
        if run > settings.horizon or not windows:
            break
        with runner.budget.stage(0.45):
            harmful = _most_harmful(runner, windows, replace(settings, span=run))
        if harmful:
            return run if _compounds(runner, harmful, replace(settings, span=run)) else 1
    return 1


def _most_harmful(runner: Runner, windows: list[list[Point]], settings: EffectSettings) -> list[list[Point]]:
    count = int(min(len(windows), 600, affordable_samples(runner, settings.horizon) / (_REPEATS + 1)))
    windows = [windows[i] for i in generator(runner.seed, "span").choice(len(windows), count, replace=False)]
    if not windows:
        return []
    effects = Effects(runner, [window[0] for window in windows], settings, f"span screen {settings.span}")
    effects.measure(_REPEATS)
    sizes, floor = np.abs(effects.mean), _NEGLIGIBLE * np.abs(effects.agent_returns).mean()
    return [windows[i] for i in np.argsort(-sizes, kind="stable")[: max(3, count // 16)] if sizes[i] > floor]


def _compounds(runner: Runner, windows: list[list[Point]], settings: EffectSettings) -> bool:
    """Measured afresh, since the windows were picked for their large estimates."""
    together = Effects(runner, [window[0] for window in windows], settings, "span together")
    steps = list({(point.seed, point.step): point for window in windows for point in window}.values())
    apart = Effects(runner, steps, replace(settings, span=1), "span apart")
    for effects, share in ((together, 0.35), (apart, 1.0)):
        with runner.budget.stage(share):
            effects.measure(max(2, effects.affordable_repeats(64)))
    position = {(point.seed, point.step): i for i, point in enumerate(steps)}
    members = np.array([[position[point.seed, point.step] for point in window] for window in windows])
    excess = np.abs(together.mean).sum() - _COMPOUNDING * np.abs(apart.mean[members].sum(axis=1)).sum()
    variance = together.variance.sum() + _COMPOUNDING**2 * apart.variance[members].sum()
    return bool(apart.count.all() and excess > np.sqrt(variance))
