"""One rule says which episodes failed: the user's, or one inferred from how the environment ends and pays."""

import json

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import small_tasks
import toys
import whyrl
from whyrl._core.arguments.fail_when import parse_fail_when
from whyrl._core.judge.failure import resolve_rule
from whyrl._core.judge.shortfall import falls_far_short
from whyrl._core.retrain import files
from whyrl._core.rollout.manager import running
from whyrl._core.sim.traits import Traits
from whyrl._core.stats import share_interval

NO_CURVES = {"action_noise": [], "observation_noise": [], "delay": []}


class Walk(gym.Env):
    """Action 0 is a slip, which ends the episode. The observation says whether the seed is a multiple of three."""

    observation_space = spaces.Discrete(2)
    action_space = spaces.Discrete(2)
    STEP, SLIP, FINISH = 1.0, 1.0, 1.0
    GOAL = None  # The step at which it is reached.

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock = 0
        self.marked = int(seed is not None and seed % 3 == 0)
        return self.marked, {}

    def step(self, action):
        self.clock += 1
        slipped = action == 0 and self.clock > 2
        finished = self.clock == self.GOAL and not slipped
        reward = self.SLIP if slipped else self.FINISH if finished else self.STEP
        return self.marked, reward, slipped or finished, False, self.info(slipped, finished)

    def info(self, slipped, finished):
        return {}


class Landing(Walk):
    STEP, SLIP, FINISH, GOAL = -0.3, -100.0, 100.0, 15


class Race(Walk):
    """It pays for progress, and reaching the finish is no fall."""

    STEP, SLIP, FINISH, GOAL = 1.0, 0.0, 50.0, 15


class Duel(Walk):
    STEP, SLIP, FINISH, GOAL = 0.0, -5.0, 5.0, 6


class Drawn(Duel):
    FINISH = 0.0


class Lake(Duel):
    SLIP = 0.0


class Rally(Walk):
    """A game that pays only for a win, and goes on for as long as the agent slips."""

    STEP, SLIP, FINISH, GOAL = 0.0, 0.0, 1.0, 6
    traits = Traits(decided_within=20, stakes=(0, 1))

    def step(self, action):
        observation, reward, _, truncated, info = super().step(action)
        return observation, reward, reward > 0, truncated, info


class Reaching(Race):
    def info(self, slipped, finished):
        return {"is_success": np.float32(finished)}


class Driving(Walk):
    """A crash pays well, so only `info` tells."""

    SLIP = 100.0

    def info(self, slipped, finished):
        return {"crashed": slipped, "speed": 3.0, "position": np.zeros(2), "engine": iter(())}


class Bumping(Walk):
    """Gives a key on one step only, and only in some episodes."""

    def info(self, slipped, finished):
        return {"bumped": True} if self.marked and self.clock == 2 else {}


class Climb(Walk):
    """Every step costs 1, and eight steps in a row of action 1 end it."""

    def step(self, action):
        self.clock = self.clock + 1 if action == 1 else 0
        return self.marked, -1.0, self.clock == 8, False, {}


class Stock(Walk):
    """It always terminates after ten days, with a closing cost."""

    def step(self, action):
        self.clock += 1
        closing = self.clock == 10
        return self.marked, -50.0 if closing else float(action), closing, False, {}


def flawed(observation):
    return 1 - int(observation)


def load(env, agent=flawed):
    return whyrl.load(agent, env, max_steps=20)


def short(episode):
    return episode.length < 20


def sees_everything(episode):
    assert len(episode.observations) == len(episode.actions) == len(episode.rewards) == episode.length
    return episode.info["crashed"] and episode.terminated and episode.return_ > 0 and episode.seed >= 0


DEFAULTS = [
    (Walk, "staying alive", "terminated early"),
    (Landing, "with a penalty", "ended with a penalty of −100"),
    (Race, "halfway from the agent's good returns (64)", "terminated with too low a return"),
    (Duel, "the agent loses", "ended in a loss"),
    (Drawn, "the agent loses", "ended in a loss"),
    (Rally, "the agent does not win", "reached the time limit without a win"),
    (Lake, "without a reward", "terminated without a reward"),
    (Reaching, "info.is_success is not true", "terminated without info.is_success"),
    (Driving, "info.crashed is true", "crashed"),
    (Climb, "reaches the time limit", "reached the time limit"),
    (Stock, "halfway from the agent's good returns (−41)", "terminated with too low a return"),
]


@pytest.mark.parametrize(("env", "rule", "ending"), DEFAULTS)
def test_the_default_rule_finds_the_planted_failures(env, rule, ending):
    result = whyrl.check(load(env), episodes=9)
    assert result.failure.seeds == [0, 3, 6]
    assert rule in result.failure.rule
    assert result.failure.rule in result.findings
    assert result.failure.endings == {ending: 3}


