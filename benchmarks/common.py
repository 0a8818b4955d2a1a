"""What the benchmarks share: the trained agents, and a results file that lets a killed run resume."""

import json
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

FULL = "--full" in sys.argv  # The papers' own scale. Its results and runs are kept apart.
WORDS = [word for word in sys.argv[1:] if word != "--full"]
RESULTS = Path(__file__).parent / "results" / ("full" if FULL else "")
OUT = Path(__file__).parents[1] / "out" / ("full" if FULL else "")
Rows = Iterator[list[Any]]  # Of a table in the docs, its header first.


def zoo(name: str) -> Path:
    if "WHYRL_TEST_DATA" not in os.environ:
        sys.exit("Set WHYRL_TEST_DATA to a folder whose agents/ holds DLR-RM/rl-trained-agents.")
    return Path(os.environ["WHYRL_TEST_DATA"], "agents", name)


def measured(benchmark: str, case: str, measure: Callable[[], Any]) -> Any:
    """The stored figures of a case, measured first if there are none. Delete the results file to start again."""
    path = RESULTS / f"{benchmark}.json"
    if case not in results(benchmark):
        figures = json.loads(json.dumps(measure()), parse_float=lambda text: float(f"{float(text):.4g}"))
        cases = {"format": 1} | results(benchmark) | {case: figures}
        lines = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in cases.items())
        RESULTS.mkdir(exist_ok=True)
        path.with_suffix(".tmp").write_text("{\n" + ",\n".join(lines) + "\n}\n")
        path.with_suffix(".tmp").replace(path)
    print(case, str(results(benchmark)[case])[:400], flush=True)
    return results(benchmark)[case]


def results(benchmark: str) -> dict[str, Any]:
    path = RESULTS / f"{benchmark}.json"
    return (
        {case: row for case, row in json.loads(path.read_text()).items() if case != "format"} if path.exists() else {}
    )


def agent(case: str) -> str:
    algorithm, _, run = case.partition("/")
    return f"{algorithm.upper()} {run.partition('-')[0]}" if run else f"`{case}`"
