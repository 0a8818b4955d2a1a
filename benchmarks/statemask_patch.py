"""Patching guided by each explainer, beside plain fine-tuning and random starts.

python benchmarks/statemask_patch.py [--full] [GAME...]
"""

from functools import partial

import numpy as np
from common import FULL, WORDS, measured
from statemask_games import METHODS, Case, cases

import whyrl

# The strategy, and the simulator steps of one repair with its controls and tests.
# whyrl cannot train the humanoids' networks, so they get only EDGE's look-up table.
GAMES = {
    "Pendulum": ("patch", 1_400_000),
    "tic-tac-toe": ("patch", 60_000),
    "connect-four-weak": ("patch", 150_000),
    "breakthrough-weak": ("patch", 200_000),
    "pong-weak": ("patch", 550_000),
    "you-shall-not-pass": ("table", 420_000),
    "kick-and-defend": ("table", 420_000),
}
_HUMANOID_EPISODES = 50  # Of the test. They are the slowest to play.


def patch(case: Case, method: str) -> dict:
    """Gains on the test episodes, whether or not the repair was accepted: in return, or in points of win rate."""
    task, (strategy, budget) = case.load(), GAMES[case.game]
    episodes = _HUMANOID_EPISODES if strategy == "table" and not FULL else case.episodes
    asked = {"strategy": strategy, "seed": case.seed, "episodes": episodes, "budget": budget * (20 if FULL else 1)}
    result = whyrl.repair(task, case.fitted(task, method), **asked)

    def scores(evaluation) -> np.ndarray:
        return np.array(evaluation.returns) if case.game == "Pendulum" else 100.0 * (np.array(evaluation.returns) > 0)

    def gain(evaluation) -> list[float]:
        gains = scores(evaluation) - scores(result.before)
        half = 1.96 * gains.std(ddof=1) / np.sqrt(len(gains))
        return [gains.mean(), gains.mean() - half, gains.mean() + half]

    controls = {name: gain(evaluation) for name, evaluation in result.controls.items()}
    return {"gain": gain(result.candidate), "steps_each": result.settings.steps_each} | controls


if __name__ == "__main__":
    for case in cases(tuple(GAMES), WORDS):
        for method in METHODS:
            measured("statemask_patch", f"{case}/{method}", partial(patch, case, method))
