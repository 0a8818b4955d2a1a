"""Fidelity: perturb the steps that an explainer points to, and see how far the return moves."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from whyrl._core.perturbation import Perturbation
from whyrl._core.records import Episode, Interval
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.rollout.windows import Window, equal_window, longest_top_run, window_returns
from whyrl._core.schedule.budget import OutOfBudget
from whyrl._core.seeds import generator
from whyrl._core.stats import resampled

PAPER_PERCENTS = (10, 20, 30, 40)
_FLOOR = 1e-3
_MOST_REPEATS = 8
_WINDOWS_PER_BATCH = 512  # Bounds the saved states that are held at once.


def fidelity_score(changes: np.ndarray, shares: np.ndarray, widest: float) -> float:
    """`ln(mean|d| / d_max) − ln(mean l/L)`, from each episode's |d| and l/L."""
    return float(np.log(max(changes.mean() / widest, _FLOOR)) - np.log(shares.mean()))


@dataclass
class Trials:
    """The same episodes for every method. Arrays are `[methods, episodes]`."""

    changes: np.ndarray  # Of the return, without their sign.
    drops: np.ndarray
    shares: np.ndarray
    returns: tuple[float, float]  # The lowest and highest seen.

    def score(self, method: int, widest: float, seed: int) -> Interval | None:
        changes = self.changes[method]
        shares = self.shares[method]
        return resampled(lambda drawn: fidelity_score(changes[drawn], shares[drawn], widest), len(changes), seed)

    def drop(self, method: int, seed: int) -> Interval | None:
        drops = self.drops[method]
        return resampled(lambda drawn: drops[drawn].mean(), len(drops), seed)


def equal_length(
    manager: RolloutManager, episodes: Sequence[Episode], scores: list[list[np.ndarray]], how: Perturbation
) -> Trials:
    """`scores[method][episode]`.

    A window is chosen in view of its whole episode, so that episode's own luck would bias the signed change.
    """
    windows = [
        [equal_window(own[i], generator(manager.seed, "ties", e.seed)) for own in scores]
        for i, e in enumerate(episodes)
    ]
    return _trials(manager, episodes, windows, how, reseed=manager.is_stochastic)


def as_in_the_paper(
    manager: RolloutManager, episodes: Sequence[Episode], scores: list[list[np.ndarray]], how: Perturbation
) -> dict[int, Trials]:
    pickers = [partial(longest_top_run, share=percent / 100) for percent in PAPER_PERCENTS]
    windows = [
        [pick(own[i], rng=generator(manager.seed, "ties", episode.seed)) for pick in pickers for own in scores]
        for i, episode in enumerate(episodes)
    ]
    every = _trials(manager, episodes, windows, how, reseed=False)
    tables = (np.split(table, len(pickers)) for table in (every.changes, every.drops, every.shares))
    return {
        percent: Trials(changes, drops, shares, every.returns)
        for percent, changes, drops, shares in zip(PAPER_PERCENTS, *tables, strict=True)
    }


def _trials(
    manager: RolloutManager, episodes: Sequence[Episode], windows: list[list[Window]], how: Perturbation, reseed: bool
) -> Trials:
    """As many of the episodes as the allowance covers."""
    per_episode = len(windows[0])
    done: list[np.ndarray] = []
    # At worst a rollout runs as long as its episode. The first batches then show what one really costs.
    arms = 1 if manager.task.agent.repeatable and not reseed else 2
    steps_each = manager.typical_length * (1 + per_episode * arms)
    repeats = int(np.clip(manager.budget.allowance / (steps_each * len(episodes)), 1, _MOST_REPEATS))
    steps_each = steps_each * repeats
    start = manager.budget.spent
    with suppress(OutOfBudget):
        while size := int(
            min(
                len(episodes) - len(done),
                max(1, _WINDOWS_PER_BATCH // per_episode),
                manager.budget.allowance / steps_each,
            )
        ):
            batch = range(len(done), len(done) + size)
            snapshots = [
                snapshot for i in batch for snapshot in manager.revisit(episodes[i], [w.start for w in windows[i]])
            ]
            owners = [episodes[i] for i in batch for _ in windows[i]]
            flat = [w for i in batch for w in windows[i]]
            returns = window_returns(manager, owners, snapshots, flat, repeats, how, reseed)
            done += list(returns.reshape(size, per_episode, repeats, 2))
            steps_each = (manager.budget.spent - start) / len(done)
    returns = np.reshape(done, (len(done), per_episode, repeats, 2))
    drops = returns[..., 0] - returns[..., 1]
    seen = np.append([episode.return_ for episode in episodes], returns)
    shares = [[window.length / episodes[i].length for window in windows[i]] for i in range(len(done))]
    by_method = np.abs(drops).mean(axis=2).T, drops.mean(axis=2).T, np.reshape(shares, (-1, per_episode)).T
    return Trials(*by_method, (seen.min(), seen.max()))
