"""A user's own function as a method, against a task whose true effects are known."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

import whyrl
from toys import Gate, Spaces, always_one, always_zero

GATE = 7


def exact(observations):
    """Only the gate's step has an effect."""
    return np.isclose(observations[:, 0], GATE / Gate.LENGTH) * 0.5 * 0.99 ** (Gate.LENGTH - 1 - GATE)


def exact_for_one(observation):
    return float(round(observation[0] * Gate.LENGTH) == GATE)


def noise(observations):
    return np.random.random(len(observations))


@pytest.fixture(scope="module")
def gate():
    return whyrl.load(always_one, Gate)


def test_compare_finds_that_the_exact_effect_beats_random_and_that_noise_does_not(gate):
    result = whyrl.compare(gate, [exact, noise], episodes=40, span=1, budget=40_000)
    assert result.recommended == "exact"
    assert {"fidelity", "attack"} <= set(result.methods["exact"].beats_random_at)
    assert result.no_better_than_random == ["noise"]


def test_a_result_holds_no_code_and_takes_no_earlier_runs_explainer_for_its_own(gate, whyrl_command):
    whyrl.fit(gate, "random", span=1).save("out")
    line = "explain toys:always_one --env toys:Gate --method test_own_method:exact_for_one --budget 8000 --out out"
    assert whyrl_command(line)[0] == 0
    result = whyrl.read("out")
    assert result.settings.method == "test_own_method:exact_for_one"
    assert result.verdict.status == "better"
    assert {episode.moments[0].step for episode in result.episodes} == {GATE}
    with pytest.raises(whyrl.InputError, match="holds no code"):
        _ = result.explainer


def test_an_attack_by_a_function_gives_the_same_numbers_on_workers(gate):
    step = GATE  # A closure, which no worker can import.
    alone, shared = (
        whyrl.attack(
            gate, lambda seen: seen[:, 0] == np.float32(step / 20), span=1, episodes=60, budget=20_000, workers=n
        )
        for n in (1, 2)
    )
    assert alone.low > alone.untimed.high and alone.drop == pytest.approx(0.5, abs=0.25)
    assert np.array_equal(alone.drops, shared.drops)
    assert not any("worker" in warning for warning in shared.warnings)


def doubling(seen):
    seen *= 2
    return seen[:, 2] / 2


def third_entry():
    module = torch.nn.Linear(7, 1, bias=False)
    module.weight.data = torch.eye(7)[2:3]
    return module


BOX = spaces.Box(-1, 1, (7,))  # As many entries as the usual trial batch has rows.
DICT = spaces.Dict(a=BOX, b=spaces.Discrete(3))


@pytest.mark.parametrize(
    ("space", "function"),
    [
        (BOX, lambda seen: seen[2]),
        (BOX, lambda seen: seen[:, 2:3]),
        (BOX, lambda seen: [row[2] for row in seen]),
        (BOX, doubling),
        (BOX, third_entry()),
        (DICT, lambda seen: seen["a"][2]),
        (DICT, lambda seen: seen["a"][:, 2]),
    ],
)
def test_every_usual_form_of_function_gives_the_same_scores(space: gym.Space, function):
    task = whyrl.load(always_zero, Spaces(space, spaces.Discrete(2)))
    [episode] = whyrl.check(task, episodes=1).episodes
    expected = (episode.observations["a"] if space is DICT else episode.observations)[:, 2].copy()
    explainer = whyrl.fit(task, function, span=1)
    for _ in range(2):
        np.testing.assert_allclose(explainer.score(episode), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda seen: np.ones((len(seen), 3)), r"shape \(7, 3\), not \(7,\).*one number for each"),
        (lambda seen: None, "NoneType that holds no numbers"),
        (lambda seen, extra: 0, "missing 1 required positional argument"),
        (lambda seen: np.where(seen[:, 0] > 0.52, np.nan, 0), r"NaN or infinity for the observation \[0.55\]"),
        ("test_own_method:GATE", "is a int. Name a function"),
    ],
)
def test_a_function_that_gives_no_scores_is_refused(gate, function, message):
    with pytest.raises(whyrl.InputError, match=message):
        whyrl.explain(gate, function, span=1, budget=2000)


def test_a_function_cannot_pass_for_the_control_or_be_saved(gate, tmp_path):
    def random(seen):
        return exact(seen)

    explainer = whyrl.fit(gate, random, span=1)
    assert explainer.method == "your random"
    with pytest.raises(whyrl.InputError, match="stores no code"):
        explainer.save(tmp_path)
