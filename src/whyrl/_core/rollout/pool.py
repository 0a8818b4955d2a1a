"""Worker processes, each tended by a thread that replaces it if it dies."""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, InvalidStateError, wait
from contextlib import suppress
from typing import Any

from whyrl._core.errors import brief
from whyrl._core.rollout.processes import Died, Process
from whyrl._core.rollout.shipping import Failure, perform, settle

_MOST_DEATHS = 3  # In a row.
_POLL_SECONDS = 0.2


class Pool:
    def __init__(self, start: Callable[[], Process], cargo: bytes) -> None:
        self.ready: Future[None] = Future()  # Done once any worker is.
        self.broken: Future[Failure] = Future()
        self._start = start
        self._cargo = cargo
        self._size = 0
        self._closed = False
        self._jobs: queue.SimpleQueue[tuple[bytes, Future[bytes | Failure]] | None] = queue.SimpleQueue()
        self._processes: list[Process] = []
        self._lock = threading.Lock()

    def grow_to(self, size: int) -> None:
        for _ in range(size - self._size):
            threading.Thread(target=self._tend, daemon=True).start()
        self._size = max(size, self._size)

    def submit(self, job: bytes) -> Future[bytes | Failure]:
        self._jobs.put((job, future := Future[bytes | Failure]()))
        return future

    def outcome(self, future: Future[Any], meanwhile: Callable[[], None]) -> Any:
        """`meanwhile` is called several times a second, and may end the wait by raising."""
        while not wait([future, self.broken], _POLL_SECONDS, FIRST_COMPLETED).done:
            meanwhile()
        return (future if future.done() else self.broken).result()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for process in self._processes:
                process.kill()
        for _ in range(self._size):
            self._jobs.put(None)

    def _tend(self) -> None:
        try:
            failure = self._serve()
        except Exception as error:
            failure = Failure(f"a worker could not be started: {brief(error)}", False)
        if failure:
            _finish(self.broken, failure)

    def _serve(self) -> Failure | None:
        deaths = 0
        while deaths < _MOST_DEATHS:
            with self._lock:
                if self._closed:
                    return None
                self._processes.append(process := self._start())
            ticket = None
            try:
                if failure := process.call(settle, self._cargo):
                    return failure
                _finish(self.ready, None)
                while ticket := self._jobs.get():
                    ticket[1].set_result(process.call(perform, ticket[0]))
                    deaths = 0
                return None
            except Died:
                deaths += 1
                if ticket:
                    self._jobs.put(ticket)
        return Failure(f"a worker died {_MOST_DEATHS} times in a row, perhaps for lack of memory", False)


def _finish(future: Future[Any], result: Any) -> None:
    with suppress(InvalidStateError):  # Another thread was first.
        future.set_result(result)
