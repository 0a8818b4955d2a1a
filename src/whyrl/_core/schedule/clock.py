"""The time that a run has, and Ctrl-C. A clock decides when a run stops, and never what it samples."""

import copy
import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

_FINISHING_SECONDS = 8.0  # For the last fit, the frames and the page, on top of a share of the time.
_FINISHING_SHARE = 0.1
_MOST_FINISHING_SHARE = 0.35
_PAGE_SECONDS = 6.0
_MOST_PAGE_SHARE = 0.2


@dataclass
class Command:
    """A run from the command line, whose time includes loading."""

    started: float
    interrupted: bool = False


_command: ContextVar[Command | None] = ContextVar("command", default=None)


@contextmanager
def as_command() -> Iterator[Command]:
    command = Command(time.monotonic())
    token = _command.set(command)
    try:
        yield command
    finally:
        _command.reset(token)


def in_command() -> bool:
    return _command.get() is not None


class Clock:
    def __init__(self, seconds: float = math.inf) -> None:
        self.seconds = seconds
        self.has_stopped_a_run = False
        self._command = _command.get() or Command(time.monotonic())

    def without_limit(self) -> "Clock":
        """One that only Ctrl-C stops."""
        twin = copy.copy(self)
        twin.seconds = math.inf
        return twin

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._command.started

    @property
    def interrupted(self) -> bool:
        return self._command.interrupted

    def interrupt(self) -> None:
        self._command.interrupted = True

    @property
    def measuring_left(self) -> float:
        """Seconds until measuring must stop, so that the result is written in time."""
        return self._left(_FINISHING_SECONDS + _FINISHING_SHARE * self.seconds, _MOST_FINISHING_SHARE)

    @property
    def finishing_left(self) -> float:
        """Seconds until even the frames must stop."""
        return self._left(_PAGE_SECONDS, _MOST_PAGE_SHARE)

    def _left(self, reserve: float, most_share: float) -> float:
        if self.interrupted:
            return -math.inf
        if math.isinf(self.seconds):
            return math.inf
        return self.seconds - min(reserve, most_share * self.seconds) - self.elapsed

    @contextmanager
    def catching_interrupts(self) -> Iterator[None]:
        """The first Ctrl-C stops the clock, so that work ends at a step's boundary. A second one raises as usual."""
        if (
            threading.current_thread() is not threading.main_thread()
            or signal.getsignal(signal.SIGINT) is not signal.default_int_handler
        ):
            yield
            return

        def stop(*_: object) -> None:
            self.interrupt()
            signal.signal(signal.SIGINT, signal.default_int_handler)

        signal.signal(signal.SIGINT, stop)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)
