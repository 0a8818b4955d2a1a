"""What the benchmarks share: the trained agents, and a results file that lets a killed run resume."""

import json
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

RESULTS = Path(__file__).parent / "results"
Rows = Iterator[list[Any]]  # Of a table in the docs, its header first.


def zoo(name: str) -> Path:
    if "WHYRL_TEST_DATA" not in os.environ:
        sys.exit("Set WHYRL_TEST_DATA to a folder whose agents/ holds DLR-RM/rl-trained-agents.")
    return Path(os.environ["WHYRL_TEST_DATA"], "agents", name)


def measured(benchmark: str, case: str, measure: Callable[[], Any]) -> Any:
    """The stored figures of a case, measured first if there are none. Delete the results file to start again."""
    path = RESULTS / f"{benchmark}.json"

    def stored() -> dict[str, Any]:
        return json.loads(path.read_text()) if path.exists() else {"format": 1}

    if case not in stored():
        figures = json.loads(json.dumps(measure()), parse_float=lambda text: float(f"{float(text):.4g}"))
        lines = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in (stored() | {case: figures}).items())
        path.with_suffix(".tmp").write_text("{\n" + ",\n".join(lines) + "\n}\n")
        path.with_suffix(".tmp").replace(path)
    print(case, stored()[case], flush=True)
    return stored()[case]


def results(benchmark: str) -> dict[str, Any]:
    return {
        case: row for case, row in json.loads((RESULTS / f"{benchmark}.json").read_text()).items() if case != "format"
    }


def agent(case: str) -> str:
    algorithm, _, run = case.partition("/")
    return f"{algorithm.upper()} {run.partition('-')[0]}" if run else f"`{case}`"
