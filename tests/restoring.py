"""A check of restores that is independent of the self-check."""

import itertools

import numpy as np

from whyrl._core.rollout.manager import running


def assert_restores_exactly(task, snapshots=12, most_each=None, window=40):
    """On other episodes than the self-check's, into used lanes: observations, legal actions and rewards."""
    rng, seeds = np.random.default_rng(0), itertools.count(11)
    with running(task, 0) as manager:
        while snapshots > 0:
            episode, lanes = manager.play_reported(next(seeds)), manager.world.lanes
            steps = rng.permutation(episode.length)[: min(snapshots, most_each or snapshots)].tolist()
            for step, snapshot in zip(steps, manager.revisit(episode, steps), strict=True):
                lanes.restore([snapshot.state], np.zeros(1, int))
                for now in range(step, min(step + window, episode.length)):
                    assert np.array_equal(lanes.observations, episode.observations[[now]])
                    assert episode.legal is None or np.array_equal(lanes.legal[0], episode.legal[now])
                    assert lanes.step(episode.actions[[now]]).rewards[0] == episode.rewards[now]
            snapshots -= len(steps)
