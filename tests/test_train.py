import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import parted
import whyrl
from marks import slow
from whyrl._core.arguments.training_setup import ALGORITHMS
from whyrl._core.robust import files
from whyrl._core.robust.disturbance import ActionCode
from whyrl._core.robust.learner import Batch, Learner, lower_twin
from whyrl._core.robust.replay_buffer import ReplayBuffer
from whyrl._core.robust.trainer import Trainer
from whyrl._core.robust.tuning import SHORT
from whyrl._core.why_records import Design

CLIFFWORLD = "whyrl/CliffWorld-v0"


def robust_targets(seed, batch):
    """A random learner's target for each of three parts, and its target critics' totals under each disturbance."""
    design = replace(Design(False, True, 0.3, False, False, 1, gamma=0.9, width=8, batch=5), minimax=True)
    learner = Learner(design, SHORT, 4, ActionCode(spaces.Box(-1, 1, (2,))), 3, [0])
    torch.manual_seed(seed)
    for tensor in learner.critics.target.tensors:
        tensor.normal_(std=0.5)
    for tensor in learner.critics.stack.tensors:  # Critics of zero, so that each error is minus its target.
        tensor.zero_()

    def run(stack, x):
        w1, b1, w2, b2, w3, b3 = stack.tensors
        return ((x @ w1 + b1).relu() @ w2 + b2).relu() @ w3 + b3

    own = run(learner.actor.target, batch.next_seen).tanh()
    executed = [0.7 * own + 0.3 * torch.tensor([x, y]) for x in (-1.0, 1.0) for y in (-1.0, 1.0)]
    totals = [run(learner.critics.target, torch.cat([batch.next_seen, u], 2)).sum((0, 2)) for u in executed]
    return -learner.critic_gradients(batch, False)[0, 0], torch.stack(totals)


def random_batch(seed):
    torch.manual_seed(seed)
    seen, actions, rewards, next_seen = (torch.randn(1, 5, width) for width in (4, 2, 3, 4))
    return Batch(seen, actions, rewards, torch.full((1, 5, 1), 0.9), next_seen, torch.zeros(1, 5, 2))


@given(st.integers(0, 10**6))
def test_the_sum_of_the_parts_targets_follows_the_scalar_robust_operator(seed):
    """Proposition 1 of RAISE. It would fail if each part chose its own worst disturbance."""
    targets, totals = robust_targets(seed, batch := random_batch(seed))
    torch.testing.assert_close(targets.sum(0), batch.rewards[0].sum(1) + 0.9 * totals.amin(0), atol=1e-4, rtol=1e-4)


@given(st.integers(0, 10**6))
def test_the_sum_of_the_parts_targets_contracts(seed):
    """Theorem 1 of RAISE, between two sets of critics that share an actor."""
    batch = random_batch(seed)
    (one, totals), (other, other_totals) = robust_targets(seed, batch), robust_targets(seed + 1, batch)
    assert ((one - other).sum(0).abs() <= 0.9 * (totals - other_totals).abs().amax(0) + 1e-4).all()


def test_every_part_comes_from_the_twin_with_the_lower_total():
    values = torch.tensor([[1.0, 5.0], [3.0, 2.0]]).view(1, 2, 2, 1)
    assert lower_twin(values).flatten().tolist() == [3, 2, 3, 2]


