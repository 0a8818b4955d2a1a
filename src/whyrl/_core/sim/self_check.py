"""Holds a way of restoring against episodes that the real environment has played."""

from collections.abc import Callable, Sequence

import numpy as np

from whyrl._core.actions import ActionSet
from whyrl._core.agents.agent import Agent
from whyrl._core.layout import Layout
from whyrl._core.records import Episode
from whyrl._core.seeds import derive, generator, private_episode_seeds, uniforms
from whyrl._core.sim.simulator import Simulator, State

_RANDOM_SHARES = (0.0, 1.0, 0.2)  # The agent reaches far states, and random actions reach endings.
PROBE_STEPS = 1000
_ENOUGH_STEPS = 600
_MAX_PROBES = 12
WINDOW = 30
_LANES = 8


class Mismatch(Exception):
    pass


def record_probes(sim: Simulator, agent: Agent, actions: ActionSet) -> list[Episode]:
    probes: list[Episode] = []
    for i, seed in enumerate(private_episode_seeds(0, "self-check", _MAX_PROBES)):
        probes.append(_play(sim, agent, actions, seed, _RANDOM_SHARES[i % len(_RANDOM_SHARES)]))
        if len(probes) >= len(_RANDOM_SHARES) and sum(probe.length for probe in probes) >= _ENOUGH_STEPS:
            break
    return probes


def _play(sim: Simulator, agent: Agent, action_set: ActionSet, seed: int, random_share: float) -> Episode:
    sim.reset([seed])
    memory, rows, masks = agent.blank_memory(1), [], []
    for step in range(PROBE_STEPS):
        key, seen = derive(seed, step), sim.observations
        masks += [] if sim.legal is None else [sim.legal]
        chosen, memory = agent.act(seen, memory, sim.legal, key)
        action = action_set.checked(chosen)
        if uniforms(derive(key, "coin"), 1).item() < random_share:
            action = action_set.random(derive(key, "random"), sim.legal)
        outcome = sim.step(action)
        rows.append((seen, action, outcome.rewards))
        if outcome.terminated[0] or outcome.truncated[0]:
            break
    observations, played, rewards = map(np.concatenate, zip(*rows, strict=True))
    legal = np.concatenate(masks) if masks else None
    return Episode(
        seed, float(rewards.sum()), len(rows), bool(outcome.terminated[0]), observations, played, rewards, legal
    )


def reads_environment(agent: Agent, probe: Episode, actions: ActionSet) -> bool:
    """Whether a function's actions depend on more than its observation, while staying the same from call to call."""
    if not agent.opaque or agent.memory_size:
        return False
    memory, keys = agent.blank_memory(probe.length), derive(probe.seed, np.arange(probe.length))
    try:
        first, second = (actions.checked(agent.act(probe.observations, memory, probe.legal, keys)[0]) for _ in range(2))
    except Exception:  # It worked on these very observations while the environment showed them.
        return True
    return np.array_equal(first, second) and not np.allclose(first, probe.actions, atol=1e-4)  # Batches round.


class Checker:
    def __init__(self, episodes: Sequence[Episode], layout: Layout, tolerance: float = 0.0) -> None:
        self._episodes, self._layout, self._tolerance = episodes, layout, tolerance

    def replays(self, sim: Simulator) -> None:
        """Seed and actions must give the same episodes again, whichever episode came before."""
        for episode in [*reversed(self._episodes), *self._episodes[:3], *self._episodes[:3:2]]:
            sim.reset([episode.seed])
            self._follow(sim, [(episode, 0, episode.length)])

    def restores(
        self,
        single: Simulator,
        lanes: Simulator,
        points: int,
        seed: int = 0,
        sending: Callable[[list[State]], list[State]] = list,
    ) -> int:
        """Save in `single` and carry on in `lanes`: side by side, and in lanes that have been used before."""
        rng, states, stretches = generator(seed, "check points"), [], []
        for episode in self._episodes:
            count = min(episode.length, max(2, points // len(self._episodes)))
            steps = {*rng.choice(episode.length, count, replace=False).tolist(), max(0, episode.length - WINDOW // 2)}
            # Rounding grows without bound in an open loop, so only an exact way is followed to the end.
            to_the_end = None if self._tolerance else rng.choice(sorted(steps))
            single.reset([episode.seed])
            for step in range(max(steps) + 1):
                if step in steps:
                    states.append(single.save(0))
                    stretches.append((episode, step, episode.length if step == to_the_end else step + WINDOW))
                self._follow(single, [(episode, step, step + 1)], keep_last=True)
        states, width = sending(states), min(_LANES, lanes.max_lanes)
        order = rng.permutation(len(states))
        order = np.concatenate([order, order[:2]])  # A state must survive being restored.
        for start in range(0, len(order), width):
            picks = order[start : start + width]
            lanes.restore(states, picks)
            self._follow(lanes, [stretches[pick] for pick in picks])
        starters = self._episodes[:width]
        lanes.reset([episode.seed for episode in starters])
        self._follow(lanes, [(episode, 0, WINDOW) for episode in starters])
        return len(states)

    def _follow(self, sim: Simulator, stretches: list[tuple[Episode, int, int]], keep_last: bool = False) -> None:
        """Each lane must retrace its episode from one step up to another."""
        while stretches:
            seen = np.stack([episode.observations[step] for episode, step, _ in stretches])
            self._expect("an observation", self._layout.numbers(sim.observations), self._layout.numbers(seen))
            masks = [episode.legal[step] for episode, step, _ in stretches if episode.legal is not None]
            if masks and not np.array_equal(np.asarray(sim.legal), masks):
                raise Mismatch("the legal actions differed")
            outcome = sim.step(np.stack([episode.actions[step] for episode, step, _ in stretches]))
            self._expect("a reward", outcome.rewards, [episode.rewards[step] for episode, step, _ in stretches])
            last = np.array([step + 1 == episode.length for episode, step, _ in stretches])
            terminated = last & [episode.terminated for episode, _, _ in stretches]
            cut_by_probe = np.array([episode.length == PROBE_STEPS for episode, _, _ in stretches])
            ended = outcome.terminated | outcome.truncated
            if (outcome.terminated != terminated).any() or ((ended != last) & ~(last & cut_by_probe)).any():
                raise Mismatch("the end of an episode differed")
            going = ~last & [step + 1 < stop for _, step, stop in stretches]
            stretches = [(e, step + 1, stop) for (e, step, stop), on in zip(stretches, going, strict=True) if on]
            if not keep_last:
                sim.keep(going)

    def _expect(self, what: str, got: np.ndarray, recorded: np.ndarray | list[float]) -> None:
        if not (np.abs(got - recorded) <= self._tolerance * (1 + np.abs(recorded))).all():
            raise Mismatch(f"{what} differed")