@pytest.mark.parametrize("env", [env for env, *_ in DEFAULTS])
@pytest.mark.parametrize("seed", [0, 1])
def test_one_episode_gives_a_rule_that_holds_for_what_it_never_showed(env, seed):
    with running(load(env), seed) as manager:
        rule = resolve_rule(manager, None, [manager.play_reported(seed)])
        assert [rule.failed(episode) for episode in manager.play(range(6), "test")] == [True, False, False] * 2


@pytest.mark.parametrize("env", [env for env, *_ in DEFAULTS])
def test_a_perfect_agent_never_fails_and_a_hopeless_one_always_does(env):
    assert "never failed in 5 episodes (95% interval 0% to 52%)" in repr(
        whyrl.check(load(env, toys.always_one), episodes=5)
    )
    assert "always failed" in repr(whyrl.check(load(env, toys.always_zero), episodes=5))


def test_check_counts_the_endings_and_stores_them(tmp_path):
    result = whyrl.check(load(Landing), episodes=9)
    assert (
        "3 of 9 episodes failed (33.3%, 95% interval 7.5% to 70%): 3 ended with a penalty of −100. "
        "Of the rest, 6 terminated."
    ) in result.findings
    result.save(tmp_path)
    assert whyrl.read(tmp_path).failure == result.failure
    assert json.loads((tmp_path / "result.json").read_text())["failure"].keys() >= {"rule", "rate", "low", "high"}


def test_no_random_episode_is_played_where_the_environment_says_what_failed():
    result = whyrl.check(load(Driving), episodes=3)
    assert result.steps_used == whyrl.check(load(Driving), episodes=3, fail_when="terminated").steps_used


def test_a_spent_budget_still_gives_a_rule():
    with running(load(Stock), 0, budget=12) as manager:
        episode = manager.play_reported(1)
        rule = resolve_rule(manager, None, [episode])
    assert rule.random_return is None
    assert not rule.failed(episode)


@pytest.mark.parametrize(
    ("env", "fail_when", "seeds"),
    [
        (Walk, "terminated", [0, 3]),
        (Walk, "truncated", [1, 2]),
        (Walk, "return<3", []),
        (Walk, " return <= 3 ", [0, 3]),
        (Landing, "return < -1.0e2", [0, 3]),
        (Landing, "return<−101", []),
        (Driving, "info.crashed", [0, 3]),
        (Driving, "not  info.crashed", [1, 2]),
        (Bumping, "info.bumped", [0, 3]),
        (Walk, "test_failure:short", [0, 3]),
        (Driving, sees_everything, [0, 3]),
    ],
)
def test_each_form(env, fail_when, seeds):
    assert whyrl.check(load(env), episodes=4, fail_when=fail_when).failure.seeds == seeds


@pytest.mark.parametrize(
    ("fail_when", "message"),
    [
        ("info.crashd", "no step gave. Did you mean crashed.*crashed, position, speed"),
        ("not info.won", "no step gave"),
        ("info.position", "several values"),
        ("return>3", "cannot be 'return>3'.*terminated, truncated"),
        ("return<1e999", "cannot be"),
        ("return<1+1", "cannot be"),
        ("return", "put it in quotes"),
        ("", "cannot be"),
        (3, "a text or a function"),
        ("test_failure:absent", "no attribute absent"),
        ("test_failure:NO_CURVES", "is a dict"),
        (lambda episode: episode.info["gone"], "raised KeyError.*seed 0.*crashed, position, speed"),
        (lambda episode: None, "returned a NoneType"),
    ],
)
def test_a_bad_rule_gets_a_clear_error(fail_when, message):
    with pytest.raises(whyrl.InputError, match=message):
        whyrl.check(load(Driving), episodes=2, fail_when=fail_when)


def test_the_text_is_never_run(tmp_path):
    code = f"open({str(tmp_path / 'ran')!r}, 'w')"
    for text in (code, f"return<{code}", f"info.x or {code}", f"lambda episode:{code}"):
        with pytest.raises(whyrl.InputError, match="cannot be"):
            parse_fail_when(text)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("command", ["check", "explain", "attack", "sweep", "repair"])
def test_a_command_refuses_a_rule_before_it_loads(command, whyrl_command):
    status, _, error = whyrl_command(f"{command} absent.zip --fail-when crashed")
    assert status == 2
    assert "--fail-when cannot be 'crashed'" in error


