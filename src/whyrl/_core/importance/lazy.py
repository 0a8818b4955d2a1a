"""`lazy`: the best action's value less the mean action's (Jacq et al., 2022)."""

from collections.abc import Callable
from typing import Any

import numpy as np

from whyrl._core.importance.agent_reader import AgentReader
from whyrl._core.importance.explainer import Options, lacks_restores
from whyrl._core.importance.regression import EffectModel
from whyrl._core.importance.value_network import ValueNetwork
from whyrl._core.layout import distinct
from whyrl._core.records import Training
from whyrl._core.rollout.interventions import light_disturbance
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.rollout.shortcut import own_value
from whyrl._core.rollout.task import Task
from whyrl._core.rollout.trials import try_each, usual_choices
from whyrl._core.rollout.worker import Measure
from whyrl._core.schedule import phases
from whyrl._core.schedule.budget import BudgetTooSmall
from whyrl._core.seeds import derive

_CANDIDATES = 32
_MOST_STATES = 8000
_MOST_BRANCHES = 400_000
_STOCHASTIC_REPEATS = 8
_UPDATES = 2000
_RESTORE_STEPS = 4  # A restore takes about as long as this many steps, which matters where a branch is one step.


def gap(action_values: np.ndarray) -> np.ndarray:
    """NaN or minus infinity marks an illegal action."""
    action_values = np.where(np.isneginf(action_values), np.nan, action_values)
    return np.nanmax(action_values, axis=1) - np.nanmean(action_values, axis=1)


def _actions_to_try(manager: RolloutManager) -> np.ndarray:
    """Under masks, few combinations of several entries are legal, so they are drawn where the agent has been."""
    actions = manager.task.actions
    masks = manager.world.start.probes[0].legal
    draws = np.arange(_CANDIDATES // 2)
    if masks is None or actions.layout.kind == "discrete":
        return actions.candidates(len(draws))
    return np.unique(actions.random(derive("candidates", draws), masks[draws * len(masks) // len(draws)]), axis=0)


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

    def _fit(self, manager: RolloutManager, options: Options) -> Training:
        if not self._reads_agent:
            self._fit_to_branches(manager, self._value_function(manager))
        return Training(figures={"reads_agent": self._reads_agent})

    def _value_function(self, manager: RolloutManager) -> Callable[[np.ndarray], np.ndarray]:
        if value := own_value(manager.task):
            return value
        critic = ValueNetwork(manager.task.layout)
        with manager.budget.phase(phases.LAZY_VALUE):
            critic.fit(manager, self._description.settings.gamma)
        return critic.predict

    def _fit_to_branches(self, manager: RolloutManager, value: Callable[[np.ndarray], np.ndarray]) -> None:
        """`Q = r + γV(s′)` by one step of each action. A network learns the gap, to score without the simulator."""
        actions = _actions_to_try(manager)
        adds_own = manager.task.actions.layout.kind != "discrete"  # A sample of the actions may miss the best by far.
        repeats = _STOCHASTIC_REPEATS if manager.world.draws else 1
        per_state = (usual_choices(manager, actions) + adds_own) * repeats
        branch_steps = _RESTORE_STEPS + manager.world.replays * manager.typical_length / 2
        states = int(
            np.clip(
                min(manager.budget.share(phases.LAZY_ROLLOUTS) / branch_steps, _MOST_BRANCHES) / per_state,
                1,
                _MOST_STATES,
            )
        )
        count = manager.episodes_within(min(manager.budget.share(phases.LAZY_EPISODES), 5 * states))
        episodes = manager.play_saving("lazy", count, states, light_disturbance)
        snapshots = [snapshot for episode in episodes for snapshot in episode.snapshots]
        gamma = self._description.settings.gamma
        values = try_each(manager, snapshots, actions, 1, Measure(1, gamma, value=value), "lazy", repeats, adds_own)
        if not (reached := np.isfinite(values).any(axis=1)).any():
            raise BudgetTooSmall("to try the actions")
        snapshots = [snapshot for snapshot, kept in zip(snapshots, reached, strict=True) if kept]
        values = np.pad(values[reached], ((0, 0), (0, int(adds_own))))  # The others are then gains over the agent's.
        # Noise inflates a maximum, so visits to one state are pooled first.
        seen = np.concatenate([snapshot.observation for snapshot in snapshots])
        firsts, groups = distinct(seen)
        counts = np.bincount(groups)
        pooled = np.column_stack([np.bincount(groups, column) for column in values.T]) / counts[:, None]
        usable = np.isfinite(pooled).any(axis=1)
        self._network.fit(
            seen[firsts][usable], gap(pooled[usable]), counts[usable], updates=_UPDATES, members=1, exact=True
        )
