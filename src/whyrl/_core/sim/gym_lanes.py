"""Lanes that are real Gymnasium environments. A snapshotter decides how they are saved and restored."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import gymnasium as gym
import numpy as np

from whyrl._core.agents.outputs import as_array
from whyrl._core.errors import InputError, brief
from whyrl._core.layout import Layout
from whyrl._core.sim import rng
from whyrl._core.sim.batch_step import BatchStep, SteppedArrays
from whyrl._core.sim.simulator import VECTOR_REWARD, Outcome, State, StepCounter


class Event(Protocol):
    """Something other than a step that happened to an environment, and that a replay must repeat."""

    def apply(self, env: gym.Env) -> Any: ...


class Reseed(NamedTuple):
    key: int

    def apply(self, env: gym.Env) -> None:
        rng.redraw(env, self.key)


@dataclass(eq=False)
class Lane:
    env: gym.Env
    seed: int = 0
    events: Any = None  # The actions, reseeds and placings since the reset, when the snapshotter replays them.
    fingerprint: Any = None


class Snapshotter(Protocol):
    replays: bool

    def save(self, lane: Lane) -> Any: ...

    def load(self, saved: Any, lane: Lane, observation: np.ndarray) -> int:
        """Put `lane` into the saved state, which showed `observation`. Returns the steps that this took."""


class GymLanes:
    def __init__(
        self,
        make: Callable[[], gym.Env],
        layout: Layout,
        step_counter: StepCounter,
        max_lanes: int,
        snapshotter: Snapshotter | None = None,
        single_use: bool = False,
        batch_step: BatchStep | None = None,
    ) -> None:
        """With `single_use`, every episode gets a new environment."""
        self.max_lanes = max_lanes
        self.observations = np.zeros(0)
        self.legal: np.ndarray | None = None
        self.has_vector_reward = False
        self._make = make
        self._layout = layout
        self._step_counter = step_counter
        self._snapshotter = snapshotter
        self._single_use = single_use
        self._batch_step = batch_step
        self._pool: list[Lane] = []
        self._started: list[Lane] = []
        self.lanes: list[Lane] = []
        self._masked = self._discrete = False

    def another(self) -> "GymLanes":
        """With one lane, of its own."""
        return GymLanes(self._make, self._layout, self._step_counter, 1, self._snapshotter, self._single_use)

    def in_batches(self, batch_step: BatchStep) -> "GymLanes":
        """With lanes of its own."""
        settings = batch_step.lanes or self.max_lanes, self._snapshotter, self._single_use, batch_step
        return type(self)(self._make, self._layout, self._step_counter, *settings)

    def reset(self, seeds: Sequence[int], options: dict[str, Any] | None = None) -> None:
        self._start(len(seeds), resetting=True)
        observations = []
        for lane, seed in zip(self.lanes, seeds, strict=True):
            lane.seed = seed
            lane.events = []
            observations.append(lane.env.reset(seed=seed, **({"options": options} if options else {}))[0])
        self._show(observations)

    def place(self, place: Event) -> None:
        for lane in self.lanes:
            lane.events.append(place)
        self._show([place.apply(lane.env) for lane in self.lanes])

    def save(self, lane: int) -> State:
        assert self._snapshotter is not None
        return self._snapshotter.save(self.lanes[lane]), self.observations[lane : lane + 1].copy()

    def restore(self, states: Sequence[State], picks: np.ndarray) -> None:
        assert self._snapshotter is not None
        self._start(len(picks), resetting=self._snapshotter.replays)
        for lane, pick in zip(self.lanes, picks, strict=True):
            saved, observation = states[pick]
            self._step_counter.steps += self._snapshotter.load(saved, lane, observation)
        self.observations = np.concatenate([states[pick][1] for pick in picks])
        self._read_legal()

    def reseed(self, keys: np.ndarray) -> None:
        for lane, key in zip(self.lanes, keys.tolist(), strict=True):
            lane.fingerprint = rng.redraw(lane.env, key)
            if self._snapshotter and self._snapshotter.replays:
                lane.events.append(Reseed(key))

    def drew(self) -> np.ndarray:
        return np.array([rng.fingerprint(lane.env) != lane.fingerprint for lane in self._started])

    def step(self, actions: np.ndarray) -> Outcome:
        single = actions.tolist() if self._discrete else actions.copy()
        if self._snapshotter and self._snapshotter.replays:
            for lane, action in zip(self.lanes, single, strict=True):
                lane.events.append(action.copy() if isinstance(action, np.ndarray) else action)
        results: Sequence[Any]
        if self._batch_step:
            results = self._batch_step([lane.env for lane in self.lanes], actions.copy())
        else:
            results = [lane.env.step(action) for lane, action in zip(self.lanes, single, strict=True)]
        self._step_counter.steps += len(actions)
        if isinstance(results, SteppedArrays):
            self._show(results.observations)
            _require_finite(results.outcome.rewards)
            return results.outcome
        if len(results[0]) != 5:
            raise InputError(
                "The environment's step must return observation, reward, terminated, truncated and info, "
                "as Gymnasium's does. Port it from the old gym interface."
            )
        observations, rewards, terminated, truncated, infos = zip(*results, strict=True)
        endings = np.array(terminated, bool).ravel(), np.array(truncated, bool).ravel()
        self._show(observations, ended=endings[0] | endings[1] if self._masked else None)
        rewards = tuple(as_array(reward) if hasattr(reward, "detach") else reward for reward in rewards)
        if not isinstance(rewards[0], float) and np.size(rewards[0]) > 1:
            self.has_vector_reward = True
            infos = tuple(info | {VECTOR_REWARD: reward} for info, reward in zip(infos, rewards, strict=True))
        return Outcome(_checked_rewards(rewards), *endings, infos)

    def keep(self, lanes: np.ndarray) -> None:
        self.lanes = [lane for lane, kept in zip(self.lanes, lanes, strict=True) if kept]
        self.observations = self.observations[lanes]
        self.legal = None if self.legal is None else self.legal[lanes]

    def _start(self, count: int, resetting: bool) -> None:
        assert count <= self.max_lanes
        if self._single_use and resetting:
            for lane in self._pool:
                lane.env.close()
            self._pool.clear()
        self._pool += [Lane(self._make()) for _ in range(count - len(self._pool))]
        self._begin(self._pool[:count])

    def _begin(self, lanes: list[Lane]) -> None:
        self._started = self.lanes = lanes
        self._masked = self.lanes[0].env.has_wrapper_attr("action_masks")
        self._discrete = isinstance(self.lanes[0].env.action_space, gym.spaces.Discrete)

    def _show(self, observations: Sequence[Any] | np.ndarray, ended: np.ndarray | None = None) -> None:
        try:
            self.observations = self._layout.stack(observations)
        except (ValueError, KeyError, TypeError, IndexError) as error:
            raise InputError(
                f"The environment's observation does not fit its observation_space, {self._layout} ({brief(error)}). "
                "Correct one of them."
            ) from error
        if not self._layout.is_finite(self.observations):
            raise InputError("The environment returned NaN or infinity in an observation. Check its dynamics.")
        self._read_legal(ended)

    def _read_legal(self, ended: np.ndarray | None = None) -> None:
        """A lane that has `ended` keeps its last mask. Training never asks for one there, so it may not exist."""
        if not self._masked:
            return
        masks = []
        for i, lane in enumerate(self.lanes):
            if ended is not None and ended[i] and self.legal is not None:
                masks.append(self.legal[i])
            else:
                masks.append(np.ravel(lane.env.get_wrapper_attr("action_masks")()))
        self.legal = np.array(masks, bool)


def _checked_rewards(rewards: Sequence[Any]) -> np.ndarray:
    try:
        checked = np.array(
            [reward if isinstance(reward, float) else np.sum(reward, dtype=float) for reward in rewards], float
        )
    except (ValueError, TypeError) as error:
        raise InputError(
            f"The environment's reward must be a number or a vector of them, not {rewards[0]!r}."
        ) from error
    _require_finite(checked)
    return checked


def _require_finite(rewards: np.ndarray) -> None:
    if not np.isfinite(rewards).all():
        raise InputError("The environment returned NaN or infinity as a reward. Check its reward function.")
