"""Adds pictures to results: along explained episodes, and of futures that did not happen."""

from contextlib import AbstractContextManager
from dataclasses import replace

import numpy as np

from whyrl._core.diagnosis_records import Failure, Playback
from whyrl._core.diff_records import Regression
from whyrl._core.judge.moments import BOTTOM_MOMENTS, TOP_MOMENTS, Confirmed
from whyrl._core.records import Episode, ExplainedEpisode, Moment
from whyrl._core.report import diagnose_findings, diff_findings
from whyrl._core.rollout.comparison import Rollout
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.rollout.task import Task
from whyrl._core.sim.camera import Camera, NoPicture, camera, renders
from whyrl._core.sim.placing import Place
from whyrl._core.why_records import Continuation

_FILMED_EPISODES = 8
# Each of these is by whether rendering is slow.
_EPISODE_FRAMES = {False: 56, True: 40}
_FUTURE_FRAMES = {False: 32, True: 16}  # Of the futures of `why`, and of an episode's largest effect.
_LESSER_FUTURE_FRAMES = {False: 12, True: 8}
_FILMED_FAILURES = {False: 10, True: 3}
# Frames before a rescue, from there to the failure, and after that.
_FAILURE_FRAMES = {False: (8, 18, 10), True: (2, 9, 4)}


def filming_steps(task: Task, episodes: int, horizon: int) -> int:
    """About the most that filming costs."""
    length = task.time_limit or task.world.first_length
    futures = (TOP_MOMENTS + BOTTOM_MOMENTS) * (length + min(horizon, length))
    return min(episodes, _FILMED_EPISODES) * (length + futures) * renders(task.world)


def _camera(manager: RolloutManager) -> AbstractContextManager[Camera]:
    manager.budget.announce("Rendering")
    if manager.budget.clock.interrupted:
        raise NoPicture("the run was interrupted")
    return camera(manager.world, lambda: manager.budget.in_time(0))


def film(
    manager: RolloutManager, episodes: list[ExplainedEpisode], confirmed: list[Confirmed]
) -> tuple[list[ExplainedEpisode], str | None]:
    """The episodes with their frames, and the reason if there are none."""
    filmed = list(episodes)
    try:
        with _camera(manager) as lens:
            for i, (episode, own) in enumerate(zip(episodes[:_FILMED_EPISODES], confirmed, strict=False)):
                filmed[i] = _film_episode(manager, lens, episode, own)
                manager.budget.show()
    except NoPicture as reason:
        return filmed, f"Frames are missing: {reason}."
    return filmed, None


def film_futures(
    manager: RolloutManager, start: tuple[Episode, int] | Place, futures: list[Continuation], reseed: int | None
) -> tuple[list[Continuation], str | None]:
    """Futures from a step of an episode or from a given state, filmed at the same times. As `film` otherwise."""
    episode, step = (None, 0) if isinstance(start, Place) else start
    longest = max(len(future.rewards) for future in futures)
    filmed = []
    try:
        if len(futures) * (step + longest) > manager.budget.left / 2:
            raise NoPicture("the budget ran out")
        with _camera(manager) as lens:
            parting = min(longest, *(2 * len(future.rewards) + 10 for future in futures))
            offsets = np.append(
                _offsets(parting, _FUTURE_FRAMES[lens.slow]), np.linspace(parting, longest, 8, dtype=int)
            )
            for future in futures:
                actions = np.concatenate([episode.actions[:step], future.actions]) if episode else future.actions
                rewards = np.concatenate([episode.rewards[:step], future.rewards]) if episode else future.rewards
                frames = lens.shoot(
                    episode.seed if episode else manager.seed,
                    manager.task.actions.layout.unstack(actions),
                    rewards,
                    set((step + np.minimum(offsets, len(future.rewards))).tolist()),
                    None if reseed is None else (step, reseed),
                    start if isinstance(start, Place) else None,
                )
                filmed.append(replace(future, frames=frames))
    except NoPicture as reason:
        return futures, f"Frames are missing: {reason}."
    return filmed, None


def failure_filming_steps(task: Task, failures: int) -> int:
    return (
        2 * min(failures, _FILMED_FAILURES[False]) * (task.time_limit or task.world.first_length) * renders(task.world)
    )


def film_failures(manager: RolloutManager, failures: list[Failure]) -> tuple[list[Failure], str | None]:
    """Each with its rescue, at the same steps, in the order in which the page shows them. As `film` otherwise."""
    filmed = {failure: failure for failure in failures}
    if not failures:
        return [], None
    try:
        with _camera(manager) as lens:
            for failure in diagnose_findings.telling_first(failures)[: _FILMED_FAILURES[lens.slow]]:
                filmed[failure] = _film_failure(manager, lens, failure)
    except NoPicture as reason:
        return list(filmed.values()), f"Frames are missing: {reason}."
    return list(filmed.values()), None


