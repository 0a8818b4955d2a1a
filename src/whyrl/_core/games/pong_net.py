"""The network of the catalog's Pong agents."""

from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor, nn


class SlimCnn(BaseFeaturesExtractor):
    """The Nature network with half its channels, for four frames of 84×84."""

    def __init__(self, observation_space: spaces.Box) -> None:
        super().__init__(observation_space, features_dim=128)
        self.layers = nn.Sequential(
            *(nn.Conv2d(4, 16, 8, stride=4), nn.ReLU()),
            *(nn.Conv2d(16, 32, 4, stride=2), nn.ReLU()),
            *(nn.Conv2d(32, 32, 3), nn.ReLU()),
            *(nn.Flatten(), nn.Linear(32 * 7 * 7, self.features_dim), nn.ReLU()),
        )

    def forward(self, frames: Tensor) -> Tensor:
        # Without the background, the ball and the paddles are all that is left. One pass shifts and scales.
        return self.layers(frames.new_tensor(-4 * 87 / 255).add(frames, alpha=4))


POLICY_ARGUMENTS = {"features_extractor_class": SlimCnn, "net_arch": []}
