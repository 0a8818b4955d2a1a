"""All the methods, each with its default settings, on 200 held-out episodes of agents that the papers do not use."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from common import WORDS, measured, zoo

import whyrl

# The tests' budget. It covers equal-length fidelity in full, and as much of the other tests as it can.
AGENTS = {
    "ppo/Acrobot-v1_1": 6_000_000,
    "dqn/MountainCar-v0_1": 6_000_000,
    "ppo/LunarLander-v2_1": 2_000_000,
    "ppo/Hopper-v3_1": 1_000_000,
}
METHODS = ("branch", "statemask", "ppomask", "rice", "edge", "value", "lazy", "entropy", "position")
OUT = Path(__file__).parents[1] / "out/comparison"


def fitted(task: Any, folder: Path, method: str, **settings: Any) -> Any:
    if not (folder / "explainer.json").exists():
        whyrl.fit(task, method, **settings).save(folder)
        print("fitted", folder, flush=True)
    return whyrl.load_explainer(folder, task)


def run(agent: str) -> dict[str, Any]:
    task = whyrl.load(zoo(agent))
    span = fitted(task, OUT / agent / "branch", "branch").span
    explainers = [fitted(task, OUT / agent / method, method, span=span) for method in METHODS]
    result = whyrl.compare(task, explainers, episodes=200, span=span, budget=AGENTS[agent])
    result.save(OUT / agent)
    methods = {
        name: asdict(scores.fidelity_drop) | {"behind": scores.fidelity_behind}
        for name, scores in result.methods.items()
    }
    return {"span": span, "episodes": result.episodes_tested["fidelity"], "methods": methods}


if __name__ == "__main__":
    for agent in WORDS or AGENTS:
        measured("comparison", agent, partial(run, agent))
