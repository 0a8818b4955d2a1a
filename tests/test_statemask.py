from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium import spaces
from scipy.special import expit
from scipy.stats import spearmanr

import whyrl
from toys import ForgetfulGate, Gate, always_one
from whyrl._core.importance import ppo, statemask
from whyrl._core.importance.cost_model import Branched, CostModel
from whyrl._core.importance.forward import next_price
from whyrl._core.importance.mask_level import find_shift
from whyrl._core.importance.mask_objective import best_logits, log_prob, next_lambda, objective
from whyrl._core.importance.return_gap import POOL, Gap, Reference, return_error
from whyrl._core.importance.vine import critic_weight
from whyrl._core.layout import Layout
from whyrl._core.networks import Scorer
from whyrl._core.report.words import percent
from whyrl._core.rollout.manager import running
from whyrl._core.seeds import seeded_globals
from whyrl._core.sim.traits import Traits


def test_advantages_worked_by_hand(monkeypatch):
    trainer = ppo.MaskTrainer(Scorer(Layout("box", (1,))), gamma=0.5, scale=1.0, typical_value=0.0, guide=None)
    monkeypatch.setattr(trainer._critic, "predict", lambda observations, lengths: observations[:, 0])
    steps = {"observations": np.array([[1.0], [2.0]]), "rewards": np.array([1.0, 0.0]), "overridden": np.zeros(2, bool)}
    episodes = [
        SimpleNamespace(**steps, length=2, legal=None, last_observation=np.array([[8.0]]), terminated=terminated)
        for terminated in (False, True, False)
    ]
    # TD errors: 1 + 0.5·2 − 1 = 1, and then 0 + 0.5·8 − 2 = 2 at a time limit, or 0 − 2 at a terminal state.
    truncated = [1 + 0.5 * 0.95 * 2, 2]
    terminated = [1 - 0.5 * 0.95 * 2, -2]
    np.testing.assert_allclose(trainer.prepare(episodes).advantage, truncated + terminated + truncated, rtol=1e-6)


def _mask_after_a_round(forced_observation):
    """In each episode, a free step that the mask does not blind is followed by a forced one."""
    with seeded_globals(0):
        mask = Scorer(Layout("box", (1,)))
        trainer = ppo.MaskTrainer(mask, gamma=1.0, scale=1.0, typical_value=0.0, guide=None)
        steps = {"overridden": np.array([False, True]), "legal": np.array([[True, True], [True, False]])}
        ending = {"length": 2, "last_observation": np.zeros((1, 1)), "terminated": True}
        episodes = [
            SimpleNamespace(observations=np.array([[i], [0.0]]), rewards=np.array([i, 0.0]), **steps, **ending)
            for i in (1.0, 2.0)
        ]
        batch = trainer.prepare(episodes)
        batch.observations[1::2] = forced_observation
        batch.old_log_prob[1::2] = -200.0  # The mask had all but ruled out blinding there.
        expected_gain = trainer.update(batch, sign=1.0, w=0.1, progress=0.5)
    return expected_gain, torch.nn.utils.parameters_to_vector(mask.parameters()).detach()


def test_forced_steps_do_not_train_the_mask():
    (gain, weights), (other_gain, other_weights) = _mask_after_a_round(-3.0), _mask_after_a_round(3.0)
    assert gain > 0
    assert gain == pytest.approx(other_gain)
    torch.testing.assert_close(weights, other_weights)


@pytest.mark.parametrize(("terminated", "last"), [(True, 0 - 2), (False, 0.5 * 8 - 2)])
def test_shaping_worked_by_hand(terminated, last):
    episode = SimpleNamespace(observations=np.array([3, 2]), last_observation=np.array([8]), terminated=terminated)
    assert ppo.shaping(lambda seen: seen, episode, gamma=0.5).tolist() == [0.5 * 2 - 3, last]


@pytest.mark.parametrize(("sign", "surrogate"), [(1, (1.2 * 2 + 2 * -1) / 2), (-1, (2 * -2 + 1.2 * 1) / 2)])
def test_the_objective_worked_by_hand(sign, surrogate):
    # P(blind) went from 1/4 to 1/2, so ρ = 2 at both of these blinded steps.
    old, blinded = torch.tensor([0.25, 0.25]).log(), torch.tensor([True, True])
    value = objective(torch.zeros(2), old, blinded, torch.tensor([2.0, -1.0]), sign, w=0.1, barrier_weight=0.01)
    assert float(value) == pytest.approx(surrogate + 0.1 * 0.5 + 0.01 * np.log(0.25))


