"""Which entries of the observation made the agent prefer its own action to the rescue's."""

from collections.abc import Callable

import numpy as np

from whyrl._core.diagnosis_records import Cue
from whyrl._core.rollout.recording import Snapshot
from whyrl._core.rollout.task import Task
from whyrl._core.rollout.worker import episode_key
from whyrl._core.seeds import derive

_MOST_ROWS = 4000  # Of observations that the agent is asked about at once.
_MOST_VALUES = 41
_MOST_CUES = 3
_MOST_TOGETHER = 4

Prefers = Callable[[np.ndarray], np.ndarray]


def find_cues(task: Task, snapshot: Snapshot, own: np.ndarray, rescue: np.ndarray, usual: np.ndarray) -> list[Cue]:
    """The smallest changes, within the values in `usual`, that turn the agent's choice. This asks only the agent."""
    names = task.subject.observation_names
    if not names or task.layout.kind == "discrete" or task.world.start.agent_reads_env or np.array_equal(own, rescue):
        return []
    seen = task.layout.numbers(snapshot.observation)[0]
    usual = usual[:: -(-len(usual) // _MOST_ROWS)]
    spread = np.where(usual.std(axis=0) > 0, usual.std(axis=0), 1)
    prefers = _preference(task, snapshot, own, rescue)
    try:
        if prefers(seen[None])[0]:  # It samples its actions, or a batch rounds otherwise.
            return []
        changes = _single_changes(prefers, seen, usual, spread)
        alone = bool(changes)
        changes = changes or _joint_change(prefers, seen, usual, spread)
    except Exception:  # An agent may refuse an observation that no episode gives, such as two ones in a one-hot.
        return []
    return [Cue(names[entry], float(seen[entry]), float(value), alone) for entry, value in changes]


def _preference(task: Task, snapshot: Snapshot, own: np.ndarray, rescue: np.ndarray) -> Prefers:
    key = derive(episode_key(snapshot.seed), snapshot.step)
    sizes = np.maximum(task.actions.high - task.actions.low, 1e-12)

    def distance(actions: np.ndarray, other: np.ndarray) -> np.ndarray:
        gaps = (actions.reshape(len(actions), -1) - np.ravel(other)) / sizes
        return np.linalg.norm(gaps, axis=1) if task.actions.continuous else (gaps != 0).sum(axis=1)

    def prefers(rows: np.ndarray) -> np.ndarray:
        count = len(rows)
        legal = None if snapshot.legal is None else np.tile(snapshot.legal, (count, 1))
        observations = task.layout.from_numbers(rows, snapshot.observation.dtype)
        memory = np.repeat(snapshot.memory[None], count, axis=0)
        actions = task.actions.checked(task.agent.act(observations, memory, legal, key.repeat(count))[0])
        return distance(actions, rescue) < distance(actions, own)

    return prefers


def _single_changes(
    prefers: Prefers, seen: np.ndarray, usual: np.ndarray, spread: np.ndarray
) -> list[tuple[int, float]]:
    count = int(np.clip(_MOST_ROWS / len(seen), 3, _MOST_VALUES))
    # Quantiles are values that do occur, and the observed value may lie far out, so the way to it is covered too.
    quantiles = np.quantile(usual, np.linspace(0, 1, count), axis=0, method="nearest")
    on_the_way = np.linspace(np.median(usual, axis=0), seen, count, endpoint=False)
    values = np.vstack([quantiles, np.where((usual == usual.round()).all(axis=0), quantiles, on_the_way)])
    rows = np.tile(seen, (len(values), len(seen), 1))
    rows[:, np.arange(len(seen)), np.arange(len(seen))] = values
    turns = prefers(rows.reshape(-1, len(seen))).reshape(values.shape)
    sizes = np.where(turns, np.abs(values - seen) / spread, np.inf)
    entries = [entry for entry in np.argsort(sizes.min(axis=0), kind="stable").tolist() if turns[:, entry].any()]
    return [(entry, values[sizes[:, entry].argmin(), entry]) for entry in entries[:_MOST_CUES]]


def _joint_change(prefers: Prefers, seen: np.ndarray, usual: np.ndarray, spread: np.ndarray) -> list[tuple[int, float]]:
    """From the nearest real observation at which it turns, every entry that is not needed is put back."""
    turning = usual[prefers(usual)]
    if not len(turning):
        return []
    changed = turning[np.abs((turning - seen) / spread).sum(axis=1).argmin()].astype(float)
    for entry in np.argsort(np.abs(changed - seen) / spread, kind="stable"):
        trial = np.where(np.arange(len(seen)) == entry, seen, changed)
        changed = trial if prefers(trial[None])[0] else changed
    entries = np.flatnonzero(changed != seen).tolist()
    return [(entry, changed[entry]) for entry in entries] if len(entries) <= _MOST_TOGETHER else []
