"""`diagnose`, against failures whose cause is known."""

import json

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import PPO

import small_tasks
import whyrl
from lake import Lake
from whyrl._core.diagnosis.rules import Bags, Condition, find_rule
from whyrl._core.report.diagnose import replay_code


def unfilmed(env_id, **arguments):
    env = gym.make(env_id, **arguments)
    env.unwrapped.metadata = {}
    return env


def replayed(env, agent, failure):
    """By hand: the agent up to the rescue's step, its actions, and the agent again."""
    override = dict(enumerate(failure.rescue.actions.astype(env.action_space.dtype), failure.rescue.step))
    observation, _ = env.reset(seed=failure.seed)
    rewards = []
    ended = False
    while not ended:
        observation, reward, *ends, _ = env.step(override.get(len(rewards), agent(observation)))
        rewards.append(reward)
        ended = any(ends)
    return sum(rewards)


def satisfied(pattern, names, rows):
    compare = {"<": np.less, ">": np.greater, "=": np.equal}
    return np.all([compare[own.relation](rows[:, names.index(own.name)], own.value) for own in pattern.conditions], 0)


def balancer(seen):
    return int(seen[2] + 0.5 * seen[3] + 0.01 * seen[0] + 0.1 * seen[1] > 0)


def leaning_balancer(seen):
    """It pushes the wrong way once the pole leans to the right."""
    return 0 if seen[2] > 0.04 else balancer(seen)


def short_cartpole():
    return unfilmed("CartPole-v1", max_episode_steps=150)


class Docking(gym.Env):
    """Drift towards the middle of a noisy channel for 30 steps. Its walls are at ±1."""

    observation_space = spaces.Box(-np.inf, np.inf, (3,))
    action_space = spaces.Box(-1, 1, (1,))
    observation_names = ("offset", "wind", "depth")
    action_names = ("rudder",)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock = 0
        self.offset = self.np_random.uniform(-0.6, 0.6)
        self.wind, self.depth = self.np_random.uniform(0, 1, 2)
        return self.observe(), {}

    def step(self, action):
        self.clock += 1
        self.offset += 0.15 * float(np.clip(action[0], -1, 1)) + 0.01 * self.np_random.normal()
        crashed = abs(self.offset) > 1
        return self.observe(), 1.0, crashed, self.clock == 30, {"crashed": crashed}

    def observe(self):
        return np.array([self.offset, self.wind, self.depth], np.float32)


def pilot(seen):
    return np.array([1.0 if seen[0] > 0.2 and seen[1] > 0.5 else np.clip(-3 * seen[0], -1, 1)], np.float32)


def cliff_walker(state):
    """Up, along the edge and down, but into the cliff at state 30."""
    return 0 if state == 36 else 2 if state in (30, 35) else 1


