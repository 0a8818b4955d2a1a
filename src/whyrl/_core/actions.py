"""What counts as a valid action, and as a random one."""

import math
from collections.abc import Iterable

import numpy as np
from gymnasium import spaces
from scipy.special import ndtri

from whyrl._core.errors import InputError
from whyrl._core.layout import Layout
from whyrl._core.seeds import derive, uniforms

USUAL_NOISE = 0.25  # The standard deviation of `--perturb noise`, as a share of each entry's range.
_ROUNDING = 1e-4  # About a hundred times what the size of a batch does to single-precision outputs.


def pick(weights: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    """One column for each row of `weights`, with chances in proportion to them."""
    cumulative = np.cumsum(weights, axis=1, dtype=np.float64)
    return (cumulative > uniform[:, None] * cumulative[:, -1:]).argmax(axis=1)


def is_close_pick(weights: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    """By row, whether the rounding of a network could change what `pick` gives."""
    cumulative = np.cumsum(weights, axis=1, dtype=np.float64)
    total = cumulative[:, -1:]
    return (np.abs(cumulative - uniform[:, None] * total) <= _ROUNDING * total).any(axis=1)


def is_close_argmax(scores: np.ndarray) -> np.ndarray:
    """By row, whether the rounding of a network could change which score is the highest."""
    best = scores.max(axis=1, keepdims=True)
    return (scores >= best - _ROUNDING * np.maximum(np.abs(best), 1)).sum(axis=1) > 1


class ActionSet:
    def __init__(self, space: spaces.Space) -> None:
        self.space = space
        self.layout = Layout.of(space)
        if self.layout.parts:
            raise InputError(
                f"The action space {self.layout} is nested. Wrap the environment so that it takes one "
                "Box, Discrete, MultiDiscrete or MultiBinary action."
            )
        if isinstance(space, spaces.Box) and not space.is_bounded():
            raise InputError(
                "The action space has no bounds, so a uniformly random action is not defined. "
                "Give the environment's action Box finite bounds."
            )
        self.width = math.prod(self.layout.shape)
        self._sizes = self.layout.sizes or (2,) * self.width  # Of the discrete kinds.
        self.continuous = np.dtype(space.dtype).kind == "f"
        if isinstance(space, spaces.Box):
            self.low = space.low.ravel().astype(np.float64)
            self.high = space.high.ravel().astype(np.float64)
        else:
            self.low = np.array(self.layout.starts or [0] * self.width)
            self.high = self.low + np.array(self._sizes) - 1

    def random(self, keys: np.ndarray, legal: np.ndarray | None = None, avoid: np.ndarray | None = None) -> np.ndarray:
        """Uniform over the legal actions. `avoid` rules out one Discrete action a lane, where another is legal."""
        draws = uniforms(keys, self.width)
        if avoid is not None:
            allowed = np.ones((len(keys), self.layout.sizes[0]), bool) if legal is None else legal
            others = allowed & (np.arange(allowed.shape[1]) != (avoid - self.low)[:, None])
            legal = np.where(others.any(axis=1, keepdims=True), others, allowed)
        if legal is not None:
            groups = np.split(legal, np.cumsum(self._sizes)[:-1], axis=1)
            offsets = np.column_stack([pick(group, draw) for group, draw in zip(groups, draws.T, strict=True)])
        elif self.continuous:
            offsets = draws * (self.high - self.low)
        else:
            offsets = np.floor(draws * (self.high - self.low + 1))
        return self._shaped(self.low + offsets)

    def noisy(self, actions: np.ndarray, keys: np.ndarray, sizes: tuple[float, ...]) -> np.ndarray:
        """With noise on each entry, and then clipped. `sizes` are those of a `Perturbation`."""
        draws = uniforms(keys, self.width)
        if len(sizes) == 2:
            noise = sizes[0] + draws * (sizes[1] - sizes[0])
        else:
            noise = ndtri(draws) * (sizes[0] if sizes else USUAL_NOISE * (self.high - self.low))
        return self._shaped((actions.reshape(len(actions), -1) + noise).clip(self.low, self.high))

    def mirrored(self, actions: np.ndarray) -> np.ndarray:
        """Reflected in the middle of a Box, which leaves uniform actions uniform."""
        return self._shaped(self.low + self.high - actions.reshape(len(actions), -1))

    def candidates(self, most: int) -> np.ndarray:
        """Every Discrete action; otherwise an even spread of at most `most`."""
        if self.layout.kind == "discrete":
            return self._shaped(self.low + np.arange(self.layout.sizes[0])[:, None])
        if not self.continuous:
            return np.unique(self.random(derive("candidates", np.arange(most))), axis=0)
        # A Latin hypercube: each entry takes evenly spaced values from bound to bound.
        ranks = uniforms(derive("candidates", np.arange(most)), self.width).argsort(axis=0)
        return self._shaped(self.low + ranks / (most - 1) * (self.high - self.low))

    def extremes(self, most: int) -> np.ndarray:
        """As `candidates`, but from the corners of a continuous space, where the worst actions lie."""
        if not self.continuous:
            return self.candidates(most)
        corners = np.where(uniforms(derive("corners", np.arange(8 * most)), self.width) < 0.5, self.low, self.high)
        return self._shaped(corners[np.sort(np.unique(corners, axis=0, return_index=True)[1])[:most]])

    def every(self) -> np.ndarray:
        """Of a space that is not continuous."""
        sizes = (self.high - self.low + 1).astype(int).tolist()
        return self._shaped(self.low + np.indices(sizes).reshape(self.width, -1).T)

    def neighbours(self, action: np.ndarray, legal: np.ndarray | None, most: int) -> np.ndarray:
        """Of a space that is not continuous: `action` with one entry changed, to each of its `most` nearest values."""
        found = []
        for entry, own in enumerate(action.ravel().tolist()):
            reach = most if legal is None else math.inf  # The nearest legal value may be far off.
            values = np.arange(max(self.low[entry], own - reach), min(self.high[entry], own + reach) + 1)
            values = values[np.argsort(np.abs(values - own), kind="stable")[1:]]
            changed = np.tile(action.ravel(), (len(values), 1))
            changed[:, entry] = values
            found.append(changed[self.allowed_among(changed, [legal])[0]][:most] if len(values) else changed)
        return self._shaped(np.concatenate(found))

    def allows(self, actions: np.ndarray, legal: np.ndarray | None) -> np.ndarray:
        """Whether each lane's action is legal."""
        if legal is None:
            return np.ones(len(actions), bool)
        first_columns = np.cumsum([0, *self._sizes[:-1]])
        columns = actions.reshape(len(actions), -1) - self.low + first_columns
        return np.take_along_axis(legal, columns.astype(int), axis=1).min(axis=1)

    def allowed_among(self, candidates: np.ndarray, masks: Iterable[np.ndarray | None]) -> np.ndarray:
        """A row for each state's mask: which of the candidates are legal there."""
        count = len(candidates)
        repeated = (None if legal is None else np.broadcast_to(legal, (count, legal.size)) for legal in masks)
        return np.array([self.allows(candidates, legal) for legal in repeated], bool).reshape(-1, count)

    def checked(self, actions: np.ndarray) -> np.ndarray:
        """An agent's actions in the space's shape and dtype. Continuous ones are the environment's to clip."""
        if actions.dtype.kind not in "biuf" or math.prod(actions.shape[1:]) != self.width:
            raise InputError(
                f"The agent returned {str(actions[0])[:80]}, but the environment takes {self.layout}. "
                "Check that the agent belongs to this environment and returns the action alone."
            )
        flat = actions.reshape(len(actions), self.width)
        if not np.isfinite(flat).all():
            raise InputError("The agent returned NaN or infinity as an action. Check its weights and its inputs.")
        if not self.continuous:
            invalid = ((flat < self.low) | (flat > self.high) | (flat != np.floor(flat))).any(axis=1)
            if invalid.any():
                raise InputError(
                    f"The agent returned the action {actions[invalid.argmax()]}, which is not in {self.layout}. "
                    "Check that the agent belongs to this environment."
                )
        return self._shaped(flat)

    def _shaped(self, flat: np.ndarray) -> np.ndarray:
        return flat.reshape(len(flat), *self.layout.shape).astype(self.space.dtype, copy=False)
