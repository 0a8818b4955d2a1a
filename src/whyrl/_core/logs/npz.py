"""A log that `numpy.savez` wrote."""

import math
import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from whyrl._core.errors import InputError, did_you_mean
from whyrl._core.logs.log import MAX_BYTES, MAX_EPISODE_STEPS, Log, LoggedEpisode, Reset, refuse_above
from whyrl._core.storage import reading

MAX_STEPS = 50_000_000

_ENDS = ("terminations", "truncations", "dones")
_BOUNDARIES = (*_ENDS, "episode_starts")
_NAMES = {name: name for name in ("actions", "seed", "observations", "rewards", *_BOUNDARIES)} | {
    "seeds": "seed",
    "obs": "observations",
    "terminated": "terminations",
    "terminals": "terminations",
    "truncated": "truncations",
    "timeouts": "truncations",
}
_PART = re.compile(r"(?:observations|obs)[/.](.+)")
_SMALLER = "Save only the episodes that matter, or leave the observations out."
_ONE_FILE_EACH = "Save each episode in a file of its own, or end to end with terminations and truncations."


class NpzLog(Log):
    def __init__(self, path: Path) -> None:
        self.path = path
        with reading(path, "an .npz log"):
            with zipfile.ZipFile(path) as archive:
                names = self._inspect(archive)
            with np.load(path, allow_pickle=False) as stored:
                arrays = {name: stored[key] for key, name in names.items()}
        seeds = self._seeds(arrays.pop("seed", None))
        streams, is_padded = self._streams(arrays, len(seeds))
        by_stream = [self._split(stream)[: 1 if is_padded else None] for stream in streams]
        self._episodes = [episode for own in by_stream for episode in own]
        self._resets = self._assigned(seeds, by_stream)
        self.count = len(self._episodes)

    def resets(self, indices: list[int]) -> list[Reset]:
        return [self._resets[index] for index in indices]

    def read(self, index: int) -> LoggedEpisode:
        own = self._episodes[index]
        last = {name: bool(own[name][-1]) for name in _ENDS if name in own}
        ended = any(last.values()) or (None if last.keys() <= {"terminations"} else False)
        terminated = last.get("terminations", False if last.get("truncations") else None)
        parts = {name.partition("/")[2]: array for name, array in own.items() if "/" in name}
        observations = own.get("observations", parts or None)
        reset = self._resets[index]
        return LoggedEpisode(index, reset, own["actions"], observations, own.get("rewards"), ended, terminated)

    def _inspect(self, archive: zipfile.ZipFile) -> dict[str, str]:
        """From the headers alone. Gives the arrays to read, each with what it holds."""
        names = {}
        unread = []
        size = 0
        shapes = {}
        for entry in archive.infolist():
            key = entry.filename.removesuffix(".npy")
            name = f"observations/{part[1]}" if (part := _PART.fullmatch(key)) else _NAMES.get(key)
            if name is None:
                unread.append(key)
                continue
            with archive.open(entry) as file:
                is_old = npy.read_magic(file) == (1, 0)
                shapes[name], _, dtype = (npy.read_array_header_1_0 if is_old else npy.read_array_header_2_0)(file)
            self._require_numbers(key, dtype)
            size += max(entry.file_size, math.prod(shapes[name]) * dtype.itemsize)
            names[key] = name
        if "actions" not in shapes:
            raise InputError(
                f"{self.path} holds no actions, only {', '.join([*names, *unread][:10]) or 'nothing'}."
                f"{did_you_mean('actions', unread)} Save it as np.savez(path, actions=..., seed=..., "
                "observations=..., rewards=...)."
            )
        refuse_above(f"The log {self.path}", size, MAX_BYTES, "MB", _SMALLER)
        most = MAX_STEPS if shapes.keys() & set(_BOUNDARIES) else MAX_EPISODE_STEPS
        refuse_above(f"The log {self.path}", max(shapes["actions"][:2], default=0), most, "steps", _SMALLER)
        if not math.prod(shapes["actions"]) or not shapes["actions"]:
            raise InputError(f"The actions in {self.path} have the shape {shapes['actions']}. Save one for each step.")
        if unread:
            self.notes = (
                f"The log's {', '.join(unread[:10])} went unread. whyrl reads actions, seed, observations, rewards, "
                "terminations and truncations.",
            )
        return names

    def _require_numbers(self, key: str, dtype: np.dtype) -> None:
        if dtype.hasobject:
            remedy = {
                "seed": "Leave a seed of None out.",
                "observations": f"Save each key of a Dict as an array named observations/KEY. {_ONE_FILE_EACH}",
            }.get(_NAMES.get(key, ""), _ONE_FILE_EACH)
            raise InputError(
                f"In {self.path}, {key} holds Python objects, and whyrl loads no pickle, since that can run code. "
                f"Save plain arrays of numbers. {remedy}"
            )
        if dtype.kind not in "biuf" and not (dtype.names and _NAMES.get(key) == "observations"):
            raise InputError(f"In {self.path}, {key} has the dtype {dtype}. Save it as numbers.")

    def _seeds(self, seeds: np.ndarray | None) -> list[int]:
        if seeds is None:
            return []
        is_whole = seeds.dtype.kind != "f" or ((np.abs(seeds) < 2**53) & (seeds == seeds.round())).all()
        if not is_whole or (seeds < 0).any():
            raise InputError(
                f"The seed in {self.path} is {seeds.ravel()[:3].tolist()}. Save the whole number that reset was "
                "given, or leave it out."
            )
        return [int(seed) for seed in seeds.ravel()]

    def _streams(self, arrays: dict[str, np.ndarray], seeds: int) -> tuple[list[dict[str, np.ndarray]], bool]:
        """Arrays whose first axis is time, and whether each is one episode, perhaps with padding after it."""
        shape = arrays["actions"].shape
        per_step = next((arrays[name].shape for name in ("rewards", *_BOUNDARIES) if name in arrays), None)
        has_two_axes = len(shape) > 1 and shape[1] > 1 and (per_step[:2] == shape[:2] if per_step else seeds > 1)
        if not has_two_axes:
            return [arrays], False
        axes = [axis for axis in (0, 1) if shape[axis] in (seeds, 1)]
        if len(axes) != 1:
            raise InputError(
                f"The actions in {self.path} have the shape {shape}, and it is unclear which axis counts the steps. "
                f"Save one seed for each episode or environment. Or else: {_ONE_FILE_EACH.lower()}"
            )
        [axis] = axes
        for name, array in arrays.items():
            if array.ndim < 2 or array.shape[axis] != shape[axis]:
                raise self._unequal(name, array.shape, shape)
        moved = {name: np.moveaxis(array, axis, 0) for name, array in arrays.items()}
        return [{name: array[i] for name, array in moved.items()} for i in range(shape[axis])], axis == 0

    def _split(self, stream: dict[str, np.ndarray]) -> list[dict[str, np.ndarray]]:
        steps = len(stream["actions"])
        is_last = np.arange(steps) == steps - 1
        for name in stream.keys() & {"rewards", *_BOUNDARIES}:
            array = stream[name]
            if array.shape[:1] != (steps,) or (name != "rewards" and array.size != steps):
                raise self._unequal(name, array.shape, stream["actions"].shape)
            if name != "rewards":
                is_last |= np.roll(array.ravel() != 0, -1 if name == "episode_starts" else 0)
        ends = np.flatnonzero(is_last) + 1
        starts = np.append(0, ends[:-1])
        episodes: list[dict[str, Any]] = [{} for _ in ends]
        for name, array in stream.items():
            extra = len(array) - steps if array.ndim else -1
            if extra not in (0, 1, len(ends)):
                raise self._unequal(name, array.shape, stream["actions"].shape)
            each = extra == len(ends)  # Whether every episode has its final observation.
            for i, episode in enumerate(episodes):
                episode[name] = array[starts[i] + i * each : ends[i] + (i + 1) * each]
        return episodes

    def _assigned(self, seeds: list[int], by_stream: list[list[dict[str, np.ndarray]]]) -> list[Reset]:
        lengths = [len(episode["actions"]) for own in by_stream for episode in own]
        if len(seeds) == len(lengths):
            return [Reset(seed) for seed in seeds]
        if len(seeds) == len(by_stream):  # Only each environment's first reset was seeded.
            return [
                Reset(None if i else seed) for seed, own in zip(seeds, by_stream, strict=True) for i in range(len(own))
            ]
        if len(seeds) == sum(lengths):  # A column, as from a table of steps.
            firsts = [seeds[start] for start in np.cumsum([0, *lengths[:-1]])]
            if np.repeat(np.array(firsts, object), lengths).tolist() == seeds:
                return [Reset(seed) for seed in firsts]
        if seeds:
            raise InputError(
                f"{self.path} holds {len(seeds):,} seeds, but marks the ends of {len(lengths):,} episodes, so it is "
                f"unclear where each begins. {_ONE_FILE_EACH}"
            )
        return [Reset()] * len(lengths)

    def _unequal(self, name: str, shape: tuple[int, ...], actions: tuple[int, ...]) -> InputError:
        return InputError(
            f"In {self.path}, {name} has the shape {shape}, and actions {actions}: the log is truncated, or its arrays "
            "are of different episodes. Save one of each for every step, and at most one more observation an episode."
        )
