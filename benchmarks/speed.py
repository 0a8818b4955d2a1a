"""Each kind of work beside its baseline, in one run. Nothing else should be running.

python benchmarks/speed.py [rollouts] [simulators] [mask] [search] [updates]
"""

from functools import partial

import torch
from common import WORDS, measured
from speed_rollouts import array_rollouts, mask_training, search
from speed_simulators import CASES, simulator_rollouts
from speed_updates import large_updates, small_updates

ROWS = {
    "rollouts": {name: partial(array_rollouts, name) for name in ("ppo/CartPole-v1_1", "ppo/Pendulum-v1_1")},
    "simulators": {name: partial(simulator_rollouts, case) for name, case in CASES.items()},
    "mask": {"CartPole": mask_training},
    "search": {"Hopper": search, "Hopper/101": partial(search, seed=101)},
    "updates": {"64": small_updates, "256": large_updates},
}

if __name__ == "__main__":
    torch.set_num_threads(1)
    for kind in WORDS or ROWS:
        for case, measure in ROWS[kind].items():
            measured("speed", f"{kind}/{case}", measure)
