"""The optimiser of every network that whyrl fits itself."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

_BETA1 = 0.9
_BETA2 = 0.999
_EPSILON = 1e-8
_VECTOR_WIDTH = 64


class Adam:
    """Gathers the parameters in place into one flat tensor, which `torch.optim`'s functional AdamW updates.

    The class `torch.optim.AdamW` runs the same kernel. But it imports `torch._dynamo`, which takes 1.1 s, and with its
    bookkeeping an update of a `Scorer` takes a quarter longer.
    """

    def __init__(self, parameters: Iterable[Tensor], weight_decay: float = 0.0) -> None:
        parameters = list(parameters)
        sizes = [parameter.numel() for parameter in parameters]
        flat = nn.utils.parameters_to_vector(parameters).detach()
        # The kernel rounds an incomplete last vector differently, and a weight's place must not matter.
        padded = flat.new_zeros(4, len(flat) + -len(flat) % _VECTOR_WIDTH)
        self._padded = padded.unbind()
        self.weights, self._gradient, self._mean, self._square = padded[:, : len(flat)]
        self.weights.copy_(flat)
        self._weight_decay = weight_decay
        self._steps = flat.new_zeros((), dtype=torch.float32)
        for parameter, weights, gradient in zip(
            parameters, self.weights.split(sizes), self._gradient.split(sizes), strict=True
        ):
            parameter.data = weights.view_as(parameter)
            parameter.grad = gradient.view_as(parameter)

    def step(self, rate: float | Tensor) -> None:
        """Applies the gradients, and clears them for autograd's next sum."""
        self.apply(rate)
        self._gradient.zero_()

    def apply(self, rate: float | Tensor) -> None:
        """With a tensor for `rate`, nothing leaves the device."""
        weights, gradient, mean, square = self._padded
        adamw(
            params=[weights],
            grads=[gradient],
            exp_avgs=[mean],
            exp_avg_sqs=[square],
            max_exp_avg_sqs=[],
            state_steps=[self._steps],
            fused=True,
            amsgrad=False,
            beta1=_BETA1,
            beta2=_BETA2,
            lr=rate,
            weight_decay=self._weight_decay,
            eps=_EPSILON,
            maximize=False,
        )

    def state(self) -> dict[str, Tensor]:
        """Views, so that copying into them restores it."""
        return {"weights": self.weights, "mean": self._mean, "square": self._square, "steps": self._steps}