def test_an_attack_topples_an_agent_that_never_fell():
    result = whyrl.attack(load(Walk, toys.always_one), "random", episodes=40, budget=30_000, span=1)
    assert result.failure.seeds == []
    assert sorted(result.failing_seeds) == np.flatnonzero(result.drops).tolist() != []
    assert result.failure.rule in result.findings


def test_a_rule_on_info_holds_in_an_attack_on_an_array_task():
    task = whyrl.load("cliffworld")
    asked = {"ratio": 0.5, "episodes": 30, "budget": 20_000, "span": 1, "horizon": 20, "workers": 1}
    result = whyrl.attack(task, "random", fail_when="info.reward_cliff", **asked)
    assert 0 < len(result.failing_seeds) < 30
    assert result.drops[result.failing_seeds].min() > 20  # The goal's 10 and the cliff's 20, less some distance.
    assert "the real environment ran" in result.warnings[-1]
    assert task.subject.restore.method == "array" != result.subject.restore.method


def test_a_sweep_holds_all_agents_to_one_rule():
    tasks = [load(Landing, toys.always_one), load(Landing)]
    result = whyrl.sweep(tasks, episodes=4, **NO_CURVES | {"action_noise": [0, 1]})
    assert [sorted(cell.failing_seeds) for cell in result.nominal + result.curves[:2]] == [[], [0, 3], [], [0, 1, 2, 3]]
    for cell in result.curves:
        assert len(cell.failing_seeds) == np.sum(np.array(cell.returns) < result.settings.failing_below)
    given = whyrl.sweep(tasks, episodes=4, fail_when="return<1000", **NO_CURVES)
    assert (given.settings.failing_below, given.failure.rate) == (1000, 1)


def test_info_comes_back_from_workers():
    asked = {"episodes": 4, "fail_when": "info.crashed", **NO_CURVES, "action_noise": [0, 0.1, 1]}
    alone, shared = (whyrl.sweep(load(Driving), workers=workers, **asked) for workers in (1, 2))
    assert alone.curves == shared.curves
    assert shared.curves[0].failing_seeds == [0, 3]


@pytest.mark.parametrize("fail_when", ["return<0.5", lambda episode: episode.return_ < 0.5])
@pytest.mark.thorough
def test_a_resumed_repair_keeps_its_rule(fail_when, tmp_path, monkeypatch):
    monkeypatch.setattr("whyrl._core.workflows.repair.CONTROLS", ("plain",))
    monkeypatch.setattr("whyrl._core.retrain.arms.PERIODS", 2)
    task = whyrl.load(toys.first_door, toys.Doors)
    asked = {"method": "position", "strategy": "table", "budget": 14_000, "out": tmp_path, "workers": 1}
    write = files.write_checkpoint

    def write_and_stop(*arguments):
        write(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(files, "write_checkpoint", write_and_stop)
        whyrl.repair(task, fail_when=fail_when, **asked)
    with pytest.raises(whyrl.InputError, match="not 'truncated'"):
        whyrl.repair(task, fail_when="truncated", resume=True, **asked)
    if callable(fail_when):
        with pytest.raises(whyrl.InputError, match="Repeat its --fail-when"):
            whyrl.repair(task, resume=True, **asked)
        asked["fail_when"] = fail_when
    result = whyrl.repair(task, resume=True, **asked)
    assert result.failure.fail_when == parse_fail_when(fail_when).fail_when
    assert result.fixed == result.failure.seeds == np.flatnonzero(np.array(result.before.returns) == 0).tolist()
    assert result.failing_below == 0.5


def test_the_interval_of_a_rate_is_exact():
    assert share_interval(0, 10).high == pytest.approx(1 - 0.025**0.1)
    assert share_interval(10, 10).low == pytest.approx(0.025**0.1)


@pytest.mark.parametrize(
    ("recorded", "returns", "warned"),
    [
        ([2000, 2400, 2500], [60, 70], True),
        ([2000, 2400, 2500], [60], False),
        ([2000, 2400, 2500], [60, 2300], False),
        ([-1, -120, -130, -360], [-240, -250], False),
        ([-150], [-1200] * 5, True),
        ([-150], [-240, -250], False),
        ([0.1], [1] * 12 + [0] * 88, False),
        ([0.5], [1] * 12 + [0] * 88, True),
    ],
)
def test_only_a_clear_shortfall_is_warned_of(recorded, returns, warned):
    assert falls_far_short(recorded, returns) == warned


def test_where_only_the_goal_pays_a_death_without_a_penalty_fails():
    result = whyrl.check(whyrl.load(lambda _: 2, small_tasks.Lava, max_steps=40), episodes=40)
    died = [episode.seed for episode in result.episodes if not episode.return_]
    assert died and sorted(result.failure.seeds) == died
