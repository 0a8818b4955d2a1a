"""`repair` with its defaults on fragile and weak agents, and every strategy on three cheap ones.

python benchmarks/repairs.py [AGENT...]
python benchmarks/repairs.py strategies
"""

import itertools
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
from common import measured, zoo

import whyrl

OUT = Path(__file__).parents[1] / "out/repairs"
FRAGILE = ("qrdqn/LunarLander-v2_1", "sac/Hopper-v3_1", "tic-tac-toe-weak", "connect-four-weak")
CHEAP = ("a2c/LunarLanderContinuous-v2_1", "cliffworld-naive", "tic-tac-toe-weak")
STRATEGIES = ("rice", "patch", "correct", "table")


def run(agent, strategy, seed):
    task, start = whyrl.load(zoo(agent) if "/" in agent else agent), time.perf_counter()
    result = whyrl.repair(task, strategy=strategy, seed=seed, out=OUT / agent / f"{strategy}-{seed}", resume=True)
    standings = {"before": result.before, "candidate": result.candidate} | result.controls
    return {
        "strategy": result.settings.strategy,
        "accepted": result.accepted,
        "gain": [result.gain.mean, result.gain.low, result.gain.high],
        "steps_each": result.settings.steps_each,
        "seconds": time.perf_counter() - start,
        "mean": {name: own.mean for name, own in standings.items()},
        "won": {name: np.mean(np.array(own.returns) > 0) for name, own in standings.items()},
    }


if __name__ == "__main__":
    if sys.argv[1:] == ["strategies"]:
        for seed, agent, strategy in itertools.product((0, 1000, 2000), CHEAP, STRATEGIES):
            measured("repair_strategies", f"{agent}|{strategy}|{seed}", partial(run, agent, strategy, seed))
    else:
        for agent in sys.argv[1:] or FRAGILE:
            measured("repairs", agent, partial(run, agent, None, 0))
