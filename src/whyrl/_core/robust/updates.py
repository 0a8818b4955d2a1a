"""A round of updates from the buffer, on the processor or on a GPU."""

import re
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from whyrl._core.errors import InputError
from whyrl._core.robust.learner import Batch, Learner
from whyrl._core.robust.replay_buffer import ReplayBuffer

_WARM_UPS = 3


def require_device(device: str) -> None:
    if not (named := re.fullmatch(r"cpu|cuda(?::(\d{1,2}))?", str(device))):
        raise InputError(f"Unknown device {device!r}. Give cpu, cuda or cuda:N.")
    if named[0] != "cpu" and int(named[1] or 0) >= (count := torch.cuda.device_count()):
        raise InputError(f"PyTorch finds {count} CUDA devices here, so there is no {device}. Use --device cpu.")


def updater(learner: Learner, replay: ReplayBuffer, device: str) -> "Updates":
    return Updates(learner, replay) if device == "cpu" else DeviceUpdates(learner, replay, torch.device(device))


class Updates:
    def __init__(self, learner: Learner, replay: ReplayBuffer) -> None:
        self.learner = learner
        self._replay = replay
        self._working = learner
        self._rows = torch.from_numpy(replay.rows)

    def round(
        self, count: int, generators: Sequence[np.random.Generator], lr_scale: float, settling: bool
    ) -> np.ndarray:
        """So many updates for each player, who while `settling` stays as it is. Sums each seed's squared errors."""
        learner = self._working
        errors = []
        design = learner.design
        n_step = 1 if settling else learner.tuning.n_step
        for player in range(len(learner.players)):
            batches = self._replay.batches(
                count, design.batch, design.gamma, learner.parts, generators, n_step, self._rows
            )
            errors.append(self._learn(batches, None if settling else player, lr_scale))
        return torch.stack(errors).sum(0).cpu().numpy()

    def _learn(self, batches: Batch, player: int | None, lr_scale: float | Tensor) -> Tensor:
        learner = self._working
        return learner.learn(batches, None if player is None else learner.players[player], lr_scale, player is None)


class DeviceUpdates(Updates):
    """Twins of the networks and of the buffer learn on the device. The originals act, and go into checkpoints.

    Nothing else may change the originals' weights while this is in use.
    """

    def __init__(self, learner: Learner, replay: ReplayBuffer, device: torch.device) -> None:
        super().__init__(learner, replay)
        self._working = learner.twin_on(device)
        self._rows = self._rows.to(device, copy=True)
        self._sent = int(replay.added)
        self._graphs: dict[int | None, _Graph] = {}
        _copy(learner.state(), self._working.state())

    def round(
        self, count: int, generators: Sequence[np.random.Generator], lr_scale: float, settling: bool
    ) -> np.ndarray:
        new = np.arange(self._sent, int(self._replay.added)) % self._rows.shape[1]
        self._rows[:, new] = self._rows.new_tensor(self._replay.rows[:, new])
        self._sent = int(self._replay.added)
        errors = super().round(count, generators, lr_scale, settling)
        _copy(self._working.state(), self.learner.state())
        return errors

    def _learn(self, batches: Batch, player: int | None, lr_scale: float | Tensor) -> Tensor:
        learn = super()._learn
        lr_scale = self._rows.new_tensor(lr_scale)
        if not self._rows.is_cuda:
            return learn(batches, player, lr_scale)
        inputs = [lr_scale, *(column for column in batches if column is not None)]
        with torch.cuda.device(self._rows.device):
            if player not in self._graphs:
                self._graphs[player] = _Graph(
                    lambda *given: learn(Batch(*given[1:]), player, given[0]),
                    inputs,
                    self._working.state(),
                )
            return self._graphs[player](inputs)


class _Graph:
    """Records the kernels of `work` once. Launching them one by one would take far longer than running them."""

    def __init__(self, work: Callable[..., Tensor], inputs: list[Tensor], changed: list[Tensor]) -> None:
        self._inputs, before = ([tensor.clone() for tensor in own] for own in (inputs, changed))
        (side := torch.cuda.Stream()).wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(_WARM_UPS):
                work(*self._inputs)
        torch.cuda.current_stream().wait_stream(side)
        _copy(before, changed)
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph):
            self._output = work(*self._inputs)

    def __call__(self, inputs: list[Tensor]) -> Tensor:
        _copy(inputs, self._inputs)
        self._graph.replay()
        return self._output.clone()


def _copy(sources: list[Tensor], targets: list[Tensor]) -> None:
    for source, target in zip(sources, targets, strict=True):
        target.copy_(source)
