"""Holds a simulator, and a way of restoring it, against episodes that the real environment has played."""

import math
import time
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from whyrl._core.layout import Layout
from whyrl._core.records import Episode
from whyrl._core.seeds import generator
from whyrl._core.sim import rng
from whyrl._core.sim.gym_lanes import GymLanes
from whyrl._core.sim.probes import FEWEST_PROBES, Depth, Probe
from whyrl._core.sim.simulator import Simulator, State


class Mismatch(Exception):
    pass


class _Stretch(NamedTuple):
    episode: Episode
    start: int
    stop: int


class Checker:
    """Its methods raise Mismatch."""

    def __init__(self, episodes: Sequence[Episode], layout: Layout, depth: Depth, tolerance: float = 0.0) -> None:
        self._episodes = episodes
        self._layout = layout
        self._depth = depth
        self._tolerance = tolerance
        self.drew = False  # Whether a step has been seen to draw from one of the environment's generators.
        self.restore_seconds = math.inf  # Of one lane, at best: the first restores also make the instances.

    def replays(self, sim: GymLanes) -> None:
        """Seed and actions must give the same episodes again, whichever episode came before."""
        first = self._episodes[:FEWEST_PROBES]
        again = [*first, *first[::2]] if self._depth.reorders else []
        for episode in [*reversed(self._episodes), *again]:
            self._retrace(sim, episode, [])

    def restores(self, single: GymLanes, lanes: Simulator, sending: Callable[[list[State]], list[State]] = list) -> int:
        """Saves in `single` and carries on in `lanes`: side by side, and in lanes that have been used before.

        Returns the number of points that were checked.
        """
        window = self._depth.window
        random = generator(0, "check points")
        states: list[State] = []
        stretches: list[_Stretch] = []
        for episode in self._episodes:
            count = min(episode.length, max(1, self._depth.points // len(self._episodes)))
            near_the_end = max(0, episode.length - window // 2)
            steps = sorted({*random.choice(episode.length, count, replace=False).tolist(), near_the_end})
            # Rounding grows without bound in an open loop, so only an exact way is followed to the end.
            to_the_end = None if self._tolerance else random.choice(steps)
            states += self._retrace(single, episode, steps)
            stretches += [
                _Stretch(episode, step, episode.length if step == to_the_end else step + window) for step in steps
            ]
        states = sending(states)
        width = min(self._depth.lanes, lanes.max_lanes)
        order = random.permutation(len(states))
        order = np.concatenate([order, order[: 1 + self._depth.reorders]])  # A state must survive being restored.
        for first in range(0, len(order), width):
            picks = order[first : first + width]
            began = time.perf_counter()
            lanes.restore(states, picks)
            self.restore_seconds = min(self.restore_seconds, (time.perf_counter() - began) / len(picks))
            self._follow(lanes, [stretches[pick] for pick in picks])
        starters = self._episodes[:width]
        lanes.reset([episode.seed for episode in starters])
        self._follow(lanes, [_Stretch(episode, 0, window) for episode in starters])
        return len(states)

    def restores_twice(self, single: GymLanes, lanes: Simulator) -> None:
        """One state, twice in a row. A rollout must leave nothing behind that the next one meets."""
        episode = self._episodes[0]
        step = min(self._depth.window, episode.length // 2)
        single.reset([episode.seed])
        for earlier in range(step):
            self._step(single, [_Stretch(episode, earlier, earlier + 1)])
        states = [single.save(0)]
        for _ in range(2):
            lanes.restore(states, np.zeros(1, int))
            self._follow(lanes, [_Stretch(episode, step, step + self._depth.window)])

    def same_info(self, single: GymLanes, lanes: Simulator) -> None:
        """Of a first step. Reward parts and failure rules read `info`, which episodes do not record step by step."""
        episode = self._episodes[0]
        infos: list[dict[str, Any]] = []
        for sim in (single, lanes):
            sim.reset([episode.seed])
            [info] = sim.step(episode.actions[:1]).infos
            infos.append({key: value for key, value in info.items() if isinstance(value, Real | np.ndarray)})
        own, other = infos
        if own.keys() != other.keys() or not all(np.array_equal(own[key], other[key]) for key in own):
            raise Mismatch("the info differed")

    def _retrace(self, sim: GymLanes, episode: Episode, save_at: Sequence[int]) -> list[State]:
        """Plays the whole episode again, and gives the states before those steps."""
        sim.reset([episode.seed])
        env = sim.lanes[0].env
        before = rng.fingerprint(env)
        states = []
        try:
            for step in range(episode.length):
                if step in save_at:
                    states.append(sim.save(0))
                self._step(sim, [_Stretch(episode, step, step + 1)])
        finally:
            self.drew |= rng.fingerprint(env) != before
        return states

    def _follow(self, sim: Simulator, stretches: list[_Stretch]) -> None:
        """Each lane must retrace its stretch."""
        while stretches:
            self._step(sim, stretches)
            going = np.array([start + 1 < min(stop, episode.length) for episode, start, stop in stretches])
            stretches = [own._replace(start=own.start + 1) for own, on in zip(stretches, going, strict=True) if on]
            sim.keep(going)

    def _step(self, sim: Simulator, stretches: list[_Stretch]) -> None:
        """Takes the first step of each stretch, and compares it with the record."""
        seen = np.stack([episode.observations[step] for episode, step, _ in stretches])
        self._expect("an observation", self._layout.numbers(sim.observations), self._layout.numbers(seen))
        masks = [episode.legal[step] for episode, step, _ in stretches if episode.legal is not None]
        if masks and not np.array_equal(np.asarray(sim.legal), masks):
            raise Mismatch("the legal actions differed")
        outcome = sim.step(np.stack([episode.actions[step] for episode, step, _ in stretches]))
        self._expect("a reward", outcome.rewards, [episode.rewards[step] for episode, step, _ in stretches])
        ends = np.array([step + 1 == episode.length and not _was_cut(episode) for episode, step, _ in stretches])
        terminates = ends & [stretch.episode.terminated for stretch in stretches]
        if (outcome.terminated != terminates).any() or ((outcome.terminated | outcome.truncated) != ends).any():
            raise Mismatch("the end of an episode differed")

    def _expect(self, what: str, got: np.ndarray, recorded: np.ndarray | list[float]) -> None:
        if not (np.abs(got - recorded) <= self._tolerance * (1 + np.abs(recorded))).all():
            raise Mismatch(f"{what} differed")


def _was_cut(episode: Episode) -> bool:
    return isinstance(episode, Probe) and not episode.ended
