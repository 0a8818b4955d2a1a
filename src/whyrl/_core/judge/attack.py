"""The online attack: whenever importance passes a threshold, the agent's action is replaced."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from whyrl._core.importance.explainer import Explainer
from whyrl._core.records import Damage
from whyrl._core.rollout.interventions import Intervention, Tick, blind_always
from whyrl._core.rollout.recording import Trajectory
from whyrl._core.rollout.runner import Runner
from whyrl._core.seeds import derive, private_episode_seeds
from whyrl._core.stats import FAILURE, mean_interval

Strike = Callable[[Tick, np.ndarray], None]  # Replaces the actions of the marked lanes.

_COARSE, _FINE = 12, 5
_MOST_EPISODES = 600  # For a threshold.
_STANDARD_ERRORS = 2


class Baseline:
    """The test episodes without an attack."""

    def __init__(self, runner: Runner, seeds: Sequence[int]) -> None:
        episodes = runner.play(seeds, "attack test")
        self.seeds = [episode.seed for episode in episodes]
        self.returns = np.array([episode.return_ for episode in episodes])
        floor = [
            episode.return_ for episode in runner.play(seeds[: max(1, min(32, len(seeds) // 8))], "floor", blind_always)
        ]
        self.span = abs(self.returns.mean() - np.mean(floor)) if len(floor) and len(episodes) else 0.0

    def damage(self, attacked: Sequence[Trajectory], threshold: float | None) -> Damage | None:
        """None if the budget covered too few episodes."""
        if len(attacked) < 2:
            return None
        drops = self.returns[: len(attacked)] - [episode.return_ for episode in attacked]
        ratio = _pooled_ratio(attacked)[0]
        drop = mean_interval(drops, surprise=self.span if ratio else 0.0)
        failing = [self.seeds[i] for i in np.argsort(-drops, kind="stable") if drops[i] > FAILURE * self.span]
        return Damage(drop.mean, drop.low, drop.high, ratio, threshold, failing, drops)


class _Trial(NamedTuple):
    share: float
    drop: float
    ratio: float
    spread: float  # Of one episode's ratio.
    episodes: int


class Attacker:
    """A threshold is held as the share of unattacked steps that pass it. Ties go by lot, so any share can be had."""

    def __init__(self, runner: Runner, explainer: Explainer, exclude_own: bool) -> None:
        self._runner, self._explainer = runner, explainer
        self.random: Strike = lambda tick, where: tick.blind(where, exclude_own)
        count = runner.episodes_within(runner.budget.allowance, 2, _MOST_EPISODES)
        seen: list[np.ndarray] = []
        seeds = private_episode_seeds(runner.seed, "attack calibration", count)
        score = self._scoring(seeds)
        episodes = runner.play(seeds, "attack calibration", lambda tick: seen.append(score(tick)))
        if not episodes:
            raise runner.budget.too_small("to calibrate the attack")
        self._returns = {episode.seed: episode.return_ for episode in episodes}
        self._scores = np.sort(np.concatenate(seen))

    def calibrate(self, ratios: Sequence[float], strike: Strike, test_episodes: int) -> list[float]:
        """For each ratio, the most damaging share within it. Found under attack, where damage is not monotone."""
        budget = self._runner.budget
        grid = np.geomspace(max(min(ratios) / 300, 1 / len(self._scores)), min(1, 2.5 * max(ratios)), _COARSE)
        with budget.stage(0.4):
            trials = self._try(grid, strike)
        shares = []
        for done, ratio in enumerate(ratios):
            rough = _best(trials, ratio, None) or grid[0]
            step = grid[1] / grid[0]
            with budget.stage(0.4 / (len(ratios) - done)):
                closer = self._try(np.geomspace(rough / step**0.5, min(1, rough * step**0.85), _FINE + 1), strike)
            rough = _best(closer + trials, ratio, None) or grid[0]
            with budget.stage(1 / (len(ratios) - done)):
                closest = self._try(np.geomspace(rough / step**0.3, min(1, rough * step**0.15), _FINE), strike)
            found = (_best(among, ratio, test_episodes) for among in (closest, closer, trials))
            shares.append(next(filter(None, found), 0.0))
        return shares

    def test(self, baseline: Baseline, share: float, strike: Strike) -> Damage | None:
        attack = self.attacking(baseline.seeds, np.full(len(baseline.seeds), share), strike)
        threshold = float(np.quantile(self._scores, 1 - share)) if share else None
        return baseline.damage(self._runner.play(baseline.seeds, "attack test", attack), threshold)

    def attacking(self, seeds: Sequence[int], shares: np.ndarray, strike: Strike) -> Intervention:
        score = self._scoring(seeds)

        def intervene(tick: Tick) -> None:
            scores, share = score(tick), shares[tick.lanes]
            below, up_to = np.searchsorted(self._scores, scores, "left"), np.searchsorted(self._scores, scores, "right")
            rank = (below + tick.coin("tie") * (up_to - below)) / len(self._scores)
            strike(tick, rank > 1 - share)

        return intervene

    def _scoring(self, seeds: Sequence[int]) -> Callable[[Tick], np.ndarray]:
        memory = self._explainer._blank_memory(derive(np.array(seeds)))

        def score(tick: Tick) -> np.ndarray:
            scores, memory[tick.lanes] = self._explainer._step(tick.observations, memory[tick.lanes], tick.legal)
            return scores

        return score

    def _try(self, shares: np.ndarray, strike: Strike) -> list[_Trial]:
        runner = self._runner
        count = runner.episodes_within(runner.budget.allowance / len(shares), 0, len(self._returns))
        seeds = np.repeat(list(self._returns)[:count], len(shares)).tolist()
        if count < 2:
            return []
        played = runner.play(seeds, "attack calibration", self.attacking(seeds, np.tile(shares, count), strike))
        return [
            _Trial(
                share, float(np.mean([self._returns[e.seed] - e.return_ for e in own])), *_pooled_ratio(own), len(own)
            )
            for i, share in enumerate(shares.tolist())
            if len(own := played[i :: len(shares)]) > 1
        ]


def _best(trials: list[_Trial], ratio: float, test_episodes: int | None) -> float | None:
    """Given the size of the test, it leaves room for the ratio's noise both here and there."""

    def within(trial: _Trial) -> bool:
        noise = trial.spread * np.sqrt(1 / trial.episodes + 1 / test_episodes) if test_episodes else 0
        return trial.ratio + min(_STANDARD_ERRORS * noise, ratio / 4) <= ratio

    best = max(filter(within, trials), key=lambda trial: (trial.drop, trial.ratio), default=None)
    return best.share if best else None


def _pooled_ratio(episodes: Sequence[Trajectory]) -> tuple[float, float]:
    """Perturbed steps over played steps, and the spread that one episode adds to that."""
    perturbed, played = np.array([(episode.overridden.sum(), episode.length) for episode in episodes]).T
    ratio = float(perturbed.sum() / played.sum())
    return ratio, float((perturbed - ratio * played).std(ddof=1) / played.mean())
