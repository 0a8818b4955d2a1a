"""What a real system does to an agent: noise on its actions and its senses, and delay."""

from collections import deque

import numpy as np
from scipy.special import ndtri

from whyrl._core.agents.agent import Agent
from whyrl._core.layout import Layout
from whyrl._core.rollout.interventions import Intervention, StepBatch
from whyrl._core.seeds import derive, uniforms


def action_noise(level: float) -> Intervention:
    """A random action makes up this share of a continuous action, and replaces a discrete one with this probability."""

    def intervene(batch: StepBatch) -> None:
        if batch.action_set.continuous:
            random = batch.action_set.random(derive(batch.keys, "noise"))
            batch.prefer(batch.actions + level * (random - batch.actions))
        else:
            batch.blind(batch.coin("noise") < level)

    return intervene


def delay(steps: int) -> Intervention:
    """For one episode in one lane. Each action arrives so many steps late, and the first is held until then."""
    queue: deque[np.ndarray] = deque(maxlen=steps + 1)

    def intervene(batch: StepBatch) -> None:
        queue.append(batch.actions)
        batch.prefer(queue[0])

    return intervene


def can_blur(layout: Layout, example: np.ndarray) -> bool:
    return any(leaf.dtype.kind == "f" for _, _, leaf in layout.leaves(example))


class Blurred(Agent):
    """Sees each real-valued entry with Gaussian noise of `level` times its spread over the `usual` observations."""

    def __init__(self, agent: Agent, layout: Layout, usual: np.ndarray, level: float) -> None:
        self._agent = agent
        self._layout = layout
        self.memory_size = agent.memory_size
        self._sizes = {
            name: level * leaf.std(axis=0) for name, _, leaf in layout.leaves(usual) if leaf.dtype.kind == "f"
        }

    def act(
        self, observations: np.ndarray, memory: np.ndarray, legal: np.ndarray | None, keys: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        blurred = observations.copy()
        for name, _, leaf in self._layout.leaves(blurred):
            if name in self._sizes:
                draws = ndtri(uniforms(derive(keys, "blur", name), leaf[0].size))
                leaf += self._sizes[name] * draws.reshape(leaf.shape)
        return self._agent.act(blurred, memory, legal, keys)
