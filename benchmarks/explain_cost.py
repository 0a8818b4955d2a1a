"""The time and peak memory of `whyrl explain` with its defaults, start-up and report included."""

import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from common import measured, zoo

AGENTS = ("ppo/CartPole-v1_1", "ppo/Pendulum-v1_1", "ppo/Hopper-v3_1", "ppo/LunarLander-v2_1")


def run(agent: str) -> dict[str, object]:
    with tempfile.TemporaryDirectory() as out:
        start = time.perf_counter()
        command = [sys.executable, "-m", "whyrl", "explain", str(zoo(agent)), "--out", out]
        _, _, usage = os.wait4(subprocess.Popen(command).pid, 0)
        seconds, result = time.perf_counter() - start, json.loads(Path(out, "result.json").read_text())
        return {
            "seconds": seconds,
            "peak_mb": usage.ru_maxrss / 1024,
            "report_mb": Path(out, "report.html").stat().st_size / 2**20,
            "steps": result["steps_used"],
            "span": result["settings"]["span"],
            "verdict": result["verdict"]["status"],
        }


if __name__ == "__main__":
    for agent in sys.argv[1:] or AGENTS:
        measured("explain_cost", agent, partial(run, agent))
