"""The agents of the RAISE paper, trained once for all its experiments.

python benchmarks/raise_agents.py [--full] [--device cuda] ENV ALGORITHM...
"""

from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import numpy as np
from common import FLAGS, FULL, OUT, WORDS

import whyrl
from whyrl._core.robust.trainer import Trainer

CLIFFWORLD = "whyrl/CliffWorld-v1"
MINIMAX = "drnr-ddpg --minimax"
SEEDS = range(10 if FULL else 3)
_SEED_COUNTS = {CLIFFWORLD: 10, "Hopper-v5": 8, "Walker2d-v5": 8}
_CLIFFWORLD_STEPS = 80_000  # At the default of 40,000, the robust agents are still improving.
_EXPLAINED = {("Hopper-v5", "ddpg"), ("Hopper-v5", "drnr-ddpg")}  # The others need no critics, only their actors.


class _ActorsLearned(Exception):
    """What is left of the run would train only the critics."""


def seeds_of(env: str) -> range:
    return range(10 if FULL else _SEED_COUNTS.get(env, 3))


def folder_of(env: str, algo: str) -> Path:
    return OUT / "raise" / env.removeprefix("whyrl/") / algo.replace(" -", "")


def trained(env: str, algo: str) -> list[Path]:
    """A folder for each seed."""
    if not (folder_of(env, algo) / "result.json").exists():
        _train(env, algo, whole=True)
    return [folder_of(env, algo) / f"seed-{seed}" for seed in seeds_of(env)]


def actors(env: str, algo: str, seed: int) -> list[Path]:
    """The actor at each checkpoint, in the order of training. `train` itself keeps one, by a rule of its own."""
    folder = folder_of(env, f"{algo}-actors")
    if (env, algo) in _EXPLAINED:
        trained(env, algo)
    elif not (folder / "complete").exists():
        with suppress(_ActorsLearned):
            _train(env, algo, whole=False)
        (folder / "complete").touch()
    return sorted(folder.glob(f"{seed}-*.npz"), key=lambda path: int(path.stem.partition("-")[2]))


def _train(env: str, algo: str, whole: bool) -> None:
    folder = folder_of(env, f"{algo}-actors")
    folder.mkdir(parents=True, exist_ok=True)
    validate, settle = Trainer._validate, Trainer._return_to_best

    def store_actor(trainer, index, curve):
        model = trainer.model(index)
        weights = [tensor.numpy() for tensor in model.actor.tensors]
        np.savez(folder / f"{index}-{curve.steps[-1]}.npz", *weights, center=model.center, spread=model.spread)
        if whole:
            validate(trainer, index, curve)

    def stop(trainer):
        raise _ActorsLearned

    scale = {"steps": 1_000_000, "width": 256, "batch": 128} if FULL else {"steps": 300_000}
    if env == CLIFFWORLD:
        scale = {"steps": _CLIFFWORLD_STEPS, "minimax": algo == MINIMAX}
    asked = {"seeds": seeds_of(env), "out": folder_of(env, algo)} | scale
    with patch.multiple(Trainer, _validate=store_actor, _return_to_best=settle if whole else stop):
        whyrl.train(env, algo.split()[0], resume=True, workers=1, device=FLAGS.device, **asked)


def pair(env: str, seed: int) -> list:
    """The robust agent and the naive one."""
    robust = MINIMAX if env == CLIFFWORLD else "drnr-ddpg"
    return [whyrl.load(trained(env, algo)[seed]) for algo in (robust, "ddpg")]


if __name__ == "__main__":
    for algorithm in WORDS[1:]:
        actors(WORDS[0], algorithm, 0)
