"""Every restore rests on `reset(seed)` giving the same episode again. This finds out whether, and how, it does."""

import random
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import gymnasium as gym
import numpy as np

from whyrl._core.actions import ActionSet
from whyrl._core.agents.agent import Agent
from whyrl._core.seeds import derive, seeded_globals
from whyrl._core.sim import rng
from whyrl._core.sim.env_factory import EnvFactory
from whyrl._core.sim.gym_lanes import GymLanes
from whyrl._core.sim.pricing import PRICED_STEPS, Priced
from whyrl._core.sim.probes import BRIEF, Depth, Probe, Recording, record_probes
from whyrl._core.sim.self_check import Checker, Mismatch
from whyrl._core.sim.simulator import StepCounter
from whyrl._core.sim.traits import traits_of

_PRICING = replace(BRIEF, first_steps=PRICED_STEPS, most_probes=1)
_BATCH_ROUNDING = 1e-4


@dataclass
class Start:
    recording: Recording
    problem: str | None = None  # How a second play of the probes differed, if it did.
    single_use: bool = False  # Whether each episode needs a new instance.
    draws: bool = False  # Whether steps drew from a generator that can be reseeded.
    draws_globally: bool = False  # Whether the environment drew from `random` or `np.random` itself.
    agent_reads_env: bool = False
    agent_keeps_state: bool = False  # Such as a generator of its own, which every call moves on.
    prices: list[float] = field(default_factory=list)  # The nominal times of a few steps.
    substitutions: list[str] = field(default_factory=list)

    @property
    def probes(self) -> list[Probe]:
        """The first is the agent's own play."""
        return self.recording.probes

    @property
    def random_return(self) -> float:
        """A rough figure for random play: one probe's."""
        return self.random_returns[0]

    @property
    def random_returns(self) -> list[float]:
        return [probe.return_ for probe in self.probes[1::3]]


@dataclass
class StartFinder:
    env_factory: EnvFactory
    agent: Agent | None  # Without one, the probes are random play.
    actions: ActionSet
    step_counter: StepCounter

    def find(self, depth: Depth, single_use: bool = False) -> Start:
        """Wraps the factory where that makes it repeatable. `single_use` says that this is known to be needed."""
        if reason := traits_of(self.env_factory.first).forward_only:
            start = Start(self._record(self._lane(self._first), depth), reason)
        else:
            start = self._repeatable(depth, single_use)
            if self.agent:
                self._examine(self.agent, start)
        if start.problem:
            self._price_afresh(start)
        return start

    def _repeatable(self, depth: Depth, single_use: bool) -> Start:
        env_factory = self.env_factory
        make = env_factory.another if single_use else self._first
        notes = []
        start = self._attempt(make, depth, single_use)
        if start.draws_globally:
            env_factory.wrap(rng.PrivateGlobals)
            notes.append("The environment draws from the global generators, so each reset seeds those too.")
            start = self._attempt(make, depth, single_use)
        if start.problem and not single_use and self._has_unseeded_generator(start.probes[0]):
            seeded = self._attempt(partial(rng.SeedEverything, env_factory.first), depth, False)
            if not seeded.problem:
                env_factory.wrap(rng.SeedEverything)
                notes.append("The environment has a generator that ignores the seed, so each reset seeds it.")
                start = seeded
        if start.problem and not single_use:
            try:
                fresh = self._attempt(env_factory.another, depth, True)
            except Exception:  # A remote simulator may refuse a second instance, and the first still works.
                fresh = start
            if not fresh.problem:
                notes.append("The environment keeps state across resets, so each episode gets a new instance.")
                start = fresh
        start.substitutions = notes
        return start

    def _attempt(self, make: Callable[[], gym.Env], depth: Depth, single_use: bool) -> Start:
        """Records probes and replays them. The replay is priced, since by then the environment's caches are warm."""
        start = Start(self._record(self._lane(make, single_use), depth), single_use=single_use)
        checker = Checker(start.probes, self.env_factory.layout, depth)
        np.random.random(), random.random()  # Or a reset that seeds them would leave them just as it found them.
        before = rng.global_fingerprint()  # A replay runs no agent, so any change is the environment's.
        try:
            checker.replays(self._lane(lambda: Priced(make(), start.prices), single_use))
        except Mismatch as mismatch:
            start.problem = str(mismatch)
        start.draws = checker.drew
        start.draws_globally = rng.global_fingerprint() != before
        return start

    def _price_afresh(self, start: Start) -> None:
        """On new steps, as the probes cannot be replayed."""
        start.prices = []
        self._record(self._lane(lambda: Priced(self._first(), start.prices)), _PRICING)

    def _examine(self, agent: Agent, start: Start) -> None:
        """Finds whether a function's actions depend on more than its observation and the global generators."""
        if not agent.opaque or agent.memory_size:
            return
        probe = start.probes[0]
        memory = agent.blank_memory(probe.length)
        keys = derive(probe.seed, np.arange(probe.length))

        def answer() -> np.ndarray:
            return self.actions.checked(agent.act(probe.observations, memory, probe.legal, keys)[0])

        try:
            with seeded_globals("examine"):
                first = answer()
                steady = np.array_equal(first, answer())
            if steady:
                start.agent_reads_env = not np.allclose(first, probe.actions, atol=_BATCH_ROUNDING)
            else:
                with seeded_globals("examine"):
                    start.agent_keeps_state = not np.array_equal(first, answer())
        except Exception:  # It worked on these very observations while the environment showed them.
            start.agent_reads_env = True

    def _has_unseeded_generator(self, probe: Probe) -> bool:
        env = self.env_factory.first
        env.reset(seed=probe.seed)
        first = rng.fingerprint(env)
        for action in self.actions.layout.unstack(probe.actions):
            self.step_counter.steps += 1
            if any(env.step(action)[2:4]):
                break
        env.reset(seed=probe.seed)
        return rng.fingerprint(env) != first

    def _record(self, sim: GymLanes, depth: Depth) -> Recording:
        return record_probes(sim, self.agent and self.agent.quick, self.actions, depth)

    def _lane(self, make: Callable[[], gym.Env], single_use: bool = False) -> GymLanes:
        return GymLanes(make, self.env_factory.layout, self.step_counter, 1, single_use=single_use)

    def _first(self) -> gym.Env:
        return self.env_factory.first
