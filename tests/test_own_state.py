"""A user's own `clone_state` and `restore_state` are used where they prove exact, and only there."""

import itertools
import os
import threading

import gymnasium as gym
import numpy as np
import pytest

import toys
import whyrl
from restoring import assert_restores_exactly

OWN = "its own clone_state and restore_state"


class Plant(toys.Gate):
    """It cannot be copied. Its rewards are noisy, and its state leaves out the generator and the time limit."""

    def __init__(self):
        super().__init__()
        self.lock = threading.Lock()
        self.wear = 0.0

    def reward(self, ended):
        return super().reward(ended) + self.wear + self.np_random.normal(0, 0.01)

    def clone_state(self):
        return self.clock, self.passed, self.wear

    def restore_state(self, state):
        self.clock, self.passed, self.wear = state


class Live(Plant):
    """Nor can it be replayed: no seed decides how an episode starts."""

    def reset(self, **arguments):
        self.wear = int.from_bytes(os.urandom(4)) / 2**32
        return super().reset(**arguments)


class Server(Plant):
    """A state is a ticket, which only the instance that gave it out honours."""

    def __init__(self):
        super().__init__()
        self.kept = {}

    def clone_state(self, tickets=itertools.count()):  # noqa: B008
        self.kept[ticket := next(tickets)] = super().clone_state()
        return ticket

    def restore_state(self, state):
        super().restore_state(self.kept[state])


class ForgetsTheGate(Plant):
    def restore_state(self, state):
        self.clock, _, self.wear = state
        self.passed = False


class ForgetsTheWear(Live):
    def restore_state(self, state):
        self.clock, self.passed, _ = state


class HandsOutItsState(Plant):
    """Later steps change the state that it gave."""

    clock = property(lambda self: self.state[0], lambda self, value: self.state.__setitem__(0, value))

    def __init__(self):
        self.state = [0]
        super().__init__()

    def clone_state(self):
        return self.state, self.passed

    def restore_state(self, state):
        self.state, self.passed = state


class HalfDone(Plant):
    restore_state = None


def assert_finds_the_gate(task):
    """The other action loses 1 at the gate, and nothing after it. Both arms share the noise."""
    for step, loss in ((7, 1), (12, 0)):
        result = whyrl.why(task, step=step, instead_of=0, gamma=1, budget=1500, workers=1)
        assert result.rollouts > 1
        assert (result.low, result.high) == pytest.approx((loss, loss), abs=0.35)
        assert sum(result.difference.values()) == pytest.approx(loss)
    return result


@pytest.mark.parametrize(
    ("env", "way"), [(Plant, OWN), (Live, f"{OWN}, one instance at a time"), (Server, f"{OWN}, one instance at a time")]
)
def test_a_simulator_that_cannot_be_copied_gets_checked_answers(env, way):
    result = assert_finds_the_gate(whyrl.load(toys.always_one, env))
    assert (result.subject.restore.description, result.subject.restore.chance) == (way, "redrawn")
    assert ("the same seeds give other episodes" in str(result.warnings)) == (env is Live)


def test_the_wrappers_around_it_are_restored_too():
    env = gym.wrappers.FrameStackObservation(gym.wrappers.TimeLimit(Live(), 15), 3)
    task = whyrl.load(toys.always_one, env)
    assert task.subject.restore.method == "own"
    assert_restores_exactly(task)


def test_a_failure_that_no_seed_repeats_is_diagnosed():
    def missed_the_gate(episode):
        return episode.rewards[-1] - episode.rewards[0] < 0.5

    task = whyrl.load(toys.always_zero, Live)
    [failure] = whyrl.diagnose(task, seeds=[0], fail_when=missed_the_gate, budget=12_000, workers=1).failures
    assert (failure.cause, failure.last_chance, np.ravel(failure.rescue.actions).tolist()) == ("mistake", 7, [1])


@pytest.mark.parametrize(
    ("env", "fault"),
    [(ForgetsTheGate, "a reward differed"), (HandsOutItsState, "differed"), (HalfDone, "it has no restore_state")],
)
def test_a_faulty_restore_is_caught_and_the_answer_is_still_right(env, fault):
    result = assert_finds_the_gate(whyrl.load(toys.always_one, env))
    assert result.subject.restore.method == "replay"
    assert any(OWN in warning and fault in warning for warning in result.warnings)


def test_a_faulty_restore_with_no_other_way_gives_no_checked_answer():
    task = whyrl.load(toys.always_one, ForgetsTheWear)
    assert task.subject.restore.method == "none"
    with pytest.raises(whyrl.InputError, match="after restore_state, a reward differed"):
        whyrl.explain(task, "branch")
