"""How far a mask moves the agent's return, measured on episodes that start alike."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from whyrl._core.networks import Scorer
from whyrl._core.perturbation import Perturbation
from whyrl._core.records import Interval
from whyrl._core.rollout.interventions import Intervention, StepBatch, blind_always
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.rollout.recording import Trajectory
from whyrl._core.schedule import phases
from whyrl._core.schedule.budget import BudgetTooSmall
from whyrl._core.seeds import private_episode_seeds
from whyrl._core.stats import discounted, mean_interval, return_scale

POOL = "mask pool"  # Masked episodes of this purpose share all their randomness with the reference.
_MOST_BLIND_EPISODES = 64
_PILOT_ONE_IN = 32
_MOST_STANDARDIZING_EPISODES = 256


def is_forced(legal: np.ndarray | None, steps: int) -> np.ndarray:
    """Where only one action is legal, blinding changes nothing. A mask need not learn that from noisy returns."""
    return np.zeros(steps, bool) if legal is None else legal.sum(axis=1) == 1


def masking(mask: Scorer, how: Perturbation, shift: float = 0.0) -> Intervention:
    memory = np.zeros(0)

    def intervene(batch: StepBatch) -> None:
        nonlocal memory
        if batch.step == 0:  # Of a job, whose lanes are numbered in a row.
            memory = np.zeros((len(batch.lanes), mask.memory_size), np.float32)
        rows = batch.lanes % len(memory)
        logits, memory[rows] = mask.step(batch.observations, memory[rows])
        batch.blind((batch.coin("mask") < expit(logits + shift)) | is_forced(batch.legal, len(rows)), how)

    return intervene


def blinded_share(episodes: Sequence[Trajectory]) -> float:
    return float(np.concatenate([episode.overridden for episode in episodes]).mean())


def both_returns(episodes: Sequence[Trajectory], gamma: float) -> np.ndarray:
    """`[episodes, 2]`: discounted, and not."""
    return np.array([(discounted(episode.rewards, gamma), episode.return_) for episode in episodes]).reshape(-1, 2)


class Gap(NamedTuple):
    """Masked less unmasked return, over its scale."""

    discounted: float
    undiscounted: float
    standard_error: float = 0.0  # The larger of the two.


class Reference:
    """The agent's own returns on a pool of seeds. Masked episodes reuse them, so that luck in the start cancels."""

    def __init__(self, manager: RolloutManager, gamma: float, count: int) -> None:
        seeds = private_episode_seeds(manager.seed, POOL, count)
        held = manager.most_held
        episodes = manager.play(seeds[:held], POOL) + manager.play(seeds[held:], POOL, observations=False)
        self.seeds = [episode.seed for episode in episodes]
        blind = manager.play(self.seeds[: max(1, min(_MOST_BLIND_EPISODES, count // 4))], "mask floor", blind_always)
        if not blind:
            raise BudgetTooSmall("to train a mask")
        sample = episodes[: min(_MOST_STANDARDIZING_EPISODES, held)]
        self.observations = np.concatenate([episode.observations for episode in sample])
        self.lengths = [episode.length for episode in sample]
        self._gamma = gamma
        self._returns = dict(zip(self.seeds, both_returns(episodes, gamma), strict=True))
        self.mean = np.mean(list(self._returns.values()), axis=0)
        floor = both_returns(blind, gamma).mean(axis=0)
        self.scale = np.array(list(map(return_scale, self.mean, floor)))
        self.beats_random_play = bool(self.mean[1] >= floor[1])
        stakes = manager.task.settings.stakes
        self.game = (stakes[1] - stakes[0]) / self.scale[1] if stakes else 0.0  # A win that turns into a loss.
        self._surprise = self.game or float((np.ptp(list(self._returns.values()), axis=0) / self.scale).max())
        self._next = 0

    def next_seeds(self, count: int) -> list[int]:
        self._next += count
        return [self.seeds[i % len(self.seeds)] for i in range(self._next - count, self._next)]

    def gap(self, masked: Sequence[Trajectory]) -> Gap:
        differences = both_returns(masked, self._gamma) - [self._returns[episode.seed] for episode in masked]
        spread = (differences.std(axis=0) / self.scale).max()
        # A few episodes that blinding leaves alone do not show that the next would not turn from best to worst.
        noise = float(np.hypot(spread / np.sqrt(len(masked)), self._surprise / len(masked)))
        with_discount, without = (differences.mean(axis=0) / self.scale).tolist()
        return Gap(with_discount, without, noise)

    def loss(self, gap: Gap) -> float:
        """How far either return has moved towards that of random play."""
        return -min(gap[:2]) if self.beats_random_play else max(gap[:2])


def return_error(before: np.ndarray, after: np.ndarray) -> Interval | None:
    """`|η − η̄| / |η̄|`. None where η̄ could be 0, since the ratio could then be of any size."""
    own = mean_interval(before)
    if own.low <= 0 <= own.high:
        return None
    change = mean_interval((after - before) / abs(own.mean), surprise=1.0)
    return Interval(abs(change.mean), max(0.0, change.low, -change.high), max(-change.low, change.high))


def held_out_figures(manager: RolloutManager, intervene: Intervention, gamma: float, count: int) -> dict[str, float]:
    """The blinded share and the return errors, on new episodes. Empty if too few could be played."""
    seeds = private_episode_seeds(manager.seed, "mask test", count)
    first = min(count, max(2, count // _PILOT_ONE_IN))
    masked = manager.play(seeds[:first], "mask test", intervene, observations=False)
    if len(masked) == first > 0:  # A mask that helps a poor agent can make its episodes many times as long.
        pair = manager.typical_length + np.mean([episode.length for episode in masked])
        affordable = int(min(count, phases.MASK_TEST_ARM.share * 2 * manager.budget.allowance / pair))
        masked += manager.play(seeds[first:affordable], "mask test", intervene, observations=False)
    plain = manager.play(seeds[: len(masked)], "mask test", observations=False)
    masked = masked[: len(plain)]
    if len(masked) < 2:
        return {}
    own = both_returns(plain, gamma)
    figures = {"blinded": blinded_share(masked), "test_episodes": len(masked)}
    for name, before, after in zip(
        ("return_error", "undiscounted_error"), own.T, both_returns(masked, gamma).T, strict=True
    ):
        if error := return_error(before, after):
            figures |= _flat(name, error)
    # A share of the mean return says little where that is near 0, as in an even game.
    changes = np.array([episode.return_ for episode in masked]) - own[:, 1]
    stakes = manager.task.settings.stakes
    widest = stakes[1] - stakes[0] if stakes else max(np.abs(changes).max(), np.abs(own[:, 1]).max())
    figures |= _flat("return_change", mean_interval(changes, widest))
    return figures | (_flat("win_rate_change", mean_interval(changes / widest, 1.0)) if stakes else {})


def _flat(name: str, interval: Interval) -> dict[str, float]:
    return {name: interval.mean, f"{name}_low": interval.low, f"{name}_high": interval.high}