def film_regressions(
    manager: RolloutManager, regressions: list[Regression], most: int
) -> tuple[list[Regression], str | None]:
    """Both agents' episodes, at the same steps, in the order in which the page shows them. As `film` otherwise."""
    filmed = {own: own for own in regressions}
    if not (shown := diff_findings.telling_first(regressions)):
        return regressions, None
    try:
        with _camera(manager) as lens:
            for own in shown[: min(most, _FILMED_FAILURES[lens.slow])]:
                assert own.new
                step = own.disagreement.step if own.disagreement else None
                new, old = _film_both(manager, lens, own.seed, own.new, own.old, step)
                filmed[own] = replace(own, old=old, new=new)
    except NoPicture as reason:
        return list(filmed.values()), f"Frames are missing: {reason}."
    return list(filmed.values()), None


def _film_failure(manager: RolloutManager, lens: Camera, failure: Failure) -> Failure:
    rescue = failure.rescue
    other, step = (rescue.playback, rescue.step) if rescue else (None, None)
    playback, other = _film_both(manager, lens, failure.seed, failure.playback, other, step)
    return replace(failure, playback=playback, rescue=replace(rescue, playback=other) if rescue and other else None)


def _film_both(
    manager: RolloutManager, lens: Camera, seed: int, failed: Playback, other: Playback | None, parting: int | None
) -> tuple[Playback, Playback | None]:
    """A failure and a success from the same start. The frames lie closest after the step at which they part."""
    length = len(failed.rewards)
    if length + (len(other.rewards) if other else 0) > manager.budget.left:
        raise NoPicture("the budget ran out")
    before, between, after = _FAILURE_FRAMES[lens.slow]
    parting = 2 * length // 3 if parting is None else parting
    steps = np.concatenate([np.linspace(0, parting, before), np.linspace(parting, length, between)])

    def shot(playback: Playback, further: np.ndarray) -> Playback:
        actions = playback.actions
        wanted = set(np.append(steps, further).round().clip(0, len(actions)).astype(int).tolist())
        frames = lens.shoot(seed, manager.task.actions.layout.unstack(actions), playback.rewards, wanted)
        return replace(playback, frames=frames)

    if other:
        other = shot(other, length + _offsets(max(0, len(other.rewards) - length), after))
    return shot(failed, np.zeros(0)), other


def _offsets(length: int, count: int) -> np.ndarray:
    """Closer together at first, while two futures part. A short future gets every step."""
    if length < count:
        return np.arange(length + 1)
    return (np.linspace(0, 1, count) ** 1.4 * (length - count + 1)).round().astype(int) + np.arange(count)


def _snapped(wanted: np.ndarray, filmed: set[int]) -> set[int]:
    """Where a step close by is filmed anyway it takes the place of a wanted one, which saves a frame."""
    known = np.array(sorted(filmed))
    nearest = known[np.abs(known[:, None] - wanted).argmin(axis=0)]
    gaps = np.diff(wanted)
    room = np.minimum(np.append(0, gaps), np.append(gaps, 0))  # So the first and the last stay.
    return set(np.where(2 * np.abs(nearest - wanted) < room, nearest, wanted).tolist())


def _film_episode(
    manager: RolloutManager, lens: Camera, episode: ExplainedEpisode, confirmed: Confirmed
) -> ExplainedEpisode:
    if episode.length > manager.budget.left:
        raise NoPicture("the budget ran out")
    steps = set(np.linspace(0, episode.length, _EPISODE_FRAMES[lens.slow]).round().astype(int).tolist())
    largest = max(episode.moments, key=lambda moment: abs(moment.effect or 0), default=None)
    moments = []
    for moment, example in zip(episode.moments, confirmed.examples, strict=True):
        steps |= {moment.step, moment.step + 1}
        if example and moment.step + example.trajectory.length + episode.length <= manager.budget.left:
            count = (_FUTURE_FRAMES if moment is largest else _LESSER_FUTURE_FRAMES)[lens.slow]
            own = _snapped(moment.step + _offsets(example.trajectory.length, count), steps)
            steps |= {min(step, episode.length) for step in own}
            moment = _film_future(manager, lens, episode, moment, example, own)
        moments.append(moment)
    frames = lens.shoot(episode.seed, manager.task.actions.layout.unstack(episode.actions), episode.rewards, steps)
    return replace(episode, moments=moments, frames=frames)


def _film_future(
    manager: RolloutManager, lens: Camera, episode: Episode, moment: Moment, example: Rollout, steps: set[int]
) -> Moment:
    actions = np.concatenate([episode.actions[: moment.step], example.trajectory.actions])
    rewards = np.concatenate([episode.rewards[: moment.step], example.trajectory.rewards])
    try:
        frames = lens.shoot(
            episode.seed, manager.task.actions.layout.unstack(actions), rewards, steps, (moment.step, example.key)
        )
    except NoPicture:  # An array version's rounding can grow in a long replay. The other pictures are still true.
        return moment
    return replace(moment, future=moment.future and replace(moment.future, frames=frames))
