"""Splits the reward into named parts, always against the total, and reads side signals beside it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any

import gymnasium as gym
import numpy as np

from whyrl._core.errors import InputError, brief, did_you_mean
from whyrl._core.layout import Layout
from whyrl._core.sim.engines import engine_of
from whyrl._core.sim.simulator import VECTOR_REWARD
from whyrl._core.sim.stock_parts import Columns, Reader, Steps, shows_own_steps

# Keys of `info`, or a function from (observation, action, reward, next observation, info) to named numbers.
Naming = Sequence[str] | Callable[..., Mapping[str, float]] | None

WHOLE = "reward"
REMAINDER = "remainder"
MAX_PARTS = 64
_ROUNDING = 1e-6
_STOCK_SLACK = 1e-4  # Those parts are worked out from observations, which are single precision.
_PREFIX = "reward_"


@dataclass(frozen=True)
class Split:
    """How the user asked for the reward to be split."""

    parts: Naming = None
    signals: Naming = None


class Parts:
    """Gives a row for each step: the parts, then what they leave of the reward, then the signals.

    The remainder is worked out at every step, so it holds whatever reward the sample was too short to show.
    """

    def __init__(self, env: gym.Env, split: Split, sample: Sequence[Steps]) -> None:
        """`sample` holds real steps of one lane, which give the names."""
        self._observations = Layout.of(env.observation_space)
        self._actions = Layout.of(env.action_space)
        self._parts = self._reader("part", split.parts, sample[0]) if split.parts else self._found(env, sample)
        self._slack = _STOCK_SLACK if self._parts is _stock(env) else 0.0
        self._signals = self._reader("signal", split.signals or [], sample[0])
        self.names, self.signals = list(self._parts(sample[0])), list(self._signals(sample[0]))
        if not 0 < len(self.names) <= MAX_PARTS or len(self.signals) > MAX_PARTS or REMAINDER in self.names:
            raise InputError(
                f"Give from 1 to {MAX_PARTS} reward components, none named {REMAINDER!r}, "
                f"and at most {MAX_PARTS} signals."
            )
        self.names.append(REMAINDER)
        self.tells_more = self.names != [WHOLE, REMAINDER] or bool(self.signals)
        self.width = len(self.names) + len(self.signals)

    def __call__(self, steps: Steps) -> np.ndarray:
        parts = _table("part", self._parts(steps), self.names[:-1], len(steps.actions))
        remainder = steps.outcome.rewards - parts.sum(axis=1)
        remainder[np.abs(remainder) <= self._slack + _ROUNDING * np.abs(parts).sum(axis=1)] = 0
        return np.column_stack([parts, remainder, _table("signal", self._signals(steps), self.signals, len(parts))])

    def reward(self, rows: np.ndarray) -> np.ndarray:
        """The whole reward in each row, without the signals."""
        return rows[..., : len(self.names)].sum(axis=-1)

    def by_name(self, row: np.ndarray, behind: np.ndarray) -> tuple[dict[str, float], dict[str, float]]:
        """The parts and the signals in a row. The remainder is left out if it is zero in all the rows `behind` it."""
        names = self.names if behind[..., len(self.names) - 1].any() else self.names[:-1]
        parts = dict(zip(names, row.tolist(), strict=False))
        return parts, dict(zip(self.signals, row[len(self.names) :].tolist(), strict=True))

    def _found(self, env: gym.Env, sample: Sequence[Steps]) -> Reader:
        """A guess stands only if it accounts for most of the reward."""
        info = sample[0].outcome.infos[0]
        keys = [key for key, value in info.items() if str(key).startswith(_PREFIX) and isinstance(value, Real)]
        guesses = [_stock(env), partial(_prefixed, keys) if keys else None]
        guesses.append(partial(_vector, None) if VECTOR_REWARD in info else None)
        rewards = np.concatenate([steps.outcome.rewards for steps in sample])
        for guess in filter(None, guesses):
            with suppress(InputError):
                totals = np.concatenate([np.sum(list(guess(steps).values()), axis=0) for steps in sample])
                if np.median(np.abs(rewards - totals)) <= np.abs(rewards).mean() / 2:
                    return guess
        return lambda steps: {WHOLE: steps.outcome.rewards}

    def _reader(self, kind: str, naming: Any, first: Steps) -> Reader:
        if callable(naming):
            return partial(self._from_function, kind, naming)
        info = first.outcome.infos[0]
        if kind == "part" and np.size(info.get(VECTOR_REWARD, ())) == len(naming) and not set(naming) & set(info):
            return partial(_vector, naming)
        return partial(_from_info, kind, naming)

    def _from_function(self, kind: str, function: Callable[..., Any], steps: Steps) -> Columns:
        before, after = map(self._observations.unstack, (steps.before, steps.after))
        actions = self._actions.unstack(steps.actions)
        rewards = steps.outcome.rewards.tolist()
        try:
            rows = list(map(function, before, actions, rewards, after, steps.outcome.infos))
        except Exception as error:
            raise InputError(
                f"The {kind}s function failed ({brief(error)}). It must take observation, action, reward, "
                "next observation and info, and return a dict of numbers."
            ) from error
        return _columns(kind, [dict(_entries(kind, row)) for row in rows])


def _stock(env: gym.Env) -> Reader | None:
    return engine_of(env).reward_parts(env) if shows_own_steps(env) else None


def _prefixed(keys: list[str], steps: Steps) -> Columns:
    """Nobody promised these keys, so one that is left out counts as zero, and the remainder shows if it was not."""
    rows = [{key.removeprefix(_PREFIX): info.get(key, 0.0) for key in keys} for info in steps.outcome.infos]
    return _columns("part", rows)


def _vector(names: Sequence[str] | None, steps: Steps) -> Columns:
    columns = _columns("part", [dict(_entries(WHOLE, info.get(VECTOR_REWARD))) for info in steps.outcome.infos])
    return dict(zip(names or columns, columns.values(), strict=False))


def _from_info(kind: str, keys: Sequence[str], steps: Steps) -> Columns:
    for info in steps.outcome.infos:
        if missing := [key for key in keys if key not in info]:
            known = list(map(str, info))
            raise InputError(
                f"The {kind} {missing[0]!r} is missing from a step's info, which holds {', '.join(known) or 'nothing'}."
                f"{did_you_mean(missing[0], known)} Name keys that every step reports, with 0 where one does not apply."
            )
    return _columns(kind, [dict(_entries("", {key: info[key] for key in keys})) for info in steps.outcome.infos])


def _entries(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """A dict gives its own names, and a vector numbered ones."""
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from _entries(str(key), inner)
    elif isinstance(value, np.ndarray | list | tuple):
        flat = np.ravel(value)
        yield from ((name if len(flat) == 1 else f"{name}[{i}]", entry) for i, entry in enumerate(flat))
    else:
        yield name, value


def _columns(kind: str, rows: list[dict[str, Any]]) -> Columns:
    names = dict.fromkeys(name for row in rows for name in row)
    try:
        return {name: np.array([float(row[name]) for row in rows]) for name in names}
    except KeyError as error:
        raise _uneven(kind, error.args[0]) from None
    except (TypeError, ValueError) as error:
        raise InputError(f"Each {kind} must be a number, and a step gave {str(rows[0])[:200]}.") from error


def _uneven(kind: str, name: str) -> InputError:
    return InputError(
        f"The {kind} {name!r} is missing at some steps. Report it at every step, as 0 where it does not apply."
    )


def _table(kind: str, columns: Columns, names: list[str], lanes: int) -> np.ndarray:
    if uneven := columns.keys() ^ set(names):
        raise _uneven(kind, min(uneven))
    table = np.array([columns[name] for name in names], np.float64).reshape(len(names), lanes).T
    if not np.isfinite(table).all():
        name = names[int(np.isfinite(table).all(axis=0).argmin())]
        raise InputError(
            f"The {kind} {name!r} is not finite: it was NaN or infinity at a step. Check how it is computed."
        )
    return table
