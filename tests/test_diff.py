"""What `diff` says of pairs of agents whose differences are known."""

import json
import re
import shlex
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from sb3_contrib import RecurrentPPO
from sb3_contrib.common.wrappers import TimeFeatureWrapper
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

import roads
import toys
import whyrl
from whyrl._core.judge.paired import paired_change
from whyrl._core.records import Interval


def diff(old, new, env, new_env=None, **asked):
    return whyrl.diff(whyrl.load(old, env), whyrl.load(new, new_env or env), **{"workers": 1} | asked)


def play(agent, env, seed):
    """As a user's own script would: the observations and the return."""
    seen, total, ended = [env.reset(seed=seed)[0]], 0, False
    while not ended:
        observation, reward, *ends, _ = env.step(agent(seen[-1]))
        seen.append(observation)
        total, ended = total + reward, any(ends)
    return seen[:-1], total


def assert_names_the_defect(conditions, within):
    assert [(own.name, own.relation) for own in conditions] == [("y", ">"), ("z", "<")]
    assert [own.value for own in conditions] == pytest.approx([0.5, -0.6], abs=within)


@pytest.mark.parametrize(
    "load",
    [
        lambda: whyrl.load(roads.sampling, roads.Road),
        lambda: whyrl.load("cartpole-fragile", stochastic=True, max_steps=40),
    ],
)
def test_an_agent_and_itself_differ_by_exactly_zero(load):
    result = whyrl.diff(load(), load(), episodes=12, workers=1)
    assert result.change == result.failure_change == Interval(0, 0, 0)
    assert result.passed and result.fixed == result.broken == [] and result.differences.share == 0
    assert "act alike at every step" in result.findings[0]


def test_both_get_the_same_observation_noise():
    """Each task scales the noise by its own agent's episodes."""
    old, new = (whyrl.load(agent, roads.Road, observation_noise=0.3) for agent in (roads.driver, roads.flawed))
    result = whyrl.diff(old, new, episodes=20, budget=1000, workers=1)
    alike = whyrl.check(old.with_agent(new.agent), episodes=20, workers=1).episodes
    assert result.returns == [episode.return_ for episode in alike] and result.settings.obstacle is None


def test_a_planted_defect_fails_the_gate_and_is_named(whyrl_command):
    status, output, _ = whyrl_command("diff roads:driver roads:flawed --env roads:Road --episodes 60 --seed 5")
    result = whyrl.read("out/diff")
    assert status == 1 and output.startswith("The gate fails")
    assert_names_the_defect(result.region.conditions, within=0.05)
    assert f"where {result.region.rule}" in output
    assert result.region.in_broken > 0.9 and result.region.in_successes == 0
    assert result.differences.inside > 0.9 and result.differences.outside < 0.01

    played = {seed: play(roads.flawed, roads.Road(), seed) for seed in range(5, 65)}
    assert result.returns == [total for _, total in played.values()]
    assert set(result.broken) == {seed for seed, (_, total) in played.items() if total < 8}
    for own in result.regressions:
        found = own.disagreement
        assert (found.step, found.span, found.return_) == (len(played[own.seed][0]) - 1, 1, 8)
        assert (found.old, found.new, found.new_action) == (1, 0, roads.flawed(found.observation))
    document = json.loads(Path("out/diff/result.json").read_text())
    assert document["change"]["mean"] == pytest.approx(np.mean(result.returns) - 8)
    assert (document["passed"], document["fixed"], document["broken"]) == (False, [], result.broken)


def test_of_agents_that_differ_everywhere_the_deciding_region_is_named():
    result = diff(roads.steering, roads.steering_otherwise, roads.Steered, episodes=40)
    assert_names_the_defect(result.region.conditions, within=0.08)
    assert result.differences.share == pytest.approx(0.25, abs=0.05) and result.differences.threshold > 0.6
    assert "y" not in [own.name for own in result.differences.conditions]  # Their largest gaps do no harm.


def test_without_randomness_a_disagreement_is_confirmed_under_jitter():
    def flawed(seen):
        return np.ones(1) if seen[0] > 0.4 else -np.sign(seen)

    result = diff(lambda seen: -np.sign(seen), flawed, roads.Beam, episodes=12, fail_when="terminated")
    assert result.settings.variation == "jitter" and len(result.broken) >= 2
    for own in result.regressions:  # The old agent can come back from anywhere but the very edge.
        assert own.disagreement.step >= len(own.new.rewards) - 2 and own.disagreement.rollouts > 1
    [condition] = result.region.conditions
    assert (condition.relation, condition.value) == (">", pytest.approx(0.4, abs=0.05))


def test_a_reroll_of_the_dice_is_not_blamed_on_a_disagreement():
    result = diff(toys.always_zero, toys.always_one, roads.Dice, episodes=24, fail_when="terminated")
    causes = [own.cause for own in result.regressions]
    assert result.fixed and len(causes) >= 3 and result.region is None
    assert "disagreement" not in causes and causes.count("luck") >= len(causes) / 2
    assert result.passed and "too few to tell" in result.findings[0]


