"""Finds a saved agent's files: its zip, its normalisation statistics and its RL Zoo settings."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from stable_baselines3.common.policies import BasePolicy

from whyrl._core.agents import normalizer
from whyrl._core.agents.algorithm_settings import AlgorithmSettings
from whyrl._core.agents.normalizer import Normalizer
from whyrl._core.agents.origin import EnvRecord, TrainingRecord
from whyrl._core.agents.sb3_zip import read_zip
from whyrl._core.agents.statistics_search import is_same_time, nearby_statistics, otherwise_named, own_statistics
from whyrl._core.agents.zoo import ZooSettings, read_settings
from whyrl._core.errors import InputError
from whyrl._core.storage import REPAIRED_FILE


@dataclass(frozen=True)
class Sb3Parts:
    """All that was stored of an agent."""

    policy: BasePolicy
    algorithm_settings: AlgorithmSettings
    training: TrainingRecord
    environment: EnvRecord
    normalizer: Normalizer | None = None
    normalization: str | None = None  # The file of the statistics.
    substitutions: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    other_statistics: tuple[Path, ...] = ()  # Files nearby that were not applied.


def exists(path: Path) -> bool:
    try:
        return path.exists() or _with_zip(path).is_file()
    except OSError:
        return False


def read_saved(path: Path, extractor: type | None = None) -> Sb3Parts:
    archive = _archive(path)
    policy, training, algorithm_settings, traces = read_zip(archive, extractor)
    settings = _zoo_settings(archive)
    zoo = read_settings(settings) if settings else ZooSettings()
    if zoo.normalized is not None:
        training = replace(training, normalized=zoo.normalized)
    nearby = nearby_statistics(archive)
    file = _named_statistics(archive, settings)
    if file is None and zoo.normalized is not False:
        file = own_statistics(nearby, replace(traces, normalized=training.normalized))
    others = tuple(path for path in (*nearby, *otherwise_named(archive)) if path != file)
    parts = Sb3Parts(policy, algorithm_settings, training, zoo.environment, None, None, (), zoo.warnings, others)
    if file is None:
        return parts
    statistics = nearby[file] if file in nearby else normalizer.from_file(file)
    if not statistics.scaled_rewards and zoo.scaled_rewards is not None:  # The Zoo turns it off before an upload.
        statistics = replace(statistics, scaled_rewards=zoo.scaled_rewards)
    substitutions = _time_mismatch(training.steps, statistics.steps)
    return replace(parts, normalizer=statistics, normalization=str(file), substitutions=substitutions)


def _time_mismatch(agent_steps: int, statistics_steps: int) -> tuple[str, ...]:
    if not (agent_steps and statistics_steps) or is_same_time(agent_steps, statistics_steps):
        return ()
    return (
        f"The agent was saved after {agent_steps:,} steps of training, and the nearest normalisation "
        f"statistics after {statistics_steps:,}.",
    )


def _with_zip(path: Path) -> Path:
    return Path(f"{path}.zip")


def _archive(path: Path) -> Path:
    if path.is_file() or (path / "policy.pth").is_file():
        return path
    # Hidden zips are the resource forks that macOS leaves on other file systems.
    inside = sorted(found for found in path.glob("*.zip") if not found.name.startswith("."))
    if not inside and _with_zip(path).is_file():
        return _with_zip(path)
    inside = inside or sorted(found.parent for found in path.glob("*/policy.pth"))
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
    named += [settings / "vecnormalize.pkl", settings / "vec_normalize.pkl"] if settings else []
    named += [archive.with_name("vecnormalize.pkl")] if archive.with_name(REPAIRED_FILE).exists() else []
    return next((path for path in named if path.is_file()), None)
