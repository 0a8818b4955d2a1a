"""What makes a moment critical: the entries that drive the score, a map of it, and the moments that recur."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from scipy.cluster.hierarchy import fclusterdata

from whyrl._core.errors import InputError
from whyrl._core.importance.explainer import Explainer
from whyrl._core.layout import distinct
from whyrl._core.records import Driver, ExplainedEpisode, FeatureAttribution, Kind, StateMap
from whyrl._core.rollout.interventions import light_disturbance
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.schedule import phases
from whyrl._core.schedule.scheduler import Goal
from whyrl._core.seeds import generator, private_episode_seeds
from whyrl._core.sim.names import observation_grid

_TOP_SHARE = 0.05
_ATTRIBUTED_STATES = 128
_PERMUTATIONS = 12
_MOST_EVALUATIONS = 400
_MOST_MAPPED_ENTRIES = 8
_MAPPED_STATES = 20_000
_MOST_MAPPED_EPISODES = 500
_DESCRIBING_ENTRIES = 3
_ALIKE = 0.7  # Standard deviations between the states of one kind, on average.
_MOST_KINDS = 6


class NearbyStates(Goal):
    """Lightly disturbed episodes for the map, since a score means little at states that the agent never reaches."""

    title = "Visiting states for the map"
    weight = phases.STATE_MAP

    def __init__(self, manager: RolloutManager, explainer: Explainer | None, spare: Callable[[], float]) -> None:
        """`spare` is 0 while the report is vague, and 1 once it is clear."""
        self.seen: list[np.ndarray] = []  # By episode.
        self._manager = manager
        self._spare = spare
        entries = len(manager.task.subject.observation_names)
        self._is_wanted = 0 < entries <= _MOST_MAPPED_ENTRIES and (explainer is None or _scores_by_state(explainer))
        self._seeds = private_episode_seeds(manager.seed, "map", _MOST_MAPPED_EPISODES)

    def uncertainty(self) -> float:
        is_enough = self.spent >= 2 * _MAPPED_STATES or len(self.seen) == len(self._seeds)
        return self._spare() if self._is_wanted and not is_enough else 0.0

    def least_steps(self) -> float:
        return 2 * self._manager.typical_length  # Every other episode is disturbed.

    def advance(self, steps: float) -> None:
        count = self._manager.episodes_within(min(steps, 2 * _MAPPED_STATES - self.spent), 2)
        played = self._manager.play(self._seeds[len(self.seen) :][:count], "map", light_disturbance)
        self.seen += [episode.observations for episode in played]


def _scores_by_state(explainer: Explainer) -> bool:
    return explainer._sees_state and not explainer._needs_history


def feature_attribution(
    manager: RolloutManager, explainer: Explainer, episodes: Sequence[ExplainedEpisode], nearby: list[np.ndarray]
) -> FeatureAttribution | None:
    """None for observations that are pictures."""
    names = manager.task.subject.observation_names
    layout = manager.task.layout
    if not names:
        return None
    seen = np.concatenate([episode.observations for episode in episodes])
    entries = layout.numbers(seen)
    importance = np.concatenate([episode.importance for episode in episodes])
    by_state = _scores_by_state(explainer)
    drivers = _drivers(manager, explainer, seen, importance, names) if by_state and len(names) > 1 else {}
    shares = np.array([drivers[i].share if drivers else 1 / len(names) for i in range(len(names))])
    leading = np.argsort(-shares, kind="stable")
    return FeatureAttribution(
        [drivers[i] for i in leading] if drivers else [],
        _kinds(
            manager, episodes, entries.std(axis=0), shares, {int(i): names[i] for i in leading[:_DESCRIBING_ENTRIES]}
        ),
        _map(manager, explainer, np.concatenate([seen, *nearby]), np.sort(leading[:2]), names)
        if by_state and len(names) <= _MOST_MAPPED_ENTRIES
        else None,
    )


def _drivers(
    manager: RolloutManager, explainer: Explainer, seen: np.ndarray, importance: np.ndarray, names: list[str]
) -> dict[int, Driver]:
    """Shapley values of the score at the top states, against other states of the same episodes."""
    from captum.attr import ShapleyValueSampling

    entries = manager.task.layout.numbers(seen)
    rng = generator(manager.seed, "drivers")
    top = np.argsort(-importance, kind="stable")[: max(1, round(_TOP_SHARE * len(seen)))]
    inputs, baselines = (torch.from_numpy(entries[rng.choice(rows, _ATTRIBUTED_STATES)]) for rows in (top, len(seen)))

    def score(mixed: torch.Tensor) -> torch.Tensor:
        batch = manager.task.layout.from_numbers(mixed.numpy(), seen.dtype)
        return torch.from_numpy(explainer.importance(batch))

    permutations = int(np.clip(_MOST_EVALUATIONS // len(names), 2, _PERMUTATIONS))
    try:
        values = ShapleyValueSampling(score).attribute(inputs, baselines, n_samples=permutations)
    except InputError:  # A user's function may refuse a mix of two observations, which no episode gives.
        return {}
    lift = values.mean(dim=0).abs().numpy()
    if not lift.sum():
        return {}
    critical = np.median(entries[top], axis=0)
    usual = np.median(entries, axis=0)
    return {
        i: Driver(name, float(lift[i] / lift.sum()), float(critical[i]), float(usual[i]))
        for i, name in enumerate(names)
    }


def _map(
    manager: RolloutManager, explainer: Explainer, seen: np.ndarray, shown: np.ndarray, names: list[str]
) -> StateMap:
    seen = seen[generator(manager.seed, "map").permutation(distinct(seen)[0])[:_MAPPED_STATES]]
    states = manager.task.layout.numbers(seen)[:, shown]
    grid = observation_grid(manager.world.env_factory.first)
    return StateMap(
        [names[i] for i in shown], states.astype(np.float32), explainer.importance(seen).astype(np.float32), grid
    )


def _kinds(
    manager: RolloutManager,
    episodes: Sequence[ExplainedEpisode],
    spread: np.ndarray,
    shares: np.ndarray,
    describing: dict[int, str],
) -> list[Kind]:
    layout = manager.task.layout
    kinds = []
    for sign in ("helpful", "harmful"):
        found = [(episode, moment) for episode in episodes for moment in episode.moments if moment.kind == sign]
        if len(found) < 2:
            continue
        states = layout.numbers(np.stack([episode.observations[moment.step] for episode, moment in found]))
        # Categories are alike only if they are the same.
        scaled = states if layout.sizes else states / np.where(spread > 0, spread, 1) * np.sqrt(shares)
        labels = fclusterdata(scaled, _ALIKE, "distance", method="average")
        for label in np.unique(labels):
            members = [pair for pair, own in zip(found, labels, strict=True) if own == label]
            if len({episode.seed for episode, _ in members}) > 1:
                center = np.median(states[labels == label], axis=0)
                effect = float(np.mean([moment.effect or 0 for _, moment in members]))
                kinds.append(
                    Kind(
                        {name: float(center[i]) for i, name in describing.items()},
                        effect,
                        [(e.seed, m.step) for e, m in members],
                    )
                )
    return sorted(kinds, key=lambda kind: -abs(kind.effect) * len(kind.moments))[:_MOST_KINDS]
