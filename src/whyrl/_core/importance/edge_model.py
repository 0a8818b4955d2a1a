"""EDGE's network and variational Gaussian process, on GPyTorch."""

import gpytorch
import numpy as np
import torch
from gpytorch.kernels import RBFKernel, ScaleKernel
from torch import nn
from torch.distributions import Categorical, Normal

from whyrl._core.encoders import Encoder
from whyrl._core.optimizer import Adam

_MIXER_WIDTH = 32
_MIXED = 16
_HIDDEN = 8
_INDUCING = 100
_INDUCING_JITTER = 0.1
_INITIAL_WEIGHT_STD = 0.01
_LEAST_NOISE = 0.05
_LEARNING_RATE = 0.01
_L1 = 0.01
_SAMPLES = 8
_STEPS_PER_BATCH = 2000
_STEPS_IN_ALL = 2_000_000
_CONVOLUTION_COST = 5  # Of a step, against one without convolutions.
_BATCH_EPISODES_RANGE = (8, 64)
_UPDATES_RANGE = (50, 500)
_MOST_EPOCHS = 100


class _Process(gpytorch.models.ApproximateGP):
    """Over [h_t, e], with one ARD kernel for the step and one for the episode. GPyTorch's strategy is whitened."""

    def __init__(self, inducing: torch.Tensor) -> None:
        law = gpytorch.variational.CholeskyVariationalDistribution(len(inducing))
        super().__init__(gpytorch.variational.VariationalStrategy(self, inducing, law, learn_inducing_locations=True))
        step, episode = (
            ScaleKernel(RBFKernel(ard_num_dims=_HIDDEN, active_dims=tuple(range(first, first + _HIDDEN))))
            for first in (0, _HIDDEN)
        )
        self.kernel = step + episode

    def forward(self, x: torch.Tensor) -> gpytorch.distributions.MultivariateNormal:
        return gpytorch.distributions.MultivariateNormal(x.new_zeros(x.shape[:-1]), self.kernel(x))


class _Model(nn.Module):
    def __init__(self, encoder: Encoder, examples: list[torch.Tensor], steps: int, outputs: int) -> None:
        super().__init__()
        self.encoder = encoder
        self._steps = steps
        width = examples[0].shape[1] - encoder.feature_count + encoder.width
        self.mixer = nn.Sequential(nn.Linear(width, _MIXER_WIDTH), nn.ReLU(), nn.Linear(_MIXER_WIDTH, _MIXED))
        self.memory = nn.GRU(_MIXED, _HIDDEN, batch_first=True)
        self.embedding = nn.Linear(_HIDDEN, _HIDDEN)
        with torch.no_grad():
            latents = self.latents(examples)
        inducing = latents[torch.randint(len(latents), (_INDUCING,))]
        self.process = _Process(inducing + _INDUCING_JITTER * torch.randn_like(inducing))
        self.weights = nn.Parameter(_INITIAL_WEIGHT_STD * torch.randn(outputs, steps))
        self.bias = nn.Parameter(torch.zeros(()))
        self.log_noise = nn.Parameter(torch.zeros(()))

    def latents(self, inputs: list[torch.Tensor]) -> torch.Tensor:
        seen, actions = torch.cat(inputs).tensor_split([self.encoder.feature_count], dim=1)
        mixed = self.mixer(torch.cat([self.encoder(seen), actions], dim=1)).split(list(map(len, inputs)))
        states, _ = self.memory(
            torch.stack([nn.functional.pad(own, (0, 0, self._steps - len(own), 0)) for own in mixed])
        )
        return torch.cat([states, self.embedding(states[:, -1:]).expand_as(states)], dim=2).flatten(0, 1)

    def log_likelihood(self, inputs: list[torch.Tensor], outcomes: torch.Tensor) -> torch.Tensor:
        """Its expectation, over each step's marginal as in GPyTorch's own likelihoods."""
        law = self.process(self.latents(inputs))
        values = Normal(law.mean, law.variance.sqrt()).rsample(torch.Size([_SAMPLES])).view(_SAMPLES, len(inputs), -1)
        mixed = values @ self.weights.T
        if len(self.weights) > 1:
            return Categorical(logits=mixed).log_prob(outcomes).mean()
        return Normal(mixed[..., 0] + self.bias, _LEAST_NOISE + self.log_noise.exp()).log_prob(outcomes).mean()


def train(
    encoder: Encoder, inputs: list[np.ndarray], outcomes: np.ndarray, outputs: int
) -> tuple[np.ndarray, list[float]]:
    """An episode has a row of state and action features a step. Returns `[outputs, steps]` weights, and losses."""
    x = list(map(torch.from_numpy, inputs))
    y = torch.from_numpy(outcomes.astype(np.float32))
    episodes = len(x)
    steps = max(map(len, x))
    size = int(np.clip(_STEPS_PER_BATCH // steps, *_BATCH_EPISODES_RANGE))
    model = _Model(encoder, x[:size], steps, outputs)
    losses = []
    optimizer = Adam(model.parameters())
    affordable_episodes = _STEPS_IN_ALL / (_CONVOLUTION_COST if encoder.convolves else 1) / steps
    updates = int(np.clip(min(affordable_episodes, _MOST_EPOCHS * episodes) / size, *_UPDATES_RANGE))
    for _ in range(updates):
        rows = torch.randint(episodes, (size,))
        elbo = (
            model.log_likelihood([x[row] for row in rows], y[rows])
            - model.process.variational_strategy.kl_divergence() / episodes
        )
        loss = _L1 * model.weights.abs().sum() - elbo
        loss.backward()
        optimizer.step(_LEARNING_RATE)
        losses.append(loss.item())
    return model.weights.detach().numpy(), losses