@pytest.mark.parametrize("sign", [1, -1])
def test_the_fitted_logits_are_where_the_papers_updates_come_to_rest(sign):
    costs = torch.tensor([-0.3, 0.0, 0.1, 2.0], dtype=torch.float64)
    resting = torch.from_numpy(best_logits(0.2 - sign * costs.numpy(), barrier_weight=0.05))

    def slopes(logits):
        """Of the objective's expectation over the mask's own choice, at the start of an update."""
        logits = logits.clone().requires_grad_()
        p_blind = logits.detach().sigmoid()
        total = 0
        for blinded, probability, advantage in ((True, p_blind, -costs), (False, 1 - p_blind, 0 * costs)):
            choice = torch.tensor([blinded])
            for i, own in enumerate(logits.split(1)):
                old = log_prob(own, choice).detach()
                total += probability[i] * objective(own, old, choice, advantage[i : i + 1], sign, 0.2, 0.05)
        return torch.autograd.grad(total, logits)[0].numpy()

    np.testing.assert_allclose(slopes(resting), 0, atol=1e-12)
    assert (slopes(resting - 0.5) > 0).all()
    assert (slopes(resting + 0.5) < 0).all()


def test_lambda_rises_only_while_blinding_helps():
    assert next_lambda(0.5, gap=0.1, expected_gain=0.05, rate=2) == pytest.approx(1.0)
    assert next_lambda(0.1, gap=-0.1, expected_gain=0.0, rate=2) == 0


def test_the_price_falls_when_either_return_strays_against_the_mask():
    assert next_price(0.01, Gap(0, -0.02), sign=1, tolerance=0.01) < 0.01 < next_price(0.01, Gap(0, 0.02), 1, 0.01)
    assert next_price(0.01, Gap(0.02, 0), sign=-1, tolerance=0.01) < 0.01


def share_found(first_logit, loss_at, noise):
    """The share that a uniform mask blinds once its level is set, at a tolerance of 0.02."""
    mask = Scorer(Layout("box", (1,)))
    mask.start_at(first_logit)
    reference = SimpleNamespace(
        observations=np.zeros((4, 1), np.float32),
        lengths=[4],
        gap=lambda shares: Gap(-loss_at(shares[0]), 0, noise),
        loss=lambda gap: -gap.discounted,
    )
    return expit(first_logit + find_shift(mask, reference, 0.02, 10, lambda shift: [expit(first_logit + shift)] * 2))


@pytest.mark.parametrize("first_logit", [-5.0, 0.0, 3.0])
def test_the_level_is_found_from_either_side(first_logit):
    # The search aims at three quarters of the tolerance, which this loss reaches at a share of 0.3.
    assert share_found(first_logit, lambda share: share**2 / 6, noise=1e-4) == pytest.approx(0.3, abs=0.01)


def test_noise_leaves_the_level_alone_or_shrinks_it_to_a_standard_error():
    assert share_found(0.0, lambda share: 0.04, noise=0.05) == pytest.approx(0.5)
    assert share_found(0.0, lambda share: 0.1, noise=0.05) == pytest.approx(0.25, abs=0.01)


def test_a_raised_level_that_is_in_doubt_falls_back_towards_the_last_that_passed():
    # A share of 0.1 passes and is tripled. There the loss and its standard error are twice the tolerance.
    def loss_at(share):
        return -0.1 if share < 0.2 else 0.02

    assert share_found(np.log(1 / 9), loss_at, noise=0.02) == pytest.approx(0.2, abs=0.01)


class SteadyGate(Gate):
    """Pays 1 a step, so it is no game that is won or lost."""

    def reward(self, ended):
        return 1.0


class LotteryGate(SteadyGate):
    """Half of the episodes lose 10 at the end, whatever the agent does."""

    def reward(self, ended):
        return 1.0 - 10 * (ended and self.np_random.random() < 0.5)


