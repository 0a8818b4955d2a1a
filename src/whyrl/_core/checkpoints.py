"""How a run resumes: finding it in its folder, refusing changed settings, and its versioned checkpoint."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from pydantic import TypeAdapter
from safetensors import safe_open
from safetensors.torch import load_file, save
from torch import Tensor

from whyrl._core.errors import InputError
from whyrl._core.folders import write_files
from whyrl._core.storage import reading, require_format

Run = TypeVar("Run")
Finished = TypeVar("Finished")


@dataclass(frozen=True)
class CheckpointFile(Generic[Run]):
    """Tensors, with the rest of a run's state as JSON in the header. A kill leaves the old file or the new one."""

    name: str
    format: int
    run_type: type[Run]

    def write(
        self, folder: Path, run: Run, tensors: dict[str, Tensor], beside: Mapping[str, bytes] | None = None
    ) -> None:
        metadata = {"format": str(self.format), "run": TypeAdapter(self.run_type).dump_json(run).decode()}
        write_files(folder, {**(beside or {}), self.name: save(tensors, metadata)})

    def read_run(self, folder: Path) -> Run:
        path = folder / self.name
        with reading(path, "a checkpoint"), safe_open(path, "pt") as file:
            require_format(path, int(file.metadata()["format"]), self.format)
            return TypeAdapter(self.run_type).validate_json(file.metadata()["run"])

    @contextmanager
    def reading_tensors(self, folder: Path) -> Iterator[dict[str, Tensor]]:
        """They map the file, so copy what is kept. A failure to use them is reported as a fault of the file."""
        path = folder / self.name
        with reading(path, "a checkpoint of this run"):
            yield load_file(path)

    def remove(self, folder: Path) -> None:
        (folder / self.name).unlink(missing_ok=True)  # A run that was over within its trial wrote none.


def find_earlier_run(
    folder: Path | None,
    resume: bool,
    kind: str,
    checkpoint: CheckpointFile[Run],
    holds_run: Callable[[Path], bool],
    read_finished: Callable[[Path], Finished],
    require_free: Callable[[Path], None],
) -> Run | Finished | None:
    """The unfinished run in the folder, or the result of the finished one, or None if a new run may start there.

    The caller has claimed the folder.
    `kind` names a run in messages, and `require_free` refuses a folder whose files a new run would overwrite.
    """
    if folder is None:
        if resume:
            raise InputError("resume needs the folder of the run, as out.")
        return None
    if not holds_run(folder):
        require_free(folder)
        return None
    if not resume:
        raise InputError(f"{folder} already holds {kind}. Continue it with --resume, or choose another --out.")
    if (folder / checkpoint.name).exists():
        return checkpoint.read_run(folder)
    return read_finished(folder)


def require_same_settings(earlier: Mapping[str, Any], asked: Mapping[str, Any], remedy: str) -> None:
    """Each of the `asked` settings must be what it was."""
    for name, value in asked.items():
        if earlier[name] != value:
            raise InputError(
                f"The run cannot resume with other settings: {name} was {earlier[name]}, not {value}. {remedy}"
            )
