"""The episodes that the self-check plays, and how many and how long they are at each depth."""

import copy
import time
from dataclasses import dataclass, field

import numpy as np

from whyrl._core.actions import ActionSet
from whyrl._core.agents.agent import Agent
from whyrl._core.records import Episode
from whyrl._core.seeds import derive, private_episode_seeds, uniforms
from whyrl._core.sim.gym_lanes import GymLanes
from whyrl._core.sim.simulator import Simulator
from whyrl._core.sim.stock_parts import Steps

_RANDOM_SHARES = (0.0, 1.0, 0.2)  # The agent reaches far states, and random actions reach endings.
FEWEST_PROBES = len(_RANDOM_SHARES)
_SAMPLED_PROBES = 2
_SAMPLED_STEPS = 20


@dataclass(frozen=True)
class Depth:
    """The size of a self-check."""

    first_steps: int  # Where the first probe, which is the agent's own play, is cut.
    other_steps: int  # Where the others are.
    enough_steps: int  # Short probes are added until they have so many steps in all,
    most_probes: int  # or until there are so many.
    points: int  # At which to restore, beside one near the end of each episode.
    window: int  # The steps that are compared after a restore.
    lanes: int  # That are restored side by side.
    reorders: bool  # Whether some probes are replayed again, after other episodes than the first time.


BRIEF = Depth(48, 24, enough_steps=60, most_probes=6, points=2, window=6, lanes=2, reorders=False)
THOROUGH = Depth(1000, 1000, enough_steps=600, most_probes=12, points=36, window=30, lanes=8, reorders=True)
DEEPER = (  # Smallest first.
    Depth(100, 100, enough_steps=150, most_probes=6, points=9, window=15, lanes=4, reorders=False),
    Depth(300, 300, enough_steps=300, most_probes=9, points=18, window=30, lanes=8, reorders=True),
    THOROUGH,
)


@dataclass(frozen=True, eq=False, kw_only=True)
class Probe(Episode):
    ended: bool  # Otherwise it was cut, and its length and return are not a whole episode's.


@dataclass
class Recording:
    """Probes, and what was seen while they were played."""

    probes: list[Probe] = field(default_factory=list)
    sample: list[Steps] = field(default_factory=list)  # The first steps of the first probes, with their `info`.
    has_vector_reward: bool = False
    reset_seconds: list[float] = field(default_factory=list)
    step_seconds: list[float] = field(default_factory=list)
    agent_seconds: list[float] = field(default_factory=list)


def record_probes(sim: GymLanes, agent: Agent | None, actions: ActionSet, depth: Depth) -> Recording:
    """Without an agent, every action is random."""
    recording = Recording()
    probes = recording.probes
    for i, seed in enumerate(private_episode_seeds(0, "self-check", depth.most_probes)):
        limit = depth.other_steps if i else depth.first_steps
        probes.append(_play(sim, agent, actions, seed, _RANDOM_SHARES[i % FEWEST_PROBES], limit, recording))
        if len(probes) >= FEWEST_PROBES and sum(probe.length for probe in probes) >= depth.enough_steps:
            break
    recording.has_vector_reward = sim.has_vector_reward
    return recording


def _play(
    sim: Simulator,
    agent: Agent | None,
    action_set: ActionSet,
    seed: int,
    random_share: float,
    limit: int,
    recording: Recording,
) -> Probe:
    began = time.perf_counter()
    sim.reset([seed])
    recording.reset_seconds.append(time.perf_counter() - began)
    memory = agent.blank_memory(1) if agent else np.zeros(0)
    rows = []
    masks = []
    for step in range(limit):
        key = derive(seed, step)
        seen = sim.observations
        if sim.legal is not None:
            masks.append(sim.legal)
        began = time.perf_counter()
        if agent:
            chosen, memory = agent.act(seen, memory, sim.legal, key)
            action = action_set.checked(chosen)
        recording.agent_seconds.append(time.perf_counter() - began)
        if not agent or uniforms(derive(key, "coin"), 1).item() < random_share:
            action = action_set.random(derive(key, "random"), sim.legal)
        began = time.perf_counter()
        outcome = sim.step(action)
        recording.step_seconds.append(time.perf_counter() - began)
        rows.append((seen, action, outcome.rewards))
        if len(recording.probes) < _SAMPLED_PROBES and step < _SAMPLED_STEPS:
            infos = [copy.copy(outcome.infos[0])]  # An environment may hand back the same dict every time.
            recording.sample.append(Steps(seen, action, outcome._replace(infos=infos), sim.observations))
        ended = bool(outcome.terminated[0] or outcome.truncated[0])
        if ended:
            break
    observations, played, rewards = map(np.concatenate, zip(*rows, strict=True))
    legal = np.concatenate(masks) if masks else None
    terminated = bool(outcome.terminated[0])
    return Probe(seed, float(rewards.sum()), len(rows), terminated, observations, played, rewards, legal, ended=ended)
