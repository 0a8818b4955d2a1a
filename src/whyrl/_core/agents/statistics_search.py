"""Holds VecNormalize files that merely lie near a zip against what the zip recorded of its last observation."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from whyrl._core.agents import normalizer
from whyrl._core.agents.normalizer import Normalizer, Observations
from whyrl._core.errors import InputError

# Statistics are from the agent's own time within this share of its steps of training, plus so many steps.
_SAME_TIME_SHARE = 0.05
_SAME_TIME_STEPS = 64
_USUAL_NAME = re.compile(r"(?i)(?!\.).*vec.?norm")
_SMALL_BYTES = 2**20
_MOST_OPENED = 20
_ROUNDING = 1e-3
_ROUGHLY = 0.5  # In standard deviations: what statistics of another time in the same run may be off by.


@dataclass(frozen=True)
class Traces:
    """What a zip recorded that bears on its normalisation."""

    steps: int
    planned_steps: int
    seen: Observations  # The last ones, as the policy got them.
    # Off-policy: the same before any normalisation, or else those of the step before. On-policy: empty.
    raw: Observations
    normalized: bool  # Whether that is certain.

    @property
    def finished(self) -> bool:
        return self.steps >= self.planned_steps


def is_same_time(agent_steps: int, statistics_steps: int) -> bool:
    return abs(statistics_steps - agent_steps) <= _SAME_TIME_SHARE * agent_steps + _SAME_TIME_STEPS


def nearby_statistics(archive: Path) -> dict[Path, Normalizer]:
    """EvalCallback, for one, saves none itself. A file that is named after another zip is that one's."""
    files = [path for path in sorted(archive.parent.glob("*.pkl")) if _USUAL_NAME.match(path.name)]

    def is_named_after(path: Path, model: Path) -> bool:
        return re.search(rf"(?<![A-Za-z]){re.escape(model.stem)}(?![A-Za-z\d])", path.stem) is not None

    models = list(archive.parent.glob("*.zip"))
    own = [path for path in files if is_named_after(path, archive)]
    return _read(own or [path for path in files if not any(is_named_after(path, model) for model in models)])


def otherwise_named(archive: Path) -> list[Path]:
    """Small pickles beside it that turn out to be statistics. They are only ever tried, and never applied."""
    files = [path for path in sorted(archive.parent.glob("*.pkl")) if not _USUAL_NAME.match(path.name)]
    small = [path for path in files if path.is_file() and path.stat().st_size <= _SMALL_BYTES]
    return list(_read(small[:_MOST_OPENED]))


def _read(paths: list[Path]) -> dict[Path, Normalizer]:
    found = {}
    for path in paths:
        with suppress(InputError):
            found[path] = normalizer.from_file(path)
    return found


def own_statistics(candidates: dict[Path, Normalizer], traces: Traces) -> Path | None:
    """One that reproduces the last observation, or else the nearest in time of those that could be this run's."""
    for path, statistics in candidates.items():
        errors = (_error(statistics, raw, traces.seen) for raw in (traces.raw, statistics.last_observations))
        if min(errors) <= _ROUNDING and statistics.moments:
            return path
    gaps = {path: abs(own.steps - traces.steps) for path, own in candidates.items() if _may_be_own(own, traces)}
    nearest = [path for path in gaps if gaps[path] == min(gaps.values())]
    # Files from the same time are other runs', unless they are copies.
    return nearest[0] if len({repr(candidates[path].moments) for path in nearest}) == 1 else None


def _may_be_own(statistics: Normalizer, traces: Traces) -> bool:
    longest = max(traces.steps, traces.planned_steps)
    if not statistics.moments or not (statistics.steps <= longest or is_same_time(longest, statistics.steps)):
        return False
    if traces.raw:
        unchanged = _error(Normalizer({}, np.inf), traces.raw, traces.seen)
        return _error(statistics, traces.raw, traces.seen) < min(_ROUGHLY, unchanged / 2)
    lanes = {len(rows) for rows in (*traces.seen.values(), *statistics.last_observations.values())}
    # Had it been saved at the end of this very run, it would have reproduced the last observation.
    is_disproved = traces.finished and statistics.was_learning and statistics.steps - traces.steps in lanes
    return traces.normalized and len(lanes) <= 1 and not (is_disproved and statistics.last_observations)


def _error(statistics: Normalizer, raw: Observations, seen: Observations) -> float:
    """The root mean square. Of a frame stack, only the latest frame is compared."""
    errors = []
    for key in statistics.moments or raw:
        if key not in raw or key not in seen or raw[key].shape[1:] != statistics.shapes().get(key, raw[key].shape[1:]):
            return np.inf
        latest = seen[key][..., -raw[key].shape[-1] :]
        if latest.shape != raw[key].shape:
            return np.inf
        errors.append(np.ravel(statistics(key, raw[key].astype(float)) - latest))
    return float(np.sqrt(np.mean(np.concatenate(errors) ** 2))) if errors else np.inf
