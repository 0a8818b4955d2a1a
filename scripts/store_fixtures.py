"""Writes one file of every stored format, for tests/test_stored.py. Run it once for each new format version.

python scripts/store_fixtures.py tests/stored/VERSION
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
from whyrl._core.records import Interval
from whyrl._core.retrain import files as repair_files
from whyrl._core.robust import files as training_files

sys.path.append(str(Path(__file__).parents[1] / "tests"))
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
    with patch("whyrl._core.workflows.repair.gain", lambda *_: Interval(1, 1, 1)):
        whyrl.repair(whyrl.load(model.learn(64), Doors), strategy="plain", episodes=10, budget=14_000, out="sb3")
        board = whyrl.load("tic-tac-toe-weak", opponent="random")
        whyrl.repair(board, strategy="plain", episodes=10, budget=6500, out="network")


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(parents=True)
    os.chdir(sys.argv[1])
    results()
    agents()
    for page in Path().glob("*/report.html"):  # Nothing reads these back.
        page.unlink()
    for logs in Path().glob("*/tensorboard"):
        shutil.rmtree(logs)
