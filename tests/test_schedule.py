"""Budgets, the clock and the scheduler. Time is simulated: it passes only in the environment's steps."""

import time
from datetime import timedelta
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import toys
import whyrl
from whyrl._core.durations import seconds_in, spoken
from whyrl._core.schedule import clock
from whyrl._core.schedule.budget import Budget, Limits
from whyrl._core.schedule.scheduler import Goal, allocate, coarse_to_fine, schedule
from whyrl._core.sim.simulator import StepCounter

STEP_SECONDS = 0.01
STEPS = [0]
INTERRUPT_AT = [None]


class SlowGate(toys.NoisyGate):
    def step(self, action):
        STEPS[0] += 1
        if STEPS[0] == INTERRUPT_AT[0]:
            raise KeyboardInterrupt
        return super().step(action)


class SlowSlider(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.place, {}

    def step(self, action):
        STEPS[0] += 1
        self.place = self.place + 0.2 * action.astype(np.float32)
        return self.place, -float(abs(self.place[0])), False, False, {}


@pytest.fixture
def now(monkeypatch):
    def seconds():
        return STEP_SECONDS * STEPS[0]

    monkeypatch.setattr(clock, "time", SimpleNamespace(monotonic=seconds))
    monkeypatch.setattr(time, "perf_counter", seconds)
    yield seconds
    INTERRUPT_AT[0] = None


def numbers(result):
    moments = [(m.step, m.effect, m.low, m.rollouts) for episode in result.episodes for m in episode.moments]
    return moments, [episode.importance.tolist() for episode in result.episodes], result.verdict, result.returns


@pytest.mark.parametrize(
    ("given", "seconds"),
    [("90s", 90), ("5m", 300), (" 1h30m ", 5400), ("2 min", 120), ("1.5M", 90), ("40", 40), (timedelta(minutes=1), 60)],
)
def test_durations_are_read_as_people_type_them(given, seconds):
    assert seconds_in(given) == seconds
    assert seconds_in(spoken(seconds)) == seconds


@pytest.mark.parametrize("given", ["", "soon", "5x", "-3s", "0s", "1:30", "nan", float("inf"), True, "40d"])
def test_a_bad_duration_is_refused_with_an_example(given):
    with pytest.raises(whyrl.InputError, match="such as 90s"):
        seconds_in(given)


def test_neymans_allocation_by_hand():
    # Counts go with spread over the root of cost: 1 : 3 : 1.5, and 20 + 60 + 4 × 30 steps are 200.
    repeats = allocate(200, np.zeros(3, int), np.array([1.0, 1, 4]), np.array([1.0, 3, 3]))
    assert repeats.tolist() == [20, 60, 30]


@given(st.lists(st.tuples(st.integers(0, 9), st.floats(1, 50)), min_size=1, max_size=20), st.floats(1, 2000))
def test_an_allocation_keeps_within_its_steps_and_never_stalls(states, steps):
    counts, costs = map(np.array, zip(*states, strict=True))
    repeats = allocate(steps, counts, costs, most=10)
    assert repeats.any()
    assert (counts + repeats <= 10).all()
    assert repeats @ costs <= steps * (1 + 1e-9) or repeats.sum() == 1


def test_any_number_of_places_taken_coarse_to_fine_lie_spread():
    order = np.argsort(coarse_to_fine(1000))
    assert all(np.diff([0, *np.sort(order[:count]), 1000]).max() < 2000 / count for count in (5, 20, 100))


class Spending(Goal):
    title = "Spending"

    def __init__(self, budget, counter, weight, doubt=1.0, enough=np.inf):
        self.budget, self.counter, self.weight, self.doubt, self.enough = budget, counter, weight, doubt, enough

    def uncertainty(self):
        return self.doubt * (self.spent < self.enough)

    def advance(self, steps):
        self.budget.require(int(steps))
        self.counter.steps += int(steps)


def test_steps_go_by_weight_and_uncertainty_and_a_clear_goal_gets_no_more():
    counter = StepCounter()
    budget = Budget(counter, Limits(10**6))
    goals = [Spending(budget, counter, *own) for own in ((3,), (1,), (3, 1 / 3), (3, 1, 5000))]
    schedule(budget, lambda: goals)
    assert counter.steps == 10**6
    assert [goal.spent / 10**6 for goal in goals] == pytest.approx([0.6, 0.2, 0.2, 0.005], abs=0.06)


@pytest.mark.parametrize(("given", "limit"), [("40s", 40), (None, 300)])
@pytest.mark.thorough
def test_the_clock_ends_a_run_that_its_budget_then_repeats(now, given, limit):
    task = whyrl.load(toys.always_one, SlowGate)
    began = now()
    timed = whyrl.explain(task, time=given, gamma=1, workers=1)
    assert limit / 2 < now() - began < limit
    assert timed.steps_used <= timed.settings.budget
    assert not timed.partial
    again = whyrl.explain(whyrl.load(toys.always_one, SlowGate), budget=timed.settings.budget, gamma=1, workers=1)
    assert numbers(again) == numbers(timed)


@pytest.mark.thorough
def test_a_default_budget_repeats_its_run():
    task = whyrl.load(toys.always_one, "FrozenLake-v1")
    first = whyrl.explain(task, episodes=1)
    assert numbers(whyrl.explain(task, episodes=1, budget=first.settings.budget)) == numbers(first)


@pytest.mark.thorough
def test_a_clear_answer_stops_before_the_budget():
    result = whyrl.explain(whyrl.load(toys.always_one, toys.Gate), episodes=1, gamma=1, span=1, budget=10**10)
    top = result.episodes[0].moments[0]
    assert result.steps_used < 10**6
    assert top.low < 0.5 < top.high < top.low + 0.06


def test_ctrl_c_keeps_what_was_measured(now):
    task = whyrl.load(toys.always_one, SlowGate)
    whyrl.check(task, episodes=1)
    INTERRUPT_AT[0] = STEPS[0] + 20_000
    result = whyrl.explain(task, episodes=2, gamma=1, budget=10**7, workers=1)
    assert result.partial
    assert result.steps_used < 20_001
    assert [episode.moments[0].step for episode in result.episodes] == [7, 7]


def test_a_time_that_covers_few_episodes_says_which_are_missing(now):
    result = whyrl.explain(whyrl.load(toys.always_one, SlowGate), episodes=500, time="30s", workers=1)
    assert result.partial
    assert f"only {len(result.returns)} of the 500 episodes were played" in result.warnings[0]


def test_a_time_that_covers_nothing_names_a_longer_one(now):
    with pytest.raises(whyrl.InputError, match=r"--time of 1s is too short .* Try --time"):
        whyrl.explain(whyrl.load(lambda seen: -seen.clip(-1, 1), SlowSlider, max_steps=200), time=1, workers=1)


@pytest.mark.parametrize(
    ("seconds", "run"),
    [
        (120, lambda task, **limits: whyrl.explain(task, "statemask", episodes=2, **limits)),
        (300, lambda task, **limits: whyrl.attack(task, "random", span=2, ratio=0.2, **limits)),
        (120, lambda task, **limits: whyrl.compare(task, ["position"], episodes=10, span=2, **limits)),
        (120, lambda task, **limits: whyrl.why(task, step=2, instead_of=1, **limits)),
        (120, lambda task, **limits: whyrl.why_map(task, instead_of=1, episodes=2, **limits)),
        (120, lambda task, **limits: whyrl.sweep(task, action_noise=np.linspace(0, 1, 100), **limits)),
        (300, lambda task, **limits: whyrl.repair(task, "random", strategy="table", span=1, **limits)),
    ],
    ids=["explain", "attack", "compare", "why", "why_map", "sweep", "repair"],
)
@pytest.mark.thorough
def test_a_staged_run_fits_its_time_and_repeats(now, seconds, run):
    task = whyrl.load(lambda seen: -seen.clip(-1, 1), SlowSlider, max_steps=10)
    whyrl.check(task, episodes=1)
    began = now()
    timed = run(task, time=seconds, workers=1)
    assert now() - began < seconds
    assert run(task, budget=timed.settings.budget, workers=1).findings == timed.findings


def test_training_fits_its_time(now, tmp_path):
    began = now()
    result = whyrl.train(SlowSlider, "ddpg", max_steps=10, time="40s", out=tmp_path, workers=1)
    assert now() - began < 40
    assert whyrl.read(tmp_path).settings.budget == result.settings.budget >= result.steps_used


def test_the_plan_comes_first_even_in_a_pipe(whyrl_command):
    status, _, errors = whyrl_command("explain toys:always_one --env toys:Gate --budget 5000")
    assert status == 0
    assert errors.startswith("Plan: explain 5 episodes with about 5,000 simulator steps, in about ")


@pytest.mark.thorough
def test_the_worst_episodes_list_their_mistakes_first():
    task = whyrl.load(lambda seen: int(seen[0] > 0.5), toys.TwoGates)
    result = whyrl.explain(task, worst=1, episodes=2, gamma=1, budget=40_000)
    assert [(moment.step, moment.kind) for moment in result.episodes[0].moments[:2]] == [
        (7, "harmful"),
        (15, "helpful"),
    ]
    assert "clearest mistake" in result.findings[1]


def test_a_users_own_task_is_seen_to_be_won_or_lost():
    task = whyrl.load(toys.always_one, toys.Gate, max_steps=30)
    assert task.settings.stakes == (0, 1)
    own, other = whyrl.why(task, step=7, instead_of=0, gamma=1).prospects
    assert (own.won, other.won) == (1, 0)
    assert whyrl.load("cartpole").settings.stakes is None
