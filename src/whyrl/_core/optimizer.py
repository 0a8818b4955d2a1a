"""The optimiser of every network that whyrl fits itself."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.optim.adamw import adamw

_BETA1 = 0.9
_BETA2 = 0.999
_EPSILON = 1e-8


class Adam:
    """Holds the moments for `torch.optim`'s functional AdamW, which makes the update.

    The class `torch.optim.AdamW` runs the same kernel. But it imports `torch._dynamo`, which took 1.1 s, and with its
    bookkeeping an update of a `Scorer` took a quarter longer.
    """

    def __init__(self, parameters: Iterable[Tensor], weight_decay: float = 0.0) -> None:
        self._parameters = list(parameters)
        self._weight_decay = weight_decay
        self.means = [torch.zeros_like(parameter) for parameter in self._parameters]
        self.squares = [torch.zeros_like(parameter) for parameter in self._parameters]
        self.steps = [parameter.new_zeros((), dtype=torch.float32) for parameter in self._parameters]

    def step(self, rate: float | Tensor) -> None:
        """Applies the gradients, and clears them for autograd's next sum."""
        self.apply(rate)
        for parameter in self._parameters:
            parameter.grad = None

    @torch.no_grad()
    def apply(self, rate: float | Tensor) -> None:
        """Skips a parameter that has no gradient. With a tensor for `rate`, nothing leaves the device."""
        gradients = {i: parameter.grad for i, parameter in enumerate(self._parameters) if parameter.grad is not None}
        adamw(
            params=[self._parameters[i] for i in gradients],
            grads=list(gradients.values()),
            exp_avgs=[self.means[i] for i in gradients],
            exp_avg_sqs=[self.squares[i] for i in gradients],
            max_exp_avg_sqs=[],
            state_steps=[self.steps[i] for i in gradients],
            fused=True,
            amsgrad=False,
            beta1=_BETA1,
            beta2=_BETA2,
            lr=rate,
            weight_decay=self._weight_decay,
            eps=_EPSILON,
            maximize=False,
        )
