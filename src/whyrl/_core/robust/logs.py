"""TensorBoard logs of a run."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from whyrl._core.why_records import Curve

FOLDER = "tensorboard"


@contextmanager
def tensorboard(folder: Path, seeds: Sequence[int], curves: list[Curve]) -> Iterator[Callable[[], None]]:
    """Gives a function that logs the curves' latest points. What a killed run logged past its checkpoint is hidden."""
    from tensorboardX import SummaryWriter  # Slow to import.

    with ExitStack() as stack:
        writers = [
            stack.enter_context(
                SummaryWriter(
                    str(folder / FOLDER / f"seed-{seed}"), purge_step=curve.steps[-1] + 1 if curve.steps else 0
                )
            )
            for seed, curve in zip(seeds, curves, strict=True)
        ]

        def log() -> None:
            for writer, curve in zip(writers, curves, strict=True):
                for tag, values in (("validation_return", curve.returns), ("critic_error", curve.critic_error)):
                    if values and len(values) == len(curve.steps):
                        writer.add_scalar(tag, values[-1], curve.steps[-1])
                writer.flush()

        yield log
