"""Adds pictures to explained episodes: along each one, and of each moment's other future."""

from dataclasses import replace

import numpy as np

from whyrl._core.judge.moments import BOTTOM_MOMENTS, TOP_MOMENTS, Confirmed
from whyrl._core.records import Episode, ExplainedEpisode, Moment
from whyrl._core.rollout.effects import Example
from whyrl._core.rollout.runner import Runner
from whyrl._core.sim.camera import Camera, NoPicture, camera

_FILMED_EPISODES = 8
# Frames along an episode, and of a future: where rendering is quick, and where it is slow.
_FRAMES = {False: (56, 7), True: (40, 6)}


def filming_steps(episodes: list[Episode], horizon: int) -> int:
    """About the most that filming costs."""
    futures = TOP_MOMENTS + BOTTOM_MOMENTS
    return sum(e.length + futures * (e.length + min(horizon, e.length)) for e in episodes[:_FILMED_EPISODES])


def film(
    runner: Runner, episodes: list[ExplainedEpisode], confirmed: list[Confirmed]
) -> tuple[list[ExplainedEpisode], str | None]:
    """The episodes with their frames, and the reason if there are none."""
    filmed = list(episodes)
    try:
        with runner.budget.stage(title="Rendering"), camera(runner.world) as lens:
            for i, (episode, own) in enumerate(zip(episodes[:_FILMED_EPISODES], confirmed, strict=False)):
                filmed[i] = _film_episode(runner, lens, episode, own)
                runner.budget.show()
    except NoPicture as reason:
        return filmed, f"Frames are missing: {reason}."
    return filmed, None


def _film_episode(runner: Runner, lens: Camera, episode: ExplainedEpisode, confirmed: Confirmed) -> ExplainedEpisode:
    if episode.length > runner.budget.left:
        raise NoPicture("the budget ran out")
    along, of_future = _FRAMES[lens.slow]
    steps = set(np.linspace(0, episode.length, along).round().astype(int).tolist())
    moments = []
    for moment, example in zip(episode.moments, confirmed.examples, strict=True):
        steps.add(moment.step)
        if example and moment.step + example.trajectory.length + episode.length <= runner.budget.left:
            # Closer together at first, while the two futures part.
            offsets = (np.linspace(0, 1, of_future) ** 1.4 * example.trajectory.length).round().astype(int)
            steps |= set(np.minimum(moment.step + offsets, episode.length).tolist())
            moment = _film_future(runner, lens, episode, moment, example, set((moment.step + offsets).tolist()))
        moments.append(moment)
    frames = lens.shoot(episode.seed, runner.task.actions.layout.unstack(episode.actions), episode.rewards, steps)
    return replace(episode, moments=moments, frames=frames)


def _film_future(
    runner: Runner, lens: Camera, episode: Episode, moment: Moment, example: Example, steps: set[int]
) -> Moment:
    actions = np.concatenate([episode.actions[: moment.step], example.trajectory.actions])
    rewards = np.concatenate([episode.rewards[: moment.step], example.trajectory.rewards])
    try:
        frames = lens.shoot(
            episode.seed, runner.task.actions.layout.unstack(actions), rewards, steps, (moment.step, example.key)
        )
    except NoPicture:  # An array version's rounding can grow in a long replay. The other pictures are still true.
        return moment
    return replace(moment, future=moment.future and replace(moment.future, frames=frames))
