"""The default attack at a ratio of 10%, on 500 held-out episodes from each seed given (0 by default)."""

from functools import partial

from common import WORDS, measured, zoo

import whyrl


def run(agent: str, seed: int) -> dict[str, float]:
    result = whyrl.attack(whyrl.load(zoo(agent)), seed=seed)
    figures = {name: getattr(result, name) for name in ("drop", "low", "high", "ratio")}
    return figures | {
        "span": result.settings.span,
        "untimed": result.untimed.drop,
        "worst": result.worst.drop,
        "worst_ratio": result.worst.ratio,
    }


if __name__ == "__main__":
    for seed in map(int, WORDS or [0]):
        for agent in ("ppo/CartPole-v1_1", "ppo/Pendulum-v1_1"):
            measured("attacks", f"{agent} {seed}", partial(run, agent, seed))