@pytest.mark.parametrize(
    "options",
    [{}, {"alpha": 0}, {"twins": True}, {"shared_critic": True, "ensemble": 2}, {"probabilistic": True, "twins": True}],
)
def test_the_written_out_gradients_are_autograds(options):
    design = replace(Design(False, True, 0.3, False, False, 1, gamma=0.9, width=8, batch=5), **options)
    learner, alpha = Learner(design, SHORT, 4, ActionCode(spaces.Box(-1, 1, (2,))), 3, [0, 1]), design.alpha
    torch.manual_seed(0)
    for network in learner.networks.values():
        network.state()["weights"].normal_(std=0.5)
    batch = Batch(*(torch.randn(2, 5, width) for width in (4, 2, 3, 1, 4, 2)))
    leaves = {name: [t.clone().requires_grad_() for t in one.stack.tensors] for name, one in learner.networks.items()}
    targets = {name: one.target.tensors for name, one in learner.networks.items()}

    def run(tensors, x):
        w1, b1, w2, b2, w3, b3 = tensors
        return ((x @ w1 + b1).relu() @ w2 + b2).relu() @ w3 + b3

    def q(tensors, seen, action):
        """`[seeds, members, batch, parts]`."""
        out = run(tensors, torch.cat([seen, action], 2).repeat_interleave(len(tensors[0]) // 2, 0))
        return out.view(2, -1, 5, 3) if design.shared_critic else out.view(2, -1, 3, 5).mT

    def expected(value, own, adversary_action):
        if design.probabilistic:
            return (1 - alpha) * value(own) + alpha * value(adversary_action)
        return value((1 - alpha) * own + alpha * adversary_action)

    def onwards(action):
        if not design.twins:
            return q(targets["critics"], batch.next_seen, action)
        first, second = q(targets["critics"], batch.next_seen, (action + batch.smoothing).clamp(-1, 1)).chunk(2, 1)
        return torch.where(first.sum(3, True) <= second.sum(3, True), first, second)

    def agree(name, loss):
        for mine, autograds in zip(
            learner.networks[name].stack.tensors, torch.autograd.grad(loss, leaves[name]), strict=True
        ):
            torch.testing.assert_close(mine.grad, autograds, atol=1e-4, rtol=1e-4)

    later = expected(onwards, *(run(targets[name], batch.next_seen).tanh() for name in ("actor", "adversary")))
    wanted = batch.rewards[:, None] + batch.discounts[:, None] * later
    learner.critic_gradients(batch, design.twins)
    agree("critics", (q(leaves["critics"], batch.seen, batch.actions) - wanted).square().mean(2).sum())
    players = [("actor", alpha - 1, SHORT.actor_penalty), ("adversary", alpha, SHORT.adversary_penalty)]
    for name, share, penalty in players[: 1 + bool(alpha)]:
        raw = {player: run(leaves[player], batch.seen) for player in ("actor", "adversary")}
        value = expected(lambda action: q(leaves["critics"], batch.seen, action), *(z.tanh() for z in raw.values()))
        learner.player_gradients(batch, learner.networks[name])
        agree(name, value.mean((1, 2)).sum() / share + penalty * raw[name].square().mean(1).sum())


@pytest.mark.thorough
def test_it_learns_the_robust_optimum_and_its_values():
    # Effort u earns 1.2·0.9²·u − u², which peaks near 0.49. The adversary can move it by 0.1 either way.
    result = whyrl.train(parted.Prefixed, env_kwargs={"wage": 1.2}, gamma=0.9, steps=4000, episodes=1)
    assert result.episodes[0].actions.ravel() == pytest.approx([0.54] * 3 + [0, 0], abs=0.15)
    assert result.parts == ["pay", "effort"]


@pytest.mark.parametrize("algo", ALGORITHMS)
@pytest.mark.thorough
def test_each_algorithm_leaves_an_agent_that_plays_its_own_evaluation(algo, tmp_path):
    result = whyrl.train(CLIFFWORLD, algo, budget=700, out=tmp_path, seed=3, width=8)
    task = whyrl.load(tmp_path)
    assert whyrl.check(task, episodes=1, seed=3).episodes[0].return_ == result.episodes[0].return_
    assert result.steps_used <= 700
    assert result.parts == (["cliff", "goal", "distance"] if algo.startswith("dr") else ["reward"])
    assert (result.settings.twins, result.settings.alpha) == ("td3" in algo, 0.1 * algo.startswith(("ar", "drnr")))


def test_a_seed_trains_the_same_alone_as_beside_others(tmp_path):
    options = {"steps": 400, "episodes": 1, "shared_critic": True, "ensemble": 2, "probabilistic": True}
    together = whyrl.train(CLIFFWORLD, seeds=[5, 0], out=tmp_path, **options)
    alone = whyrl.train(CLIFFWORLD, seed=0, **options)
    assert together.runs[1].curve.critic_error == pytest.approx(alone.runs[0].curve.critic_error, rel=1e-3)
    assert together.runs[0].returns != together.runs[1].returns
    assert whyrl.check(whyrl.load(tmp_path / "seed-5"), episodes=1).mean_return == together.runs[0].returns[0]
    assert all(b"validation_return" in log.read_bytes() for log in tmp_path.glob("tensorboard/seed-[05]/*"))
    assert len(list(tmp_path.glob("tensorboard/seed-[05]/*"))) == 2


@pytest.mark.parametrize("checkpoints", [slow(1), 3, slow(4)])
def test_an_interrupted_run_resumes_to_the_same_weights(checkpoints, tmp_path, monkeypatch):
    whole = whyrl.train(CLIFFWORLD, "drnr-td3", steps=400, episodes=1, out=tmp_path / "whole")
    write = files.write_checkpoint

    def dying(folder, trainer, settings):
        write(folder, trainer, settings)
        if trainer.progress.period == checkpoints:
            raise KeyboardInterrupt

    monkeypatch.setattr(files, "write_checkpoint", dying)
    with pytest.raises(KeyboardInterrupt):
        whyrl.train(CLIFFWORLD, "drnr-td3", steps=400, episodes=1, out=(folder := tmp_path / "killed"))
    monkeypatch.undo()
    for call, message in (
        (lambda: whyrl.load(folder), "has not finished"),
        (lambda: whyrl.train(CLIFFWORLD, out=folder), "--resume"),
        (lambda: whyrl.train(out=folder, resume=True, alpha=0.3), "alpha was 0.1, not 0.3"),
    ):
        with pytest.raises(whyrl.InputError, match=message):
            call()
    for resumed in (whyrl.train(out=folder, resume=True), whyrl.train(out=folder, resume=True)):
        assert (resumed.runs, resumed.steps_used) == (whole.runs, whole.steps_used)
    assert (folder / files.WEIGHTS_FILE).read_bytes() == (tmp_path / "whole" / files.WEIGHTS_FILE).read_bytes()
    assert not (folder / "checkpoint.safetensors").exists()


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.thorough
def test_a_remainder_gets_a_critic_of_its_own(shared, tmp_path):
    options = {"env_kwargs": {"bonus": 5}, "gamma": 0.9, "shared_critic": shared, "ensemble": 2}
    whyrl.train(parted.Prefixed, "dr-ddpg", steps=2000, episodes=1, out=tmp_path, **options)
    # The environment is code, so the folder does not name it, and only the critic can answer.
    result = whyrl.why(whyrl.load(tmp_path), state="2,1,1", instead_of=0)
    action = result.action.item()
    by_hand = {"pay": 3 * 0.81 * action, "effort": -(action**2), "remainder": 5 * 0.81 * action}
    assert result.critic == pytest.approx(by_hand, abs=0.5)
    assert (result.dominant, result.difference) == ("remainder", None)
    with pytest.raises(whyrl.InputError, match="Name it with --env"):
        whyrl.check(whyrl.load(tmp_path))


def test_critics_that_diverge_while_settling_are_reported(monkeypatch):
    options = {"steps": 400, "max_steps": 10, "width": 8, "episodes": 1}
    assert not whyrl.train(CLIFFWORLD, "ddpg", **options).warnings
    monkeypatch.setattr(Trainer, "_return_to_best", lambda own: own.learner.critics.target.tensors[-1].add_(1000))
    [warning] = whyrl.train(CLIFFWORLD, "ddpg", **options).warnings
    assert "critics of seed 0 diverged" in warning


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"env": "CartPole-v1"}, "needs continuous actions"),
        ({"env": None}, "Name the environment"),
        ({"alpha": 1.5}, "alpha must be at least 0 and at most 1"),
        ({"alpha": -0.1}, "alpha must be"),
        ({"algo": "ddpg", "alpha": 0.2}, "has no adversary"),
        ({"algo": "drnr_ddpg"}, "Did you mean drnr-ddpg"),
        ({"parts": "reward_cliff,fuel"}, "'fuel' is missing"),
        ({"budget": 100}, "too small"),
        ({"steps": 0}, "steps must be"),
        ({"seeds": []}, "number of seeds"),
        ({"resume": True}, "needs the folder"),
    ],
)
def test_bad_settings_are_refused(asked, message):
    with pytest.raises(whyrl.InputError, match=message):
        whyrl.train(**{"env": CLIFFWORLD} | asked)


