"""What every format of log provides."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from whyrl._core.errors import InputError

MAX_BYTES = 2**32  # That are unpacked at once.
MAX_EPISODE_STEPS = 1_000_000


class Reset(NamedTuple):
    """The arguments that started an episode."""

    seed: int | None = None
    options: dict[str, Any] | None = None


@dataclass(frozen=True, eq=False)
class LoggedEpisode:
    index: int
    reset: Reset
    actions: np.ndarray
    observations: Any  # None, or as many as actions, or one more. Until it is conformed, perhaps a dict of arrays.
    rewards: np.ndarray | None
    ended: bool | None = None  # None where the log does not say, as for the next.
    terminated: bool | None = None
    info: dict[str, Any] = field(default_factory=dict)  # The last value of each key.

    @property
    def length(self) -> int:
        return len(self.actions)


class Log(ABC):
    path: Path
    count: int  # Of episodes.
    env_id: str | None = None  # Only ever compared and shown.
    spaces: tuple[gym.Space, gym.Space] | None = None  # Of observations and of actions.
    jpeg = False  # Whether pictures were stored with loss.
    notes: tuple[str, ...] = ()

    @abstractmethod
    def resets(self, indices: list[int]) -> list[Reset]: ...

    @abstractmethod
    def read(self, index: int) -> LoggedEpisode: ...


def refuse_above(what: str, amount: int, limit: int, unit: str, remedy: str) -> None:
    if amount > limit:
        scale = 2**20 if unit == "MB" else 1
        raise InputError(
            f"{what} is too large: {amount // scale:,} {unit}, and the limit is {limit // scale:,}. {remedy}"
        )
