"""Runs jobs here or on workers. The clock decides only where a job runs, which never changes its numbers."""

import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import loky

from whyrl._core.errors import InputError, StartAgain, brief, require_int
from whyrl._core.rollout.pool import Pool
from whyrl._core.rollout.processes import LocalProcess, Process, RayProcess, ray_cluster
from whyrl._core.rollout.shipping import Failure, answers, pack
from whyrl._core.rollout.task import Task
from whyrl._core.schedule.budget import Budget

MAX_WORKERS = 1024
_SECONDS_ALONE = 3.0  # About as long as a worker takes to start.
_JOBS_AHEAD = 3  # For each worker.


class Job(NamedTuple):
    work: Callable[[], Any]  # It may run on a copy of all that it refers to, so only its result counts.
    most_steps: float


class WorkerError(RuntimeError):
    pass


class Dispatcher:
    """Workers that the user has not `asked` for start only once they would pay, and are dropped at any obstacle."""

    def __init__(
        self, task: Task, budget: Budget, count: int, asked: bool, start: Callable[[], Process] = LocalProcess
    ) -> None:
        self._task = task
        self._budget = budget
        self._asked = asked
        self._start = start
        # A lone lane means that instances share something, or that the agent reads this very one.
        self.count = count if task.world.lanes.max_lanes > 1 else 1
        # Asked with one worker too, since that moves an agent's own generator on.
        self._answers = answers(task) if task.world.lanes.max_lanes > 1 else None
        self._pool: Pool | None = None
        self._seconds_alone = 0.0

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker has none of its own."""
        return type(None), ()

    def run(self, jobs: Sequence[Job], here: bool = False, quick: bool = False) -> Iterator[Any]:
        """The results, in order. `quick` jobs take hardly longer to run than to send.

        A job is sent only if the budget covers the worst case of all that are out, so none is ever cut short there.
        """
        out: deque[tuple[Job, Future[bytes | Failure]]] = deque()
        shared = len(jobs) > 1 and not here and (self._asked or not quick)
        for done, job in enumerate(jobs):
            while out and (len(out) >= _JOBS_AHEAD * self.count or not self._fits(job, *(other for other, _ in out))):
                yield self._collect(*out.popleft())
            if shared and self._fits(job) and (future := self._send(job, len(jobs) - done)):
                out.append((job, future))
                continue
            while out:
                yield self._collect(*out.popleft())
            began = time.perf_counter()
            result = job.work()
            self._seconds_alone += shared * (time.perf_counter() - began)
            yield result
        while out:
            yield self._collect(*out.popleft())

    def close(self) -> None:
        """A later job starts new ones."""
        if self._pool:
            self._pool.close()
        self._pool = None

    def _mind_the_clock(self) -> None:
        """Jobs that are out when the time ends are dropped, and their steps are not counted."""
        try:
            self._budget.require(0)
        except BaseException:
            self.close()
            raise

    def _fits(self, *jobs: Job) -> bool:
        return sum(job.most_steps for job in jobs) <= self._budget.left

    def _send(self, job: Job, waiting: int) -> Future[bytes | Failure] | None:
        if self.count == 1 or not (self._asked or self._seconds_alone > _SECONDS_ALONE):
            return None
        if not self._pool:
            try:
                assert self._answers is not None
                self._common, cargo = pack(self._task, self._budget, self._answers)
            except Exception as error:
                self._give_up(Failure(f"they cannot be pickled: {brief(error)}", False))
                return None
            self._pool = Pool(self._start, cargo)
        self._pool.grow_to(min(self.count, waiting))
        if not (self._asked or self._pool.ready.done() or self._pool.broken.done()):
            return None
        if failure := self._pool.outcome(self._pool.ready, self._mind_the_clock):
            self._give_up(failure)
            return None
        try:
            return self._pool.submit(self._common.dumps(job.work))
        except Exception:  # Such as an explainer that cannot be pickled. Other jobs still can.
            return None

    def _collect(self, job: Job, future: Future[bytes | Failure]) -> Any:
        if not self._pool:
            return job.work()
        self._mind_the_clock()
        if isinstance(outcome := self._pool.outcome(future, self._mind_the_clock), Failure):
            self.close()
            # If the user's code failed, it now fails here, with its own type and traceback.
            result = job.work() if outcome.is_traceback or not self._asked else None
            self._give_up(outcome)
            warnings.warn(f"whyrl continues without workers, as a job failed there: {outcome.text}", stacklevel=1)
            return result
        result, steps = self._common.loads(outcome)
        self._task.world.step_counter.steps += steps
        if isinstance(result, StartAgain):
            raise result
        self._budget.show()
        return result

    def _give_up(self, failure: Failure) -> None:
        self.close()
        self.count = 1
        if self._asked and failure.is_traceback:
            raise WorkerError(f"This happened in a worker only, so --workers 1 may avoid it.\n{failure.text}")
        if self._asked:
            raise InputError(
                f"The agent and its environment cannot run on workers, as {failure.text}. Use --workers 1."
            )


@contextmanager
def dispatching(task: Task, budget: Budget, count: int | None, ray: str | None) -> Iterator[Dispatcher]:
    if count is not None:
        require_int("workers", count, 1, MAX_WORKERS)
    with ExitStack() as stack:
        cores = loky.cpu_count() if ray is None else stack.enter_context(ray_cluster(str(ray)))
        asked = count is not None or ray is not None
        start = LocalProcess if ray is None else RayProcess
        workers = Dispatcher(task, budget, int(count or cores), asked, start)
        stack.callback(workers.close)
        yield workers
