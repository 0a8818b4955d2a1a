"""Every restore rests on `reset(seed)` giving the same episode again. This finds out whether, and how, it does."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from whyrl._core.actions import ActionSet
from whyrl._core.agents.agent import Agent
from whyrl._core.errors import StartAgain, brief
from whyrl._core.generators import GLOBAL_GENERATORS, global_positions, seed_generator
from whyrl._core.seeds import derive, seeded_globals
from whyrl._core.sim import rng
from whyrl._core.sim.env_factory import EnvFactory
from whyrl._core.sim.gym_lanes import GymLanes
from whyrl._core.sim.own_state import SavedStarts, missing_methods
from whyrl._core.sim.pricing import PRICED_STEPS, Priced
from whyrl._core.sim.probes import BRIEF, Depth, Probe, Recording, record_probes
from whyrl._core.sim.seeding import PrivateGlobals, SeedEverything, shared_fingerprint
from whyrl._core.sim.self_check import Checker, Mismatch
from whyrl._core.sim.simulator import StepCounter
from whyrl._core.sim.traces import Trace
from whyrl._core.sim.traits import traits_of

_PRICING = replace(BRIEF, first_steps=PRICED_STEPS, most_probes=1)
_BATCH_ROUNDING = 1e-4
_REPEATS_OF_A_TRACE = 8  # A rare draw may come out the same a few times.
_SAVED_STARTS = "Each episode's start is saved with clone_state, and restored whenever its seed comes again."


@dataclass
class Start:
    recording: Recording
    problem: str | None = None  # How a second play of the probes differed, if it did.
    single_use: bool = False  # Whether each episode needs a new instance.
    saves_starts: bool = False  # Whether only the first instance can play an episode again, from its saved start.
    draws: bool = False  # Whether steps drew from a generator that can be reseeded.
    draws_globally: bool = False  # Whether the environment drew from a global or shared generator.
    agent_reads_env: bool = False
    agent_keeps_state: bool = False  # A memory or a generator that could not be found, so that it cannot be restored.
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
    traces: list[Trace] = field(default_factory=list)  # That have diverged in a run. They must repeat as probes must.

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
        if start.draws_globally and not self._is_wrapped(PrivateGlobals):
            env_factory.wrap(PrivateGlobals)
            notes.append("The environment draws from shared or global generators, so each reset seeds those too.")
            start = self._attempt(make, depth, single_use)
        if start.problem and not single_use and self._has_unseeded_generator(start.probes):
            seeded = self._attempt(partial(SeedEverything, env_factory.first), depth, False)
            if not seeded.problem:
                env_factory.wrap(SeedEverything)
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
        if start.problem and not missing_methods(env_factory.first) and not self._is_wrapped(SavedStarts):
            start = self._from_saved_starts(depth, start)
            notes += [] if start.problem else [_SAVED_STARTS]
        start.saves_starts = self._is_wrapped(SavedStarts)
        start.substitutions = notes
        return start

    def _from_saved_starts(self, depth: Depth, unrepeatable: Start) -> Start:
        wrapped = SavedStarts(self.env_factory.first)
        try:
            start = self._attempt(lambda: wrapped, depth, False)
        except Exception as error:
            start = replace(unrepeatable, problem=brief(error))
        if start.problem:
            return replace(unrepeatable, problem=f"{unrepeatable.problem}, and after restore_state, {start.problem}")
        self.env_factory.wrap(SavedStarts)
        return self._attempt(self._first, depth, False)  # The new wrapper must have seen the probes' starts.

    def _attempt(self, make: Callable[[], gym.Env], depth: Depth, single_use: bool) -> Start:
        """Records probes and replays them. The replay is priced, since by then the environment's caches are warm."""
        start = Start(self._record(self._lane(make, single_use), depth), single_use=single_use)
        checker = Checker(start.probes, self.env_factory.layout, depth)
        for generator in GLOBAL_GENERATORS.values():  # Or a reset that seeds them could leave them as it found them.
            seed_generator(generator, 1)
        env = self.env_factory.first
        before = shared_fingerprint(env)  # A replay runs no agent, so any change is the environment's.
        try:
            checker.replays(self._lane(lambda: Priced(make(), start.prices), single_use))
            for trace in self.traces:
                self._repeat(trace, make)
        except Mismatch as mismatch:
            start.problem = str(mismatch)
        start.draws_globally = shared_fingerprint(env) != before
        start.draws = checker.drew or self._redraws_hidden(start.probes[0], make)
        return start

    def _repeat(self, trace: Trace, make: Callable[[], gym.Env]) -> None:
        """Raises Mismatch."""
        first, *others = (self._played(trace, make()) for _ in range(_REPEATS_OF_A_TRACE))
        if any(other != first for other in others):
            raise Mismatch("the same actions gave other observations or rewards, which happens rarely")

    def _played(self, trace: Trace, env: gym.Env) -> list[Any]:
        stack = self.env_factory.layout.stack
        shown = [(stack([own.observation]).tobytes(), own.reward, own.ended) for own in trace.play(env)]
        self.step_counter.steps += len(shown) - 1
        return shown

    def _redraws_hidden(self, probe: Probe, make: Callable[[], gym.Env]) -> bool:
        if not rng.resampling_methods(self.env_factory.first):
            return False
        env = make()
        env.reset(seed=probe.seed)
        return rng.redraw(env, 0) != rng.fingerprint(env)

    def _is_wrapped(self, wrapper: type) -> bool:
        return any(isinstance(layer, wrapper) for layer in rng.layers(self.env_factory.first))

    def _price_afresh(self, start: Start) -> None:
        """On new steps, as the probes cannot be replayed."""
        start.prices = []
        self._record(self._lane(lambda: Priced(self._first(), start.prices)), _PRICING)

    def _examine(self, agent: Agent, start: Start) -> None:
        """Finds whether a function's actions depend on more than its observation, its memory and its key."""
        if not agent.opaque:
            return
        probe = start.probes[0]
        steps = np.arange(probe.length)
        keys = derive(probe.seed, steps)

        def answer(order: np.ndarray) -> np.ndarray:
            """By step. An agent with a memory must see the steps in their own order."""
            actions = np.empty_like(probe.actions)
            memory = agent.blank_memory(1 if agent.memory_size else probe.length)
            for rows in steps[:, None] if agent.memory_size else [order]:
                legal = None if probe.legal is None else probe.legal[rows]
                chosen, memory = agent.act(probe.observations[rows], memory, legal, keys[rows])
                actions[rows] = self.actions.checked(chosen)
            return actions

        def answer_seeded(order: np.ndarray, seed: int) -> tuple[np.ndarray, bool]:
            """And whether it drew from a global generator."""
            with seeded_globals("examine", seed):
                undrawn = global_positions()
                return answer(order), global_positions() != undrawn

        def agree(first: np.ndarray, second: np.ndarray) -> bool:
            return np.allclose(first, second, atol=_BATCH_ROUNDING)

        try:
            first, drew = answer_seeded(steps, 0)
            backwards, _ = answer_seeded(steps[::-1], 1)
            again, _ = answer_seeded(steps, 0)  # Two passes alone could agree by the rhythm of a counter.
            is_steady = agree(first, backwards) and agree(first, again)
            start.agent_reads_env = is_steady and not agree(first, probe.actions)
            # One that draws only now and then is not seeded for each call, so the order of the calls matters.
            start.agent_keeps_state = not (is_steady or (drew and agree(first, again)))
        except StartAgain:
            raise
        except Exception:  # It worked on these very observations while the environment showed them.
            start.agent_reads_env = True

    def _has_unseeded_generator(self, probes: list[Probe]) -> bool:
        env = self.env_factory.first
        probed = (Trace(probe.seed, self.actions.layout.unstack(probe.actions)) for probe in probes)
        for trace in (*self.traces, *probed):
            env.reset(seed=trace.seed)
            first = rng.fingerprint(env)
            self._played(trace, env)
            env.reset(seed=trace.seed)
            if rng.fingerprint(env) != first:
                return True
        return False

    def _record(self, sim: GymLanes, depth: Depth) -> Recording:
        return record_probes(sim, self.agent and self.agent.quick, self.actions, depth)

    def _lane(self, make: Callable[[], gym.Env], single_use: bool = False) -> GymLanes:
        return GymLanes(make, self.env_factory.layout, self.step_counter, 1, single_use=single_use)

    def _first(self) -> gym.Env:
        return self.env_factory.first
