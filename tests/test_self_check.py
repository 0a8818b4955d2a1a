"""The brief self-check is small, and the deeper one changes nothing unless it finds a fault."""

import collections
import math
import os
import threading
import time

import gymnasium as gym
import numpy as np
import pytest

import toys
import whyrl
from restoring import assert_restores_exactly
from whyrl._core.rollout.manager import running
from whyrl._core.sim.world import World

CALLS = collections.Counter()
STEP_SECONDS, RESET_SECONDS, AGENT_SECONDS = 0.01, 0.05, 0.002


class Long(toys.Gate):
    """Longer than any brief probe."""

    LENGTH = 70

    def __init__(self, length=70, copyable=True):
        super().__init__()
        self.LENGTH = length
        self.handle = None if copyable else threading.Lock()
        CALLS["instances"] += 1

    def reset(self, **arguments):
        CALLS["resets"] += 1
        return super().reset(**arguments)

    def step(self, action):
        CALLS["steps"] += 1
        return super().step(action)


def counted_agent(observation):
    CALLS["actions"] += 1
    return 1


@pytest.fixture
def slow_clock(monkeypatch):
    """Time passes only in `Long` and `counted_agent`."""

    def now():
        return STEP_SECONDS * CALLS["steps"] + RESET_SECONDS * CALLS["resets"] + AGENT_SECONDS * CALLS["actions"]

    monkeypatch.setattr(time, "perf_counter", now)
    return now


def long_task(**arguments):
    task = whyrl.load(counted_agent, Long, env_kwargs=arguments)
    CALLS.clear()
    return task


@pytest.mark.parametrize("length", [5, 30, 1000])
@pytest.mark.parametrize(("copyable", "method"), [(True, "copy"), (False, "replay")])
def test_the_brief_check_and_a_workers_are_small(length, copyable, method, monkeypatch):
    assert long_task(length=length, copyable=copyable).subject.restore.check_steps <= 400
    monkeypatch.setattr("whyrl._core.sim.ways.CAN_FORK", False)  # `CALLS` does not see the steps of a fork.
    task = long_task(length=length, copyable=copyable)
    restore = task.subject.restore
    assert (restore.method, restore.check_steps) == (method, CALLS["steps"])
    assert 2 <= restore.checked_points <= 4
    assert CALLS["steps"] <= 400
    assert CALLS["resets"] <= (15 if length >= 30 else 21)
    assert CALLS["instances"] <= 2
    CALLS.clear()
    task.world.check_copy(list)
    assert 0 < CALLS["steps"] <= 200


def test_a_job_makes_only_the_instances_that_it_needs():
    lanes = long_task(copyable=False).world.lanes
    lanes.reset([1, 2, 3])
    assert (lanes.max_lanes, CALLS["instances"]) == (64, 3)


@pytest.mark.parametrize(("length", "limit", "guess"), [(30, None, 30), (48, 90, 48), (70, 90, 90), (70, None, 1000)])
def test_the_first_guess_at_a_length(length, limit, guess):
    world = whyrl.load(toys.always_one, Long, env_kwargs={"length": length}, max_steps=limit).world
    assert (world.first_length, world.start.probes[0].ended) == (guess, guess == length)


def test_the_deeper_check_is_counted_apart_and_remembered():
    task = long_task()
    with running(task, 0, budget=100) as manager:
        assert manager.budget.spent == 0
        restore = task.subject.restore
        assert restore.checked_points >= 36
        assert restore.check_steps == CALLS["steps"] > 1000
        task.world.deepen(math.inf)
        assert task.subject.restore == restore
        assert restore.check_steps == CALLS["steps"]


@pytest.mark.parametrize("copyable", [True, False])
@pytest.mark.parametrize("length", [30, 1000])
@pytest.mark.thorough
def test_the_deeper_check_keeps_to_its_time(slow_clock, length, copyable):
    points = []
    for seconds in (3, 30, 100):
        world = long_task(length=length, copyable=copyable).world
        began = slow_clock()
        world.deepen(seconds)
        assert slow_clock() - began <= seconds
        points.append(world.restore.checked_points)
    assert points[0] <= 4 < points[1] <= points[2]


@pytest.mark.parametrize(("copyable", "restore_seconds"), [(True, 0), (False, RESET_SECONDS)])
def test_the_clock_gives_the_measured_time_and_never_the_nominal_one(request, copyable, restore_seconds):
    nominal = long_task(copyable=copyable).step_seconds(10)
    request.getfixturevalue("slow_clock")
    task = long_task(copyable=copyable)
    assert task.clocked_step_seconds(10) == pytest.approx(STEP_SECONDS + AGENT_SECONDS + restore_seconds / 10)
    assert task.step_seconds(10) == nominal


