"""Finds a saved agent's files: its zip, its normalisation statistics and its RL Zoo settings."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from stable_baselines3.common.policies import BasePolicy

from whyrl._core.agents import normalizer
from whyrl._core.agents.agent import Origin
from whyrl._core.agents.algorithm_settings import AlgorithmSettings
from whyrl._core.agents.normalizer import Normalizer
from whyrl._core.agents.sb3_zip import read_zip
from whyrl._core.agents.zoo import read_settings
from whyrl._core.errors import InputError
from whyrl._core.storage import REPAIRED_FILE

_SAME_TIME = 0.05  # Of the steps of training.


@dataclass
class Sb3Parts:
    policy: BasePolicy
    origin: Origin
    normalizer: Normalizer | None = None
    algorithm_settings: AlgorithmSettings | None = None  # Known for a model, and not for a bare policy.


def exists(path: Path) -> bool:
    try:
        return path.exists() or _with_zip(path).is_file()
    except OSError:
        return False


def read_saved(path: Path, extractor: type | None = None) -> Sb3Parts:
    archive = _archive(path)
    policy, origin, algorithm_settings = read_zip(archive, extractor)
    settings = _zoo_settings(archive)
    if settings:
        read_settings(settings, origin)
    named, found = _named_statistics(archive, settings), {}
    for path in [named] if named else _nearby_statistics(archive) * origin.trained_normalized:
        with suppress(*[] if named else [InputError]):
            found[path] = normalizer.from_file(path)
    gaps = {path: abs(statistics.steps - origin.trained_steps) for path, statistics in found.items()}
    # Files from the same time are other runs', unless they are copies. `load` then asks for the right one.
    nearest = [path for path in gaps if gaps[path] == min(gaps.values())]
    if len({repr(found[path].moments) for path in nearest}) != 1:
        return Sb3Parts(policy, origin, None, algorithm_settings)
    path = nearest[0]
    origin.normalization, steps = str(path), found[path].steps
    if steps and origin.trained_steps and abs(steps - origin.trained_steps) > _SAME_TIME * origin.trained_steps + 64:
        origin.substitutions.append(
            f"The agent was saved after {origin.trained_steps:,} steps of training, and the nearest normalisation "
            f"statistics after {steps:,}."
        )
    return Sb3Parts(policy, origin, found[path], algorithm_settings)


def _with_zip(path: Path) -> Path:
    return Path(f"{path}.zip")


def _archive(path: Path) -> Path:
    if path.is_file():
        return path
    # Hidden zips are the resource forks that macOS leaves on other file systems.
    inside = sorted(found for found in path.glob("*.zip") if not found.name.startswith("."))
    if not inside and _with_zip(path).is_file():
        return _with_zip(path)
    final = [found for found in inside if found.with_suffix("").is_dir()]  # The Zoo keeps X.zip beside a folder X.
    if len(candidates := final or inside) == 1:
        return candidates[0]
    if not inside:
        raise InputError(f"{path} holds no agent. Give a Stable-Baselines3 zip, or the Zoo run folder that holds one.")
    raise InputError(f"{path} holds several agents ({', '.join(found.name for found in inside[:5])}). Name one.")


def _zoo_settings(archive: Path) -> Path | None:
    own = archive.with_suffix("")
    if any((own / name).is_file() for name in ("args.yml", "config.yml", "vecnormalize.pkl")):
        return own
    if re.fullmatch(r"best_model|rl_model_\d+_steps", archive.stem):
        folders = [found.parent for found in archive.parent.glob("*/args.yml")]
        return folders[0] if len(folders) == 1 else None
    # The Zoo's uploads to a model hub keep everything in one folder.
    return archive.parent if (archive.parent / "args.yml").is_file() else None


def _named_statistics(archive: Path, settings: Path | None) -> Path | None:
    own = re.sub(r"_(\d+_steps)$", r"_vecnormalize_\1", archive.stem)
    named = [archive.with_name(f"{own}.pkl")] if own != archive.stem else []
    named += [settings / "vecnormalize.pkl"] if settings else []
    named += [archive.with_name("vecnormalize.pkl")] if archive.with_name(REPAIRED_FILE).exists() else []
    return next((path for path in named if path.is_file()), None)


def _nearby_statistics(archive: Path) -> list[Path]:
    """Files that may be the agent's: EvalCallback, for one, saves none itself."""
    nearby = [path for path in sorted(archive.parent.glob("*.pkl")) if re.match(r"(?i)(?!\.).*vec.?norm", path.name)]
    return [path for path in nearby if re.search(rf"{re.escape(archive.stem)}(?!\d)", path.stem)] or nearby