def test_a_riskier_agent_is_not_excused_by_luck():
    result = diff(toys.always_zero, toys.always_one, roads.Ledge, episodes=12, fail_when="terminated")
    assert len(result.broken) >= 3 and "luck" not in [own.cause for own in result.regressions]


def test_each_agent_keeps_its_own_memory_across_a_handover():
    result = diff(roads.Remembering(4, 0), roads.Remembering(3, 1), roads.Recall, episodes=6, fail_when="return<1")
    assert result.broken and result.old_returns == [1] * 6
    for own in result.regressions:
        assert (own.disagreement.step, own.disagreement.old_action, own.disagreement.rollouts) == (4, 0, 1)
    result = diff(roads.Remembering(4, 1), toys.always_zero, roads.Recall, episodes=6, fail_when="return<1")
    assert {(own.disagreement.step, int(own.disagreement.old_action)) for own in result.regressions} == {(4, 1)}


@pytest.mark.parametrize("timed", ["old", "new"])
def test_one_agent_may_see_the_time_as_well(timed):
    def sized(agent, width):
        return lambda seen: agent(seen.reshape(width))

    sides = {"old": (roads.driver, 3, roads.Road), "new": (roads.flawed, 3, roads.Road)}
    sides[timed] = sides[timed][0], 4, lambda: TimeFeatureWrapper(roads.Road(), 8)
    tasks = [whyrl.load(sized(agent, width), env) for agent, width, env in sides.values()]
    result = whyrl.diff(*tasks, episodes=10, workers=1, budget=4000)
    assert result.returns == [play(roads.flawed, roads.Road(), seed)[1] for seed in range(10)]
    assert roads.in_defect(result.regressions[0].disagreement.observation)


def test_other_wrappers_leave_the_cause_undetermined():
    def mirrored():
        return gym.wrappers.TransformObservation(roads.Road(), np.negative, None)

    result = diff(roads.driver, lambda seen: roads.flawed(-seen), roads.Road, mirrored, episodes=30)
    assert result.returns == [play(roads.flawed, roads.Road(), seed)[1] for seed in range(30)]
    assert not result.passed and result.differences is None
    assert {own.cause for own in result.regressions} == {"unchecked"}
    assert "was not determined: the two agents see the environment through different wrappers" in repr(result)


def test_both_are_held_to_the_better_agents_rule():
    result = diff(lambda seen: [0.2], lambda seen: [1.0], roads.Wage, episodes=10, budget=400)
    assert "the agent's good returns (8)" in result.old_failure.rule == result.failure.rule
    assert result.fixed == list(range(10)) and "the new agent is better" in result.findings[0]


def skewed_pairs(kind, rng, count):
    """Returns of two agents with the same mean."""
    return {
        "normal": lambda: rng.normal(size=(2, count)),
        "rare failures": lambda: 100.0 * (rng.random((2, count)) > 0.03),
        "long tail": lambda: (2 - rng.lognormal(0, 1, count) / np.exp(0.5), 1 + rng.normal(0, 0.1, count)),
    }[kind]()


@pytest.mark.parametrize("count", [5, 30, 100])
@pytest.mark.parametrize("kind", ["normal", "rare failures", "long tail"])
def test_the_interval_seldom_calls_an_equal_agent_worse(kind, count):
    rng = np.random.default_rng(0)
    pairs = [skewed_pairs(kind, rng, count) for _ in range(500)]
    changes = [paired_change(range(count), *own, *np.zeros((2, count)), np.ptp(own)).change for own in pairs]
    assert np.mean([change.high < 0 for change in changes]) <= 0.05


@pytest.mark.parametrize("env", [roads.Insurance, pytest.param(roads.Dice, marks=pytest.mark.slow)])
def test_equally_good_agents_seldom_fail_the_gate(env, monkeypatch):
    """In most runs of Insurance the new agent earns less in every episode, since the old one's disaster is rare."""
    monkeypatch.setattr("whyrl._core.workflows.diff._explained", lambda *_: ([], None, None))  # The gate comes first.
    tasks = whyrl.load(toys.always_zero, env), whyrl.load(toys.always_one, env)
    runs = [whyrl.diff(*tasks, episodes=12, max_drop=0, seed=12 * run, workers=1) for run in range(40)]
    assert np.mean([not run.passed for run in runs]) <= 0.05


@pytest.mark.parametrize(("max_drop", "status"), [(0, "worse"), (0.9, "inconclusive"), (1.5, "within")])
def test_max_drop_moves_the_gate(max_drop, status):
    def gated(episodes):
        return diff(
            toys.always_one, toys.always_zero, toys.Gate, episodes=episodes, max_drop=max_drop, budget=80 * episodes
        )

    result = gated(10)
    assert (result.change.mean, result.status, result.passed) == (-1, status, status != "worse")
    if status == "inconclusive":
        assert f"too few to tell: the new agent is worse, by {-result.change.high:.3g} to" in result.findings[0]
        assert gated(result.suggested_episodes).status == "worse"


