"""How far the old agent's actions lie from the new one's, along the new one's episodes."""

from collections.abc import Sequence

import numpy as np

from whyrl._core.actions import ActionSet
from whyrl._core.agents.agent import Agent
from whyrl._core.diff_records import Differences
from whyrl._core.records import Episode
from whyrl._core.seeds import derive, seeded_globals

ROUNDING = 1e-4  # Of an action's range. A smaller gap may come from the size of a batch.
_LEAST_THRESHOLD = 0.1
_ALIKE_SHARE = 1 / 3  # Of the steps. Agents that agree exactly at so many have a common origin, and any gap counts.
_LARGE_QUANTILE = 0.75


def gaps_along(agent: Agent, actions: ActionSet, episodes: Sequence[Episode], keys: np.ndarray) -> list[np.ndarray]:
    """At each step, the largest share of its range by which an entry differs, or 1 for another discrete action.

    The agent watches each episode from its start, and draws from the `keys` that the episode's own agent drew from.
    """
    lengths = np.array([episode.length for episode in episodes], int)
    gaps = np.zeros((len(episodes), lengths.max(initial=0)), np.float32)
    lanes = np.arange(len(episodes))
    memory = agent.blank_memory(len(episodes))
    ranges = np.where(actions.high > actions.low, actions.high - actions.low, 1)
    with seeded_globals("gaps"):
        for step in range(gaps.shape[1]):
            going = lengths[lanes] > step
            lanes = lanes[going]
            own = [episodes[lane] for lane in lanes.tolist()]
            seen = np.concatenate([episode.observations[step : step + 1] for episode in own])
            masks = [episode.legal[step] for episode in own if episode.legal is not None]
            chosen, memory = agent.act(
                seen, memory[going], np.array(masks) if masks else None, derive(keys[lanes], step)
            )
            played = np.array([episode.actions[step] for episode in own], float)
            distance = np.abs(actions.checked(chosen) - played).reshape(len(own), -1)
            gaps[lanes, step] = (distance / ranges).max(axis=1) if actions.continuous else distance.any(axis=1)
    return [row[:length].copy() for row, length in zip(gaps, lengths, strict=True)]


def summarize_gaps(gaps: Sequence[np.ndarray], continuous: bool) -> Differences:
    """Two continuous agents that were trained apart differ at nearly every step. Then only the largest gaps count."""
    every = np.concatenate(gaps)
    threshold = ROUNDING
    if continuous and np.mean(every < ROUNDING) < _ALIKE_SHARE:
        threshold = max(_LEAST_THRESHOLD, float(np.floor(100 * np.quantile(every, _LARGE_QUANTILE))) / 100)
    return Differences(
        share=float(np.mean(every >= threshold)),
        episodes=sum(bool((own >= threshold).any()) for own in gaps),
        threshold=threshold if continuous else None,
        median=float(np.median(every)) if continuous else None,
    )
