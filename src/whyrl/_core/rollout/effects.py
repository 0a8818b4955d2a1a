"""Measures the effect of a moment: the agent's return, less its return after a few random actions."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from whyrl._core.records import EffectSettings
from whyrl._core.rollout.budget import OutOfBudget
from whyrl._core.rollout.interventions import Intervention, blind_window, mirror
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.rollout.recording import Snapshot, Trajectory
from whyrl._core.rollout.shortcut import Shortened
from whyrl._core.rollout.worker import Branches, Watcher
from whyrl._core.seeds import derive

_JOBS_OF_A_BATCH = 32  # So many workers can share one.


class Example(NamedTuple):
    """A rollout with random actions, kept so that it can be shown."""

    difference: float
    key: int
    trajectory: Trajectory


class Effects:
    """Samples of the effect at some points. The two arms of a sample share their chance."""

    def __init__(
        self,
        manager: RolloutManager,
        snapshots: Sequence[Snapshot],
        settings: EffectSettings,
        purpose: str,
        examples: int = 0,
        by_part: bool = False,
        watch: Watcher | None = None,
        mirrored: bool = False,
    ) -> None:
        """Each `purpose` gets rollouts of its own. The first `examples` rollouts of each point are kept.

        A `mirrored` sample is the mean of two rollouts with opposite random actions, whose linear effects cancel.
        """
        self.snapshots, self._mirrored = snapshots, mirrored
        self.count = np.zeros(len(snapshots), int)
        self.examples: list[list[Example]] = [[] for _ in snapshots]
        self._manager, self._settings, self._examples, self._watch = manager, settings, examples, watch
        self._steps = np.array([snapshot.step for snapshot in snapshots], int)
        seeds = np.array([snapshot.seed for snapshot in snapshots], int)
        met: dict[tuple[int, int], Iterator[int]] = defaultdict(itertools.count)
        copies = np.array(
            [next(met[snapshot.seed, snapshot.step]) for snapshot in snapshots], int
        )  # A point may be listed twice.
        self._keys = derive(manager.seed, purpose, seeds, self._steps, copies)
        self._parts = manager.world.parts if by_part else None
        columns = 1 + (self._parts.width if self._parts else 0)  # The return, and then its parts.
        self._picks, self._gaps, self._returns = np.zeros(0, int), np.zeros((0, columns)), np.zeros(0)
        # The agent's return where its rollout used no chance. Playing that one again would tell nothing new.
        self._certain = np.full((len(snapshots), columns), np.nan)

    @property
    def _differences(self) -> np.ndarray:
        return self._gaps[:, 0]

    @property
    def mean(self) -> np.ndarray:
        """Zero where nothing was measured."""
        return self._average(self._differences)

    @property
    def squared_deviations(self) -> np.ndarray:
        return self.count * self._average((self._differences - self.mean[self._picks]) ** 2)

    @property
    def variance(self) -> np.ndarray:
        """Of each mean."""
        return self.squared_deviations / np.maximum(self.count * (self.count - 1), 1)

    @property
    def agent_returns(self) -> np.ndarray:
        return self._average(self._returns)

    @property
    def largest_difference(self) -> float:
        return float(np.abs(self._differences).max(initial=0))

    def samples(self) -> list[np.ndarray]:
        return np.split(self._differences[np.argsort(self._picks, kind="stable")], np.cumsum(self.count)[:-1])

    def by_part(self) -> list[dict[str, Any]]:
        """Each point's `parts`, which sum to its mean, and its `signals`."""
        if not self._parts:
            return [{} for _ in self.snapshots]
        means = np.column_stack([self._average(column) for column in self._gaps.T[1:]])
        return [dict(zip(("parts", "signals"), self._parts.by_name(row, row), strict=True)) for row in means]

    def recall(self, returns: Sequence[float]) -> None:
        """The agent's own return from each point, known from an episode without chance."""
        self._certain[:, 0] = returns

    def affordable_repeats(self, most: int, among: np.ndarray | slice = slice(None)) -> int:
        """How often the allowance lets each of these points be measured."""
        manager, arms = self._manager, arms_per_sample(self._manager)
        steps, new = manager.branch_steps(self._steps[among], self._settings.horizon), self.count[among] == 0
        first_time = steps[new & np.isnan(self._certain[among, 0])].sum() if arms == 1 else 0
        each_time = max((arms + self._mirrored) * steps.sum(), 1)
        return int(np.clip((manager.budget.allowance - first_time) / each_time, 0, most))

    def measure(self, repeats: np.ndarray | int) -> None:
        """Add samples at each point. If the allowance runs out first, all points lose alike."""
        wanted = np.broadcast_to(repeats, self.count.shape)
        picks = np.repeat(np.arange(len(wanted)), wanted)
        turns = np.arange(len(picks)) - np.repeat(np.cumsum(wanted) - wanted, wanted)
        order = np.argsort(turns / wanted[picks], kind="stable")
        picks, turns = picks[order], (turns + self.count[picks])[order]
        batches = [(self._picks, self._gaps, self._returns)]
        with suppress(OutOfBudget):
            while len(picks) and (size := self._batch_size(picks)):
                batches.append(self._batch(picks[:size], turns[:size]))
                picks, turns = picks[size:], turns[size:]
        self._picks, self._gaps, self._returns = map(np.concatenate, zip(*batches, strict=True))
        self.count = np.bincount(self._picks, minlength=len(self.snapshots))

    def _batch_size(self, picks: np.ndarray) -> int:
        """A batch that meets the hard limit is lost whole, so batches shrink as they near it."""
        manager, lanes = self._manager, self._manager.world.lanes.max_lanes
        steps = manager.branch_steps(self._steps[picks[: _JOBS_OF_A_BATCH * lanes]], self._settings.horizon)
        room = min(manager.budget.allowance, manager.budget.left / 3) / (arms_per_sample(manager) + self._mirrored)
        # Costs are estimates, so several jobs together take only half of the room.
        fitting, safe = np.searchsorted(np.cumsum(steps), [room, room / 2], side="right")
        return int(max(min(fitting, lanes), safe // lanes * lanes))

    def _batch(self, picks: np.ndarray, turns: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        settings, keys = self._settings, derive(self._keys[picks], turns)
        returns = self._agent_arm(picks, keys)
        blinding, kept = blind_window(0, settings.span, settings.exclude_own), turns < self._examples
        blinded, after = self._arm(picks, keys, blinding, bool(kept.any()))
        if self._mirrored:
            after = (after + self._arm(picks, keys, mirror(blinding), False)[1]) / 2
        gaps = returns - after
        for lane in np.flatnonzero(kept):
            self.examples[picks[lane]].append(Example(gaps[lane, 0], int(keys[lane]), blinded.trajectories[lane]))
        return picks, gaps, returns[:, 0]

    def _arm(
        self, picks: np.ndarray, keys: np.ndarray, intervene: Intervention | None, record: bool
    ) -> tuple[Branches, np.ndarray]:
        horizon, gamma = self._settings.horizon, self._settings.gamma
        value = self._settings.value if isinstance(self._settings, Shortened) else None
        arm = self._manager.branch(
            self.snapshots,
            picks,
            keys,
            intervene,
            horizon,
            gamma,
            record,
            value=value,
            watch=self._watch,
            by_part=bool(self._parts),
        )
        return arm, np.column_stack([arm.returns, *([arm.ledger.totals] if self._parts else [])])

    def _agent_arm(self, picks: np.ndarray, keys: np.ndarray) -> np.ndarray:
        returns = self._certain[picks]
        first_of_each = [np.unique(picks, return_index=True)[1]] if arms_per_sample(self._manager) == 1 else []
        for lanes in (*first_of_each, np.arange(len(picks))):
            if len(lanes := lanes[np.isnan(returns[lanes, 0])]):
                arm, returns[lanes] = self._arm(picks[lanes], keys[lanes], None, False)
                if self._manager.task.agent.repeatable:
                    self._certain[picks[lanes[~arm.drew]]] = returns[lanes[~arm.drew]]
                    returns = np.where(np.isnan(returns), self._certain[picks], returns)
        return returns

    def _average(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self._picks, values, len(self.snapshots)) / np.maximum(self.count, 1)


def arms_per_sample(manager: RolloutManager) -> int:
    """For planning only: whether the agent's arm must be played again is decided rollout by rollout."""
    return 1 if manager.task.agent.repeatable and not manager.world.draws else 2


def affordable_samples(manager: RolloutManager, horizon: int) -> float:
    """At typical steps of an episode."""
    return manager.budget.allowance / (arms_per_sample(manager) * manager.typical_branch_steps(horizon))
