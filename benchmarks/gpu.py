"""`train` on a GPU beside one core of the same machine: its updates alone, and a whole run.

python benchmarks/gpu.py [updates] [training]
"""

import time
from functools import partial

import torch
from common import WORDS, measured
from speed_rollouts import medians
from speed_updates import our_round, timed

import whyrl
from whyrl._core.robust.trainer import ROUND

DEVICES = ("cpu", "cuda")
SIZES = ((64, 64), (256, 128))  # The width and the batch.
SEED_COUNTS = (1, 5)
STEPS = 5_000


def updates(width: int, batch: int, seeds: int) -> dict:
    """Milliseconds for an update of all seeds."""
    return medians(**{device: timed(our_round(width, batch, seeds, device), 2 * ROUND) for device in DEVICES})


def training(width: int, batch: int, seeds: int) -> dict:
    """Seconds, the simulator and the evaluation included."""
    asked = {"steps": STEPS, "episodes": 1, "width": width, "batch": batch, "seeds": range(seeds), "workers": 1}

    def seconds(device: str) -> float:
        start = time.perf_counter()
        whyrl.train("Hopper-v5", device=device, **asked)
        return time.perf_counter() - start

    return {device: seconds(device) for device in DEVICES}


if __name__ == "__main__":
    torch.set_num_threads(1)
    measured("gpu", "machine", lambda: {"gpu": torch.cuda.get_device_name(), "torch": torch.__version__})
    for work in (updates, training):
        for width, batch in SIZES if work.__name__ in (WORDS or ["updates", "training"]) else ():
            for seeds in SEED_COUNTS:
                measured("gpu", f"{work.__name__}/{width}/{seeds}", partial(work, width, batch, seeds))
