"""The time and peak memory of `whyrl explain` with its defaults, start-up and report included."""

import json
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
from common import WORDS, measured, zoo

AGENTS = ("ppo/CartPole-v1_1", "ppo/Pendulum-v1_1", "ppo/Hopper-v3_1", "ppo/LunarLander-v2_1")


def run(arguments: list[str], out: Path, workers: int | None = 1) -> dict[str, object]:
    """Without `workers`, the command chooses."""
    start, peak = time.perf_counter(), 0
    command = [sys.executable, "-m", "whyrl", "explain", *arguments, "--out", str(out)]
    command += ["--workers", str(workers)] if workers else []
    process = psutil.Popen(command)
    while process.poll() is None:
        with suppress(psutil.Error):  # One of them has just ended.
            peak = max(peak, sum(own.memory_info().rss for own in (process, *process.children(recursive=True))))
        time.sleep(0.1)
    if process.returncode:
        sys.exit(f"{' '.join(command)} failed.")
    seconds, result = time.perf_counter() - start, json.loads((out / "result.json").read_text())
    return {
        "seconds": seconds,
        "peak_mb": peak / 2**20,
        "report_mb": (out / "report.html").stat().st_size / 2**20,
        "steps": result["steps_used"],
        "span": result["settings"]["span"],
        "verdict": result["verdict"]["status"],
        "gain": [result["verdict"][key] for key in ("gain", "low", "high")],
        "cores": workers or psutil.cpu_count(),
    }


if __name__ == "__main__":
    for agent in WORDS or AGENTS:
        measured("explain_cost", agent, partial(run, [str(zoo(agent))], Path(__file__).parents[1] / "out/cost" / agent))
