"""Writes one file of every stored format, for tests/test_stored.py. Run it once for each new format version.

python scripts/store_fixtures.py tests/stored/VERSION

Kinds of result and keys that join an existing version get a group here, and a folder of their own:

python scripts/store_fixtures.py tests/stored/1.1 failures options
"""

import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import whyrl
from whyrl._core.retrain import files as repair_files
from whyrl._core.robust import files as training_files

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import recording
from roads import Road, driver, flawed, linear_driver
from toys import Doors, first_door

TRAINING = {"env": "whyrl/CliffWorld-v0", "steps": 200, "episodes": 2, "width": 8, "max_steps": 10}
OVERRIDING = {"method": "position", "episodes": 10, "budget": 14_000}


def interrupting(files: Any) -> Any:
    write = files.write_checkpoint

    def write_and_stop(*arguments: Any) -> None:
        write(*arguments)
        raise KeyboardInterrupt

    return patch.object(files, "write_checkpoint", write_and_stop)


def results() -> None:
    doors, cliff = whyrl.load(first_door, Doors), whyrl.load("cliffworld", max_steps=10)
    whyrl.check(doors, episodes=2).save("check")
    whyrl.explain(doors, "statemask", episodes=2, budget=6000).save("explain")
    whyrl.compare(doors, ["position"], episodes=8, budget=6000).save("compare")
    whyrl.attack(doors, "position", ratio=0.3, episodes=8, budget=6000).save("attack")
    whyrl.why(whyrl.load(first_door, Doors), step=3, instead_of=1).save("why")
    whyrl.why_map(cliff, instead_of="_,-1", grid={"x": [1, 3]}).save("why_map")
    whyrl.sweep([cliff], mass=[1, 2], friction=[1], episodes=2).save("sweep")


def agents() -> None:
    whyrl.train(**TRAINING, out="train")
    with interrupting(training_files), suppress(KeyboardInterrupt):
        whyrl.train(**TRAINING, out="unfinished-train")
    doors = whyrl.load(first_door, Doors)
    for strategy in ("correct", "table"):
        whyrl.repair(doors, strategy=strategy, **OVERRIDING, out=strategy)
    with interrupting(repair_files), suppress(KeyboardInterrupt):
        whyrl.repair(doors, strategy="table", **OVERRIDING, out="unfinished-repair")
    model = PPO("MlpPolicy", VecNormalize(make_vec_env(Doors)), n_steps=64, seed=0, policy_kwargs={"net_arch": [8]})
    # Accepted whatever they gained, so that the tuned weights are stored.
    with patch("whyrl._core.retrain.evaluation.is_acceptable", lambda _: True):
        whyrl.repair(whyrl.load(model.learn(64), Doors), strategy="plain", episodes=10, budget=14_000, out="sb3")
        board = whyrl.load("tic-tac-toe-weak", opponent="random")
        whyrl.repair(board, strategy="plain", episodes=10, budget=6500, out="network")


def failures() -> None:
    old, new = whyrl.load(driver, Road), whyrl.load(flawed, Road)
    whyrl.diagnose(new, episodes=60, failures=2, budget=20_000).save("diagnose")
    whyrl.diff(old, new, episodes=12, budget=20_000).save("diff")
    log, _ = recording.record(recording.cartpole(), recording.balancer, 3, recording.PUSH)
    path = recording.saved(Path(), log, seed=3)
    pole = whyrl.load(recording.balancer, recording.cartpole)
    whyrl.diagnose(pole, log=path, budget=20_000).save("diagnose-log")
    whyrl.explain(pole, "random", log=path, span=1, budget=20_000).save("explain-log")
    whyrl.why(pole, log=path, step=40, instead_of="logged", budget=5000).save("why-log")
    path.unlink()
    biased = whyrl.load(linear_driver(0.2), Road)
    whyrl.repair(biased, episodes=10, budget=30_000, out="rescue")
    with interrupting(repair_files), suppress(KeyboardInterrupt):
        whyrl.repair(biased, episodes=10, budget=30_000, out="unfinished-rescue")


def options() -> None:
    doors = whyrl.load(first_door, Doors)
    whyrl.check(whyrl.load(driver, Road, delay=1), episodes=4, expected=8, fail_when="terminated").save("check-failing")
    whyrl.explain(doors, "statemask-forward", episodes=2, perturb="repeat", budget=6000).save("explain-perturbed")
    whyrl.compare(doors, ["position"], episodes=8, perturb="repeat", budget=6000).save("compare-perturbed")
    whyrl.train(**TRAINING | {"env": "whyrl/CliffWorld-v1"}, minimax=True, out="train-minimax")


def checksums() -> None:
    whyrl.check(whyrl.load("pendulum", max_steps=5), episodes=1).save("check-with-checksum")


GROUPS = {group.__name__: group for group in (results, agents, failures, options, checksums)}

if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(parents=True)
    os.chdir(sys.argv[1])
    for name in sys.argv[2:] or GROUPS:
        GROUPS[name]()
    for page in Path().glob("*/report.html"):  # Nothing reads these back.
        page.unlink()
    for logs in Path().glob("*/tensorboard"):
        shutil.rmtree(logs)
