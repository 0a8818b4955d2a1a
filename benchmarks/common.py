"""What the benchmarks share: the trained agents, and a results file that lets a killed run resume."""

import argparse
import json
import os
import sys
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from filelock import FileLock

_parser = argparse.ArgumentParser(allow_abbrev=False)
_parser.add_argument("--full", action="store_true", help="The papers' own scale. Its results and runs are kept apart.")
_parser.add_argument("--since", default="", help="Measure again what is older than this, as 2027-01-31T12:00 (UTC).")
_parser.add_argument("--device", default="cpu", help="For the networks of `train`.")
FLAGS, WORDS = _parser.parse_known_args()
FULL = FLAGS.full
RESULTS = Path(__file__).parent / "results" / ("full" if FULL else "")
OUT = Path(__file__).parents[1] / "out" / ("full" if FULL else "")
Rows = Iterator[list[Any]]  # Of a table in the docs, its header first.


def zoo(name: str) -> Path:
    if "WHYRL_TEST_DATA" not in os.environ:
        sys.exit("Set WHYRL_TEST_DATA to a folder whose agents/ holds DLR-RM/rl-trained-agents.")
    return Path(os.environ["WHYRL_TEST_DATA"], "agents", name)


def measured(benchmark: str, case: str, measure: Callable[[], Any]) -> Any:
    """The stored figures of a case, measured first if there are none, or none since `--since`."""
    if case not in results(benchmark) or _stored(benchmark).get("measured", {}).get(case, "") < FLAGS.since:
        _store(benchmark, case, json.loads(json.dumps(measure()), parse_float=lambda text: float(f"{float(text):.4g}")))
    print(case, str(results(benchmark)[case])[:400], flush=True)
    return results(benchmark)[case]


def results(benchmark: str) -> dict[str, Any]:
    return {case: row for case, row in _stored(benchmark).items() if case not in ("format", "measured")}


def _stored(benchmark: str) -> dict[str, Any]:
    path = RESULTS / f"{benchmark}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def _store(benchmark: str, case: str, figures: Any) -> None:
    path = RESULTS / f"{benchmark}.json"
    RESULTS.mkdir(exist_ok=True)
    with FileLock(OUT / "results.lock"):  # Two cases of one benchmark may run side by side.
        times = _stored(benchmark).get("measured", {}) | {case: datetime.now(UTC).strftime("%Y-%m-%dT%H:%M")}
        cases = {"format": 1, "measured": times} | results(benchmark) | {case: figures}
        lines = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in cases.items())
        path.with_suffix(".tmp").write_text("{\n" + ",\n".join(lines) + "\n}\n")
        path.with_suffix(".tmp").replace(path)


def agent(case: str) -> str:
    algorithm, _, run = case.partition("/")
    return f"{algorithm.upper()} {run.partition('-')[0]}" if run else f"`{case}`"
