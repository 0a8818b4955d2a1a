"""Patching guided by each explainer, beside plain fine-tuning and random starts.

python benchmarks/statemask_patch.py [--full] [GAME...]
"""

from dataclasses import astuple
from functools import partial

import numpy as np
from common import FULL, WORDS, measured
from statemask_games import METHODS, Case, cases

from whyrl._core.arguments.explainer_request import request
from whyrl._core.arguments.repair_setup import begin
from whyrl._core.retrain.arms import CONTROLS, Arm, ArmState
from whyrl._core.rollout.manager import running
from whyrl._core.stats import mean_interval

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


def patch(case: Case, name: str) -> dict:
    """One arm of `repair`, guided by the explainer `name` or a control, so that each control is trained only once.

    Its gain on the test episodes is in return, or in points of win rate.
    """
    task, (strategy, budget) = case.load(), GAMES[case.game]
    episodes = _HUMANOID_EPISODES if strategy == "table" and not FULL else case.episodes
    budget *= 20 if FULL else 1
    explainer = None if name in CONTROLS else case.fitted(task, name)
    with running(task, case.seed, budget, workers=1) as manager:
        asked = request(task, explainer) if explainer else request(task, "random", span=1)
        run, _ = begin(manager, asked, strategy, episodes, budget, None)
        arm = Arm(manager, strategy if explainer else name, run.settings, run.rule, state := ArmState())
        list(arm.periods(explainer, 0, run.failing_below, None, 0))
        before, after = (
            np.array([own.return_ for own in player.play_each_reported(range(case.seed, case.seed + episodes))])
            for player in (manager, manager.with_agent(arm.best_agent()))
        )
    gains = after - before if case.game == "Pendulum" else 100.0 * (after > 0) - 100.0 * (before > 0)
    return {"gain": astuple(mean_interval(gains)), "steps": state.course.steps[-1], "episodes": episodes}


if __name__ == "__main__":
    for case in cases(tuple(GAMES), WORDS):
        for name in (*METHODS, *CONTROLS):
            measured("statemask_patch", f"{case}/{name}", partial(patch, case, name))
