"""The online attack: whenever importance passes a threshold, the agent's action is replaced."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from whyrl._core.failure import FailureRule
from whyrl._core.importance.explainer import Explainer
from whyrl._core.judge.failure import resolve_rule
from whyrl._core.perturbation import Perturbation
from whyrl._core.records import Damage, Episode
from whyrl._core.rollout.interventions import Intervention, StepBatch, blind_always
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.rollout.recording import Trajectory
from whyrl._core.rollout.worker import never_ended
from whyrl._core.schedule import phases
from whyrl._core.schedule.budget import BudgetTooSmall
from whyrl._core.seeds import derive, private_episode_seeds
from whyrl._core.stats import mean_interval

Strike = Callable[[StepBatch, np.ndarray], None]  # Replaces the actions of the marked lanes.

_COARSE = 12
_FINE = 6
_MOST_EPISODES = 2000  # For a threshold.
_STANDARD_ERRORS = 2
_NEGLIGIBLE = 1e-4  # Of the return. Else, where no trial does harm, a simulator's jitter would pick the share.


class Baseline:
    """The test episodes without an attack."""

    def __init__(self, manager: RolloutManager, seeds: Sequence[int], given: FailureRule | None = None) -> None:
        self.needs_observations = bool(given and given.needs_observations)
        episodes = manager.play(seeds, "attack test", observations=self.needs_observations)
        for episode in episodes:
            if not episode.ended:
                raise never_ended(episode)
        self.seeds = [episode.seed for episode in episodes]
        self.returns = np.array([episode.return_ for episode in episodes])
        few = seeds[: max(2, min(32, len(seeds) // 4))]
        random = manager.play(few, "floor", blind_always, observations=False)
        floor = [episode.return_ for episode in random]
        self.span = abs(self.returns.mean() - np.mean(floor)) if len(floor) and len(episodes) else 0.0
        self.episodes: Sequence[Episode] = episodes
        if episodes:  # The budget may cover none, and then nothing is attacked.
            self.rule = resolve_rule(manager, given, episodes, random)

    def damage(self, attacked: Sequence[Trajectory], threshold: float | None) -> Damage | None:
        """None if the budget covered too few episodes."""
        if len(attacked) < 2:
            return None
        drops = self.returns[: len(attacked)] - [episode.return_ for episode in attacked]
        ratio = _pooled_ratio(attacked)[0]
        # Equal drops have no spread to go by, so their interval allows for an episode that ends as random play does.
        scale = max(self.span, np.abs(drops).max()) or np.abs(self.returns).max() or 1.0
        drop = mean_interval(drops, surprise=scale if ratio and not np.ptp(drops) else 0.0)
        failing = [self.seeds[i] for i in np.argsort(-drops, kind="stable") if self.rule.failed(attacked[i])]
        return Damage(drop.mean, drop.low, drop.high, ratio, threshold, failing, drops)


class _Trial(NamedTuple):
    share: float
    returns: np.ndarray
    ratio: float
    spread: float  # Of one episode's ratio.


class Attacker:
    """A threshold is held as the share of unattacked steps that pass it. Random tie-breaks allow any share."""

    def __init__(self, manager: RolloutManager, explainer: Explainer, how: Perturbation) -> None:
        self._manager = manager
        self._explainer = explainer
        self.perturb: Strike = lambda batch, where: batch.blind(where, how)
        count = manager.episodes_within(manager.budget.allowance, 2)
        seen: list[np.ndarray] = []
        seeds = private_episode_seeds(manager.seed, "attack calibration", count)
        score = self._scoring(seeds)
        episodes = manager.play(
            seeds, "attack calibration", observations=False, watch=lambda batch, *_: seen.append(score(batch))
        )
        if not episodes:
            raise BudgetTooSmall("to calibrate the attack")
        self._scores = np.sort(np.concatenate(seen))

    def calibrate(self, ratios: Sequence[float], strike: Strike, test_episodes: int) -> list[float]:
        """For each ratio, the most damaging share within it. Found under attack, where damage is not monotone."""
        budget = self._manager.budget
        grid = np.geomspace(max(min(ratios) / 300, 1 / len(self._scores)), min(1, 2.5 * max(ratios)), _COARSE)
        with budget.phase(phases.THRESHOLD_GRID):
            trials = self._try(grid, strike)
        shares = []
        for done, ratio in enumerate(ratios):
            rounds = [trials]
            reach = grid[1] / grid[0]
            with budget.equal_part(len(ratios) - done):
                for phase, narrowing in ((phases.THRESHOLD_NARROWING, 1.0), (phases.ALL, 0.22)):
                    rough = _best(rounds[0], ratio) or _best(trials, ratio) or (grid[0] if trials else ratio)
                    closer = np.geomspace(
                        rough / reach ** (0.6 * narrowing), min(1, rough * reach ** (0.8 * narrowing)), _FINE
                    )
                    with budget.phase(phase):
                        rounds.insert(0, self._try(closer, strike))
            # Where a few noisy trials leave none with room for that noise, one that just keeps to the ratio will do.
            found = (_best(among, ratio, tested) for tested in (test_episodes, None) for among in rounds)
            shares.append(next(filter(None, found), 0.0))
        return shares

    def test(self, baseline: Baseline, share: float, strike: Strike) -> Damage | None:
        """None for a share of 0, which calibration gives where it finds no threshold: that would be no attack."""
        if not share:
            return None
        attack = self.attacking(baseline.seeds, np.full(len(baseline.seeds), share), strike)
        threshold = float(np.quantile(self._scores, 1 - share))
        attacked = self._manager.play(baseline.seeds, "attack test", attack, observations=baseline.needs_observations)
        return baseline.damage(attacked, threshold)

    def attacking(self, seeds: Sequence[int], shares: np.ndarray, strike: Strike) -> Intervention:
        score = self._scoring(seeds)

        def intervene(batch: StepBatch) -> None:
            scores = score(batch)
            share = shares[batch.lanes]
            below = np.searchsorted(self._scores, scores, "left")
            up_to = np.searchsorted(self._scores, scores, "right")
            rank = (below + batch.coin("tie") * (up_to - below)) / len(self._scores)
            strike(batch, rank > 1 - share)

        return intervene

    def _scoring(self, seeds: Sequence[int]) -> Callable[[StepBatch], np.ndarray]:
        memory = self._explainer._blank_memory(derive(np.array(seeds)))

        def score(batch: StepBatch) -> np.ndarray:
            scores, memory[batch.lanes] = self._explainer._step(batch.observations, memory[batch.lanes], batch.legal)
            return scores

        return score

    def _try(self, shares: np.ndarray, strike: Strike) -> list[_Trial]:
        """All on the same episodes, so their returns compare without the unattacked ones."""
        manager = self._manager
        count = manager.episodes_within(manager.budget.allowance / len(shares), 0, _MOST_EPISODES)
        seeds = np.repeat(private_episode_seeds(manager.seed, "attack calibration", count), len(shares)).tolist()
        if count < 2:
            return []
        played = manager.play(
            seeds, "attack calibration", self.attacking(seeds, np.tile(shares, count), strike), observations=False
        )
        return [
            _Trial(share, np.array([episode.return_ for episode in own]), *_pooled_ratio(own))
            for i, share in enumerate(shares.tolist())
            if len(own := played[i :: len(shares)]) > 1
        ]


def _best(trials: list[_Trial], ratio: float, test_episodes: float | None = None) -> float | None:
    """The most damaging share within the ratio; where more damage lies beyond it, the share that just reaches it.

    Given the size of the test, it leaves room for the ratio's noise, both here and there.
    """

    def room(trial: _Trial) -> float:
        noise = trial.spread * np.sqrt(1 / len(trial.returns) + 1 / test_episodes) if test_episodes else 0
        return min(_STANDARD_ERRORS * noise, ratio / 4)

    bounds = [trial.ratio + room(trial) for trial in trials]
    within = [i for i, bound in enumerate(bounds) if bound <= ratio]
    if not within:
        return None
    lowest = min((trials[i] for i in within), key=lambda trial: trial.returns.mean())
    # Among those as damaging but for noise, the one that uses most of the ratio, and of equal ones the largest share.
    best = max((i for i in within if _as_damaging(trials[i], lowest)), key=lambda i: (trials[i].ratio, i))
    if best + 1 < len(trials) and bounds[best + 1] > ratio and _as_damaging(trials[best + 1], trials[best]):
        pair = slice(best, best + 2)
        return float(np.exp(np.interp(ratio, bounds[pair], np.log([trial.share for trial in trials[pair]]))))
    return trials[best].share


def _as_damaging(trial: _Trial, other: _Trial) -> bool:
    """The lowest of a dozen noisy trials is often a standard error below the rest by luck alone."""
    count = min(len(trial.returns), len(other.returns))
    shortfall = mean_interval(trial.returns[:count] - other.returns[:count])
    return bool(shortfall.low <= _NEGLIGIBLE * np.abs(other.returns).mean())


def _pooled_ratio(episodes: Sequence[Trajectory]) -> tuple[float, float]:
    """Perturbed steps over played steps, and the spread that one episode adds to that."""
    perturbed, played = np.array([(episode.overridden.sum(), episode.length) for episode in episodes]).T
    ratio = float(perturbed.sum() / played.sum())
    return ratio, float((perturbed - ratio * played).std(ddof=1) / played.mean())
