import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import whyrl
from toys import Gate, always_one
from whyrl._core.perturbation import Perturbation
from whyrl._core.records import EffectSettings
from whyrl._core.rollout.effects import Effects
from whyrl._core.rollout.interventions import blind_window
from whyrl._core.rollout.manager import running

TARGETS = np.array([0.0, 0.1, 0.2, 0.3, -0.5, -0.4, -0.3, -0.2])


class Tracking(gym.Env):
    """Each step costs the squared distance of the action from that step's target."""

    observation_space = spaces.Box(0, 8, (1,))
    action_space = spaces.Box(-4, 4, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        cost = float(action[0] - TARGETS[self.clock]) ** 2
        self.clock += 1
        return np.array([self.clock], np.float32), -cost, self.clock == len(TARGETS), False, {}


def on_target(observation):
    return TARGETS[[int(observation[0])]]


@pytest.fixture(scope="module")
def tracking():
    return whyrl.load(on_target, Tracking)


def effects(task, perturb, steps, span=1, samples=1):
    with running(task, 0) as manager:
        snapshots = manager.revisit(manager.play_reported(0), steps)
        measured = Effects(manager, snapshots, EffectSettings(1, 8, span, False, perturb=perturb), "test")
        measured.sample(samples)
        return measured.estimates.mean


def test_repeating_holds_the_action_before_the_moment_and_changes_nothing_at_the_start(tracking):
    np.testing.assert_allclose(effects(tracking, "repeat", [4, 0, 1]), [0.8**2, 0, 0.1**2], atol=1e-6)
    np.testing.assert_allclose(effects(tracking, "repeat", [3, 0], span=2), [0.1**2 + 0.7**2, 0.1**2], atol=1e-6)


@pytest.mark.parametrize(
    ("perturb", "mean_square"),
    [
        ("noise:0.5", 0.25),
        ("noise:-1,2", 1.0),
        ("noise:8,9", 16.0),  # Clipped to the bound.
        ("noise", 4 * 0.9205),  # A standard deviation of 2, clipped at twice that.
        ("random", 16 / 3),
    ],
)
def test_noise_costs_its_mean_square(tracking, perturb, mean_square):
    assert effects(tracking, perturb, [0], samples=1500)[0] == pytest.approx(mean_square, rel=0.1)


def test_an_action_that_has_become_illegal_is_not_repeated():
    class Alternating(Gate):
        def action_masks(self):
            return np.array([self.clock % 2 == 0, self.clock % 2 == 1])

    task = whyrl.load(lambda seen: round(20 * float(seen[0])) % 2, Alternating)
    with running(task, 0) as manager:
        [episode] = manager.play([0], "test", blind_window(0, 20, Perturbation("repeat")))
    assert episode.actions.tolist() == [0, 1] * 10


def test_explain_finds_the_jump_says_what_it_played_and_its_explainer_remembers(tracking, tmp_path):
    result = whyrl.explain(tracking, perturb=" Repeat", span=1, episodes=2, budget=4000)
    assert result.episodes[0].moments[0].step == 4
    assert any("one repeated action there lowers the return by 0.64" in finding for finding in result.findings)
    result.save(tmp_path)
    assert "random action" not in (tmp_path / "report.html").read_text()
    assert whyrl.read(tmp_path).settings.perturb == "repeat"
    assert whyrl.explain(tracking, tmp_path, episodes=1, budget=500).settings.perturb == "repeat"
    other = whyrl.explain(tracking, tmp_path, perturb="noise:.5", episodes=1, budget=500)
    assert other.settings.perturb == "noise:0.5"
    assert any("fitted with --perturb repeat" in warning for warning in other.warnings)


def test_an_attack_and_a_mask_play_the_perturbation(tracking):
    def at_the_jump(observations):
        return -np.abs(observations[:, 0] - 4)

    result = whyrl.attack(tracking, at_the_jump, ratio=0.125, perturb="repeat", span=1, episodes=20, budget=20_000)
    assert result.drop == pytest.approx(0.64 * result.ratio / 0.125, rel=1e-4)
    assert result.ratio > 0.08
    harmless = whyrl.fit(tracking, "statemask", perturb="noise:0.001", span=1, budget=6000).training.figures
    assert harmless["blinded"] > 0.5
    assert abs(harmless["return_change"]) < 1e-4


@pytest.mark.parametrize(
    ("perturb", "message"),
    [
        ("gaussian", "Give random, repeat, noise"),
        ("noise:", "Unknown perturbation"),
        ("noise:nan", "Unknown perturbation"),
        ("repeat:2", "Unknown perturbation"),
        ("noise:-0.1", "must be above 0"),
        ("noise:2,1", "the lower one first"),
        ("noise:0,3", "noise:0.3 for a standard deviation"),
    ],
)
def test_an_unclear_perturbation_is_refused(tracking, perturb, message):
    with pytest.raises(whyrl.InputError, match=message):
        whyrl.explain(tracking, perturb=perturb)


def test_a_perturbation_that_does_not_suit_the_task_is_refused():
    task = whyrl.load(always_one, Gate)
    with pytest.raises(whyrl.InputError, match="Noise needs continuous actions"):
        whyrl.attack(task, perturb="noise")
    with pytest.raises(whyrl.InputError, match="Drop one of them"):
        whyrl.compare(task, perturb="repeat", exclude_own=True)
    with pytest.raises(whyrl.InputError, match="cannot be repeated"):
        whyrl.fit(whyrl.load("tic-tac-toe"), perturb="repeat")
