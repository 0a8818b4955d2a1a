"""A Minari dataset on this machine, which Minari's own storage classes read, one episode at a time."""

import json
import math
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from whyrl._core.errors import InputError, import_extra
from whyrl._core.logs.log import MAX_BYTES, MAX_EPISODE_STEPS, Log, LoggedEpisode, Reset, refuse_above
from whyrl._core.storage import read_limited, reading

METADATA_FILE = "metadata.json"
MAX_STEPS = 1_000_000_000
MAX_EPISODES = 10_000_000

_MAX_METADATA_BYTES = 2**26
_HDF5_FILE = "main_data.hdf5"
_LIBRARIES = {"hdf5": "h5py", "arrow": "pyarrow", "parquet": "pyarrow"}
_KIND = "a Minari dataset"
_SMALLER = "Check that it is the right dataset, and save the episodes that matter in a smaller one."


class MinariLog(Log):
    def __init__(self, folder: Path) -> None:
        """`folder` holds the metadata."""
        self.path = folder.parent if folder.name == "data" else folder
        self._folder = folder
        with reading(self.path, _KIND):
            metadata = json.loads(read_limited(folder / METADATA_FILE, _MAX_METADATA_BYTES))
            self._require_readable(metadata)
            self.count = int(metadata["total_episodes"])
            self.env_id = str(json.loads(metadata["env_spec"])["id"]) if metadata.get("env_spec") else None
            self.jpeg = bool(metadata.get("jpeg_encoding", True))
            self._is_hdf5 = metadata["data_format"] == "hdf5"
            import_extra(_LIBRARIES[metadata["data_format"]], "minari")
            self._storage = import_extra("minari.dataset.minari_storage", "minari").MinariStorage.read(folder)
        self.spaces = self._storage.observation_space, self._storage.action_space

    def resets(self, indices: list[int]) -> list[Reset]:
        with reading(self.path, _KIND):
            return [_reset(own) for own in self._storage.get_episode_metadata(indices)]

    def read(self, index: int) -> LoggedEpisode:
        with reading(self.path, _KIND):
            [metadata] = self._storage.get_episode_metadata([index])
            self._require_small(index, int(metadata["total_steps"]))
            [own] = self._storage.get_episodes([index])
            rewards = np.asarray(own["rewards"])
            terminated, truncated = (bool(own[name][-1]) for name in ("terminations", "truncations"))
            actions = np.asarray(own["actions"])
            info = _last_values(own["infos"] or {})
        return LoggedEpisode(
            index, _reset(metadata), actions, own["observations"], rewards, terminated or truncated, terminated, info
        )

    def _require_readable(self, metadata: dict[str, Any]) -> None:
        # Minari would learn a missing space by calling the entry point that the metadata names.
        if not all(isinstance(metadata.get(name), str) for name in ("observation_space", "action_space")):
            raise InputError(
                f"The dataset {self.path} does not record its spaces, so Minari would run the code that it names, "
                "and whyrl runs no code from a log. If you trust it, open it with Minari and save it as an .npz."
            )
        refuse_above(f"The dataset {self.path}", int(metadata["total_steps"]), MAX_STEPS, "steps", _SMALLER)
        refuse_above(f"The dataset {self.path}", int(metadata["total_episodes"]), MAX_EPISODES, "episodes", _SMALLER)
        if metadata["total_episodes"] < 1:
            raise InputError(f"The dataset {self.path} holds no episodes. Record some before create_dataset.")

    def _require_small(self, index: int, steps: int) -> None:
        """Before anything is decompressed."""
        what = f"Episode {index} of {self.path}"
        refuse_above(what, steps, MAX_EPISODE_STEPS, "steps", _SMALLER)
        decoded = (steps + 1) * sum(map(_bytes_of, self.spaces or ()))
        stored = self._hdf5_bytes(index) if self._is_hdf5 else self._arrow_bytes(index)
        refuse_above(what, max(decoded, stored), MAX_BYTES, "MB", _SMALLER)

    def _hdf5_bytes(self, index: int) -> int:
        h5py = import_extra("h5py", "minari")

        def size(group: Any, name: str) -> int:
            own = group[name] if isinstance(group.get(name, getlink=True), h5py.HardLink) else None
            if isinstance(own, h5py.Group):
                return sum(size(own, inner) for inner in own)
            if own is None or own.is_virtual or own.external:
                raise ValueError(f"{name} is missing, or refers to another file")
            return math.prod(own.shape or ()) * own.dtype.itemsize

        with h5py.File(self._folder / _HDF5_FILE, "r") as file:
            return size(file, f"episode_{index}")

    def _arrow_bytes(self, index: int) -> int:
        """Minari does not compress Arrow files, and Parquet files state their size."""
        parquet = import_extra("pyarrow.parquet", "minari")
        total = 0
        for path in (self._folder / str(index)).rglob("*"):
            total += path.stat().st_size
            if path.suffix == ".parquet":
                own = parquet.read_metadata(path)
                total += sum(own.row_group(i).total_byte_size for i in range(own.num_row_groups))
                total += own.num_rows * sum(map(_bytes_of, self.spaces or ()))
        return total


def _reset(metadata: dict[str, Any]) -> Reset:
    options = {key: value for key, value in (metadata.get("options") or {}).items() if key != "minari_autoseed"}
    seed = metadata.get("seed")
    return Reset(None if seed is None else int(seed), _plain(options) or None)


def _plain(value: Any) -> Any:
    """HDF5 gives NumPy's scalars for Python's."""
    if isinstance(value, dict):
        return {key: _plain(inner) for key, inner in value.items()}
    return value.item() if isinstance(value, np.generic) else value


def _last_values(infos: dict[str, Any]) -> dict[str, Any]:
    return {
        key: values[-1]
        for key, values in infos.items()
        if isinstance(values, np.ndarray) and values.ndim and len(values)
    }


def _bytes_of(space: gym.Space) -> int:
    if isinstance(space, gym.spaces.Dict | gym.spaces.Tuple):
        return sum(map(_bytes_of, space.values() if isinstance(space, gym.spaces.Dict) else space))
    return math.prod(space.shape or ()) * np.dtype(space.dtype).itemsize
