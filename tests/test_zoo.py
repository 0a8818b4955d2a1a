"""Real trained agents, loaded from their folders alone."""

import shutil
import sys

import numpy as np
import pytest

import whyrl
from marks import slow

AGENTS = """a2c/LunarLanderContinuous-v2_1 a2c/Pendulum-v1_1 ars/Acrobot-v1_1 ddpg/Pendulum-v1_1 dqn/CartPole-v1_1
dqn/MountainCar-v0_1 ppo/Acrobot-v1_1 ppo/CartPole-v1_1 ppo/Hopper-v3_1 ppo/LunarLander-v2_1 ppo/Pendulum-v1_1
ppo/Swimmer-v3_1 ppo/Walker2d-v3_1 qrdqn/LunarLander-v2_1 sac/Hopper-v3_1 sac/Pendulum-v1_1 tqc/Pendulum-v1_1
trpo/Pendulum-v1_1""".split()  # noqa: SIM905
SLOW = ("ppo/Hopper", "ppo/Swimmer", "ppo/Walker", "ppo/Lunar", "ppo/CartPole", "a2c/Lunar")


@pytest.mark.parametrize("name", [slow(name) if name.startswith(SLOW) else name for name in AGENTS])
@pytest.mark.thorough
def test_plays_as_recorded(name, zoo, zoo_returns):
    task, expected = whyrl.load(zoo / name), zoo_returns[name]
    result = whyrl.check(task, episodes=3 if name.startswith(("ppo/Hopper", "ppo/Swimmer")) else 10)  # Long, and alike.
    returns = np.array([episode.return_ for episode in result.episodes])
    assert result.subject.env == expected["env"]
    assert "gym" not in sys.modules
    np.testing.assert_allclose(result.episodes[0].actions[0], expected["first_action"], atol=1e-4)
    if result.subject.restore.method == "array":
        assert np.isclose(returns, expected["returns"], rtol=0.01).sum() >= 9
    else:  # Contacts amplify rounding.
        assert min(expected["returns"]) <= returns.mean() <= max(expected["returns"])
    assert not any("normalised observations" in warning for warning in result.warnings)

    seen, played = result.episodes[0].observations, result.episodes[0].actions
    quick, _ = task.agent.quick.act(seen, task.agent.blank_memory(len(seen)), None, np.zeros(len(seen), np.uint64))
    assert np.isclose(quick, played, atol=1e-4).mean() > 0.99


@pytest.mark.thorough
def test_check_names_each_substitution(zoo):
    text = repr(whyrl.check(whyrl.load(zoo / "ppo/Swimmer-v3_1"), episodes=1))
    assert all(
        word in text
        for word in ("Swimmer-v3, so Swimmer-v5", "TimeFeatureWrapper", "vecnormalize.pkl", "MuJoCo", "269")
    )


@pytest.mark.thorough
def test_a_bare_zip_warns_of_its_missing_statistics_until_they_are_given(zoo, tmp_path):
    run = zoo / "ppo/Hopper-v3_1"
    bare = shutil.copy(run / "Hopper-v3.zip", tmp_path / "mein Agent é.zip")
    broken = whyrl.check(whyrl.load(bare, "Hopper-v5"), episodes=2)
    assert broken.mean_return < 200
    assert [("--normalization" in text, "far below" in text) for text in broken.warnings] == [
        (True, False),
        (False, True),
    ]
    mended = whyrl.check(whyrl.load(bare, "Hopper-v5", normalization=run / "Hopper-v3/vecnormalize.pkl"), episodes=1)
    assert mended.mean_return > 2000
    assert not mended.warnings


@pytest.mark.parametrize("inside", ["Acrobot-v1.zip", "Acrobot-v1"])
def test_the_zip_and_the_folder_beside_it_both_find_the_statistics(inside, zoo):
    assert whyrl.load(zoo / "ppo/Acrobot-v1_1" / inside).subject.normalization.endswith("vecnormalize.pkl")


@pytest.mark.slow
def test_an_ant_of_an_earlier_version_reaches_its_recorded_return(zoo):
    result = whyrl.check(whyrl.load(zoo / "trpo/Ant-v3_1"), workers=1)
    assert result.mean_return >= 0.9 * result.recorded_return
