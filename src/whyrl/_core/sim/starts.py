"""Every restore rests on `reset(seed)` giving the same episode again. This finds out whether, and how, it does."""

import random
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import gymnasium as gym
import numpy as np

from whyrl._core.actions import ActionSet
from whyrl._core.agents.agent import Agent
from whyrl._core.records import Episode
from whyrl._core.sim import rng
from whyrl._core.sim.env_factory import EnvFactory
from whyrl._core.sim.gym_lanes import GymLanes
from whyrl._core.sim.self_check import Checker, Mismatch, reads_environment, record_probes
from whyrl._core.sim.simulator import StepCounter
from whyrl._core.sim.traits import traits_of


@dataclass
class Start:
    probes: list[Episode]
    problem: str | None  # How a second play of the probes differed, if it did.
    single_use: bool = False
    agent_reads_env: bool = False
    substitutions: list[str] = field(default_factory=list)

    @property
    def random_return(self) -> float:
        """A rough figure for random play: one episode's."""
        return self.random_returns[0]

    @property
    def random_returns(self) -> list[float]:
        return [probe.return_ for probe in self.probes[1::3]]


def find_start(env_factory: EnvFactory, agent: Agent, actions: ActionSet, step_counter: StepCounter) -> Start:
    """Wraps `env_factory` where that makes it repeatable."""
    if reason := traits_of(env_factory.first).forward_only:
        sim = GymLanes(lambda: env_factory.first, env_factory.layout, step_counter, 1)
        return Start(record_probes(sim, agent.quick, actions), reason)
    used_globals = False

    def attempt(make: Callable[[], gym.Env], single_use: bool = False) -> Start:
        nonlocal used_globals
        sim = GymLanes(make, env_factory.layout, step_counter, 1, single_use=single_use)
        start = Start(record_probes(sim, agent.quick, actions), None, single_use)
        np.random.random(), random.random()  # Or a reset that seeds them would leave them just as it found them.
        before = rng.global_fingerprint()  # A replay runs no agent, so any change is the environment's.
        try:
            Checker(start.probes, env_factory.layout).replays(sim)
        except Mismatch as mismatch:
            start.problem = str(mismatch)
        used_globals = rng.global_fingerprint() != before
        return start

    notes = []
    start = attempt(lambda: env_factory.first)
    if used_globals:
        env_factory.wrap(rng.PrivateGlobals)
        notes.append("The environment draws from the global generators, so each reset seeds those too.")
        start = attempt(lambda: env_factory.first)
    unseeded = start.problem and _has_unseeded_generator(env_factory.first, start.probes[0], actions)
    if unseeded and not (seeded := attempt(partial(rng.SeedEverything, env_factory.first))).problem:
        env_factory.wrap(rng.SeedEverything)
        notes.append("The environment has a generator that ignores the seed, so each reset seeds it.")
        start = seeded
    if start.problem:
        try:
            fresh = attempt(env_factory.another, single_use=True)
        except Exception:  # A remote simulator may refuse a second instance, and the first still works.
            fresh = start
        if not fresh.problem:
            notes.append("The environment keeps state across resets, so each episode gets a new instance.")
            start = fresh
    start.agent_reads_env = reads_environment(agent, start.probes[0], actions)
    start.substitutions = notes
    return start


def _has_unseeded_generator(env: gym.Env, probe: Episode, actions: ActionSet) -> bool:
    env.reset(seed=probe.seed)
    first = rng.fingerprint(env)
    for action in actions.layout.unstack(probe.actions):
        if any(env.step(action)[2:4]):
            break
    env.reset(seed=probe.seed)
    return rng.fingerprint(env) != first
