"""`whyrl explain` at ten times the episodes, their length or the budget; and the time of `whyrl --help`.

python benchmarks/scale.py [CASE...]
"""

import shutil
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from statistics import median

from common import WORDS, measured
from explain_cost import run
from playwright.sync_api import sync_playwright

OUT = Path(__file__).parents[1] / "out/scale"
CASES = {
    "pendulum/base": "--episodes 5 --budget 1000000",
    "pendulum/episodes": "--episodes 50 --budget 1000000",
    "pendulum/length": '--episodes 5 --budget 1000000 --env-kwargs {"max_episode_steps":2000}',
    "pendulum/budget": "--episodes 5 --budget 10000000",
    "pong/base": "--episodes 5 --budget 15000",
    "pong/episodes and budget": "--episodes 50 --budget 150000",
}


def explained(case):
    name, out = case.partition("/")[0], OUT / case
    figures = run([name, *CASES[case].split()], out, workers=2 if name == "pong" else 1)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
        )
        page, start = browser.new_page(offline=True), time.perf_counter()
        page.goto((out / "report.html").as_uri())
        return figures | {"opening_seconds": time.perf_counter() - start}


def help_seconds():
    start = time.perf_counter()
    subprocess.run([Path(sys.executable).with_name("whyrl"), "--help"], capture_output=True, check=True)
    return time.perf_counter() - start


if __name__ == "__main__":
    for case in WORDS or (*CASES, "help"):
        measure = partial(explained, case) if case != "help" else lambda: median(help_seconds() for _ in range(21))
        measured("scale", case, measure)
