"""A forked copy of this process, in which calls change nothing that the parent holds."""

import gc
import io
import os
import random
import signal
import sys
import warnings
import weakref
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any, NoReturn

CAN_FORK = sys.platform == "linux"  # macOS's system libraries do not survive a fork.


class ForkFailed(Exception):
    """The call raised, or its process died or hung."""


class Fork:
    def __init__(self, serve: Callable[..., Any]) -> None:
        """`serve` runs in the child, on the child's copy of all that it refers to. Raises ForkFailed."""
        self._pipe, other_end = Pipe()
        python_state = random.getstate()
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # They warn of a deadlock, for which `call` has its time limit.
                child = os.fork()
        except OSError as error:
            raise ForkFailed from error
        if not child:
            random.setstate(python_state)  # Python seeds it anew in every child.
            _answer(other_end, serve)
        other_end.close()
        self.close = weakref.finalize(self, _end, child, self._pipe)

    def call(self, seconds: float, *arguments: Any) -> Any:
        """Raises ForkFailed. A thread that the call waits for does not exist in the child, hence the time limit."""
        try:
            self._pipe.send(arguments)
            if self._pipe.poll(seconds):
                return self._pipe.recv()
        except (EOFError, OSError) as error:
            raise ForkFailed from error
        raise ForkFailed


def _end(child: int, pipe: Connection) -> None:
    pipe.close()
    with suppress(ProcessLookupError, ChildProcessError):  # The user's program may reap its children itself.
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)


def _answer(pipe: Connection, serve: Callable[..., Any]) -> NoReturn:
    """Until the parent is gone or a call fails. No finaliser and no exit handler of the parent's may run here."""
    try:
        gc.disable()
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        sys.stdout = sys.stderr = io.StringIO()
        _cut_off_files(keep=pipe.fileno())
        while True:
            pipe.send(serve(*pipe.recv()))
    finally:
        os._exit(0)


def _cut_off_files(keep: int) -> None:
    """Open files and sockets are shared with the parent. Any use of one now fails before it can do harm."""
    unusable = os.open(os.devnull, os.O_PATH)
    for number in map(int, os.listdir("/proc/self/fd")):  # noqa: PTH208
        if number not in (keep, unusable, 1, 2):
            os.dup2(unusable, number)
