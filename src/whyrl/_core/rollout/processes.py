"""A process that answers calls, on this machine or on a Ray cluster. It imports nothing heavy."""

import os
import signal
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from typing import Any, Protocol
from urllib.parse import urlsplit

from loky.backend import get_context

from whyrl._core.errors import InputError, brief, import_extra

_PATIENCE_SECONDS = 5


class Died(Exception):
    pass


class Process(Protocol):
    def call(self, function: Callable[[bytes], Any], argument: bytes) -> Any:
        """Raises Died."""

    def kill(self) -> None: ...


class LocalProcess:
    """Loky's, since the standard library's would run the user's main script again."""

    def __init__(self) -> None:
        context = get_context("loky")
        self._pipe, other_end = context.Pipe()
        self._process = context.Process(target=_answer, args=(other_end,), name="whyrl worker")
        self._process.start()
        other_end.close()

    def call(self, function: Callable[[bytes], Any], argument: bytes) -> Any:
        try:
            self._pipe.send((function, argument))
            return self._pipe.recv()
        except (EOFError, OSError) as error:
            raise Died from error

    def kill(self) -> None:
        self._process.terminate()
        self._process.join(_PATIENCE_SECONDS)


def _answer(pipe: Connection) -> None:
    """Until the caller is gone. Ctrl-C is the caller's to handle."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    del sys.argv[1:]  # The user's module may parse the command line when it is imported.
    with suppress(EOFError, OSError):
        while True:
            function, argument = pipe.recv()
            pipe.send(function(argument))


class _Actor:
    def call(self, function: Callable[[bytes], Any], argument: bytes) -> Any:
        return function(argument)


class RayProcess:
    def __init__(self) -> None:
        self._ray = import_extra("ray", "ray")
        self._actor = self._ray.remote(num_cpus=1)(_Actor).remote()

    def call(self, function: Callable[[bytes], Any], argument: bytes) -> Any:
        try:
            return self._ray.get(self._actor.call.remote(function, argument))
        except self._ray.exceptions.RayTaskError as error:
            raise InputError(f"A Ray worker could not run whyrl ({brief(error.cause)}). Install it there.") from error
        except self._ray.exceptions.RayError as error:  # Also a kill for memory, or a lost node.
            raise Died from error

    def kill(self) -> None:
        self._ray.kill(self._actor)


@contextmanager
def ray_cluster(address: str) -> Iterator[int]:
    """Gives its number of cores. A connection that the user has made is used, and left open."""
    ray = import_extra("ray", "ray")
    if ours := not ray.is_initialized():
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        try:
            if address not in ("auto", "local"):
                _knock(address)
            ray.init(address, logging_level="error", **({"include_dashboard": False} if address == "local" else {}))
        except (OSError, ValueError) as error:
            raise InputError(
                f"No Ray cluster answers at {address!r} ({brief(error)}). Give --ray HOST:PORT, auto or local."
            ) from error
    try:
        yield max(1, int(ray.cluster_resources().get("CPU", 1)))
    finally:
        if ours:
            ray.shutdown()


def _knock(address: str) -> None:
    """Ray would go on trying a wrong address for minutes."""
    place = urlsplit(address if "://" in address else f"//{address}")
    if not (place.hostname and place.port):
        raise ValueError("it lacks a host or a port")
    socket.create_connection((place.hostname, place.port), _PATIENCE_SECONDS).close()
