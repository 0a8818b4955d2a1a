"""Chooses how many random actions in a row make a moment.

One is best, since it names the very step. But a good controller shrugs off any single mistake, and only a run of
them shows where it is vulnerable; too long a run ruins it anywhere. So the span is the shortest run that does a
good part of the harm of the longest, or 1 if single steps account for that harm.
"""

import functools
from dataclasses import replace

import numpy as np

from whyrl._core.records import EffectSettings
from whyrl._core.rollout.effects import Effects, affordable_samples, arms_per_sample
from whyrl._core.rollout.recording import Point
from whyrl._core.rollout.runner import Runner
from whyrl._core.seeds import generator, private_episode_seeds

_RUNS = (3, 8, 16)
_GOOD_PART = 0.4
_ACCOUNTS_FOR = 0.7
_NEGLIGIBLE = 1e-3  # Of the agent's return.
_SAVED_STEPS, _MOST_STATES = 1000, 400
_FEWEST_STATES = 48  # Where rollouts are dear, more states tell more than more repeats.
_REPEATS = (3, 8)

Window = list[Point]


def choose_span(runner: Runner, settings: EffectSettings) -> int:
    count = runner.episodes_within(min(runner.budget.allowance / 8, 6 * _SAVED_STEPS), high=64)
    seeds = private_episode_seeds(runner.seed, "span", count)
    episodes = runner.play(seeds, "span", save=lambda tick: np.full(len(tick.lanes), tick.step < _SAVED_STEPS))
    # A run as long as an episode would point nowhere.
    runs = [run for run in _RUNS if run <= min(settings.horizon, runner.typical_length / 3)]
    starts = [(episode.points, i) for episode in episodes for i in range(len(episode.points))]
    samples = 0.5 * affordable_samples(runner, settings.horizon) / max(len(runs), 1)
    fewest = 3 - arms_per_sample(runner)  # One sample, and the agent's arm where that is played apart.
    states = int(
        min(len(starts), _MOST_STATES, max(samples / (_REPEATS[0] + 1), min(samples / fewest, _FEWEST_STATES)))
    )
    if not runs or states < 2:
        return 1
    starts = [starts[i] for i in generator(runner.seed, "span").choice(len(starts), states, replace=False)]
    if runner.task.layout.kind == "discrete":  # A step between numbered states is a whole move, not a tick of control.
        singles = Effects(runner, [points[i] for points, i in starts], replace(settings, span=1), "span")
        singles.measure(1)
        if singles.largest_difference:
            return 1
    screens = {
        run: Effects(runner, [points[i] for points, i in starts], replace(settings, span=run), "span") for run in runs
    }

    @functools.cache
    def harm(run: int) -> float:
        """At the states where it seems largest, measured again: the largest of many estimates is mostly luck."""
        screen = screens[run]
        screen.measure(int(np.clip(samples / states - 1, 1, _REPEATS[1])))
        top = np.argsort(-np.abs(screen.mean), kind="stable")[: max(3, states // 16)]
        again = Effects(runner, [screen.points[i] for i in top], replace(settings, span=run), "span again")
        again.measure(_REPEATS[1])
        return float(np.sort(np.sign(screen.mean[top]) * again.mean)[-max(1, len(top) // 3) :].mean())

    most = harm(runs[-1])
    floor = _NEGLIGIBLE * np.abs(screens[runs[-1]].agent_returns).mean()
    if most <= floor:
        return 1
    run = next(run for run in runs if harm(run) >= _GOOD_PART * most)
    estimates = screens[run].mean
    order = [i for i in np.argsort(-np.abs(estimates), kind="stable") if abs(estimates[i]) > floor] or [0]
    order = order[: max(2, states // 3)] if run == runs[0] else order[:2]
    windows = [starts[i][0][starts[i][1] :][:run] for i in order]
    test = _steps_add_up if run == runs[0] else _one_step_decides
    return 1 if test(runner, windows, np.sign(estimates[order]), replace(settings, span=run)) else run


def _steps_add_up(runner: Runner, windows: list[Window], signs: np.ndarray, settings: EffectSettings) -> bool:
    """Unless the run clearly does more harm than its steps do one at a time."""
    together = _measured(runner, [window[0] for window in windows], settings, "together", 0.35)
    apart = _measured(runner, [point for window in windows for point in window], replace(settings, span=1), "apart", 1)
    sums = np.add.reduceat(apart.mean, np.cumsum([0, *map(len, windows)])[:-1])
    # Windows vote, since one rare state with a huge effect would outweigh all the others in a sum.
    compounding, voters = (signs * sums < 0.5 * signs * together.mean).sum(), len(windows)
    return bool(compounding <= voters / 2 + (np.sqrt(voters) if voters >= 8 else 0))


def _one_step_decides(runner: Runner, windows: list[Window], signs: np.ndarray, settings: EffectSettings) -> bool:
    """A lone deciding step is rarely among the sampled states, but it is inside the long runs that did harm."""
    single = replace(settings, span=1)
    apart = _measured(runner, [point for window in windows for point in window], single, "apart", 0.5)
    by_window = np.split(apart.mean, np.cumsum(list(map(len, windows)))[:-1])
    best = [window[int(np.argmax(sign * means))] for window, sign, means in zip(windows, signs, by_window, strict=True)]
    alone = _measured(runner, best, single, "alone", 0.5)
    together = _measured(runner, [window[0] for window in windows], settings, "together", 1)
    return bool(signs @ alone.mean > _ACCOUNTS_FOR * signs @ together.mean > 0)


def _measured(runner: Runner, points: list[Point], settings: EffectSettings, purpose: str, share: float) -> Effects:
    """Afresh, since the windows were picked for their large estimates."""
    effects = Effects(runner, points, settings, f"span {purpose}")
    with runner.budget.stage(share):
        effects.measure(max(2, effects.affordable_repeats(64)))
    return effects
