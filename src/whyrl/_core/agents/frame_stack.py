"""Stable-Baselines3's VecFrameStack, with the earlier frames kept in the agent's memory."""

import math
from dataclasses import dataclass, replace

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space, is_image_space_channels_first

from whyrl._core.layout import Layout


@dataclass(frozen=True)
class FrameStack:
    frames: int
    shapes: dict[str, tuple[int, ...]]  # Of one frame, by key of a Dict observation; a plain one's key is "".
    axes: dict[str, int]  # 0 or -1.

    @property
    def memory_size(self) -> int:
        return (self.frames - 1) * sum(map(math.prod, self.shapes.values()))

    def stacked_shape(self, key: str) -> tuple[int, ...]:
        return _widened(self.shapes[key], self.axes[key], self.frames)

    def push(self, latest: dict[str, np.ndarray], memory: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """The stacks that end with these frames, and the frames to remember."""
        ends = np.cumsum([(self.frames - 1) * math.prod(shape) for shape in self.shapes.values()])
        stacks = {}
        kept = []
        for (key, shape), earlier in zip(self.shapes.items(), np.split(memory, ends, axis=1), strict=False):
            axis = self.axes[key]
            frame = latest[key]
            earlier = earlier.reshape(len(frame), *_widened(shape, axis, self.frames - 1)).astype(frame.dtype)
            stacks[key] = np.concatenate([earlier, frame], axis=axis or 1)
            kept.append(np.split(stacks[key], [shape[axis]], axis=axis or 1)[1].reshape(len(frame), -1))
        return stacks, np.hstack(kept, dtype=np.float32)


def leaves(space: spaces.Space) -> dict[str, spaces.Space]:
    return dict(space.spaces) if isinstance(space, spaces.Dict) else {"": space}


def fits(expected: spaces.Space, given: Layout) -> bool:
    """A policy takes pictures with their channels last too."""
    channels_first = replace(given, shape=(*given.shape[-1:], *given.shape[:-1]))
    return Layout.of(expected) in ((given, channels_first) if is_image_space(expected) else (given,))


def find_stack(expected: spaces.Space, given: spaces.Space, frames: int | None) -> FrameStack | None:
    """The stack that turns the given observations into the expected ones. A zip does not record its `frames`."""
    wanted = leaves(expected)
    own = leaves(given)
    boxes = all(isinstance(leaf, spaces.Box) for leaf in (*wanted.values(), *own.values()))
    if wanted.keys() != own.keys() or not boxes:
        return None
    shapes = {key: leaf.shape or () for key, leaf in own.items()}
    count = frames or sum(map(spaces.flatdim, wanted.values())) // sum(map(spaces.flatdim, own.values()))
    axes = {key: _axis(wanted[key], own[key], count, recorded=bool(frames)) for key in own} if count > 1 else {}
    found = {key: axis for key, axis in axes.items() if axis is not None}
    return FrameStack(count, shapes, found) if len(found) == len(own) else None


def _axis(expected: spaces.Space, given: spaces.Space, frames: int, recorded: bool) -> int | None:
    assert isinstance(expected, spaces.Box) and isinstance(given, spaces.Box)
    usual = 0 if is_image_space(given) and is_image_space_channels_first(given) else -1
    for axis in (usual, -1 - usual) if given.shape else ():
        if fits(expected, Layout("box", _widened(given.shape, axis, frames))):
            # A vector of twice the size may well be another environment's, but then its bounds are not repeated.
            bounds = np.repeat(given.high, frames, axis=axis)
            if recorded or is_image_space(expected) or np.array_equal(expected.high, bounds):
                return axis
    return None


def _widened(shape: tuple[int, ...], axis: int, times: int) -> tuple[int, ...]:
    return (times * shape[0], *shape[1:]) if axis == 0 else (*shape[:-1], times * shape[-1])
