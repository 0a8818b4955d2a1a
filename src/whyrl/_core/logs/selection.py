"""The episodes of a log that a run is about, and the task in which they can be played again."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from whyrl._core.errors import InputError, require_int
from whyrl._core.log_records import LogEntry, LogSummary
from whyrl._core.logs.conforming import conformed
from whyrl._core.logs.log import Log, LoggedEpisode, Reset
from whyrl._core.logs.opening import open_log
from whyrl._core.records import Subject
from whyrl._core.rollout.task import Task
from whyrl._core.seeds import FIRST_PRIVATE_SEED
from whyrl._core.sim.logged_resets import LoggedResets
from whyrl._core.sim.names import observation_names
from whyrl._core.storage import PathLike

_MOST_SEARCHED = 100_000  # Episodes, for those with given seeds.
_LISTED_SEEDS = 5


class Selection:
    def __init__(self, task: Task, log: Log, indices: list[int]) -> None:
        self.log = log
        self.indices = indices
        self._resets = dict(zip(indices, log.resets(indices), strict=True))
        # Counted down from the seeds that fitting uses, where no other episode's lies.
        aliased = [index for index, reset in self._resets.items() if _needs_alias(reset)]
        self._aliases = {index: FIRST_PRIVATE_SEED - 1 - i for i, index in enumerate(aliased)}
        self.task = task
        self.read(indices[0])  # A log of another environment is refused before any work.
        if aliased and task.has_simulator:
            self.task = _with_resets(task, {alias: self._resets[index] for index, alias in self._aliases.items()})

    def read(self, index: int) -> LoggedEpisode:
        return conformed(self.log, self.log.read(index), self.task)

    def seed_for_replay(self, index: int) -> int | None:
        """What starts the episode in `task`."""
        return self._aliases.get(index, self._resets[index].seed)

    def summary(self, entries: Sequence[LogEntry]) -> LogSummary:
        return LogSummary(str(self.log.path), self.log.count, list(entries))

    def subject(self) -> Subject:
        """Without a simulator, the observation's entries still have positions to be shown by."""
        task = self.task
        if task.has_simulator or (seen := self.read(self.indices[0]).observations) is None:
            return task.subject
        names = observation_names(task.env_factory.first, task.layout, seen[:1])
        origin = task.origin
        return replace(
            task.subject,
            observation_names=names,
            normalization=origin.normalization,
            substitutions=origin.substitutions,
        )


def select(
    task: Task,
    log: PathLike | None,
    positions: Sequence[int] | None,
    seeds: Sequence[int] | None,
    first: int | None,
    usual: int,
    prepare: Callable[[Task], Task] = lambda task: task,
) -> Selection | None:
    """None without a log. `prepare` may change a task that has a simulator."""
    if log is None:
        refuse_positions_without_log(positions)
        return None
    opened = open_log(log)
    selection = Selection(task, opened, chosen_episodes(opened, positions, seeds, first, usual))
    if task.has_simulator:
        selection.task = prepare(selection.task)
    return selection


def chosen_episodes(
    log: Log, positions: Sequence[int] | None, seeds: Sequence[int] | None, first: int | None, usual: int
) -> list[int]:
    """By their `positions`, by their `seeds`, or else the `first` so many."""
    if sum(given is not None for given in (positions, seeds, first)) > 1:
        raise InputError("Choose the log's episodes in one way: with --log-episodes, --seeds or --episodes.")
    if positions is not None:
        if not isinstance(positions, Sequence | range) or isinstance(positions, str) or not len(positions):
            raise InputError(f"log_episodes must be a list of at least one position, such as [0], not {positions!r}.")
        for position in positions:
            require_int(f"An episode of {log.path}", position, 0, log.count - 1)
        return list(dict.fromkeys(map(int, positions)))
    if seeds is not None:
        logged = logged_seeds(log)
        if missing := [seed for seed in seeds if seed not in logged] or not len(seeds):
            known = [str(seed) for seed in dict.fromkeys(logged) if seed is not None]
            held = f"Its seeds begin with {', '.join(known[:_LISTED_SEEDS])}" if known else "It records no seed"
            raise InputError(
                f"No episode of {log.path} has the seed {missing}. {held}. Choose by position with --log-episodes."
            )
        return [index for index, seed in enumerate(logged) if seed in seeds]
    if first is not None:
        require_int("episodes", first, 1)
    return list(range(min(log.count, first or usual)))


def logged_seeds(log: Log) -> list[int | None]:
    return [reset.seed for reset in log.resets(list(range(min(log.count, _MOST_SEARCHED))))]


def refuse_positions_without_log(positions: Sequence[int] | None) -> None:
    if positions is not None:
        raise InputError("--log-episodes chooses among the episodes of a log. Give --log too, or use --seeds.")


def _needs_alias(reset: Reset) -> bool:
    """Minari draws seeds of 64 bits."""
    return reset.seed is not None and (bool(reset.options) or reset.seed >= 2**63)


def _with_resets(task: Task, resets: dict[int, Reset]) -> Task:
    twin = copy.copy(task)
    twin.env_factory = task.varied_factory({}, {})
    twin.env_factory.wrap(partial(LoggedResets, resets=resets))
    vars(twin).pop("world", None)
    return twin
