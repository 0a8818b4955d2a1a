"""Counts wrong answers on environments with traps, false claims where nothing matters, and false warnings."""

import sys
import time
from functools import partial
from pathlib import Path
from unittest import mock

from common import WORDS, measured, zoo

import whyrl
from whyrl._core.rollout import comparison, late_effects
from whyrl._core.sim.hidden_state import HiddenStateSearch

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from traps import Trap, claims_where_nothing_matters

BUDGETS = {"small": 20_000, "large": 400_000}
CHECKS = [(comparison, "replay"), (late_effects.LateEffects, "advance"), (HiddenStateSearch, "run")]


def explained(agent: Path) -> dict[str, object]:
    """The default `explain`, with the time that its checks take."""
    seconds = 0.0
    depth = 0

    def timed(check):
        def run(*arguments):
            nonlocal seconds, depth
            before = time.process_time()
            depth += 1
            try:
                return check(*arguments)
            finally:
                depth -= 1
                seconds += 0 if depth else time.process_time() - before

        return run

    patches = [mock.patch.object(owner, name, timed(getattr(owner, name))) for owner, name in CHECKS]
    start = time.process_time()
    for patch in patches:
        patch.start()
    result = whyrl.explain(whyrl.load(agent), workers=1)
    mock.patch.stopall()
    subject = result.subject
    flags = [subject.hindsight, subject.restored_variables, subject.unrestored_memory]
    late = [warning for warning in result.warnings if "beyond the horizon of" in warning]
    return {"share": seconds / (time.process_time() - start), "flags": [*filter(None, flags), *late]}


if __name__ == "__main__":
    parts = WORDS or ["traps", "nulls", "agents"]
    for seed in range(200) if "traps" in parts else ():
        measured("wrong_answers_traps", str(seed), partial(Trap.drawn(seed).outcome, seed))
    for seed in range(100) if "nulls" in parts else ():
        size = list(BUDGETS)[seed >= 50]
        measured("wrong_answers_nulls", f"{size} {seed}", partial(claims_where_nothing_matters, seed, BUDGETS[size]))
    for run in sorted(zoo("").glob("*/*_1")) if "agents" in parts else ():
        measured("wrong_answers_agents", f"{run.parent.name}/{run.name}", partial(explained, run))
