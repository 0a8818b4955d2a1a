"""Plays both actions in the simulator, and adds up each part of the reward that follows."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from whyrl._core.agents.agent import Agent
from whyrl._core.contrast.question import AdversaryMode, Question
from whyrl._core.rollout.ledger import Ledger
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.rollout.recording import Recorder, Snapshot, Trajectory
from whyrl._core.seeds import derive
from whyrl._core.stats import mean_interval, telling

_TRIED_OBSERVATIONS = 100
_JITTERS = 24
_FEWEST_REPEATS = 3


@dataclass
class Samples:
    """Columns are those of `Parts`. Without chance, the first repeat is exact and the others are jittered."""

    returns: np.ndarray  # [points, repeats, the agent's action and the alternative, columns]
    arrivals: np.ndarray  # [steps, columns]: the mean difference that each step brings.
    keys: np.ndarray  # [points, repeats]
    by_chance: bool

    def centre(self, values: np.ndarray) -> np.ndarray:
        """Over the repeats, along the first axis."""
        return values.mean(axis=0) if self.by_chance else values[0]

    def interval(self, returns: np.ndarray) -> tuple[float, float]:
        """Of the difference, from `[repeats, 2]` returns: that of its mean, or where 95% of the jittered ones lie."""
        differences = returns[:, 0] - returns[:, 1]
        if self.by_chance:
            mean = mean_interval(differences, float(np.abs(differences).max() or np.ptp(returns)))
            return mean.low, mean.high
        low, high = np.quantile(differences, (0.025, 0.975))
        return float(min(low, differences[0])), float(max(high, differences[0]))


def is_stochastic(manager: RolloutManager, question: Question) -> bool:
    """As far as can be told beforehand."""
    seen = manager.world.start.probes[0].observations[:_TRIED_OBSERVATIONS]

    def samples(agent: Agent | None) -> bool:
        if agent is None or agent.repeatable or manager.world.start.agent_reads_env:
            return False
        memory = agent.blank_memory(len(seen))
        first, second = (agent.act(seen, memory, None, derive(i, np.arange(len(seen))))[0] for i in (0, 1))
        return not np.array_equal(first, second)

    at_random = question.adversary is not None and question.adversary.design.probabilistic
    return manager.world.draws or at_random or samples(manager.task.agent) or samples(question.alternative.agent)


def affordable_repeats(
    manager: RolloutManager, snapshots: Sequence[Snapshot], question: Question, most: int, jitter: bool = True
) -> int:
    """`most` is for chance. Fewer show how a jitter spreads, and there is no jittering a discrete action."""
    if not is_stochastic(manager, question):
        if not jitter:
            return 1
        most = min(most, _JITTERS if manager.task.actions.continuous else _FEWEST_REPEATS)
    steps = 2 * manager.branch_steps(np.array([snapshot.step for snapshot in snapshots]), question.horizon).sum()
    return int(np.clip(manager.budget.allowance / steps, _FEWEST_REPEATS, most))


def measure(
    manager: RolloutManager,
    snapshots: Sequence[Snapshot],
    question: Question,
    adversary_modes: Sequence[AdversaryMode],
    repeats: int,
    purpose: str,
) -> Samples:
    """`adversary_modes` has one for each action. Raises OutOfBudget."""
    picks, turns = np.divmod(np.arange(len(snapshots) * repeats), repeats)
    keys, by_chance = derive(manager.seed, purpose, picks, turns), is_stochastic(manager, question)
    jittered, ledgers = (turns > 0) & (not by_chance), []
    for instead, adversary_mode in enumerate(adversary_modes):
        arm = question.arm(bool(instead), adversary_mode, picks, jittered)
        branches = manager.branch(snapshots, picks, keys, arm, question.horizon, question.gamma, by_part=True)
        by_chance |= bool(branches.drew.any())
        ledgers.append(branches.ledger)
    returns = np.stack([ledger.totals for ledger in ledgers], axis=1).reshape(len(snapshots), repeats, 2, -1)
    return Samples(returns, _arrivals(ledgers), keys.reshape(-1, repeats), by_chance)


def play_for_real(
    manager: RolloutManager,
    reach: Callable[[], Snapshot],
    question: Question,
    adversary_modes: Sequence[AdversaryMode],
    samples: Samples,
) -> list[Trajectory]:
    """Both futures of one point in the real environment, one observation at a time, as a user's own script would.

    Without chance they become the samples' exact ones. With it, they replay the repeat that best shows the difference.
    """
    sim, lane, ledgers, futures = manager.world.single, np.zeros(1, int), [], []
    key = samples.keys[0, [shown_repeat(manager, samples)]]
    for instead, adversary_mode in enumerate(adversary_modes):
        snapshot, recorder, ledger = reach(), Recorder(False), Ledger()
        if samples.by_chance:
            sim.reseed(key)
        arm = question.arm(bool(instead), adversary_mode, lane, np.zeros(1, bool))
        watchers = recorder.add, ledger.watcher(manager.world.parts, lane, question.gamma)
        manager.roll(sim, manager.task.agent, snapshot.memory[None], key, lane, arm, question.horizon, *watchers)
        ledgers.append(ledger)
        futures += recorder.trajectories([snapshot.seed])
    if not samples.by_chance:
        samples.returns[0, 0], samples.arrivals = [ledger.totals[0] for ledger in ledgers], _arrivals(ledgers)
    return futures


def shown_repeat(manager: RolloutManager, samples: Samples) -> int:
    own, instead = manager.world.parts.reward(samples.returns[0]).T
    return telling(own - instead, (own - instead).mean()) if samples.by_chance else 0


def _arrivals(ledgers: list[Ledger]) -> np.ndarray:
    steps = itertools.zip_longest(*(ledger.by_step for ledger in ledgers), fillvalue=0)
    return np.array([own - instead for own, instead in steps]) / len(ledgers[0].totals)
