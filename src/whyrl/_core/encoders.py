"""A network's front end, chosen by the observation: a CNN for a picture, a residual tower for a board."""

import itertools
import math
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from whyrl._core.layout import Layout

_SMALLEST_BOARD = 5
_SMALLEST_PICTURE = 24
_POOLED_SIDE = 40
_CHANNELS = 16
_GRID_WIDTH = 64
_BLOCKS = 2
_CLIP = 10  # In standard deviations, as is the next.
_FINEST_SCALE = 0.03
_MOST_FEATURES_AT_TWO_SCALES = 512
_MOST_SAMPLED = 2**24  # Numbers from which the statistics are taken.


class _Block(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first, self.second = (nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2))
        nn.init.zeros_(self.second.weight)  # Each block starts as the identity, so no normalisation is needed.

    def forward(self, planes: torch.Tensor) -> torch.Tensor:
        return self.second(self.first(planes).relu_()).add_(planes).relu_()


def residual_tower(planes: int, channels: int, blocks: int) -> nn.Sequential:
    """Keeps the board's height and width."""
    return nn.Sequential(
        nn.Conv2d(planes, channels, 3, padding=1), nn.ReLU(), *(_Block(channels) for _ in range(blocks))
    )


class Grid(NamedTuple):
    """A part of the observation that has a height and a width."""

    axis: int  # The first of those two. All other axes are channels, on whichever side.
    channels: int
    height: int
    width: int
    pooling: int  # Pictures are averaged down by this factor before a network sees them.

    @classmethod
    def of(cls, leaf: Layout) -> "Grid | None":
        if leaf.kind not in ("box", "multi-binary") or len(leaf.shape) < 2:
            return None
        pairs = list(itertools.pairwise(leaf.shape))
        axis = max(range(len(pairs)), key=lambda i: (min(pairs[i]), -max(pairs[i]), i))
        (height, width) = pairs[axis]
        side = min(pairs[axis])
        if side < (_SMALLEST_BOARD if len(leaf.shape) > 2 else _SMALLEST_PICTURE):
            return None
        pooling = max(1, side // _POOLED_SIDE)
        return cls(axis, math.prod(leaf.shape) // (height * width), height // pooling, width // pooling, pooling)

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.channels, self.height, self.width

    def features(self, batch: np.ndarray) -> torch.Tensor:
        """Sums strided views, which is four times as fast as `avg_pool2d` on planes this small."""
        planes = np.moveaxis(batch, (self.axis + 1, self.axis + 2), (-2, -1))
        side = self.pooling
        rows = np.add.reduce([planes[..., i : self.height * side : side, :] for i in range(side)], dtype=np.float32)
        sums = np.add.reduce([rows[..., i : self.width * side : side] for i in range(side)])
        return torch.from_numpy(sums.reshape(len(batch), -1) / side**2)

    def network(self) -> nn.Module:
        if min(self.height, self.width) < _SMALLEST_PICTURE:
            tower = residual_tower(self.channels, _CHANNELS, blocks=_BLOCKS)
            return nn.Sequential(tower, nn.Flatten(), nn.Linear(_CHANNELS * self.height * self.width, _GRID_WIDTH))
        first, second = (nn.Conv2d(inputs, _CHANNELS, 4, 2, 1) for inputs in (self.channels, _CHANNELS))
        for layer in (first, second):
            nn.init.kaiming_normal_(layer.weight)
        mixing = nn.Linear(_CHANNELS * (self.height // 4 + self.width // 4), _GRID_WIDTH)
        return nn.Sequential(first, nn.ReLU(), second, nn.ReLU(), _Profiles(), mixing)


class _Profiles(nn.Module):
    """Each channel's maximum along every row and column. A flat map would need an example at each place to learn."""

    def forward(self, planes: torch.Tensor) -> torch.Tensor:
        return torch.cat([planes.amax(dim=2).flatten(1), planes.amax(dim=3).flatten(1)], dim=1)


class Encoder(nn.Module):
    """Observations become flat `features`, and those a standardised vector of `width` numbers."""

    center: torch.Tensor
    spread: torch.Tensor
    fine: torch.Tensor

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self._layout = layout
        self._leaves = [(leaf, Grid.of(leaf)) for leaf in _leaves(layout)]
        self._grids = [grid for _, grid in self._leaves if grid]
        self._plain = sum(leaf.feature_count for leaf, grid in self._leaves if not grid)
        self._sizes = [self._plain, *(math.prod(grid.shape) for grid in self._grids)]
        self.feature_count = sum(self._sizes)
        self.register_buffer("center", torch.zeros(self.feature_count))
        self.register_buffer("spread", torch.ones(self.feature_count))
        self.register_buffer("fine", torch.ones(self._plain))
        self._two_scales = layout.kind != "discrete" and self._plain <= _MOST_FEATURES_AT_TWO_SCALES
        self.convolutions = nn.ModuleList(grid.network() for grid in self._grids)
        self.width = self._plain * (1 + self._two_scales) + _GRID_WIDTH * len(self._grids)

    @property
    def convolves(self) -> bool:
        return bool(self._grids)

    def features(self, observations: np.ndarray) -> torch.Tensor:
        if not self._grids:
            return torch.from_numpy(self._layout.features(observations))
        parts = list(zip(self._leaves, (batch for _, _, batch in self._layout.leaves(observations)), strict=True))
        plain = [torch.from_numpy(leaf.features(batch)) for (leaf, grid), batch in parts if not grid]
        return torch.cat([*plain, *(grid.features(batch) for (_, grid), batch in parts if grid)], dim=1)

    def standardize_to(self, observations: np.ndarray) -> None:
        features = self.features(observations[:: -(-len(observations) * self._layout.feature_count // _MOST_SAMPLED)])
        spread = features.std(dim=0, correction=0)
        center = features.median(dim=0).values
        # Flags and one-hot entries are on a good scale already, and a rare one would be blown up.
        keep = ((features == 0) | (features == 1)).all(dim=0)
        for pixels, kept in list(zip(spread.split(self._sizes), keep.split(self._sizes), strict=True))[1:]:
            # One scale for a whole picture, or a convolution would not mean the same everywhere.
            pixels.fill_((pixels.square().sum() / pixels.count_nonzero().clamp(min=1)).sqrt())
            kept.fill_(kept.all())
        self.center.copy_(torch.where(keep, 0, center))
        self.spread.copy_(torch.where(keep | (spread < 1e-8), 1, spread))
        usual = (features - center)[:, : self._plain].abs().median(dim=0).values / self.spread[: self._plain]
        self.fine.copy_(torch.where(keep[: self._plain], 1, usual.clamp(min=_FINEST_SCALE)))

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        plain, *pictures = ((features - self.center) / self.spread).clamp(-_CLIP, _CLIP).split(self._sizes, dim=1)
        # A controller spends most steps near one state, where small differences decide.
        parts = [plain, 2 * plain / (plain.abs() + 2 * self.fine)] if self._two_scales else [plain]
        for network, grid, pixels in zip(self.convolutions, self._grids, pictures, strict=True):
            parts.append(network(pixels.reshape(-1, *grid.shape).contiguous(memory_format=torch.channels_last)))
        return torch.cat(parts, dim=1)


def _leaves(layout: Layout) -> list[Layout]:
    return [leaf for part in layout.parts.values() for leaf in _leaves(part)] or [layout]
