"""How much StateMask blinds, at what cost in return, and how long it trains."""

import time
from functools import partial

from common import measured, zoo

import whyrl


def train(agent: str) -> dict[str, float]:
    start = time.perf_counter()
    training = whyrl.fit(whyrl.load(zoo(agent)), "statemask").training
    return training.figures | {"steps": training.steps, "seconds": time.perf_counter() - start}


if __name__ == "__main__":
    for agent in ("ppo/CartPole-v1_1", "ppo/Pendulum-v1_1"):
        measured("masks", agent, partial(train, agent))
