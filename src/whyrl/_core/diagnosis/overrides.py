"""The overrides that a search tries: one action held for some steps, or in a game a few moves."""

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from whyrl._core.actions import ActionSet
from whyrl._core.rollout.interventions import StepBatch
from whyrl._core.rollout.recording import Trajectory
from whyrl._core.seeds import derive

_ALL_UP_TO = 64  # Legal discrete actions. Of more, each round tries others.
_SAMPLED = 12
_LAST_MOVES = 2
_MOST_MOVES = 4
_ONE_ENTRY_LEVELS = 5
_GRID = 16  # Continuous actions lie on this grid between the bounds, so that they are short to read and to type.
_NEARBY = 0.25  # Of the range.


class Hold(NamedTuple):
    step: int
    action: tuple[float, ...]
    length: int  # With 0, the agent plays on alone.
    then: tuple[tuple[float, ...], ...] = ()  # Other actions, for the last of those steps.

    @property
    def actions(self) -> list[tuple[float, ...]]:
        return [self.action] * (self.length - len(self.then)) + list(self.then)

    @classmethod
    def none(cls, step: int) -> "Hold":
        return cls(step, (), 0)


def holds_of(step: int, actions: Iterable[np.ndarray], lengths: Sequence[int]) -> list[Hold]:
    distinct = dict.fromkeys(tuple(np.ravel(action).tolist()) for action in actions)
    return [Hold(step, action, length) for length in lengths for action in distinct]


def continuations(hold: Hold, rollout: Trajectory, actions: ActionSet, key: np.ndarray) -> list[Hold]:
    """The rollout of a hold that still failed, with another action at one of its last steps."""
    played = [tuple(np.ravel(action).tolist()) for action in rollout.actions]
    holds = []
    for step in range(max(hold.length, len(played) - _LAST_MOVES), min(len(played), _MOST_MOVES)):
        legal = None if rollout.legal is None else rollout.legal[step]
        others = (own.action for own in holds_of(0, candidate_actions(actions, legal, key), (1,)))
        holds += [
            Hold(hold.step, played[0], step + 1, (*played[1:step], other)) for other in others if other != played[step]
        ]
    return holds


def candidate_actions(actions: ActionSet, legal: np.ndarray | None, key: np.ndarray, round_: int = 0) -> np.ndarray:
    """Every discrete action where they are few. In a Box, the corners and the middle, and in later rounds others."""
    keys = derive(key, round_, np.arange(_SAMPLED))
    if actions.layout.kind == "discrete":
        every = actions.candidates(_ALL_UP_TO)
        every = every[actions.allowed_among(every, [legal])[0]]
        return every if len(every) <= _ALL_UP_TO else np.random.default_rng(keys).choice(every, _ALL_UP_TO, False)
    if not actions.continuous:
        masks = None if legal is None else np.tile(legal, (_SAMPLED, 1))
        return np.unique(actions.random(keys, masks), axis=0)
    shares = np.random.default_rng(keys).random((_SAMPLED, actions.width))
    if actions.width == 1:
        shares = np.linspace(0, 1, 1 + (_ONE_ENTRY_LEVELS - 1) * 2 ** min(round_, 2))[:, None]
    elif not round_ and 2**actions.width < _SAMPLED:
        shares = np.array([*itertools.product((0, 1), repeat=actions.width), [0.5] * actions.width])
    else:
        shares = np.floor(3 * shares) / 2 if round_ else shares.round()
    return _at_shares(actions, shares)


def nearby_actions(
    actions: ActionSet, action: Sequence[float], key: np.ndarray, count: int, reach: float = _NEARBY
) -> np.ndarray:
    """For a local search in a Box. A discrete action has no neighbours."""
    if not actions.continuous:
        return np.zeros((0, actions.width))
    shares = (np.array(action) - actions.low) / np.where(actions.high > actions.low, actions.high - actions.low, 1)
    return _at_shares(actions, shares + reach * np.random.default_rng(key).standard_normal((count, actions.width)))


def _at_shares(actions: ActionSet, shares: np.ndarray) -> np.ndarray:
    on_grid = (_GRID * shares.clip(0, 1)).round() / _GRID
    return (actions.low + on_grid * (actions.high - actions.low)).astype(actions.space.dtype)


def override(batch: StepBatch, where: np.ndarray, flat_actions: np.ndarray) -> None:
    """In the marked lanes, wherever the action is legal. `flat_actions` has a row for each of the batch's lanes."""
    actions = flat_actions.reshape(batch.actions.shape).astype(batch.actions.dtype)
    where = where & batch.action_set.allows(actions, batch.legal)
    batch.replace(where, actions[where])
