"""The humanoid games, SMAX, and the StarCraft II adapter. benchmarks/games.py measures the win rates."""

import numpy as np
import pytest

import whyrl
from marks import slow
from restoring import assert_restores_exactly
from whyrl._core.perturbation import Perturbation
from whyrl._core.rollout.interventions import StepBatch


@pytest.mark.parametrize(("name", "memory"), [("you-shall-not-pass", 0), slow("kick-and-defend", 256)])
def test_a_humanoid_game_restores_exactly_and_its_players_stay_up(name, memory, shared):
    task = whyrl.load(name, assets=shared / "competition")
    assert (task.subject.restore.method, task.subject.stochastic, task.agent.memory_size) == ("mujoco", True, memory)
    assert task.env_factory.first.model.body_subtreemass[-13] == pytest.approx(39.646, abs=1e-3)
    assert_restores_exactly(task, snapshots=50, most_each=25, window=12)
    result = whyrl.check(task, episodes=4)
    assert {episode.return_ for episode in result.episodes} == {-1, 1}
    assert min(episode.length for episode in result.episodes) > 100


def test_a_humanoids_noise_is_added_before_its_action_is_clipped(shared):
    task = whyrl.load("you-shall-not-pass", assets=shared / "competition")
    seen, keys = task.world.start.probes[0].observations[:40], np.arange(40, dtype=np.uint64)
    memory, every = task.agent.blank_memory(40), np.ones(40, bool)
    own = task.agent.act(seen, memory, None, keys)[0]
    batch = StepBatch(0, np.arange(40), seen, None, memory, keys, own, ~every, task.actions, task.agent, own)
    batch.blind(every, Perturbation("noise", (0.2, 0.2)))
    inside, below = np.abs(own) < 0.19, own < -0.399
    np.testing.assert_allclose(batch.actions[inside], own[inside] + 0.2, atol=1e-6)
    assert (batch.actions[below] < -0.399).mean() > 0.5  # After the clip, the noise would lift all of these.


@pytest.mark.slow
def test_smax_restores_exactly_and_says_what_it_is(capsys):
    pytest.importorskip("jax")
    task = whyrl.load("smax", seat=2)
    assert capsys.readouterr().out == ""
    assert_restores_exactly(task, snapshots=50, most_each=25, window=12)
    result = whyrl.explain(task, "random", episodes=1, budget=3000, span=1)
    assert "stand-in" in result.subject.env
    [episode] = result.episodes
    assert episode.legal[np.arange(episode.length), episode.actions].all()
    assert episode.return_ > 0.5 and episode.frames


def test_pysc2s_mock_environment_takes_the_methods_that_step_forward():
    mocks = pytest.importorskip("pysc2_evolved.env.mock_sc2_env")
    from pysc2_evolved.agents.base_agent import BaseAgent
    from pysc2_evolved.env.sc2_env import Agent, Race
    from pysc2_evolved.lib import actions, features

    interface = features.AgentInterfaceFormat(feature_dimensions=features.Dimensions(8, 8))
    env, calls = mocks.SC2TestEnv(map_name="any", players=[Agent(Race.terran)], agent_interface_format=interface), []
    step = env.step
    env.step = lambda given: calls.extend(filter(None, given)) or step(given)

    class Clicking(BaseAgent):
        def step(self, latest):
            return actions.FUNCTIONS.select_point("toggle", [3, 5])

    task = whyrl.load(Clicking(), env)
    calls.clear()
    result = whyrl.explain(task, episodes=1, budget=600)
    assert (result.settings.method, result.verdict.status) == ("statemask", "unchecked")
    assert (calls[0].function, calls[0].arguments) == (2, [[1], [3, 5]])
    assert {call.function for call in calls} == set(env.reset()[0].observation.available_actions)
    for call in calls:
        sizes = [kind.sizes for kind in env.action_spec()[0].functions[call.function].args]
        assert all((np.array(values) < own).all() for values, own in zip(call.arguments, sizes, strict=True))
    with pytest.raises(whyrl.InputError, match="StarCraft II cannot be saved"):
        whyrl.explain(task, "branch")