@pytest.mark.parametrize(("env", "range_of_returns"), [(SteadyGate, 0), (LotteryGate, 10)])
def test_a_few_unharmed_episodes_raise_the_level_only_where_returns_never_vary(env, range_of_returns):
    mask = Scorer(Layout("box", (1,)))
    mask.start_at(-5.0)
    task = whyrl.load(always_one, env)
    assert not task.settings.stakes
    with running(task, 0, budget=10_000) as manager:
        reference = Reference(manager, gamma=1.0, count=40)
        unharmed = manager.play(reference.seeds[:4], POOL)
    assert reference.gap(unharmed).standard_error == pytest.approx(range_of_returns / 4 / reference.scale[1])
    assert (find_shift(mask, reference, 0.005, 10, lambda shift: unharmed) > 0) == (range_of_returns == 0)


@pytest.mark.parametrize(("factor", "weight"), [(1, 0.7), (2, 0.35), (0.5, 0.7), (-1, 0), (0, 0)])
def test_a_critic_counts_as_far_as_the_outcomes_bear_it_out(factor, weight):
    outcomes = np.array([2.0, 0.0, -2.0, 2.0])
    assert critic_weight(outcomes, factor * outcomes) == pytest.approx(weight)


def test_the_cost_model_finds_a_small_mean_under_large_noise():
    # At x = 0 blinding changes nothing. At x = 1 it turns 30% of the games against the agent, and 10% for it.
    rng = np.random.default_rng(0)
    seen = np.array([[0.0], [1.0]], np.float32)
    costs = np.column_stack([np.zeros(2000), rng.choice([1.0, -1.0, 0.0], 2000, p=[0.3, 0.1, 0.6])])
    with seeded_globals(0, "test"):
        model = CostModel(Scorer(Layout("box", (1,))), [Branched(seen, np.ones(2), c, abs(c)) for c in costs], 150, 1)
    free, costly = model.costs(seen, [2], sign=1.0)
    assert free == pytest.approx(0, abs=0.01)
    assert costly == pytest.approx(0.2 + 2 * np.sqrt(0.36 / 2000), abs=0.05)


def test_the_return_error_worked_by_hand():
    # Changes of −0.5 and −0.1 in units of |η̄| = 10. Their variance, with a surprise of 1, is (100·0.04 + 2) / 99.
    error = return_error(np.full(100, -10.0), np.tile([-15.0, -11.0], 50))
    half = 1.9842 * np.sqrt(6 / 99 / 100)
    assert (error.mean, error.low, error.high) == pytest.approx((0.3, 0.3 - half, 0.3 + half), abs=1e-5)


@pytest.mark.parametrize(("wins", "defined"), [(50, False), (51, False), (70, True)])
def test_an_even_game_has_no_return_error(wins, defined):
    outcomes = np.where(np.arange(100) < wins, 1.0, -1.0)
    assert (return_error(outcomes, np.full(100, -1.0)) is not None) == defined


def test_the_findings_give_a_masks_error_with_its_interval():
    def mirrors_the_pole(observation):
        return int(observation[2] > 0)

    result = whyrl.explain(whyrl.load(mirrors_the_pole, "CartPole-v1"), "statemask", episodes=1, span=1, budget=8000)
    [sentence] = [finding for finding in result.findings if "the mask blinds" in finding]
    error, low, high = (percent(result.training.figures[f"return_error{end}"]) for end in ("", "_low", "_high"))
    assert f"the discounted return by {error} (95% interval {low} to {high})" in sentence


def pushes_the_wrong_way(observation):
    return int(observation[2] < 0)


@pytest.mark.thorough
def test_branches_keep_a_poor_agents_return_where_ppomask_raises_it():
    task = whyrl.load(pushes_the_wrong_way, "CartPole-v1")
    ours, theirs = (whyrl.fit(task, name, span=1, w=0.01, budget=30_000).training for name in ("statemask", "ppomask"))
    assert ours.curves["lambda"][-1] > 1
    assert ours.figures["return_error"] < 0.02
    assert theirs.figures["return_change_low"] > 2


@pytest.mark.thorough
def test_branches_blind_every_step_but_the_gate():
    task = whyrl.load(always_one, Gate)
    mask = whyrl.fit(task, "statemask", span=1, budget=40_000)
    p_blind = expit(-mask.score(whyrl.check(task, episodes=1).episodes[0]))
    assert mask.training.figures["branches"] > 1000
    assert p_blind[7] < 0.02  # A tolerance of 0.5% allows 0.01, since half of the random actions miss the gate.
    assert mask.training.figures["blinded"] > 0.7