class Ledge(gym.Wrapper):
    """Some episodes start past the defect, and a fall ends them."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.unwrapped.s = int(self.np_random.integers(24, 35))
        return self.unwrapped.s, {}

    def step(self, action):
        observation, reward, terminated, *rest = super().step(action)
        return observation, reward, terminated or reward == -100, *rest


PLANTED = {
    "cartpole": (leaning_balancer, short_cartpole, lambda rows: rows[:, 2] > 0.04),
    "docking": (pilot, Docking, lambda rows: (rows[:, 0] > 0.2) & (rows[:, 1] > 0.5)),
    "cliff": (
        cliff_walker,
        lambda: Ledge(unfilmed("CliffWalking-v1", max_episode_steps=40)),
        lambda rows: rows[:, 0] == 30,
    ),
}


@pytest.mark.parametrize("name", PLANTED)
@pytest.mark.thorough
def test_a_planted_defect_is_found_and_its_region_recovered(name):
    agent, make, region = PLANTED[name]
    result = whyrl.diagnose(whyrl.load(agent, make), failures=5, budget=400_000 if name == "cartpole" else 100_000)
    assert len(result.failures) == 5
    for failure in result.failures:
        assert failure.cause == "mistake"
        assert region(failure.playback.observations)[failure.rescue.step]
        assert failure.rescue.saved > failure.rescue.own + 0.5
        assert replayed(make(), agent, failure) == pytest.approx(failure.rescue.return_)
    pattern = result.patterns[0]
    assert pattern.in_failures >= 0.85 and pattern.in_successes <= 0.1
    rows = np.concatenate(
        [
            episode.observations.reshape(episode.length, -1)
            for episode in whyrl.check(whyrl.load(agent, make), episodes=100, seed=500).episodes
        ]
    )
    found = satisfied(pattern, result.subject.observation_names, rows)
    assert (found & region(rows)).sum() / (found | region(rows)).sum() > 0.7


def test_the_rule_names_the_cause_and_not_a_symptom():
    """Here the cart may be too far inside the region for any held action, so a rescue can only steer clear of it."""
    task = whyrl.load(lambda seen: 1 if seen[0] > 0.12 else balancer(seen), short_cartpole)
    result = whyrl.diagnose(task, failures=5, budget=400_000)
    inside = [failure.playback.observations[failure.rescue.step, 0] > 0.12 for failure in result.failures]
    assert sum(inside) >= 4
    [bound] = result.patterns[0].conditions
    assert (bound.name, bound.relation, bound.value) == ("cart position", ">", pytest.approx(0.12, abs=0.02))


def test_the_cues_are_the_entries_that_the_defect_reads():
    result = whyrl.diagnose(whyrl.load(pilot, Docking), failures=3, budget=30_000)
    for failure in result.failures:
        assert {cue.name for cue in failure.cues} == {"offset", "wind"}
        assert next(cue.would_need for cue in failure.cues if cue.name == "wind") == pytest.approx(0.5, abs=0.12)
        assert failure.rescue.description.startswith("rudder −")
    assert " crashed at step " in result.findings[0]


@pytest.mark.thorough
def test_an_optimal_agent_on_slippery_ice_is_unlucky_and_not_mistaken():
    lake = Lake("FrozenLake-v1")
    result = whyrl.diagnose(whyrl.load(lake.act, unfilmed("FrozenLake-v1")), failures=20, budget=3_000_000)
    causes = [failure.cause for failure in result.failures]
    assert len(causes) == 20
    assert causes.count("mistake") <= 1
    assert causes.count("luck") >= 10


class Coin(gym.Env):
    """Whatever is played at step 2 wins with these odds. The throw uses the action, so any change throws again."""

    observation_space = spaces.Discrete(6)
    action_space = spaces.Discrete(4)

    def __init__(self, odds=(0.4,) * 4):
        self.odds = odds

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock = 0
        self.won = False
        return 0, {}

    def step(self, action):
        if self.clock == 2:
            self.won = self.np_random.random(4)[action] < self.odds[action]
        self.clock += 1
        return self.clock, float(self.clock == 5 and self.won), self.clock == 5, False, {}


@pytest.mark.thorough
def test_a_change_that_only_throws_the_dice_again_is_no_rescue():
    result = whyrl.diagnose(whyrl.load(lambda seen: 0, Coin), fail_when="return<1", budget=300_000)
    assert [failure.rescue for failure in result.failures] == [None] * 10


@pytest.mark.thorough
def test_the_shares_and_the_risk_are_the_true_odds():
    task = whyrl.load(lambda seen: 0, Coin, env_kwargs={"odds": (0.3, 0.3, 0.9, 0.3)})
    failures = whyrl.diagnose(task, fail_when="return<1", failures=6, budget=200_000).failures
    rescues = [failure.rescue for failure in failures if failure.rescue]
    assert len(rescues) >= 4
    assert {(rescue.step, *rescue.actions.tolist()) for rescue in rescues} == {(2, 2)}
    assert np.mean([[rescue.saved, rescue.own] for rescue in rescues], axis=0) == pytest.approx([0.9, 0.3], abs=0.07)
    assert np.mean([failure.risk for failure in failures], axis=0) == pytest.approx([0.7, 0.7, 0.7, 1, 1], abs=0.06)


class Doomed(gym.Env):
    """Action 1 puts the fall off by a step, ten times at most."""

    observation_space = spaces.Box(0, 100, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock = self.braced = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.clock += 1
        self.braced = min(10, self.braced + action)
        return np.full(1, self.clock, np.float32), 1.0, self.clock >= 8 + self.braced, False, {}


def test_a_fall_that_is_only_put_off_is_neither_a_rescue_nor_an_improvement():
    result = whyrl.diagnose(whyrl.load(lambda seen: 0, Doomed, max_steps=50), failures=2)
    assert [(own.cause, own.rescue, own.improvement) for own in result.failures] == [("unresolved", None, None)] * 2
    assert all(failure.search.finished and failure.search.from_step == 0 for failure in result.failures)
    assert "always failed" in result.findings[1]


def test_where_nothing_avoids_a_low_return_the_largest_gain_is_given():
    task = whyrl.load(lambda seen: 0, Doomed, max_steps=50)
    [failure] = whyrl.diagnose(task, episodes=1, fail_when="return<40").failures
    assert (failure.rescue, failure.improvement.gain) == (None, 10)


def test_an_agent_that_never_fails_gets_a_bound():
    result = whyrl.diagnose(whyrl.load(lambda seen: 2, Coin, env_kwargs={"odds": (0, 0, 1, 0)}))
    assert (result.failures, result.patterns, result.failure.episodes) == ([], [], 300)
    assert result.failure.high == pytest.approx(1 - 0.025 ** (1 / 300))
    assert "never failed in 300 episodes" in result.findings[0]


def test_named_failures_alone_still_count_as_failures(zoo):
    result = whyrl.diagnose(whyrl.load(zoo / "trpo/Pendulum-v1_1"), seeds=[4, 64], budget=20_000)
    assert sorted(result.failure.seeds) == [4, 64]


def test_the_blunder_agrees_with_the_game_tree():
    import pyspiel
    from open_spiel.python.algorithms.minimax import alpha_beta_search

    game = pyspiel.load_game("tic_tac_toe")

    def value(state):
        return state.returns()[0] if state.is_terminal() else alpha_beta_search(game, state, maximizing_player_id=0)[0]

    result = whyrl.diagnose(whyrl.load("tic-tac-toe-weak", seat=0), failures=6, budget=10_000)
    rescued = [failure for failure in result.failures if failure.rescue and failure.rescue.saved > 0.7]
    assert len(rescued) >= 4
    for failure in rescued:
        state = game.new_initial_state()
        for turn in failure.playback.frames.turns[: 2 * failure.rescue.step]:
            state.apply_action(state.string_to_action(turn.move))
        assert value(state.child(int(failure.playback.actions[failure.rescue.step]))) == -1
        assert value(state.child(int(failure.rescue.actions[0]))) >= 0


@pytest.mark.thorough
def test_its_budget_repeats_a_run_on_any_number_of_workers(tmp_path):
    def figures(**limits):
        whyrl.diagnose(whyrl.load(pilot, Docking), failures=2, **limits).save(tmp_path)
        document = json.loads((tmp_path / "result.json").read_text())
        return document["settings"]["budget"], document["failures"], document["patterns"]

    first = figures(workers=1)
    assert figures(budget=first[0], workers=2) == first


DISTURBED = {"delay": 1, "action_noise": 0.05, "reset_options": {"low": -0.1, "high": 0.1}}


@pytest.mark.parametrize("conditions", [{}, DISTURBED])
@pytest.mark.thorough
def test_the_pages_code_replays_the_rescue(conditions, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    task = whyrl.load("cartpole-fragile", **conditions)
    whyrl.diagnose(task, episodes=3, failures=1, fail_when="terminated", budget=300_000).save(".")
    result = whyrl.read(".")
    [failure] = result.failures
    exec(replay_code(result.subject, result.settings, failure, 0), {})
    assert float(capsys.readouterr().out) == failure.rescue.return_ == 500


def test_a_rule_of_two_conditions_that_mean_nothing_alone():
    rng = np.random.default_rng(0)
    episodes = [rng.uniform(-1, 1, (200, 4)) for _ in range(40)]
    successes = [rows[~((rows[:, 1] > 0.5) & (rows[:, 3] < -0.2))] for rows in episodes]
    failures = [rows[(rows[:, 1] > 0.5) & (rows[:, 3] < -0.2)][:1] for rows in episodes]
    first, second = find_rule(Bags(failures), Bags(successes), failures, {})
    assert first == Condition(1, ">", pytest.approx(0.5, abs=0.05))
    assert second == Condition(3, "<", pytest.approx(-0.2, abs=0.05))


def raising_rule(episode):
    return episode.info["absent"]


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("info.crashd", "no step gave. Did you mean crashed"),
        ("__import__('pathlib').Path('ran').touch()", "cannot be"),
        ("return<__import__('pathlib').Path('ran').touch()", "cannot be"),
        ("test_diagnose:raising_rule", "raised KeyError"),
    ],
)
def test_a_bad_rule_gets_a_clear_error(rule, message, whyrl_command, tmp_path):
    status, _, errors = whyrl_command(f'diagnose test_diagnose:pilot --env test_diagnose:Docking --fail-when "{rule}"')
    assert status == 2
    assert message in errors
    assert not list(tmp_path.iterdir())


def test_a_function_rule_sees_whole_episodes():
    def strays(episode):
        assert len(episode.observations) == len(episode.actions) == episode.length
        return bool(episode.observations[:, 0].max() > 0.8)

    [failure] = whyrl.diagnose(whyrl.load(pilot, Docking), failures=1, fail_when=strays, budget=20_000).failures
    assert failure.rescue.playback.observations[:, 0].max() <= 0.8 < failure.playback.observations[:, 0].max()


@pytest.mark.thorough
def test_a_wrong_reaction_to_a_rare_event_is_a_mistake_and_not_bad_luck():
    task = whyrl.load(lambda _: 1, small_tasks.Hazard)
    [failure] = whyrl.diagnose(task, episodes=20, failures=1, fail_when="info.violation", budget=250_000).failures
    assert (failure.cause, failure.last_chance) == ("mistake", 10)
    # The flag is given on its own step alone, and no later rollout can undo it.
    assert failure.risk[10:].min() == 1


def test_an_agent_that_seldom_samples_another_action_is_not_taken_for_deterministic():
    model = PPO("MlpPolicy", small_tasks.Bridge(), device="cpu", seed=0)
    with torch.no_grad():
        model.policy.action_net.weight.zero_()
        model.policy.action_net.bias[:] = torch.tensor([0, np.log(0.005)])
    task = whyrl.load(model, small_tasks.Bridge, stochastic=True)
    result = whyrl.diagnose(task, episodes=60, failures=1, budget=4000)
    assert result.settings.variation == "randomness"
    assert result.failures[0].risk.max() < 0.5


@pytest.mark.thorough
def test_a_rescue_after_which_the_episode_never_ends_is_named_as_such():
    task = whyrl.load(lambda _: 0, small_tasks.Pit)
    result = whyrl.diagnose(task, episodes=1, fail_when="return<0", budget=45_000)
    assert any("had not ended within 30,000 steps" in warning for warning in result.warnings)