def test_the_manuals_ci_job_gates_a_checkpoint(whyrl_command):
    manual = (Path(__file__).parents[1] / "docs/diff.md").read_text(encoding="utf-8")
    [command] = re.findall(r"run: whyrl (diff .*)", manual)
    _, old, new, *_ = shlex.split(command)
    model = PPO("MlpPolicy", "CartPole-v1", seed=0, policy_kwargs={"net_arch": []})
    Path(old).parent.mkdir(exist_ok=True)
    # Pushing towards the lean keeps the pole up for about 40 steps, and pushing away from it for about 9.
    for path, sign in ((old, 1), (new, -1)):
        model.policy.action_net.weight.data[:] = 0
        model.policy.action_net.weight.data[1, 2] = sign
        model.save(path)
    assert whyrl_command(command)[0] == 1
    assert whyrl_command(command.replace(new, "missing.zip"))[0] == 2


def test_a_budget_repeats_the_run_and_a_small_one_says_what_it_left_out():
    def run(budget):
        return diff(roads.driver, roads.flawed, roads.Road, episodes=30, budget=budget, fail_when="terminated")

    cut = run(2500)
    assert cut.steps_used <= 2500 and not cut.partial and "the search did not get to" in repr(cut)
    assert repr(run(cut.settings.budget)) == repr(cut)
    tiny = run(200)
    assert tiny.partial and f"only {len(tiny.returns)} of the 30 episodes" in tiny.warnings[0]
    with pytest.raises(whyrl.InputError, match="too small to play two episodes"):
        run(20)


@pytest.mark.slow
def test_workers_change_no_number():
    asked = {"episodes": 30, "budget": 20_000}
    one, two = (diff(roads.sampling, roads.flawed, roads.Road, workers=count, **asked) for count in (1, 2))
    assert one.region and (repr(one), one.returns, one.steps_used) == (repr(two), two.returns, two.steps_used)


def test_a_flag_can_be_for_one_agent(whyrl_command):
    line = "diff cartpole-fragile cartpole-fragile --max-steps 15 --episodes 4 --budget 400 --new-load stochastic=true"
    assert whyrl_command(line)[0] == 0
    result = whyrl.read("out/diff")
    assert (result.old_subject.stochastic, result.subject.stochastic) == (False, True) and result.differences.share
    assert result.change.low < result.change.mean == 0 and result.suggested_episodes is None


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("cartpole pendulum", "environments differ: CartPole-v1 for the old one, and Pendulum-v1 for the new one"),
        ("cartpole cartpole --max-drop -1", "max_drop must be at least 0"),
        ("cartpole cartpole --episodes 1", "episodes must be a whole number from 2"),
        ("cartpole cartpole --old-load normalisation=a.pkl", "Did you mean normalization?"),
        ("cartpole cartpole --new-load normalization=lost.pkl", "lost.pkl does not exist"),
        ("cartpole cartpole --new-load stats.pkl", "--new-load is not JSON"),
    ],
)
def test_bad_input_has_its_own_status(line, cause, whyrl_command):
    status, _, errors = whyrl_command(f"diff {line}")
    assert status == 2 and cause in errors


@pytest.mark.parametrize(
    ("changed", "cause"),
    [({"env_kwargs": {"gate": 3}}, "the same actions give other rewards"), ({"delay": 1}, "conditions differ")],
)
def test_two_versions_of_an_environment_are_refused(changed, cause):
    def at_seven(seen):
        return int(round(20 * seen[0]) == 7)

    with pytest.raises(whyrl.InputError, match=cause):
        whyrl.diff(whyrl.load(at_seven, toys.Gate), whyrl.load(at_seven, toys.Gate, **changed), episodes=2)


def test_a_recurrent_agent_and_a_normalised_stack_are_asked_as_their_library_would():
    make = roads.Recall
    recurrent = RecurrentPPO("MlpLstmPolicy", make(), seed=1, policy_kwargs={"lstm_hidden_size": 4, "net_arch": []})
    stacked = PPO("MlpPolicy", VecNormalize(VecFrameStack(DummyVecEnv([make]), 3)), seed=2)
    tasks = whyrl.load(recurrent, make), whyrl.load(stacked)
    result = whyrl.diff(*tasks, episodes=6, budget=500, workers=1)
    differing = []
    for episode in whyrl.check(tasks[1], episodes=6, workers=1).episodes:
        state = None
        for seen, action in zip(episode.observations, episode.actions, strict=True):
            own, state = recurrent.predict(seen, state, deterministic=True)
            differing.append(own != action)
    assert 0 < result.differences.share == np.mean(differing) < 1
