"""Holds `branch`, `statemask` and the moments' intervals against FrozenLake8x8's exact effects."""

import sys
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
from common import measured
from scipy.stats import spearmanr

import whyrl

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from lake import Lake

lake = Lake()
env = gym.make("FrozenLake8x8-v1")
env.unwrapped.metadata = {}  # Frames change no figure here, and would take half of the time.
task = whyrl.load(lake.act, env)


def ranking(method: str) -> dict[str, float]:
    explainer = whyrl.fit(task, method, budget=20_000_000)
    visited = np.unique(np.concatenate([e.observations for e in whyrl.check(task, episodes=500).episodes]))
    correlation = spearmanr(explainer.importance(visited), lake.effects()[visited]).statistic
    return {"spearman": correlation, "states": len(visited), "span": explainer.span, "steps": explainer.training.steps}


def coverage(seed: int) -> dict[str, float]:
    result = whyrl.explain(task, seed=seed)
    pairs = [
        (moment, lake.effects(step=moment.step)[episode.observations[moment.step]])
        for episode in result.episodes
        for moment in episode.moments
    ]
    return {
        "span": result.settings.span,
        "moments": len(pairs),
        "covered": sum(bool(moment.low <= exact <= moment.high) for moment, exact in pairs),
        "median_half_width": np.median([(moment.high - moment.low) / 2 for moment, _ in pairs]),
        "better": result.verdict.status == "better",
    }


if __name__ == "__main__":
    for method in ("statemask", "branch"):
        measured("exact_answers", method, partial(ranking, method))
    runs = [measured("exact_answers", f"coverage {seed}", partial(coverage, seed)) for seed in range(0, 250, 5)]
    print("covered:", sum(run["covered"] for run in runs), "of", sum(run["moments"] for run in runs))
    print("median half-width:", np.median([run["median_half_width"] for run in runs]))
