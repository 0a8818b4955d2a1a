"""Plays a logged episode again in the simulator, and says how far the two agree."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from whyrl._core.errors import until_sound
from whyrl._core.layout import Layout
from whyrl._core.log_records import NO_SEED, LogEntry, ReplayStatus
from whyrl._core.logs import overrides
from whyrl._core.logs.conforming import another_environment
from whyrl._core.logs.log import LoggedEpisode
from whyrl._core.logs.matching import Departure, Matcher, rounding, tells_episodes_apart
from whyrl._core.logs.overrides import Overrides
from whyrl._core.logs.selection import Selection
from whyrl._core.records import Episode
from whyrl._core.rollout.interventions import StepBatch
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.rollout.recording import Recorder, Trajectory
from whyrl._core.rollout.task import Task
from whyrl._core.rollout.worker import episode_key
from whyrl._core.seeds import seeded_globals
from whyrl._core.sim.probes import Probe

TRIED_SEEDS = 1000
_TRIED_SEEDS_OF_PICTURES = 20  # Such environments are slow to reset.
_MOST_REPLAYS = 20  # Of seeds that give the log's first observation.
_BEYOND_BOUNDS = 0.1  # Of an entry's range.


@dataclass(frozen=True, eq=False)
class Replayed:
    entry: LogEntry
    episode: Episode | None  # In the simulator, up to where the log stops or the replay departs.
    recorded: Episode | None  # From the log alone, where the replay does not stand for it. What it lacks is zeros.
    last_observation: np.ndarray | None = None  # Of `recorded`: a batch of one, if the log has any.
    ending_known: bool = True  # Whether the log says if `recorded` terminated.

    @property
    def stands_for_log(self) -> bool:
        return self.recorded is None


class _Attempt(NamedTuple):
    played: Trajectory
    own: np.ndarray  # The actions that the agent chose.
    departure: Departure | None

    @property
    def reach(self) -> float:
        return self.departure.step if self.departure else np.inf


class Replayer:
    def __init__(self, selection: Selection, manager: RolloutManager) -> None:
        self._selection = selection
        self._manager = manager
        self._task = manager.task

    def replay(self, index: int) -> Replayed:
        """Raises OutOfBudget."""
        task = self._task
        logged = self._selection.read(index)
        matcher = Matcher(task, logged, self._selection.log.jpeg)
        given = self._selection.seed_for_replay(index)
        attempt = None if given is None else self._attempt(logged, matcher, given)
        seed = logged.reset.seed
        notes = []
        if not (attempt and attempt.reach) and (found := self._search(logged, matcher)):
            attempt = found
            seed = found.played.seed
            notes.append("The log lacks the seed of an episode, so seeds were tried until one reproduced it.")
        if not (attempt and attempt.departure is None and tells_episodes_apart(logged)):
            self._refuse_another_environment(logged)
        if attempt is None:
            return not_replayed(task, logged, self._why_no_seed(logged, matcher))
        played, own, departure = attempt
        if departure:
            return self._departed(logged, attempt, departure, seed, notes)
        status: ReplayStatus = "verified" if tells_episodes_apart(logged) else "unverified"
        lack = "observations or rewards" if logged.rewards is None else "observations, and rewards that fit any replay"
        reason = None if status == "verified" else f"it holds no {lack}"
        if logged.ended and not played.ended:
            notes.append(
                f"The log ends an episode after {logged.length:,} steps, where the simulator goes on. If that was a "
                f"time limit, give --max-steps {logged.length}."
            )
        differing = overrides.in_replay(task, logged.actions, own, played.observations, played.legal)
        entry = LogEntry(
            *(index, seed, played.length, played.return_, status, None, reason, played.ended, differing.steps),
            _literal(logged.reset.options),
            notes + differing.notes,
        )
        return Replayed(
            entry, self._manager.noted(played.episode()) if played.ended else _first_steps(played, played.length), None
        )

    def _departed(
        self, logged: LoggedEpisode, attempt: _Attempt, departure: Departure, seed: int | None, notes: list[str]
    ) -> Replayed:
        step = departure.step
        result = not_replayed(self._task, logged, departure.evidence, seed)
        entry = replace(result.entry, replay="departed", departs_at=step, notes=notes + result.entry.notes)
        if not (step and tells_episodes_apart(logged)):  # Then no step is known to have matched.
            return replace(result, entry=entry)
        return replace(result, entry=entry, episode=_first_steps(attempt.played, step))

    def _attempt(self, logged: LoggedEpisode, matcher: Matcher, seed: int) -> _Attempt:
        """Where a log has rounded the agent's actions, the agent's own restore the episode."""
        ways = [False]
        if self._task.actions.continuous:
            ways = [True, False] if rounding(logged.actions) else [False, True]
        attempts = []
        for unrounds in ways:
            played, own = self._play(logged, seed, unrounds)
            attempts.append(_Attempt(played, own, matcher.departure(played)))
            if attempts[-1].reach in (0, np.inf):
                break
        return max(attempts, key=lambda attempt: attempt.reach)

    def _play(self, logged: LoggedEpisode, seed: int, unrounds: bool) -> tuple[Trajectory, np.ndarray]:
        manager = self._manager
        agent = self._task.agent
        space = self._task.actions
        allowed = overrides.tolerance(logged.actions, space)
        actions = logged.actions.astype(space.space.dtype)
        own = []

        def intervene(batch: StepBatch) -> None:
            own.append(batch.actions[0])
            action = actions[[batch.step]]
            is_own = unrounds and not overrides.differ(action, batch.actions, space, allowed)[0]
            batch.prefer(batch.actions if is_own else action)

        recorder = Recorder()
        sim = manager.world.single
        with seeded_globals(seed, "reported"):
            sim.reset([seed])
            start = agent.blank_memory(1), episode_key(seed), np.arange(1)
            manager.roll(sim, agent, *start, intervene, logged.length, recorder.add)
        return recorder.trajectories([seed])[0], np.array(own)

    def _search(self, logged: LoggedEpisode, matcher: Matcher) -> _Attempt | None:
        """A seed counts if all the replay fits, or if it alone gives the first observation."""
        if not tells_episodes_apart(logged) or logged.reset.options:
            return None
        seeds = list(self._likely_seeds(logged))
        starting = []
        if logged.observations is not None:
            tried, firsts = self._first_observations
            starting = tried[matcher.starts_as(firsts)].tolist()
        for seed in list(dict.fromkeys(starting[:1] + seeds + starting))[:_MOST_REPLAYS]:
            attempt = self._attempt(logged, matcher, seed)
            if attempt.departure is None or starting == [seed]:
                return attempt
        return None

    def _likely_seeds(self, logged: LoggedEpisode) -> Iterator[int]:
        """Scripts count seeds up from the first."""
        [first] = self._selection.log.resets([0])
        yield self._manager.seed + logged.index
        if first.seed is not None and first.seed + logged.index < 2**63:
            yield first.seed + logged.index

    @cached_property
    def _first_observations(self) -> tuple[np.ndarray, np.ndarray]:
        count = TRIED_SEEDS if self._task.subject.observation_names else _TRIED_SEEDS_OF_PICTURES
        seeds = self._manager.seed + np.arange(count)
        sim = self._manager.world.single
        firsts = []
        with seeded_globals("tried seeds"):
            for seed in seeds.tolist():
                self._manager.budget.require(0)
                sim.reset([seed])
                firsts.append(sim.observations)
        return seeds, np.concatenate(firsts)

    def _why_no_seed(self, logged: LoggedEpisode, matcher: Matcher) -> str:
        if not tells_episodes_apart(logged) or logged.reset.options:
            return "it has no seed, and none can be found for it. Save the seed of each reset in the log"
        if logged.observations is None:
            return "it has no seed. Give the first episode's with --seed, or save it in the log"
        seeds, firsts = self._first_observations
        if (starting := int(matcher.starts_as(firsts).sum())) > _MOST_REPLAYS:
            return (
                f"it has no seed. {starting:,} seeds give its first observation, and none of the {_MOST_REPLAYS} that "
                "were replayed fits it. Give the first episode's with --seed, or save it in the log"
            )
        return f"it has no seed, and none from {seeds[0]} to {seeds[-1]} fits it. --seed N tries those from N on"

    def _refuse_another_environment(self, logged: LoggedEpisode) -> None:
        """For a log that the simulator has not borne out."""
        task = self._task
        log = self._selection.log
        env = task.env_factory.first
        spec = env.unwrapped.spec
        if log.env_id and spec and _unversioned(log.env_id) != _unversioned(spec.id):
            raise another_environment(log, task, "its replay does not match")
        space = env.observation_space
        if logged.observations is None or not isinstance(space, gym.spaces.Box) or task.agent.normalizer.moments:
            return
        if logged.observations.dtype.kind == "f":
            margin = _BEYOND_BOUNDS * (space.high.astype(float) - space.low)
            beyond = (logged.observations < space.low - margin) | (logged.observations > space.high + margin)
            if beyond.reshape(len(beyond), -1).any(axis=1).mean() > 0.5:
                raise another_environment(log, task, "most of its observations lie outside the observation space")


def without_simulator(selection: Selection, index: int) -> Replayed:
    logged = selection.read(index)
    reason = "there is no simulator"
    return until_sound(lambda: not_replayed(selection.task, logged, reason))  # The agent may turn out to keep a memory.


def not_replayed(task: Task, logged: LoggedEpisode, reason: str, seed: int | None = None) -> Replayed:
    """All that the log and the agent alone tell."""
    length = logged.length
    seed = logged.reset.seed if seed is None else seed
    if logged.observations is None:
        seen = np.zeros((length, 0))
        differing = Overrides(None, [])
    else:
        as_given = replace(logged, observations=_as_given(task, logged.observations))
        seen, differing = overrides.in_record(task, as_given)
    rewards = np.zeros(length) if logged.rewards is None else logged.rewards.astype(float)
    return_ = float(rewards.sum())
    limit = task.time_limit
    is_short = bool(limit and length < limit)
    complete = logged.ended
    if limit and (not is_short or logged.terminated is False):
        complete = not is_short
    entry = LogEntry(
        *(logged.index, seed, length, None if logged.rewards is None else return_, "none", None, reason, complete),
        *(differing.steps, _literal(logged.reset.options), differing.notes),
    )
    terminated = is_short if logged.terminated is None else logged.terminated
    actions = logged.actions.astype(task.actions.space.dtype)
    whole = NO_SEED if seed is None else seed, return_, length, terminated, seen[:length], actions, rewards, None
    last = None if logged.observations is None else seen[-1:]
    ending_known = logged.terminated is not None or bool(limit and (logged.ended or not is_short))
    return Replayed(entry, None, Episode(*whole, info=logged.info), last, ending_known)


def _first_steps(played: Trajectory, count: int) -> Episode:
    """As a probe that was cut, or an audit would take the missing end for a fault of the restore."""
    legal = None if played.legal is None else played.legal[:count]
    arrays = played.observations[:count], played.actions[:count], played.rewards[:count]
    return Probe(played.seed, float(arrays[2].sum()), count, False, *arrays, legal, ended=False)


def _as_given(task: Task, observations: np.ndarray) -> np.ndarray:
    """In the space's own dtypes, which the agent expects."""
    return observations.astype(_dtype(task.layout))


def _dtype(layout: Layout) -> np.dtype:
    return np.dtype([(key, _dtype(part), part.shape) for key, part in layout.parts.items()] or layout.dtype)


def _unversioned(env_id: str) -> str:
    return env_id.rpartition("-v")[0] or env_id


def _literal(options: dict[str, Any] | None) -> str | None:
    def plain(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: plain(inner) for key, inner in value.items()}
        return value.tolist() if isinstance(value, np.ndarray) else value

    return repr(plain(options)) if options else None
