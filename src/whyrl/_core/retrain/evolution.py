"""Searches for a gain and an offset of each of a policy's inputs, under which its failed episodes succeed.

An override of a few steps says little of a fault that builds up all along an episode, such as a descent that is always
too fast. A change of the whole policy does, and with so few parameters an evolution strategy (Salimans et al., 2017)
needs only some hundred episodes. It also optimises the deterministic policy itself, without discounting.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch

from whyrl._core.agents.dense import first_dense_layer
from whyrl._core.agents.sb3 import Sb3Agent
from whyrl._core.failure import FailureRule
from whyrl._core.retrain.harvest import Harvest, Situations
from whyrl._core.rollout.interventions import StepBatch
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.rollout.recording import Trajectory
from whyrl._core.seeds import generator, private_episode_seeds

_MOST_INPUTS = 40  # That vary. With more, a generation has too few episodes for each parameter.
_NOISE_LEVELS = (0.15, 0.09, 0.05, 0.025, 0.01)  # Of a gain, and of an offset in its input's standard deviations.
_WORST_SHARE = 0.1
_MOST_PAIRS = 64  # Of a generation.
_FEWEST_PAIRS = 8  # To judge a level of noise by.
_HARD_SHARE = 0.5  # Of the pairs, which start as a recent failure did.
_HARD_SEEDS = 30
_MOST_REPEATS = 3  # Of one hard seed in a generation.
_STEP = 0.3  # What pure noise would move each parameter by, in noise levels.
_PLANNED_SHARE = 0.9  # Of the allowance, since the lengths of episodes vary.


def can_evolve(agent: Sb3Agent, played: Harvest) -> bool:
    if first_dense_layer(agent.policy) is None:
        return False
    return 0 < int(np.count_nonzero(np.ptp(_inputs(agent, played), axis=0))) <= _MOST_INPUTS


class InputEvolution:
    def __init__(self, manager: RolloutManager, agent: Sb3Agent, rule: FailureRule, played: Harvest) -> None:
        """`played` are episodes of the agent as it is now. Some are played again, to choose the noise."""
        layer = first_dense_layer(agent.policy)
        assert layer
        self._manager = manager
        self._agent = agent
        self._rule = rule
        self._layer = layer
        inputs = _inputs(agent, played)
        has_bias = layer.bias is not None
        self._center = inputs.mean(axis=0) * has_bias
        self._spread = inputs.std(axis=0) * has_bias
        self._length = float(np.mean([episode.length for episode in played.episodes]))
        self._hard_seeds = [episode.seed for episode in played.failures]
        self._pairs = 0
        self._has_moved = False
        self._noise = self._tolerated_noise(played.episodes)

    @property
    def is_futile(self) -> bool:
        """Whether no change has made any difference, as where the policy ignores the input that matters."""
        return self._pairs >= _FEWEST_PAIRS and not self._has_moved

    def learn(self, purpose: str, progress: float) -> list[bool]:
        """Within the allowance, once `progress` of all training is done. Says which of the new episodes failed."""
        budget = self._manager.budget
        generations = math.ceil(self._affordable_pairs() / _MOST_PAIRS)
        verdicts = []
        for number in range(generations):
            with budget.equal_part(generations - number):
                verdicts += self._generation(f"{purpose} generation {number}", _STEP * min(1, 2 * (1 - progress)))
        return verdicts

    def _affordable_pairs(self) -> int:
        return int(_PLANNED_SHARE * self._manager.budget.allowance / self._length / 2)

    def _generation(self, purpose: str, step: float) -> list[bool]:
        """The two episodes of a pair share their seed, and have opposite changes."""
        from scipy.stats import rankdata  # Slow to import, and every command loads this module.

        if not (pairs := self._affordable_pairs()):
            return []
        recent = self._hard_seeds[::-1][:_HARD_SEEDS]
        hard = (recent * _MOST_REPEATS)[: int(_HARD_SHARE * pairs)]
        seeds = hard + private_episode_seeds(self._manager.seed, purpose, pairs - len(hard))
        directions = self._directions(pairs, purpose)
        changes = self._noise * np.stack([directions, -directions], axis=1).reshape(-1, *directions.shape[1:])
        played = self._play(np.repeat(seeds, 2).tolist(), changes, purpose)
        pairs = len(played) // 2
        if not pairs:
            return []
        played = played[: 2 * pairs]
        failed = np.reshape([self._rule.failed(episode) for episode in played], (pairs, 2))
        # Ranks keep one outlier from deciding. A failure counts for more than any difference between successes.
        fitness = rankdata([episode.return_ for episode in played]).reshape(pairs, 2) / len(played) - failed
        leads = fitness[:, 0] - fitness[:, 1]
        self._pairs += pairs
        if size := np.linalg.norm(leads):
            self._has_moved = True
            self._absorb(step * self._noise * np.tensordot(leads / size, directions[:pairs], axes=1))
        self._hard_seeds += [seeds[i] for i in range(len(hard), pairs) if failed[i].any()]
        return failed[len(hard) :].ravel().tolist()

    def _tolerated_noise(self, episodes: Sequence[Trajectory]) -> float:
        """The largest under which a typical episode is no worse than the agent's own worst ones."""
        bar = np.quantile([episode.return_ for episode in episodes], _WORST_SHARE)
        seeds = [episode.seed for episode in episodes[-_FEWEST_PAIRS:]]
        for noise in _NOISE_LEVELS[:-1]:
            played = self._play(seeds, noise * self._directions(len(seeds), "noise"), "noise")
            if played and np.median([episode.return_ for episode in played]) >= bar:
                return noise
        return _NOISE_LEVELS[-1]

    def _directions(self, count: int, purpose: str) -> np.ndarray:
        """`[count, 2, inputs]`: the gains less 1, and the offsets."""
        return generator(self._manager.seed, purpose, "directions").standard_normal((count, 2, len(self._center)))

    def _play(self, seeds: Sequence[int], changes: np.ndarray, purpose: str) -> list[Trajectory]:
        agent = self._agent.quick
        scales, shifts = self._affine(changes)

        def intervene(batch: StepBatch) -> None:
            inputs, frames = agent.inputs(batch.observations, batch.memory)
            changed = (inputs * scales[batch.lanes] + shifts[batch.lanes]).astype(np.float32)
            actions, _ = agent.act_on(changed, frames, batch.memory, batch.legal, batch.keys)
            batch.actions = batch.action_set.checked(actions)

        played = self._manager.play(seeds, purpose, intervene, observations=self._rule.needs_observations)
        self._length = float(np.mean([episode.length for episode in played])) if played else self._length
        return played

    def _affine(self, changes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        gains = changes[..., 0, :]
        return 1 + gains, changes[..., 1, :] * self._spread - gains * self._center

    @torch.no_grad()
    def _absorb(self, change: np.ndarray) -> None:
        """Into the first layer's weights, so that the policy stays an ordinary one."""
        layer = self._layer
        scales, shifts = map(layer.weight.new_tensor, self._affine(change))
        if layer.bias is not None:
            layer.bias.add_(layer.weight @ shifts)
        layer.weight.mul_(scales)


def _inputs(agent: Sb3Agent, played: Harvest) -> np.ndarray:
    seen = Situations.at([snapshot for episode in played.episodes for snapshot in episode.snapshots])
    return agent.inputs(seen.observations, seen.memory)[0]
