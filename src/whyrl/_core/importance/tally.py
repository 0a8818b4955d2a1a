"""In a small game the same positions recur in all rollouts, so pooling them tells far more than each step's own."""

import hashlib
import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from whyrl._core.records import EffectSettings
from whyrl._core.rollout.interventions import StepBatch
from whyrl._core.rollout.recording import Snapshot
from whyrl._core.rollout.task import Task
from whyrl._core.sim.simulator import Outcome

_OVER = 0  # The number of the position that follows a game's last move.
_VISITS_PER_POSITION = 3
_MOST_POSITIONS = 100_000
_TRIAL_VISITS = 30_000


def can_tally(task: Task, settings: EffectSettings) -> bool:
    """Whether the position alone should fix what follows."""
    open_game = task.settings.positions_recur and task.actions.layout.kind == "discrete"
    is_uniform = settings.perturb == "random" and not settings.exclude_own
    return open_game and settings.span == 1 and is_uniform and not task.agent.memory_size


class Moves:
    """A watcher that counts what followed each move of one job. A position is known by a digest."""

    def __init__(self) -> None:
        self.seen: Counter[tuple[bytes, int, bool, float, bytes | None]] = Counter()

    def __call__(self, batch: StepBatch, outcome: Outcome, after: np.ndarray) -> None:
        ended = outcome.terminated | outcome.truncated
        following = [None if is_over else digest for digest, is_over in zip(_digests(after), ended, strict=True)]
        columns = (column.tolist() for column in (batch.actions, batch.overridden, outcome.rewards))
        self.seen.update(zip(_digests(batch.observations), *columns, following, strict=True))


def _digests(observations: np.ndarray) -> list[bytes]:
    return [hashlib.blake2b(row.tobytes(), digest_size=8).digest() for row in observations]


class Tally:
    """Adds up the moves of all jobs, and evaluates the agent on those counts."""

    def __init__(self) -> None:
        self._numbers: dict[bytes, int] = defaultdict(itertools.count(_OVER + 1).__next__)
        self._seen: Counter[tuple[int, int, bool, float, int]] = Counter()

    def for_job(self) -> Moves:
        return Moves()

    def add(self, watcher: Moves) -> None:
        numbers = self._numbers
        if len(numbers) < _MOST_POSITIONS:
            for (before, action, at_random, reward, after), count in watcher.seen.items():
                self._seen[numbers[before], action, at_random, reward, numbers[after] if after else _OVER] += count

    @property
    def recurs(self) -> bool:
        return _VISITS_PER_POSITION * len(self._numbers) < min(self._seen.total(), _MOST_POSITIONS)

    @property
    def is_hopeless(self) -> bool:
        """Whether the game has proved too large."""
        return self._seen.total() > _TRIAL_VISITS and not self.recurs

    def effects(self, snapshots: Sequence[Snapshot], settings: EffectSettings) -> np.ndarray:
        """NaN at a state where some legal move was never tried."""
        observations = np.concatenate([snapshot.observation for snapshot in snapshots])
        asked = np.array([self._numbers[digest] for digest in _digests(observations)])
        before, actions, at_random, rewards, after = map(np.array, zip(*self._seen, strict=True))
        counts = np.array(list(self._seen.values()), float)
        size = 1 + len(self._numbers)
        (positions, _), moves = np.unique([before, actions], axis=1, return_inverse=True)
        moves = moves.ravel()  # NumPy 2.0.0 keeps the other axis.
        odds = counts / np.bincount(moves, counts)[moves]
        paid = np.bincount(moves, odds * rewards)
        leads = csr_array((odds, (moves, after)), (len(positions), size))
        chosen = np.bincount(moves, counts * ~at_random)
        policy = chosen / np.maximum(np.bincount(positions, chosen, size), 1)[positions]
        values: np.ndarray = np.zeros(size)
        for _ in range(settings.horizon):
            worth = paid + settings.gamma * (leads @ values)
            values, earlier = np.bincount(positions, policy * worth, size), values
            if np.array_equal(values, earlier):
                break
        tried = np.bincount(positions, minlength=size)[asked]
        effects = values[asked] - np.bincount(positions, worth, size)[asked] / np.maximum(tried, 1)
        return np.where(
            tried == [np.count_nonzero(np.asarray(snapshot.legal)) for snapshot in snapshots], effects, np.nan
        )
