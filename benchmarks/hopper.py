"""Hopper: the time of one `why` question, and robust training from scratch."""

import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from common import WORDS, measured, zoo

OUT = Path(__file__).parents[1] / "out/hopper"


def timed(command: str, *arguments: str) -> tuple[float, dict[str, Any]]:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "whyrl", command, *arguments, "--out", str(OUT / command)], check=True)
    return time.perf_counter() - start, json.loads((OUT / command / "result.json").read_text())


def why() -> dict[str, Any]:
    seconds, result = timed("why", str(zoo("ppo/Hopper-v3_1")), "--step", "300", "--instead-of=0,0,0")
    return {"seconds": seconds, "steps": result["steps_used"]}


def train() -> dict[str, Any]:
    seconds, result = timed("train", "--env", "Hopper-v5", "--algo", "drnr-td3", "--resume")
    [run] = result["runs"]
    return {
        "seconds": seconds,
        "steps": result["settings"]["steps"],
        "mean": result["mean_return"],
        "worst": min(run["returns"]),
    }


if __name__ == "__main__":
    for case in (why, train):
        if case.__name__ in (WORDS or ["why", "train"]):
            measured("hopper", case.__name__, case)
