"""The agents of the RAISE paper, trained once for all its experiments."""

from pathlib import Path

from common import FULL, OUT

import whyrl

CLIFFWORLD = "whyrl/CliffWorld-v0"
SEEDS = range(10 if FULL else 3)


def trained(env: str, algo: str) -> list[Path]:
    """A folder for each seed."""
    folder = OUT / "raise" / env.removeprefix("whyrl/") / algo
    scale = {"steps": 1_000_000, "width": 256, "batch": 128} if FULL else {"steps": 300_000}
    if not (folder / "result.json").exists():
        whyrl.train(env, algo, seeds=SEEDS, out=folder, resume=True, **({} if env == CLIFFWORLD else scale))
    return [folder / f"seed-{seed}" for seed in SEEDS]


def pair(env: str, seed: int) -> list:
    """The robust agent and the naive one."""
    return [whyrl.load(trained(env, algo)[seed]) for algo in ("drnr-ddpg", "ddpg")]
