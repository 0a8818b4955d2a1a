from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import parted
import whyrl
from whyrl._core.rollout.manager import running
from whyrl._core.sim.physics import varied
from whyrl._core.sim.stock_parts import Steps

BY_HAND = {"pay": 3 * 0.5 * 0.9**2, "effort": -0.25}


def difference(env, **loading):
    return whyrl.why(whyrl.load(parted.half, env, **loading), step=2, instead_of=0, gamma=0.9)


@pytest.mark.parametrize(
    ("env", "parts"),
    [
        (parted.Prefixed, None),
        (parted.Ledger, ["pay", "effort"]),
        (parted.Ledger, " pay, effort,"),
        (parted.Ledger, parted.pay_and_effort),
        (parted.Ledger, "parted:pay_and_effort"),
        (parted.Vector, "pay,effort"),
    ],
)
def test_every_way_of_naming_parts_gives_the_values_worked_by_hand(env, parts):
    result = difference(env, parts=parts)
    assert result.difference == pytest.approx(BY_HAND)
    assert not [warning for warning in result.warnings if "remainder" in warning]


def test_an_unnamed_vector_is_numbered_and_a_plain_reward_is_one_part():
    assert list(difference(parted.Vector).difference) == ["reward[0]", "reward[1]"]
    assert difference(parted.Ledger).difference == pytest.approx({"reward": sum(BY_HAND.values())})


def test_what_the_parts_leave_becomes_a_part_of_its_own():
    result = difference(parted.Prefixed, env_kwargs={"bonus": 10})
    assert result.difference == pytest.approx(BY_HAND | {"remainder": 10 * 0.5 * 0.9**2})
    assert result.reasons == ["remainder"]
    assert "do not add up" in result.warnings[-1]


def test_keys_that_only_look_like_parts_are_not_taken():
    class Misleading(parted.Ledger):
        def report(self, **info):
            return {"reward_scale": 100.0, "reward_type": "dense"}

    assert list(difference(Misleading).difference) == ["reward"]


def test_signals_stand_apart_from_the_reward():
    result = difference(parted.Ledger, signals="noise")
    assert result.signals == pytest.approx({"noise": 0.5})
    assert result.reasons == ["reward"]
    assert result.total == pytest.approx(sum(BY_HAND.values()))


class LateNan(parted.Ledger):
    def report(self, **info):
        return info | {"pay": np.nan if self.state[0] == 5 else info["pay"]}


class LateGap(parted.Ledger):
    def report(self, **info):
        return {"effort": info["effort"]} if self.state[0] == 5 else info


@pytest.mark.parametrize(
    ("env", "parts", "message"),
    [
        (parted.Ledger, "pey,effort", "'pey' is missing.*Did you mean pay"),
        (LateGap, "pay,effort", "'pay' is missing"),
        (LateNan, "pay,effort", "'pay' is not finite"),
        (parted.Ledger, lambda info: info, "must take observation, action"),
        (parted.Ledger, lambda *step: {"pay": "much"}, "must be a number"),
        (parted.Ledger, lambda seen, *rest: {f"step {seen[0]}": 1}, "missing at some steps"),
        (parted.Ledger, 3, "keys of the environment's info"),
    ],
)
def test_bad_parts_are_named(env, parts, message):
    with pytest.raises(whyrl.InputError, match=message):
        difference(env, parts=parts)


@pytest.mark.parametrize(
    ("env", "names"),
    [
        ("Pendulum-v1", "angle speed torque"),
        ("LunarLander-v3", "distance speed tilt legs fuel crash landing"),
        ("LunarLanderContinuous-v3", "distance speed tilt legs fuel crash landing"),
        ("whyrl/CliffWorld-v0", "cliff goal distance"),
        ("Hopper-v5", "forward ctrl survive"),
    ],
)
@pytest.mark.thorough
def test_stock_parts_leave_no_remainder(env, names):
    space = gym.make(env).action_space
    task = whyrl.load(lambda observation: space.sample() * 0, env)
    parts, rows = task.world.parts, []

    def watch(batch, outcome, after):
        rows.append(parts(Steps(batch.observations, batch.actions, outcome, after)))

    with running(task, 0) as manager:
        manager.play(range(8), "test", lambda batch: batch.blind(batch.lanes >= 0), watch=watch)
    assert parts.names == [*names.split(), "remainder"]
    assert np.concatenate(rows)[:, :-1].any()
    assert not np.concatenate(rows)[:, -1].any()


def test_explain_says_which_parts_were_at_stake():
    task = whyrl.load(parted.half, parted.Ledger, parts="pay,effort", signals="noise")
    result = whyrl.explain(task, episodes=1, span=1, gamma=1, budget=30_000)
    top = result.episodes[0].moments[0]
    # A uniform action earns nothing on average, and costs 1/3.
    assert top.parts == pytest.approx({"pay": 1.5, "effort": 1 / 3 - 0.25}, abs=0.2)
    assert sum(top.parts.values()) == pytest.approx(top.effect)
    assert top.signals == pytest.approx({"noise": 0}, abs=0.05)
    assert "the pay component falls by 1." in repr(result)


def test_cliffworld_is_a_proper_environment():
    env = gym.make("whyrl/CliffWorld-v0", render_mode="rgb_array", mass=2, friction=0.5)
    check_env(env.unwrapped)
    env.reset(seed=0)
    env.unwrapped.state = np.array([3, 2, 1, 0], np.float32)
    observation, reward, *_ = env.step(np.array([1, -1], np.float32))
    vx, vy = 1 + 0.25 * (4 - 1) / 2, 0.25 * -16 / 2
    assert observation == pytest.approx([3 + vx / 4, 2 + vy / 4, vx, vy])
    assert reward == pytest.approx(-0.2 * (5 - observation[0] + observation[1] - 1))
    assert env.render().shape == (180, 360, 3)


@pytest.mark.parametrize(
    ("x", "reward", "ends"), [(1.9, 0, False), (4.9, -20, True), (5.5, 10, True), (6.1, -20, True)]
)
def test_cliffworld_has_a_goal_between_two_cliffs(x, reward, ends):
    env = gym.make("whyrl/CliffWorld-v0")
    env.reset(seed=0)
    env.unwrapped.state = np.array([x, 1.1, 0, 0], np.float32)
    _, _, terminated, _, info = env.step(np.array([0, -1], np.float32))
    assert (info["reward_cliff"] + info["reward_goal"], terminated) == (reward, ends)


def test_a_scaled_mujoco_model_moves_as_a_recompiled_one(tmp_path):
    env_factory = whyrl.load(lambda observation: np.zeros(3), "Hopper-v5").env_factory
    text = Path(env_factory.first.unwrapped.fullpath).read_text()
    text = text.replace('<geom conaffinity="1" condim="1"', '<geom density="2000" conaffinity="1" condim="1"')
    (tmp_path / "heavy.xml").write_text(text)

    def path(env):
        env.reset(seed=0)
        return np.array([env.step(np.full(3, 0.3))[0] for _ in range(40)])

    recompiled = path(gym.make("Hopper-v5", xml_file=str(tmp_path / "heavy.xml")))
    np.testing.assert_allclose(path(varied(env_factory, {"mass": 2}, {}).first), recompiled, atol=1e-8)
    assert not np.allclose(path(env_factory.first), recompiled, atol=1e-2)
    assert not np.allclose(path(varied(env_factory, {"friction": 0.05}, {}).first), path(env_factory.first), atol=1e-2)
