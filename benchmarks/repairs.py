"""Guided starts on fragile and weak agents, and every guided strategy on two cheap ones.

python benchmarks/repairs.py [AGENT...]
python benchmarks/repairs.py strategies [AGENT...] [SEED...]

Each run trains one arm. The controls would be the same beside every strategy, so they run once, as strategies.
"""

import itertools
import time
from functools import partial
from pathlib import Path

import numpy as np
from common import WORDS, measured, zoo

import whyrl
from whyrl._core.arguments import repair_setup
from whyrl._core.retrain.arms import CONTROLS, GUIDED
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.workflows import repair

FRAGILE = ("qrdqn/LunarLander-v2_1", "sac/Hopper-v3_1", "tic-tac-toe-weak", "connect-four-weak")
CHEAP = {"tic-tac-toe-weak": 30_000, "cliffworld-naive": 100_000}
CHANGED = {"cliffworld-naive": {"friction": 0.5}}  # There it always falls.
OUT = Path(__file__).parents[1] / "out/repairs"
SEEDS = (0, 1000, 2000)


def run(agent, strategy, seed, episodes=100, out=None):
    task = whyrl.load(zoo(agent) if "/" in agent else agent, env_kwargs=CHANGED.get(agent))
    start = time.perf_counter()
    result = whyrl.repair(task, strategy=strategy, seed=seed, episodes=episodes, out=out, workers=1)
    evaluations = {"before": result.before, "candidate": result.candidate}
    return {
        "strategy": result.settings.strategy,
        "accepted": result.accepted,
        "validation": result.validation.mean,
        "gain": [result.gain.mean, result.gain.low, result.gain.high],
        "steps_each": result.settings.steps_each,
        "seconds": time.perf_counter() - start,
        "mean": {name: own.mean for name, own in evaluations.items()},
        "won": {name: np.mean(np.array(own.returns) > 0) for name, own in evaluations.items()},
    }


def play_side_by_side(manager, seeds, cut_at=None):
    """One at a time, the test episodes would take longer than the training. These tasks end without `cut_at`."""
    return manager.play(seeds, "test", observations=False)


if __name__ == "__main__":
    repair.CONTROLS = ()
    if "strategies" in WORDS:
        RolloutManager.play_each_reported = play_side_by_side
        agents, seeds = ([entry for entry in own if str(entry) in WORDS] or own for own in (CHEAP, SEEDS))
        for seed, agent, strategy in itertools.product(seeds, agents, (*GUIDED, *CONTROLS)):
            repair_setup._MOST_STEPS = repair_setup._MOST_OFF_POLICY_STEPS = CHEAP[agent]
            measured(
                "repair_strategies", f"{agent}|{strategy}|{seed}", partial(run, agent, strategy, seed, episodes=200)
            )
    else:
        for agent in WORDS or FRAGILE:
            repair_setup._MOST_STEPS = 30_000 if agent.startswith("tic") else 400_000  # It needs no more.
            measured("repairs", agent, partial(run, agent, "patch" if "/" in agent else "rice", 0, out=OUT / agent))
