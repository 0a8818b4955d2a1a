"""`lazy`: the best action's value less the mean action's (Jacq et al., 2022)."""

from collections.abc import Callable
from typing import Any

import numpy as np

from whyrl._core.importance.agent_reader import AgentReader
from whyrl._core.importance.critic import Critic
from whyrl._core.importance.explainer import Options, lacks_restores
from whyrl._core.importance.regression import EffectModel, distinct
from whyrl._core.records import Training
from whyrl._core.rollout.interventions import light_disturbance
from whyrl._core.rollout.runner import Runner
from whyrl._core.rollout.shortcut import own_value
from whyrl._core.rollout.task import Task
from whyrl._core.rollout.trials import try_each, usual_choices

_CANDIDATES = 32
_MOST_STATES, _MOST_BRANCHES = 8000, 400_000
_REPEATS_UNDER_CHANCE = 8
_RESTORE_STEPS = 4  # A restore takes about as long as this many steps, which matters where a branch is one step.


def gap(action_values: np.ndarray) -> np.ndarray:
    """NaN marks an illegal action."""
    return np.nanmax(action_values, axis=1) - np.nanmean(action_values, axis=1)


class Lazy(AgentReader):
    _reading = "action_values"
    _network: EffectModel

    @classmethod
    def _lacks(cls, task: Task) -> str | None:
        lack = not task.agent.offers("action_values") and lacks_restores(task)
        return f"finds no Q-network in this agent, so it {lack}" if lack else None

    def _build(self) -> EffectModel:
        return EffectModel(self._description.observations)

    def _read(self, insight: Any, observations: np.ndarray, memory: np.ndarray, legal: np.ndarray | None) -> np.ndarray:
        values = insight.action_values(observations, memory, self._bound_task.actions.candidates(_CANDIDATES))
        return gap(values if legal is None else np.where(legal, values, np.nan))

    def _estimate(self, observations: np.ndarray) -> np.ndarray:
        return self._network.predict(observations)

    def _fit(self, runner: Runner, options: Options) -> Training:
        if not self._reads_agent:
            self._fit_to_branches(runner, self._value_function(runner))
        return Training(figures={"reads_agent": self._reads_agent})

    def _value_function(self, runner: Runner) -> Callable[[np.ndarray], np.ndarray]:
        if value := own_value(runner.task):
            return value
        critic = Critic(runner.task.layout)
        with runner.budget.stage(0.5):
            critic.fit(runner, self._description.settings.gamma)
        return critic.predict

    def _fit_to_branches(self, runner: Runner, value: Callable[[np.ndarray], np.ndarray]) -> None:
        """`Q = r + γV(s′)` by one step of each action. A network learns the gap, to score without the simulator."""
        actions = runner.task.actions.candidates(_CANDIDATES // 2)
        repeats = _REPEATS_UNDER_CHANCE if runner.world.draws else 1
        per_state = usual_choices(runner, actions) * repeats
        branch_steps = _RESTORE_STEPS + runner.world.replays * runner.typical_length / 2
        states = int(
            np.clip(min(0.7 * runner.budget.allowance / branch_steps, _MOST_BRANCHES) / per_state, 1, _MOST_STATES)
        )
        count = runner.episodes_within(min(0.2 * runner.budget.allowance, 5 * states))
        episodes = runner.play_saving("lazy", count, states, light_disturbance)
        points = [point for episode in episodes for point in episode.points]
        gamma = self._description.settings.gamma
        values = try_each(runner, points, actions, "lazy", repeats, span=1, horizon=1, gamma=gamma, value=value)
        if not (reached := np.isfinite(values).any(axis=1)).any():
            raise runner.budget.too_small("to try the actions")
        points, values = [point for point, kept in zip(points, reached, strict=True) if kept], values[reached]
        # Noise inflates a maximum, so visits to one state are pooled first.
        seen = np.concatenate([point.observation for point in points])
        firsts, groups = distinct(seen)
        counts = np.bincount(groups)
        pooled = np.column_stack([np.bincount(groups, column) for column in values.T]) / counts[:, None]
        usable = np.isfinite(pooled).any(axis=1)
        self._network.fit(
            seen[firsts][usable], gap(pooled[usable]), counts[usable], updates=2000, members=1, exact=True
        )
