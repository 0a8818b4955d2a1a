"""Whole commands under `--time` and under the default limit, and what a short run gives. Run nothing else beside it."""

import json
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
from common import OUT, WORDS, measured, zoo


class Sleepy(gym.Wrapper):
    def step(self, action):
        time.sleep(0.01)
        return self.env.step(action)


def sleepy_cartpole():
    return Sleepy(gym.make("CartPole-v1"))


def command(name, *arguments):
    line = [sys.executable, "-m", "whyrl", "explain", *map(str, arguments), "--out", OUT / "time" / name]
    start = time.perf_counter()
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True, cwd=Path(__file__).parent) as process:
        print(next(text for text in process.stderr if text.startswith("Plan")))
        planned = time.perf_counter() - start
        print(process.stderr.read())
    seconds = time.perf_counter() - start
    result = json.loads((OUT / "time" / name / "result.json").read_text())
    moments = [moment for episode in result["episodes"] for moment in episode["moments"] if moment["rollouts"]]
    figures = {
        "plan_seconds": planned,
        "seconds": seconds,
        "steps": result["steps_used"],
        "verdict": result["verdict"]["status"],
        "half_width": np.median([(moment["high"] - moment["low"]) / 2 for moment in moments]),
    }
    return figures, result


def sleepy(name, *limit):
    task = "cartpole", "--env", "time_limits:sleepy_cartpole"
    figures, first = command(name, *task, *limit)
    budget = "--budget", first["settings"]["budget"]
    again = [command(f"{name}-{workers}", *task, *budget, "--workers", workers)[1] for workers in (1, 2)]
    keys = "episodes", "returns", "verdict", "settings", "failure", "anatomy"
    return figures | {"repeats": all(other[key] == first[key] for other in again for key in keys)}


def lander(seed):
    agent = zoo("qrdqn/LunarLander-v2_1")
    return command(f"lander-{seed}", agent, "--worst", 3, "--episodes", 20, "--seed", seed)[0]


CASES = {
    "lander": partial(lander, 0),
    "sleepy 40s": partial(sleepy, "40s", "--time", "40s"),
    "sleepy": partial(sleepy, "default"),
}

if __name__ == "__main__":
    for case in WORDS or CASES:
        measured("time_limits", case, CASES[case])
