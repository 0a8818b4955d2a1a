"""`edge`: a deep Gaussian process predicts an episode's outcome from its steps (Guo et al., NeurIPS 2021)."""

import importlib.util
from collections.abc import Iterable

import numpy as np

from whyrl._core.encoders import Encoder
from whyrl._core.errors import install_line
from whyrl._core.importance.controls import ByTime
from whyrl._core.importance.explainer import Options
from whyrl._core.records import Episode, Training
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.rollout.recording import Trajectory
from whyrl._core.rollout.task import Task
from whyrl._core.schedule import phases
from whyrl._core.schedule.budget import BudgetTooSmall
from whyrl._core.seeds import private_episode_seeds

_MOST_EPISODES = 2000
_MOST_FEATURES = 2**26
_MOST_STEPS = 1000  # Of an episode. The model sees the last ones.
_CLIP = 10  # Of standardised actions.
_MOST_OUTCOMES = 3  # With more distinct returns than win, draw and loss, the return is regressed.


class Edge(ByTime):
    """The table has a row for each outcome: its return, then the size of its weight at each padded step."""

    @classmethod
    def _lacks(cls, task: Task) -> str | None:
        return None if importlib.util.find_spec("gpytorch") else f"needs the edge extra ({install_line('edge')})"

    def _at(self, steps: np.ndarray, episode: Episode | None) -> np.ndarray:
        table = self._network.get()
        figures = self.training.figures
        # Episodes are padded on the left, so a live one is taken to have the usual length and outcome.
        length, outcome = (
            (episode.length, episode.return_) if episode else (int(figures["usual_length"]), figures["usual_return"])
        )
        weights = table[np.abs(table[:, 0] - outcome).argmin(), 1:]
        padded = steps + len(weights) - length
        return np.where((padded >= 0) & (padded < len(weights)), weights[padded.clip(0, len(weights) - 1)], 0.0)

    def _fit(self, manager: RolloutManager, options: Options) -> Training:
        encoder = Encoder(manager.task.layout)
        width = encoder.feature_count + manager.task.actions.layout.feature_count
        steps = min(manager.budget.share(phases.EDGE_EPISODES), _MOST_FEATURES / width)
        count = manager.episodes_within(steps, 2, min(_MOST_EPISODES, manager.most_held))
        if len(episodes := manager.play(private_episode_seeds(manager.seed, "edge", count), "edge")) < 2:
            raise BudgetTooSmall("to collect episodes")
        return self._fit_to(episodes, encoder)

    @classmethod
    def _lacks_in_log(cls, task: Task, episodes: int) -> str | None:
        return cls._lacks(task) or (None if episodes > 1 else "needs several episodes with their rewards")

    def _fit_to_log(self, episodes: Iterable[Trajectory], seed: int) -> Training:
        return self._fit_to(list(episodes), Encoder(self._description.observations))

    def _fit_to(self, episodes: list[Trajectory], encoder: Encoder) -> Training:
        from whyrl._core.importance.edge_model import train

        assert self._task
        actions = self._task.actions.layout
        encoder.standardize_to(np.concatenate([episode.observations for episode in episodes]))
        played = actions.features(np.concatenate([episode.actions for episode in episodes]))
        center = played.mean(axis=0)
        spread = played.std(axis=0) + 1e-6
        rows = [
            np.hstack(
                [
                    encoder.features(e.observations[-_MOST_STEPS:]).numpy(),
                    ((actions.features(e.actions[-_MOST_STEPS:]) - center) / spread).clip(-_CLIP, _CLIP),
                ]
            )
            for e in episodes
        ]
        returns = np.array([episode.return_ for episode in episodes])
        outcomes, labels = np.unique(returns, return_inverse=True)
        if 1 < len(outcomes) <= _MOST_OUTCOMES:
            weights, losses = train(encoder, rows, labels, len(outcomes))
        else:
            outcomes = outcomes[:1]
            weights, losses = train(encoder, rows, (returns - returns.mean()) / (returns.std() or 1), 1)
        self._network.set(np.column_stack([outcomes, np.abs(weights)]))
        usual = {
            "usual_length": np.median([episode.length for episode in episodes]),
            "usual_return": np.median(returns),
        }
        return Training(
            figures={"episodes": len(episodes)} | {k: float(v) for k, v in usual.items()}, curves={"loss": losses}
        )