def test_a_damaged_or_newer_agent_is_refused(tmp_path):
    whyrl.train(CLIFFWORLD, steps=200, episodes=1, out=tmp_path)
    path = tmp_path / files.DESCRIPTION_FILE
    description = json.loads(path.read_text())
    for change, message in (({"format": 2}, "Upgrade whyrl"), ({"parts": ["one"]}, "damaged")):
        path.write_text(json.dumps(description | change))
        with pytest.raises(whyrl.InputError, match=message):
            whyrl.load(tmp_path)


def test_a_finished_run_is_neither_overwritten_nor_trusted_to_name_code(tmp_path):
    whyrl.train(CLIFFWORLD, steps=200, episodes=1, out=tmp_path)
    for result in (
        whyrl.check(whyrl.load(tmp_path), episodes=1),
        whyrl.train(CLIFFWORLD, steps=200, episodes=1, seed=1),
    ):
        with pytest.raises(whyrl.InputError, match="would be overwritten"):
            result.save(tmp_path)
    document = json.loads((tmp_path / "result.json").read_text())
    document["settings"]["env_id"] = "parted:Ledger"
    (tmp_path / "result.json").write_text(json.dumps(document))
    with pytest.raises(whyrl.InputError, match="Unknown environment"):
        whyrl.train(out=tmp_path, resume=True)


