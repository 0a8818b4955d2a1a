"""Frozen observation statistics, as Stable-Baselines3's VecNormalize keeps them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from whyrl._core.agents import inert_pickle
from whyrl._core.errors import InputError
from whyrl._core.storage import read_limited, reading

MAX_FILE_BYTES = 256 * 2**20

Observations = dict[str, np.ndarray]  # A batch, by key of a Dict observation. The key of a plain one is "".


@dataclass(frozen=True)
class Normalizer:
    # Mean and spread by key of a Dict observation; the key of a plain observation is "".
    moments: dict[str, tuple[np.ndarray, np.ndarray]]
    clip: float
    return_spread: float = 1.0  # What rewards were divided by, if they were.
    steps: int = 0  # Of training, when they were saved.
    scaled_rewards: bool | None = False  # None where the flag may have been turned off only for evaluation.
    was_learning: bool = False  # When it was saved.
    last_observations: Observations = field(default_factory=dict)  # Before they were normalised.

    @property
    def is_blank(self) -> bool:
        """Whether it still holds the mean of 0 and the variance of 1 that it starts with."""
        return bool(self.moments) and all(
            not mean.any() and np.allclose(spread, 1) for mean, spread in self.moments.values()
        )

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {key: mean.shape for key, (mean, _) in self.moments.items()}

    def __call__(self, key: str, values: np.ndarray) -> np.ndarray:
        if key not in self.moments:
            return values
        mean, spread = self.moments[key]
        return np.clip((values - mean) / spread, -self.clip, self.clip).astype(np.float32)


def from_wrapper(vec_normalize: Any) -> Normalizer:
    return _build(vars(vec_normalize), vars, np.array)


def from_file(path: Path) -> Normalizer:
    with reading(path, "a VecNormalize file"):
        fields = inert_pickle.loads(read_limited(path, MAX_FILE_BYTES)).state
        return _build(fields, lambda statistics: statistics.state, inert_pickle.to_array)


def _build(
    fields: Mapping[str, Any], fields_of: Callable[[Any], Mapping[str, Any]], to_array: Callable[[Any], np.ndarray]
) -> Normalizer:
    moments = {}
    steps = 0
    fields = dict(fields) | {flag: inert_pickle.plain(fields[flag]) for flag in ("norm_obs", "norm_reward", "training")}
    if fields["norm_obs"]:
        by_key = fields["obs_rms"] if isinstance(fields["obs_rms"], dict) else {"": fields["obs_rms"]}
        for key, statistics in by_key.items():
            mean, variance = (to_array(fields_of(statistics)[name]) for name in ("mean", "var"))
            if not (np.isfinite(mean).all() and np.isfinite(variance).all()):
                raise InputError("The normalisation statistics hold NaN or infinity. Use an earlier checkpoint's.")
            steps = int(to_array(fields_of(statistics)["count"]))
            moments[key] = (mean, np.sqrt(variance + to_array(fields["epsilon"])))
    return_spread = float(np.sqrt(to_array(fields_of(fields["ret_rms"])["var"])))
    scaled_rewards = True if fields["norm_reward"] else False if fields["training"] else None
    clip = float(to_array(fields["clip_obs"]))
    last = inert_pickle.by_key(fields.get("old_obs"))
    return Normalizer(moments, clip, return_spread, steps, scaled_rewards, bool(fields["training"]), last)
