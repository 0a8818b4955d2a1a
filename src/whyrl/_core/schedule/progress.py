"""What a run shows while it works. It all goes to standard error, which leaves the findings alone in a pipe."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from whyrl._core.schedule.clock import in_command


def say(sentence: str) -> None:
    """From the command line always, and from Python where someone is watching."""
    console = Console(stderr=True)
    if in_command() or _is_watched(console):
        console.print(sentence, markup=False, highlight=False, emoji=False, soft_wrap=True)


@contextmanager
def progress_bar() -> Iterator[Progress]:
    console = Console(stderr=True)
    columns = (
        TextColumn("{task.description}"),
        BarColumn(),
        TextColumn("{task.fields[steps]:,} steps"),
        TimeElapsedColumn(),
    )
    hidden = not _is_watched(console)
    with Progress(*columns, console=console, transient=True, disable=hidden, refresh_per_second=4) as progress:
        yield progress


def _is_watched(console: Console) -> bool:
    return console.is_terminal or console.is_jupyter
