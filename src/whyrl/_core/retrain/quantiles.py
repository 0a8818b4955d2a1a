"""QR-DQN with the same gradient from sorted targets. The stock loss compares every pair of quantiles."""

import torch
from sb3_contrib import QRDQN


def quantile_huber_slopes(quantiles: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """The gradient of the quantile Huber loss in `quantiles`. Both are `[batch, quantiles]`."""
    (batch, count) = quantiles.shape
    targets = targets.double().sort().values
    sums = torch.nn.functional.pad(targets.cumsum(1), (1, 0))

    def shortfall(offset: int) -> torch.Tensor:
        """The sum of max(0, quantile + offset - target) over the targets."""
        below = torch.searchsorted(targets, marks := quantiles.double() + offset)
        return below * marks - sums.gather(1, below)

    lower, middle, upper = map(shortfall, (-1, 0, 1))
    levels = (torch.arange(count) + 0.5) / count
    return (((1 - levels) * (middle - lower) - levels * (count - upper + middle)) / (batch * count)).float()


class SortedQRDQN(QRDQN):
    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        assert self.replay_buffer
        self.policy.set_training_mode(True)
        self._update_learning_rate(optimizer := self.policy.optimizer)
        for _ in range(gradient_steps):
            batch = self.replay_buffer.sample(batch_size)
            rows = torch.arange(batch_size)
            with torch.no_grad():
                later = self.quantile_net_target(batch.next_observations)
                later = later[rows, :, later.mean(dim=1).argmax(dim=1)]
            discounts = self.gamma if batch.discounts is None else batch.discounts
            quantiles = self.quantile_net(batch.observations)[rows, :, batch.actions.long().ravel()]
            optimizer.zero_grad()
            targets = batch.rewards + (1 - batch.dones) * discounts * later
            quantiles.backward(quantile_huber_slopes(quantiles.detach(), targets))
            optimizer.step()
