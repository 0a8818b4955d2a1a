"""Puts a measurement and a critic's estimate side by side. The measurement decides, where there is one."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from whyrl._core.contrast.estimate import Critic, estimate
from whyrl._core.contrast.measure import Samples, measure
from whyrl._core.contrast.question import AdversaryMode, Question
from whyrl._core.contrast.reading import TIE, UNSUPPORTED, read
from whyrl._core.records import Interval
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.rollout.recording import Snapshot
from whyrl._core.rollout.task import Task
from whyrl._core.stats import benjamini_hochberg, p_value
from whyrl._core.why_records import Contrast

_FALSE_DISCOVERIES = 0.05
_CANDIDATES = 16
_SEARCH_REPEATS = 64


class Answerer:
    def __init__(self, task: Task, snapshots: Sequence[Snapshot], question: Question, critic: Critic | None) -> None:
        self._task = task
        self._points = snapshots
        self._question = question
        self._critic = critic if question.span == 1 else None  # A critic values one action.
        self._seen = np.concatenate([p.observation for p in snapshots])
        self._memory = np.stack([p.memory for p in snapshots])

    def contrasts(self, adversary_modes: Sequence[AdversaryMode], samples: Samples | None) -> list[Contrast]:
        adversary_action = [self._adversary_action(adversary_mode) for adversary_mode in adversary_modes]
        critic = self._critic
        if critic:
            values = np.stack(
                [self._values(critic, *pair) for pair in zip(self._question.first, adversary_action, strict=True)],
                axis=1,
            )
            familiar = critic.is_familiar(self._seen)
        is_clear = self._beyond_luck(samples)
        contrasts = []
        for i in range(len(self._points)):
            estimated, alone = estimate(critic.parts, values[i], familiar[i]) if critic else (None, None)
            reading = alone or UNSUPPORTED
            difference = None
            signals = None
            intervals = None
            low = None
            high = None
            if samples:
                parts = self._task.world.parts
                returns = samples.returns[i]
                difference, signals = parts.by_name(samples.centre(returns[:, 0] - returns[:, 1]), returns)
                intervals = {name: samples.interval(returns[..., column]) for column, name in enumerate(difference)}
                totals = parts.reward(returns)
                low, high = samples.interval(totals)
                negligible = TIE * np.abs(samples.centre(totals)).max() if is_clear[i] else np.inf
                reading = read(difference, negligible, low, high)
                if self._task.world.start.agent_keeps_state:
                    reading = replace(UNSUPPORTED, total=reading.total)
            against = [None if actions is None else np.asarray(actions[i]) for actions in adversary_action]
            contrasts.append(
                Contrast(
                    **vars(reading),
                    action=np.asarray(self._question.first[0][i]),
                    instead_of=np.asarray(self._question.first[1][i]),
                    disturbance=against[0],
                    disturbance_instead=against[1],
                    difference=difference,
                    low=low,
                    high=high,
                    intervals=intervals,
                    signals=signals,
                    rollouts=samples.returns.shape[1] if samples else 0,
                    critic=estimated,
                    critic_alone=alone,
                )
            )
        return contrasts

    def _beyond_luck(self, samples: Samples | None) -> np.ndarray:
        """By point. Among many, one interval in 20 would exclude zero where nothing matters."""
        if not (samples and samples.by_chance):
            return np.ones(len(self._points), bool)
        doubts = []
        for returns in samples.returns:
            low, high = samples.interval(self._task.world.parts.reward(returns))
            doubts.append(p_value(Interval((low + high) / 2, low, high), len(returns)))
        return benjamini_hochberg(np.array(doubts), _FALSE_DISCOVERIES)

    def own_worst(self, manager: RolloutManager | None) -> list[AdversaryMode]:
        """For one point: each action's worst of the adversary's choice and the extremes, by rollouts if possible."""
        [snapshot] = self._points
        chosen = self._adversary_action("adversary")
        assert chosen is not None
        candidates = np.concatenate([chosen, self._task.actions.extremes(_CANDIDATES)])
        if manager:
            snapshots = [snapshot] * len(candidates)
            question = self._question.repeated(len(candidates))
            modes = [candidates] * 2
            returns = measure(manager, snapshots, question, modes, "own worst", _SEARCH_REPEATS, jitter=False).returns
            totals = manager.world.parts.reward(returns).mean(axis=1).T
        elif critic := self._critic:
            totals = np.array(
                [[self._values(critic, a, c[None]).sum() for c in candidates] for a in self._question.first]
            )
        else:
            return ["adversary"] * 2
        return [candidates[[row.argmin()]] for row in totals]

    def _adversary_action(self, adversary_mode: AdversaryMode) -> np.ndarray | None:
        if not isinstance(adversary_mode, str):
            return adversary_mode
        adversary = self._question.adversary
        return adversary.adversary_action(self._seen) if adversary and adversary_mode == "adversary" else None

    def _values(self, critic: Critic, actions: np.ndarray, adversary_action: np.ndarray | None) -> np.ndarray:
        adversary = self._question.adversary
        outcomes = (
            adversary.disturbance.outcomes(actions, adversary_action)
            if adversary and adversary_action is not None
            else [(1.0, actions)]
        )
        return np.sum([odds * critic.values(self._seen, executed, self._memory) for odds, executed in outcomes], axis=0)
