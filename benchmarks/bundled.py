"""The mean return of each bundled agent that is not a game's, as it is shipped."""

from functools import partial

import numpy as np
from common import measured

import whyrl

EPISODES = 200
TRAINED_BY = {
    "cartpole": "PPO",
    "cartpole-fragile": "PPO, stopped early",
    "pendulum": "PPO",
    "cliffworld": "`drnr-ddpg`",
    "cliffworld-naive": "`ddpg`",
}


def mean_return(name: str) -> float:
    return float(np.mean([episode.return_ for episode in whyrl.check(whyrl.load(name), episodes=EPISODES).episodes]))


if __name__ == "__main__":
    for name in TRAINED_BY:
        measured("bundled", name, partial(mean_return, name))
