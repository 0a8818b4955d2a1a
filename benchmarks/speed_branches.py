"""Times branches on one core, once for each line that it reads. It runs on today's source and on the release's.

python benchmarks/speed_branches.py '{"agent": "breakthrough"}' ROLLOUTS
"""

import itertools
import json
import sys
import time

import numpy as np

import whyrl
from whyrl._core.rollout.interventions import blind_window
from whyrl._core.seeds import derive

HORIZON = 100
EPISODES = 8
STATES = 500
TURNS = itertools.count()  # Each has randomness of its own, so that no cache has seen its positions.

try:
    from whyrl._core.rollout.comparison import Arm, Comparison
    from whyrl._core.rollout.manager import running
    from whyrl._core.rollout.worker import Measure

    def saved_states(manager):
        return [
            snapshot for episode in manager.play_saving("speed", EPISODES, STATES) for snapshot in episode.snapshots
        ]

    def branch(manager, states, picks, purpose):
        comparison = Comparison(manager, states, [Arm.of(blind_window(0, 1))], Measure(HORIZON, 0.99), purpose)
        comparison.sample(np.bincount(picks, minlength=len(states)))

except ImportError:
    from whyrl._core.rollout.runner import running

    def saved_states(runner):
        return [point for episode in runner.play_saving("speed", EPISODES, STATES) for point in episode.points]

    def branch(runner, states, picks, purpose):
        runner.branch(states, picks, derive(purpose, np.arange(len(picks))), blind_window(0, 1), HORIZON, 0.99)


def timed(manager, states, rollouts):
    """The rollouts are spread evenly over the states, start with one random action, and include their restores."""
    before, start = manager.budget.spent, time.perf_counter()
    branch(manager, states, np.arange(rollouts) * len(states) // rollouts, f"turn {next(TURNS)}")
    seconds = time.perf_counter() - start
    return {"steps": (manager.budget.spent - before) / seconds, "rollouts": rollouts / seconds}


if __name__ == "__main__":
    with running(whyrl.load(**json.loads(sys.argv[1])), 0) as manager:
        states = saved_states(manager)
        timed(manager, states, 128)  # Makes the lanes.
        for _ in sys.stdin:
            print(json.dumps(timed(manager, states, int(sys.argv[2]))), flush=True)
