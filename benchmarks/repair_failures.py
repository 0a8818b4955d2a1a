"""The failures that `rescue` and plain fine-tuning leave, with equal steps.

python benchmarks/repair_failures.py [AGENT...] [ARM...] [SEED...]

Each run trains one arm as `repair` does, and tests the checkpoint that it keeps, whether or not that would be accepted.
"""

import itertools
import time
from functools import partial

import numpy as np
from common import WORDS, measured, zoo

import whyrl
from whyrl._core.arguments.explainer_request import request
from whyrl._core.arguments.fail_when import parse_fail_when
from whyrl._core.arguments.repair_setup import begin
from whyrl._core.retrain.arms import Arm, ArmState
from whyrl._core.retrain.evaluation import Judged, validation_episodes
from whyrl._core.rollout.manager import running

TEST_EPISODES = {  # Of each seed.
    "trpo/Pendulum-v1_1": 3000,
    "trpo/LunarLander-v2_1": 400,
    "a2c/LunarLanderContinuous-v2_1": 200,
    "ppo/Walker2d-v3_1": 70,
    "qrdqn/LunarLander-v2_1": 200,
    "a2c/Walker2d-v3_1": 50,
}
FAIL_WHEN = {"trpo/Pendulum-v1_1": "return<-600"}
ARMS = ("original", "rescue", "plain")
SEEDS = (0, 10_000, 20_000)


def run(agent, name, seed):
    task = whyrl.load(zoo(agent))
    episodes = TEST_EPISODES[agent]
    with running(task, seed) as manager:
        start = time.process_time()
        strategy = "plain" if name == "original" else name
        rule = parse_fail_when(FAIL_WHEN.get(agent))
        begun, _ = begin(manager, request(task, "random"), strategy, episodes, None, rule)
        state = ArmState()
        kept = task.agent
        if name != "original":
            arm = Arm(manager, name, begun.settings, begun.rule, state)
            list(arm.periods(None, 0, begun.failing_below, None, 0))
            kept = arm.best_agent()
        seconds = time.process_time() - start
        tested = Judged.of(validation_episodes(manager, kept, range(seed, seed + episodes)), begun.rule)
    return {
        "failures": sum(tested.failed),
        "episodes": episodes,
        "return": np.mean(tested.returns),
        "steps": max(state.course.steps, default=0),
        "cpu_seconds": seconds,
        "course": state.course.returns,
        "kept": state.course.best if state.course.steps else None,
    }


if __name__ == "__main__":
    agents, arms = ([entry for entry in own if entry in WORDS] or own for own in (TEST_EPISODES, ARMS))
    seeds = [int(word) for word in WORDS if word.isdigit()] or SEEDS
    for seed, agent, name in itertools.product(seeds, agents, arms):
        measured("repair_failures", f"{agent}|{name}|{seed}", partial(run, agent, name, seed))
