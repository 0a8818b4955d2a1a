"""Many small ReLU networks as one batched operation, with the backward pass written out.

At these sizes autograd's bookkeeping takes longer than the arithmetic.
"""

import itertools
from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor

from whyrl._core.optimizer import Adam

_LAST_LAYER_SCALE = 0.1
_relu_backward = torch.ops.aten.threshold_backward.grad_input


class Scratch(dict[tuple[int, int, int], Tensor]):
    """Memory for hidden layers that every update reuses: new memory is not in the cache, and slow to write to."""

    def __call__(self, slot: int, inputs: Tensor, width: int) -> Tensor:
        if (key := (slot, inputs.shape[1], width)) not in self:
            self[key] = inputs.new_empty(*inputs.shape[:2], width)
        return self[key]


class Stack:
    """`tensors` alternate weights `[networks, inputs, outputs]` and biases `[networks, 1, outputs]`."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self.tensors = list(tensors)
        self._layers = list(zip(self.tensors[::2], self.tensors[1::2], strict=True))

    @classmethod
    def drawn(
        cls,
        sizes: Sequence[int],
        each: int,
        generators: Sequence[np.random.Generator],
        device: torch.device | None = None,
    ) -> Self:
        """`each` networks from every generator in turn."""
        tensors = []
        for i, (inputs, outputs) in enumerate(itertools.pairwise(sizes), 2):
            bound = inputs**-0.5 * (_LAST_LAYER_SCALE if i == len(sizes) else 1)
            for rows in (inputs, 1):
                draws = [rng.uniform(-bound, bound, (each, rows, outputs)) for rng in generators]
                tensors.append(torch.from_numpy(np.concatenate(draws)).to(device, torch.float32))
        return cls(tensors)

    def slice(self, index: int, of: int) -> "Stack":
        """A copy of one of so many equal groups of networks."""
        return Stack([tensor.chunk(of)[index].clone() for tensor in self.tensors])

    def forward(self, x: Tensor, scratch: Scratch) -> list[Tensor]:
        """From `[networks, batch, inputs]`: the input of each layer, and last the output.

        The hidden layers last until `scratch` is next used.
        """
        trace = [x]
        for i, (weights, bias) in enumerate(self._layers[:-1], 1):
            trace.append(torch.baddbmm(bias, trace[-1], weights, out=scratch(i, x, weights.shape[2])).relu_())
        weights, bias = self._layers[-1]
        if weights.shape[2] == 1:  # PyTorch is several times quicker at a product that is one row than one column.
            return [*trace, _column(torch.baddbmm(bias, _row(weights), trace[-1].mT))]
        return [*trace, torch.baddbmm(bias, trace[-1], weights)]

    def predict(self, x: np.ndarray) -> np.ndarray:
        """As `forward`, in NumPy, which is quicker for a few rows. Networks may share a `[batch, inputs]` input."""
        for weights, bias in self._layers[:-1]:
            x = np.maximum(x @ weights.numpy() + bias.numpy(), 0)
        weights, bias = self._layers[-1]
        return x @ weights.numpy() + bias.numpy()

    def backward(self, trace: list[Tensor], gradient: Tensor, scratch: Scratch) -> None:
        """From the gradient at the output, write those of the tensors into their `grad`."""
        for i in reversed(range(len(self._layers))):
            weights, bias = self._layers[i]
            if weights.shape[2] == 1:
                torch.bmm(_row(gradient), trace[i], out=_row(weights.grad))  # type: ignore[arg-type]
            else:
                torch.bmm(trace[i].mT, gradient, out=weights.grad)
            torch.sum(gradient, 1, keepdim=True, out=bias.grad)
            if i:
                gradient = _through(weights, trace[i], gradient, scratch)

    def input_gradient(self, trace: list[Tensor], gradient: Tensor, last: int, scratch: Scratch) -> Tensor:
        """The gradient at the `last` few inputs."""
        for i in range(len(self._layers) - 1, 0, -1):
            gradient = _through(self._layers[i][0], trace[i], gradient, scratch)
        return torch.bmm(gradient, self.tensors[0][:, -last:].mT)


def _row(column: Tensor) -> Tensor:
    return column.view(column.shape[0], 1, -1)


def _column(row: Tensor) -> Tensor:
    return row.view(row.shape[0], -1, 1)


def _through(weights: Tensor, hidden: Tensor, gradient: Tensor, scratch: Scratch) -> Tensor:
    """The gradient before a hidden layer's ReLU, written over that layer."""
    if weights.shape[2] == 1:
        return _relu_backward(weights.mT.expand_as(hidden), hidden, 0, grad_input=hidden).mul_(gradient)
    before = torch.bmm(gradient, weights.mT, out=scratch(0, hidden, hidden.shape[2]))
    return _relu_backward(before, hidden, 0, grad_input=hidden)


class Learning:
    """A stack with its optimiser, and the target copy that trails it."""

    def __init__(self, stack: Stack) -> None:
        self.stack = stack
        self._optimizer = Adam(stack.tensors)
        self._trailing = self._optimizer.weights.clone()
        pieces = self._trailing.split([tensor.numel() for tensor in stack.tensors])
        self.target = Stack([piece.view_as(tensor) for piece, tensor in zip(pieces, stack.tensors, strict=True)])

    def step(self, rate: float | Tensor, tau: float) -> None:
        self._optimizer.apply(rate)
        self._trailing.lerp_(self._optimizer.weights, tau)

    def catch_up(self) -> None:
        self._trailing.copy_(self._optimizer.weights)

    def state(self) -> dict[str, Tensor]:
        """Views, so that copying into them restores it."""
        return self._optimizer.state() | {"target": self._trailing}

    def by_seed(self, seeds: int) -> dict[str, Tensor]:
        """The same views, layer by layer, with the seeds along the first axis of all but the count of steps."""
        state = self.state()
        sizes = [tensor.numel() for tensor in self.stack.tensors]
        return {"steps": state.pop("steps")} | {
            f"{key}.{i}": piece.view(seeds, -1)
            for key, flat in state.items()
            for i, piece in enumerate(flat.split(sizes))
        }