def test_the_pool_of_episodes_fills_its_share_where_the_probes_saw_no_end(monkeypatch):
    class LongGate(Gate):
        LENGTH = 100

    task = whyrl.load(always_one, LongGate)
    assert task.world.first_length == 1000
    pools = []
    monkeypatch.setattr(statemask, "train_forward", lambda _, __, reference, *rest: pools.append(reference) or {})
    whyrl.fit(task, "statemask-forward", span=1, w=0.0, budget=25_100)
    # One episode measures the length, and 8% of the other 25,000 steps are 20 episodes.
    assert len(pools[0].seeds) == 20


def test_a_mask_that_diverges_is_refused(monkeypatch):
    monkeypatch.setattr(ppo, "objective", lambda logits, *_: logits.sum() * np.nan)
    with pytest.raises(whyrl.InputError, match="statemask-forward diverged"):
        whyrl.fit(whyrl.load(always_one, Gate), "statemask-forward", span=1, budget=3000)


def test_a_simulator_that_is_only_replayed_trains_the_forward_form():
    task = whyrl.load(always_one, ForgetfulGate)
    assert task.subject.restore.method == "replay"
    assert whyrl.fit(task, "statemask", span=1, budget=3000).training.figures["branches"] == 0


@pytest.mark.thorough
def test_a_poor_agent_turns_the_sign_and_the_gap_closes():
    task = whyrl.load(pushes_the_wrong_way, "CartPole-v1")
    training = whyrl.fit(task, "statemask-forward", span=1, budget=150_000).training
    gap, lam = np.array(training.curves["gap"]), np.array(training.curves["lambda"])
    turned = int(np.argmax(lam > 1))
    assert lam[0] == 0 < turned
    assert gap[turned] > 0.1  # Until then the mask was making the agent better.
    assert np.abs(gap[-10:]).mean() < 0.02
    assert training.figures["return_error"] < 0.02


@pytest.mark.slow
def test_an_adaptive_w_blinds_much_and_a_fixed_zero_next_to_nothing():
    task = whyrl.load("pendulum")
    adaptive, fixed = (whyrl.fit(task, "statemask", span=1, budget=1_200_000, w=w).training for w in (None, 0.0))
    assert adaptive.figures["blinded"] > 0.12
    assert adaptive.figures["return_error"] < 0.0556
    assert set(fixed.curves["w"]) == {0}
    assert fixed.figures["blinded"] < 0.05


@pytest.mark.slow
def test_the_logit_ranks_a_tables_states(small_lake):
    explainer = whyrl.fit(whyrl.load(small_lake.act, "FrozenLake-v1"), "statemask", span=1, budget=1_200_000)
    states = np.flatnonzero(small_lake.effects() > 0)
    assert spearmanr(explainer.importance(states), small_lake.effects()[states]).statistic > 0.7


def test_a_step_with_one_legal_action_is_blinded_for_free():
    class Corridor(Gate):
        def action_masks(self):
            return np.array([self.clock == self.gate, True])

    task = whyrl.load(always_one, Corridor)
    mask = whyrl.fit(task, "statemask", span=1, budget=2000)
    assert mask.training.figures["blinded"] >= 19 / 20
    assert mask.score(whyrl.check(task, episodes=1).episodes[0]).argmax() == 7


class LuckyGate(Gate):
    """Shows whether it is at the gate, and whether the prize can still be had. Luck at the end drowns that prize."""

    observation_space, traits = spaces.Box(0, 1, (2,)), Traits(decided_within=Gate.LENGTH, stakes=(0, 1))

    def observe(self):
        return np.array([self.clock == self.gate, self.clock <= self.gate or self.passed], np.float32)

    def reward(self, ended):
        return ended * (self.passed + self.np_random.normal(0, 5))


def test_the_agents_critic_finds_the_step_that_few_noisy_outcomes_hide():
    task = whyrl.load(always_one, LuckyGate)
    task.agent.insight = SimpleNamespace(offers={"value"}, value=lambda seen, _: seen[:, 1])
    mask = whyrl.fit(task, "statemask-forward", span=1, budget=20_000)
    at_gate, elsewhere = mask.importance(np.array([[1, 1], [0, 1]], np.float32))
    assert at_gate > elsewhere + 1
