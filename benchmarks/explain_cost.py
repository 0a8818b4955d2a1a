"""The time and peak memory of `whyrl explain` with its defaults, start-up and report included."""

import json
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from common import measured, zoo

AGENTS = ("ppo/CartPole-v1_1", "ppo/Pendulum-v1_1", "ppo/Hopper-v3_1", "ppo/LunarLander-v2_1")


def run(arguments: list[str], out: Path) -> dict[str, object]:
    start = time.perf_counter()
    command = [sys.executable, "-m", "whyrl", "explain", *arguments, "--out", str(out)]
    _, status, usage = os.wait4(subprocess.Popen(command).pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed.")
    seconds, result = time.perf_counter() - start, json.loads((out / "result.json").read_text())
    return {
        "seconds": seconds,
        "peak_mb": usage.ru_maxrss / 1024,
        "report_mb": (out / "report.html").stat().st_size / 2**20,
        "steps": result["steps_used"],
        "span": result["settings"]["span"],
        "verdict": result["verdict"]["status"],
    }


if __name__ == "__main__":
    for agent in sys.argv[1:] or AGENTS:
        measured("explain_cost", agent, partial(run, [str(zoo(agent))], Path(__file__).parents[1] / "out/cost" / agent))