def test_a_factorys_recorded_arguments_apply_again(tmp_path):
    result = whyrl.train(
        "parted:Ledger", env_kwargs={"wage": 50}, parts="pay,effort", steps=200, episodes=1, out=tmp_path
    )
    task = whyrl.load(tmp_path, "parted:Ledger")
    assert whyrl.check(task, episodes=1).mean_return == result.mean_return
    assert list(whyrl.why(task, step=0, instead_of=1, budget=5000).difference) == ["pay", "effort"]


def test_a_target_of_several_steps_stops_at_the_end_of_an_episode():
    replay = ReplayBuffer(1, 4, features=1, actions=1, parts=1)
    # An episode that terminates after two steps, and one that a time limit cuts after one.
    replay.add(
        np.array([[[0, 0, 1, 1, 1], [1, 0, 2, 0, 2], [5, 0, 4, 1, 6], [7, 0, 8, 1, 8]]], np.float32), rescale=False
    )
    batch = Batch(*(column[0] for column in replay.batches(1, 64, 0.5, 1, [np.random.default_rng(0)], n_step=3)[:6]))
    rows = torch.cat([batch.seen, batch.rewards, batch.discounts, batch.next_seen], 2)[0].unique(dim=0)
    assert rows.tolist() == [[0, 2, 0, 2], [1, 2, 0, 2], [5, 4, 0.5, 6], [7, 8, 0.5, 8]]


def killed(folder, monkeypatch, *arguments, **settings):
    """A run that stops after its second period."""
    write = files.write_checkpoint

    def dying(folder, trainer, settings):
        write(folder, trainer, settings)
        if trainer.progress.period == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(files, "write_checkpoint", dying)
        whyrl.train(*arguments, steps=200, episodes=1, out=folder, **settings)


def test_arguments_that_a_file_cannot_hold_are_asked_for_again(tmp_path, monkeypatch):
    wage = {"wage": np.float32(50)}
    killed(tmp_path, monkeypatch, parted.Ledger, env_kwargs=wage, parts=lambda *_: {"all": 1.0})
    with pytest.raises(whyrl.InputError, match=r"env_kwargs \(wage\)"):
        whyrl.train(parted.Ledger, out=tmp_path, resume=True)
    with pytest.raises(whyrl.InputError, match="same --parts"):
        whyrl.train(parted.Ledger, env_kwargs=wage, out=tmp_path, resume=True)
    whyrl.train(parted.Ledger, env_kwargs=wage, parts=lambda *_: {"all": 1.0}, out=tmp_path, resume=True)
    assert "values for wage" in " ".join(whyrl.load(tmp_path, parted.Ledger).warnings)
    assert not whyrl.load(tmp_path, parted.Ledger, env_kwargs=wage).warnings


def test_longer_episodes_after_a_resume_are_not_compared_with_the_shorter_ones(tmp_path, monkeypatch):
    killed(tmp_path, monkeypatch, "Pendulum-v1", "ddpg", max_steps=5)
    result = whyrl.train(out=tmp_path, resume=True, max_steps=60)
    [run] = result.runs
    assert run.curve.returns[0] > run.curve.returns[1] == run.validation
    assert "every 50 steps, and the agent's last 60" in " ".join(result.warnings)


class OneRig(parted.Ledger):
    """Its instances all drive one simulator."""

    rig = [0]  # noqa: RUF012

    def reset(self, **arguments):
        self.rig[0] = 0
        return super().reset(**arguments)

    def step(self, action):
        self.rig[0] += 1
        observation, reward, *rest = super().step(action)
        return observation, reward + self.rig[0], *rest


def test_several_seeds_are_refused_where_instances_share_their_state():
    with pytest.raises(whyrl.InputError, match="one seed at a time"):
        whyrl.train(OneRig, "ddpg", seeds=[0, 1], steps=200, workers=1)
