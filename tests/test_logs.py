"""What `diagnose`, `explain` and `why` say of recorded episodes whose truth is known."""

import json
import re

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import DQN

import whyrl
from recording import LIMIT, PUSH, balancer, cartpole, dataset, record, rescued_by_hand, saved
from toys import Gate, always_one, always_zero


def other(action):
    return 1 - action


@pytest.fixture(scope="module")
def task():
    return whyrl.load(balancer, cartpole)


@pytest.fixture(scope="module")
def gate():
    return whyrl.load(always_one, Gate)


@pytest.fixture(scope="module")
def incident():
    return record(cartpole(), balancer, 3, {10: other} | PUSH)


class Corridor(gym.Env):
    """Thirty steps in a draught, between walls at ±1."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,))
    action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock, self.offset = 0, self.np_random.uniform(-0.1, 0.1)
        return np.array([self.offset], np.float32), {}

    def step(self, action):
        self.clock += 1
        self.offset += 0.3 * float(action[0]) + 0.02 * self.np_random.normal()
        return np.array([self.offset], np.float32), 1.0, abs(self.offset) > 1, self.clock == 30, {}


def centring(seen):
    return np.clip(-2 * seen, -1, 1)


def test_the_override_that_topples_the_pole_is_the_cause_and_its_rescue_replays(incident, whyrl_command, tmp_path):
    log, changed = incident
    path = saved(tmp_path, log, seed=3)
    status, output, _ = whyrl_command(f"diagnose recording:balancer --env recording:cartpole --log {path}")
    result = whyrl.read("out/diagnose")
    [entry], [failure] = result.log.episodes, result.failures
    assert status == 0 and (entry.replay, entry.overrides) == ("verified", changed)
    assert (failure.cause, failure.seed, failure.rescue.step) == ("override", 3, changed[1])
    assert [(own.step, own.cause) for own in failure.overrides] == [(10, False), (changed[1], True)]
    assert rescued_by_hand(cartpole(), balancer, log["actions"], failure) == failure.rescue.return_ == LIMIT
    for step, survives in ((failure.last_chance, True), (failure.last_chance + 1, False)):
        handed_back, _ = record(cartpole(), balancer, 3, dict(enumerate(log["actions"][:step])))
        assert (len(handed_back["actions"]) == LIMIT) == survives
    for text in (output, re.sub("</?a.*?>", "", (tmp_path / "out/diagnose/report.html").read_text())):
        assert f"The cause is the override at steps {changed[1]}–{changed[-1]}" in text


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_a_minari_dataset_with_large_and_repeated_seeds_and_options(task, tmp_path, monkeypatch, data_format):
    tilted = {"low": 0.02, "high": 0.04}
    episodes = [(7, None), (7, PUSH), (2**64 - 5, PUSH), (7, PUSH, tilted)]
    folder, recorded = dataset(tmp_path, monkeypatch, cartpole(), balancer, episodes, data_format)
    result = whyrl.diagnose(task, log="ops/incident-v0" if data_format == "hdf5" else folder / "data")
    assert [(own.replay, own.overrides) for own in result.log.episodes] == [("verified", own) for _, own in recorded]
    assert [(own.log_episode, own.seed) for own in result.failures] == [(1, 7), (2, 2**64 - 5), (3, 7)]
    for failure, options in zip(result.failures, (None, None, tilted), strict=True):
        log, changed = recorded[failure.log_episode]
        assert (failure.cause, failure.rescue.step) == ("override", changed[0])
        assert rescued_by_hand(cartpole(), balancer, log["actions"], failure, options) == failure.rescue.return_
    result.save(tmp_path / "out")
    assert "options={&#39;" in (tmp_path / "out/report.html").read_text()
    assert whyrl.read(tmp_path / "out").failures[1].seed == 2**64 - 5


def test_under_randomness_only_the_override_that_matters_is_blamed(tmp_path):
    full = np.ones(1, np.float32)
    log, _ = record(Corridor(), centring, 0, {3: full, 8: -full} | dict.fromkeys(range(15, 25), full))
    [failure] = whyrl.diagnose(
        whyrl.load(centring, Corridor), log=saved(tmp_path, log, seed=0), fail_when="terminated"
    ).failures
    assert [(own.step, own.harmful, own.cause) for own in failure.overrides] == [
        (3, False, False),
        (8, False, False),
        (15, True, True),
    ]
    assert failure.rescue.rollouts >= 48 and failure.rescue.saved > 0.9 and failure.rescue.own < 0.2
    assert rescued_by_hand(Corridor(), centring, log["actions"], failure) == failure.rescue.return_ == 30


@pytest.mark.parametrize(("operator", "blamed"), [((5, 7, 9), 7), ((7, 15), 7), ((2, 7), 7)])
def test_overrides_before_and_after_the_guilty_one_are_cleared(gate, tmp_path, operator, blamed):
    log, _ = record(Gate(), always_one, 0, dict.fromkeys(operator, 0))
    [failure] = whyrl.diagnose(gate, log=saved(tmp_path, log, seed=0), fail_when="return<1").failures
    assert [(own.step, own.harmful) for own in failure.overrides] == [(step, step == blamed) for step in operator]


def test_an_episode_that_fails_anyway_is_the_agents_mistake(tmp_path):
    log, _ = record(Gate(), always_zero, 0, {3: 1, 12: 1})
    task = whyrl.load(always_zero, Gate)
    [failure] = whyrl.diagnose(task, log=saved(tmp_path, log, seed=0), fail_when="return<1").failures
    assert (failure.cause, failure.rescue.step) == ("mistake", 7)
    assert not any(own.harmful or own.cause for own in failure.overrides)
    assert failure.rescue.replay[:8].tolist() == [*log["actions"][:7], 1]


class RiskyGate(Gate):
    """Action 0 at step 2 ends four episodes in five, and one in ten loses its reward whatever is played."""

    def step(self, action):
        falls = self.np_random.random() < 0.8 and self.clock == 2 and action == 0
        seen, reward, ended, *rest = super().step(action)
        return seen, reward * (self.np_random.random() > 0.1), ended or falls, *rest


def test_a_risky_override_that_the_episode_survived_is_not_the_cause(tmp_path):
    logs = ((seed, record(RiskyGate(), always_one, seed, {2: 0})[0]) for seed in range(1000))
    seed, log = next(own for own in logs if len(own[1]["actions"]) == Gate.LENGTH and not own[1]["rewards"].any())
    path = saved(tmp_path, log, seed=seed)
    [failure] = whyrl.diagnose(
        whyrl.load(always_one, RiskyGate), log=path, fail_when="return<1", budget=12_000
    ).failures
    assert [(own.harmful, own.cause) for own in failure.overrides] == [(True, False)]
    assert failure.cause != "override"


def test_explain_measures_the_agents_own_return_and_not_the_logs(gate, tmp_path):
    """The log misses the gate, and yet no step before it has any effect."""
    log, _ = record(Gate(), always_one, 0, {7: 0})
    result = whyrl.explain(gate, log=saved(tmp_path, log, seed=0), span=1, gamma=1, budget=20_000)
    [episode] = result.episodes
    assert episode.actions.tolist() == log["actions"].tolist() and episode.log_episode == 0
    assert (episode.moments[0].step, episode.moments[0].kind) == (7, "helpful")
    assert np.abs(np.delete(episode.importance, 7)).max() < 0.1
    assert "not the agent's at step 7" in repr(result) and "where the log overrides the agent" in repr(result)
    assert "At the purple steps" in result._page()


def test_why_compares_the_agents_action_with_the_logged_one(gate, tmp_path):
    log, _ = record(Gate(), always_one, 0, {7: 0, 9: 0})
    path = saved(tmp_path, log, seed=0)
    at_gate, later = (whyrl.why(gate, log=path, step=step, instead_of="logged", gamma=1) for step in (7, 9))
    assert (at_gate.action, at_gate.instead_of, at_gate.total, later.total) == (1, 0, 1, 0)
    with pytest.raises(whyrl.InputError, match="past the end of episode 0 of the log"):
        whyrl.why(gate, log=path, step=20, instead_of=0)


def test_nothing_after_a_departure_is_checked(task, tmp_path):
    class Gust(gym.Wrapper):
        def step(self, action):
            self.unwrapped.state[3] += 0.3 * (self.env._elapsed_steps == 30)
            return self.env.step(action)

    log, changed = record(Gust(cartpole()), balancer, 3, PUSH)
    path = saved(tmp_path, log, seed=3)
    diagnosed = whyrl.diagnose(task, log=path)
    [entry], [failure] = diagnosed.log.episodes, diagnosed.failures
    assert (entry.replay, entry.departs_at, entry.overrides) == ("departed", 31, changed)
    assert (failure.cause, failure.rescue) == ("unchecked", None)
    assert "departs from its replay at step 31: pole angle is" in diagnosed.findings[0]
    explained = whyrl.explain(task, lambda seen: np.abs(seen[:, 2]), log=path)
    assert explained.verdict.status == "unchecked"
    assert {moment.kind for moment in explained.episodes[0].moments} == {"unchecked"}
    np.testing.assert_allclose(explained.episodes[0].importance, np.abs(log["observations"][:-1, 2]))
    assert whyrl.why(task, log=path, step=20, instead_of=0, budget=5000).difference is not None
    with pytest.raises(whyrl.InputError, match=r"The actions cannot be compared.*does not follow the log"):
        whyrl.why(task, log=path, step=31, instead_of=0)
    with pytest.raises(whyrl.InputError, match=r"departs.*branch cannot be fitted. These methods work: value"):
        whyrl.explain(task, "branch", log=path)


def test_a_replay_that_nothing_verifies_is_never_told_as_the_incident(task, incident, tmp_path):
    result = whyrl.diagnose(task, log=saved(tmp_path, incident[0], seed=3, observations=None))
    assert result.log.episodes[0].replay == "unverified"
    assert "may not be what happened" in result.findings[0]
    assert result.findings[1].startswith("In its unverified replay, episode 0")


def test_a_log_that_stops_early_says_where_the_simulation_takes_over(task, incident, tmp_path):
    log, changed = incident
    stop = len(log["actions"]) - 1
    path = saved(tmp_path, {name: values[:stop] for name, values in log.items()}, seed=3)
    result = whyrl.diagnose(task, log=path)
    assert result.log.episodes[0].complete is False and result.failures[0].rescue.step == changed[1]
    assert f"whose log stops after {stop} steps, was played on by the agent" in repr(result)
    explained = whyrl.explain(task, "random", log=path, span=1, budget=5000)
    assert explained.episodes[0].length == stop and explained.subject.restore.method == "array"


def test_without_a_simulator_the_agents_own_networks_answer_unchecked(whyrl_command, tmp_path):
    model = DQN("MlpPolicy", cartpole(), seed=0, buffer_size=10)
    model.save("model.zip")
    log, changed = record(cartpole(), lambda seen: int(model.predict(seen, deterministic=True)[0]), 0, {2: other})
    path = saved(tmp_path, log)
    for line in ("diagnose --fail-when terminated", "explain", "why --step 2 --instead-of logged"):
        command, _, flags = line.partition(" ")
        status, output, _ = whyrl_command(f"{command} model.zip --log {path} {flags}")
        assert status == 0 and "no simulator" in output and "not the agent's at step 2" in output
    diagnosed, explained, answered = (whyrl.read(f"out/{name}") for name in ("diagnose", "explain", "why"))
    assert diagnosed.failures[0].cause == explained.verdict.status == "unchecked"
    assert diagnosed.log.episodes[0].overrides == changed and diagnosed.failures[0].seed == -1
    values = model.q_net(model.policy.obs_to_tensor(log["observations"][:-1])[0]).detach().numpy()
    np.testing.assert_allclose(explained.episodes[0].importance, values.max(1) - values.mean(1), atol=1e-6)
    assert answered.difference is None and "The answer is unchecked" in repr(answered)
    assert answered.critic["reward"] == pytest.approx(np.ptp(values[2]), abs=1e-6)
    assert json.loads((tmp_path / "out/why/result.json").read_text())["log"]["episodes"][0]["replay"] == "none"


def test_a_value_is_fitted_to_the_logs_own_episodes(tmp_path, monkeypatch):
    monkeypatch.setattr("whyrl._core.importance.value_network._UPDATES", 40)
    path = saved(tmp_path, record(Gate(), always_one, 0)[0])
    result = whyrl.explain(whyrl.load(always_one, log=path), log=path, gamma=0.9)
    assert (result.settings.method, result.verdict.status) == ("value", "unchecked")
    np.testing.assert_allclose(result.episodes[0].importance, 0.9 ** np.arange(19, -1, -1), atol=0.1)


def test_a_seed_search_among_episodes_that_start_alike_says_how_few_it_replayed(small_lake, tmp_path):
    task = whyrl.load(small_lake.act, "FrozenLake-v1")
    [episode] = whyrl.check(task, episodes=1, seed=500).episodes
    np.savez(tmp_path / "log.npz", actions=episode.actions, observations=episode.observations, rewards=episode.rewards)
    [logged] = whyrl.diagnose(task, log=tmp_path / "log.npz", budget=8000).log.episodes
    assert "1,000 seeds give its first observation, and none of the 20 that were replayed fits" in logged.reason
