"""One agent in one environment."""

import copy
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from whyrl._core.actions import ActionSet
from whyrl._core.agents.agent import Agent
from whyrl._core.agents.origin import Origin
from whyrl._core.errors import InputError
from whyrl._core.records import Restore, Subject
from whyrl._core.rollout.task_settings import TaskSettings, declared_stakes, default_return, resolve_settings
from whyrl._core.seeds import seeded_globals
from whyrl._core.sim.env_factory import Absent, EnvFactory
from whyrl._core.sim.names import action_names, observation_names
from whyrl._core.sim.parts import Split
from whyrl._core.sim.physics import varied
from whyrl._core.sim.rng import resampling_methods
from whyrl._core.sim.traits import traits_of
from whyrl._core.sim.world import World
from whyrl._core.stats import discounted


class Task:
    """What `whyrl.load` returns, to be passed to the other functions. Its attributes are private."""

    def __init__(
        self,
        agent: Agent,
        env_factory: EnvFactory,
        origin: Origin,
        agent_name: str,
        env_name: str,
        stochastic: bool,
        split: Split,
    ) -> None:
        self.agent = agent
        self.origin = origin
        self.layout = env_factory.layout
        self.actions = ActionSet(env_factory.first.action_space)
        self.time_limit = env_factory.time_limit
        self.warnings: list[str] = []
        self.gamma, self.horizon = default_return(traits_of(env_factory.first))
        self.env_factory = env_factory
        self.names = agent_name, env_name
        self.split = split
        self.conditions: dict[str, Any] = {}
        self.load_arguments: dict[str, Any] | None = None
        self.reload: Callable[..., Task] | None = None  # Loads it again, with some arguments of `load` changed.
        self._stochastic = stochastic

    def __getstate__(self) -> dict[str, Any]:
        """For a worker, which needs none of what the user passed."""
        return vars(self) | {"reload": None}

    def __repr__(self) -> str:
        return "<whyrl task: {} in {}>".format(*self.names)

    @property
    def has_simulator(self) -> bool:
        return not isinstance(self.env_factory.first.unwrapped, Absent)

    @cached_property
    def world(self) -> World:
        return World(self.env_factory, self.agent, self.actions, self.split)

    @cached_property
    def settings(self) -> TaskSettings:
        return resolve_settings(traits_of(self.env_factory.first), self.time_limit, self.world.start.probes)

    @cached_property
    def action_names(self) -> dict[int, str]:
        """By value for Discrete actions, and for any other by the entry's position."""
        return action_names(self.env_factory, self.actions)

    @cached_property
    def reward_unit(self) -> float:
        """Of the agent's critic, which under VecNormalize may have learned scaled rewards.

        Where the files do not say, it is the unit in which the critic comes closer to the returns of an episode.
        """
        agent = self.agent.unamended
        spread = agent.normalizer.return_spread
        if agent.normalizer.scaled_rewards is not None:
            return spread if agent.normalizer.scaled_rewards else 1.0
        if not (self.has_simulator and agent.insight and agent.offers("value")):
            return spread
        probe = self.world.start.probes[0]
        values = agent.insight.value(probe.observations, agent.blank_memory(probe.length))
        returns = [discounted(probe.rewards[step:], self.origin.gamma or self.gamma) for step in range(probe.length)]
        ratio = np.abs(returns).mean() / (np.abs(values).mean() or 1)
        return min(spread, 1.0, key=lambda unit: abs(np.log(ratio / unit))) if ratio else spread

    def with_agent(self, agent: Agent) -> "Task":
        """Another agent in the same world."""
        twin = copy.copy(self)
        twin.agent = agent
        twin.world = self.world
        return twin

    def with_physics(self, factors: dict[str, float]) -> "Task":
        """The same agent, with the environment's mass or friction multiplied."""
        if not factors:
            return self
        twin = copy.copy(self)
        twin.env_factory = self.varied_factory(factors, {})
        vars(twin).pop("world", None)
        return twin

    def varied_factory(self, factors: dict[str, float], values: dict[str, Any]) -> EnvFactory:
        if self.agent.opaque and self.world.start.agent_reads_env:
            raise InputError(
                "The agent reads the environment itself, so it would not see a changed copy. "
                "Make it a function of its observation alone."
            )
        if not self.env_factory.makes_new and self.world.copies_differ:
            raise InputError(
                "A copy of this environment plays otherwise than the original, so a changed one cannot be trusted. "
                "Pass env as a function that makes one."
            )
        with seeded_globals("load"):
            return varied(self.env_factory, factors, values)

    @property
    def subject(self) -> Subject:
        if not self.has_simulator:
            return Subject(*self.names, False, None, [], Restore("none", "there is no simulator", "none", [], 0, 0), [])
        world = self.world
        start = world.start
        redraws = bool(resampling_methods(self.env_factory.first))
        hidden_deal = self.settings.hidden_deal and not redraws
        return Subject(
            *self.names,
            stochastic=self._stochastic,
            normalization=self.origin.normalization,
            substitutions=self.origin.substitutions + start.substitutions,
            restore=world.restore,
            observation_names=observation_names(self.env_factory.first, self.layout, start.probes[0].observations[:1]),
            hidden_deal=hidden_deal,
            action_names=self.action_names if self.actions.layout.kind == "discrete" else {},
            action_entries=[] if self.actions.layout.kind == "discrete" else list(self.action_names.values()),
            conditions=self.conditions,
            hindsight="has hidden cards that it cannot resample" if hidden_deal else world.hindsight,
            hidden_state=("redrawn" if world.draws else "none")
            if redraws
            else "none"
            if world.shows_all
            else "unknown",
            restored_variables=self.agent.restored_variables,
            unrestored_memory=start.agent_keeps_state,
            load_arguments=self.load_arguments,
            stakes=declared_stakes(traits_of(self.env_factory.first), self.settings),
        )

    def step_seconds(self, rollout_steps: float) -> float:
        """The nominal time of one step of bulk work, the agent included."""
        acting = self.agent.row_seconds + self.agent.quick.call_seconds / self.world.lanes.max_lanes
        return acting + self.world.step_seconds(rollout_steps)

    def clocked_step_seconds(self, rollout_steps: float) -> float:
        """The same on one core of this machine, as the self-check timed it with the agent that was loaded.

        It may tell the user how long a run takes, and cap one. It must never decide what is sampled.
        """
        if self.world.has_arrays:
            return self.step_seconds(rollout_steps)
        return self.world.clocked_step_seconds(rollout_steps)