def own_generator():
    generator = np.random.default_rng(0)
    return lambda observation: int(generator.random() < 0.8)


@pytest.mark.parametrize("make_agent", [lambda: toys.always_one, own_generator])
def test_the_numbers_do_not_depend_on_whether_the_deeper_check_ran(make_agent, monkeypatch):
    class Noisy(toys.NoisyGate):
        LENGTH = 55

    def explained():
        result = whyrl.explain(whyrl.load(make_agent(), Noisy), episodes=1, budget=3000, workers=1)
        [episode] = result.episodes
        numbers = episode.importance.tolist(), episode.actions.tolist(), result.steps_used
        return numbers, result.subject.restore.checked_points

    deep, many = explained()
    monkeypatch.setattr(World, "deepen", lambda self, seconds: None)
    brief, few = explained()
    assert deep == brief
    assert few <= 4 < many


class LateLoss(toys.SlotGate):
    LENGTH = 70


class LateNoise(Long):
    def reward(self, ended):
        return self.noise() if ended else 0.0

    def noise(self):
        return self.np_random.normal()


class LateGlobalNoise(LateNoise):
    def noise(self):
        return np.random.normal()


class LateUnseededNoise(LateNoise):
    def __init__(self):
        super().__init__()
        self.wind = np.random.default_rng()

    def noise(self):
        return self.wind.normal()


class LateWear(toys.WornGate):
    LENGTH = 70


class LateRemote(LateNoise):
    def noise(self):
        return int.from_bytes(os.urandom(4)) / 2**32


@pytest.mark.parametrize(
    ("env", "method", "chance", "substitution"),
    [
        (LateLoss, "replay", "given-seed", None),
        (LateNoise, "copy", "redrawn", None),
        (LateGlobalNoise, "copy", "redrawn", "global generators"),
        (LateUnseededNoise, "copy", "redrawn", "ignores the seed"),
        (LateWear, "copy", "given-seed", "new instance"),
    ],
)
@pytest.mark.thorough
def test_the_deeper_check_finds_what_shows_only_late(env, method, chance, substitution):
    task = whyrl.load(toys.always_one, env)
    brief = task.subject
    assert (brief.restore.chance, brief.restore.rejected, brief.substitutions) == ("given-seed", [], [])
    assert_restores_exactly(task, snapshots=3, window=70)
    deep = task.subject
    assert (deep.restore.method, deep.restore.chance) == (method, chance)
    assert [substitution in note for note in deep.substitutions] == [True] * bool(substitution)


def test_the_deeper_check_finds_an_agent_that_reads_its_environment_only_late():
    env = Long()
    world = whyrl.load(lambda observation: int(env.clock == 60), env).world
    assert world.lanes.max_lanes > 1
    world.deepen(math.inf)
    assert world.start.agent_reads_env
    assert world.lanes.max_lanes == 1


@pytest.mark.parametrize(
    ("env", "method", "chance"), [(LateLoss, "replay", "given-seed"), (LateNoise, "copy", "redrawn")]
)
def test_without_the_deeper_check_the_audit_finds_late_faults(env, method, chance, monkeypatch):
    monkeypatch.setattr(World, "deepen", lambda self, seconds: None)
    restore = whyrl.check(whyrl.load(toys.always_one, env), episodes=1, workers=1).subject.restore
    assert (restore.method, restore.chance) == (method, chance)


@pytest.mark.parametrize(
    "command",
    [
        lambda task: whyrl.explain(task, "branch", episodes=1, budget=2000, workers=1),
        lambda task: whyrl.why(task, step=3, instead_of=0, workers=1),
        lambda task: whyrl.why_map(task, instead_of=0, workers=1),
        lambda task: whyrl.fit(task, "branch", budget=2000, workers=1),
    ],
)
def test_a_command_that_counted_on_restores_says_why_there_are_none(command):
    task = whyrl.load(toys.always_one, LateRemote)
    assert task.world.can_restore
    with pytest.raises(whyrl.InputError, match=r"cannot be restored exactly.*a reward differed"):
        command(task)
    assert (task.subject.restore.method, task.subject.restore.checked_points) == ("none", 0)


def test_a_part_that_is_first_reported_after_the_probes_goes_to_the_remainder():
    class LateBonus(gym.Wrapper):
        def step(self, action):
            observation, bonus, ended, truncated, _ = self.env.step(action)
            info = {"reward_effort": -0.25 * action} | ({"reward_bonus": bonus} if ended else {})
            return observation, sum(info.values()), ended, truncated, info

    task = whyrl.load(toys.always_one, lambda: LateBonus(Long()))
    result = whyrl.why(task, step=7, instead_of=0, gamma=1, workers=1)
    assert result.difference == pytest.approx({"effort": -0.25, "remainder": 1})
    assert "do not add up" in result.warnings[-1]
