"""Puts two agents into one environment, and refuses two that belong to different ones."""

from dataclasses import dataclass
from typing import Literal

import gymnasium as gym
import numpy as np

from whyrl._core.agents.agent import Agent
from whyrl._core.agents.narrowed import Narrowed
from whyrl._core.errors import InputError
from whyrl._core.failure import FailureRule
from whyrl._core.judge.failure import task_for_rule
from whyrl._core.layout import Layout
from whyrl._core.records import Episode
from whyrl._core.report import words
from whyrl._core.rollout.task import Task
from whyrl._core.seeds import seeded_globals
from whyrl._core.sim.rng import layers
from whyrl._core.sim.simulator import Simulator

Likeness = Literal["same", "other-observations", "other-rewards"]

_REMEDY = "Give both the same --env, --env-kwargs, --max-steps and conditions."
_TOLERANCE = 1e-5


@dataclass(frozen=True)
class Matchup:
    """The run takes place in the environment of one task, the host. The other is the guest."""

    old: Task
    new: Task
    new_is_host: bool
    apart: str | None  # Why the new agent must play in its own environment, if it must.

    @property
    def host(self) -> Task:
        return self.new if self.new_is_host else self.old

    @property
    def guest(self) -> Task:
        return self.old if self.new_is_host else self.new

    @property
    def task(self) -> Task:
        """The old agent in the host's environment."""
        return self.new.with_agent(self._seated(self.old)) if self.new_is_host else self.old

    @property
    def new_agent(self) -> Agent:
        return self.new.agent if self.apart else self._seated(self.new)

    @property
    def repeats(self) -> bool:
        """Whether the two environments, if they are the same, must play a seed alike."""
        host, guest = self.host.world.start, self.guest.world.start
        is_loose = any(start.problem or start.saves_starts for start in (host, guest))
        return not is_loose and host.substitutions == guest.substitutions

    @property
    def cannot_ask(self) -> str | None:
        """Why one agent cannot be asked about the other's episode, if it cannot."""
        keeps_state = any(task.world.start.agent_keeps_state for task in (self.old, self.new))
        return self.apart or ("an agent may keep a memory that cannot be restored" if keeps_state else None)

    @property
    def obstacle(self) -> str | None:
        """Why control cannot be handed over, if it cannot."""
        return self.cannot_ask or (None if self.host.world.can_restore else "the simulator cannot be restored")

    def _seated(self, task: Task) -> Agent:
        return task.agent if task.layout == self.host.layout else Narrowed(task.agent, task.layout.shape[0])


def match(old: Task, new: Task, given: FailureRule | None) -> Matchup:
    """The host is the old task, unless the new agent sees further entries, such as the time that is left."""
    _require_one_environment(old, new)
    matchup = Matchup(old, new, new_is_host=_extends(new.layout, old.layout), apart=None)
    if apart := _why_apart(matchup):
        return Matchup(old, new, new_is_host=False, apart=apart)
    if matchup.new_is_host:
        return Matchup(old, task_for_rule(new, given), new_is_host=True, apart=None)
    return Matchup(task_for_rule(old, given), new, new_is_host=False, apart=None)


def likeness(episode: Episode, layout: Layout, sim: Simulator, sim_layout: Layout | None) -> Likeness:
    """Of the episode, and its actions in another environment. Without `sim_layout`, observations are not compared."""
    seen = []
    with seeded_globals(episode.seed, "reported"):
        sim.reset([episode.seed])
        for step in range(episode.length):
            seen.append(sim.observations.copy())
            try:
                outcome = sim.step(episode.actions[step : step + 1])
            except Exception:  # The move is illegal here.
                return "other-rewards"
            is_last = step == episode.length - 1
            ends_otherwise = outcome.terminated[0] != (is_last and episode.terminated)
            if ends_otherwise or abs(outcome.rewards[0] - episode.rewards[step]) > _TOLERANCE:
                return "other-rewards"
    if sim_layout is None:
        return "same"
    theirs = sim_layout.numbers(np.concatenate(seen))
    ours = layout.numbers(episode.observations)[:, : theirs.shape[1]]
    return "same" if np.allclose(ours, theirs, atol=_TOLERANCE) else "other-observations"


def plays_otherwise(seed: int, found: Likeness) -> InputError:
    what = "other observations" if found == "other-observations" else "other rewards or another end"
    return InputError(
        f"The two agents' environments differ: from seed {seed}, the same actions give {what}. {_REMEDY} "
        "If a wrapper of one of them changes actions or rewards, make it a part of that agent."
    )


def sees_noise(task: Task) -> bool:
    """Its size comes from each agent's own play, so it differs between two tasks."""
    return "observation_noise" in task.conditions


def _require_one_environment(old: Task, new: Task) -> None:
    if not (old.has_simulator and new.has_simulator):
        raise InputError("diff plays both agents, so it needs their environment. Name it with --env.")
    first, second = (task.env_factory.first.unwrapped for task in (old, new))
    is_other = type(first) is not type(second) or (first.spec and second.spec and first.spec.id != second.spec.id)
    aspects = {
        "environments": (old.names[1], new.names[1]) if is_other else None,
        "actions": (old.actions.space, new.actions.space) if old.actions.space != new.actions.space else None,
        "time limits": (old.time_limit, new.time_limit) if old.time_limit != new.time_limit else None,
        "conditions": [words.conditions(task.conditions) or None for task in (old, new)]
        if old.conditions != new.conditions
        else None,
    }
    for name, values in aspects.items():
        if values:
            before, after = (value or "none" for value in values)
            raise InputError(
                f"diff compares two agents in one environment, but their {name} differ: {before} for the old one, "
                f"and {after} for the new one. {_REMEDY}"
            )


def _why_apart(matchup: Matchup) -> str | None:
    host, guest = matchup.host, matchup.guest
    fits = host.layout == guest.layout or _extends(host.layout, guest.layout)
    can_compare = matchup.repeats and not sees_noise(host)
    sees_alike = fits and (can_compare or not any(map(_changes_observations, (host, guest))))
    sim = guest.world.alone(guest.env_factory)
    for probe in host.world.start.probes if matchup.repeats else ():
        found = likeness(probe, host.layout, sim, guest.layout if fits and can_compare else None)
        if found == "other-rewards":
            raise plays_otherwise(probe.seed, found)
        sees_alike &= found == "same"
    if not sees_alike:
        return "the two agents see the environment through different wrappers"
    if any(task.world.start.agent_reads_env for task in (host, guest)):
        return "an agent reads the environment itself, and not only its observation"
    return None


def _extends(wide: Layout, narrow: Layout) -> bool:
    are_vectors = all(layout.kind == "box" and len(layout.shape) == 1 for layout in (wide, narrow))
    return are_vectors and wide.shape > narrow.shape


def _changes_observations(task: Task) -> bool:
    return any(isinstance(layer, gym.ObservationWrapper) for layer in layers(task.env_factory.first))
