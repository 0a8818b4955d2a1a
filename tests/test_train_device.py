"""Training on a GPU. What needs no CUDA also runs on the processor."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch

import parted
import whyrl
from whyrl._core.robust import files
from whyrl._core.robust.disturbance import ActionCode
from whyrl._core.robust.learner import Learner
from whyrl._core.robust.replay_buffer import ReplayBuffer
from whyrl._core.robust.tuning import LONG
from whyrl._core.robust.updates import DeviceUpdates, Updates
from whyrl._core.why_records import Design

CLIFFWORLD = "whyrl/CliffWorld-v0"
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="No GPU")
VARIANTS = {
    "drnr-ddpg": {},
    "drnr-td3": {"twins": True},
    "no adversary": {"alpha": 0.0},
    "minimax": {"minimax": True},
    "probabilistic": {"probabilistic": True},
    "shared ensemble": {"shared_critic": True, "ensemble": 2},
}


def rounds_on(make_updates, variant):
    design = replace(Design(False, True, 0.1, False, False, 1, 0.9, 16, 8), **VARIANTS[variant])
    learner = Learner(design, LONG, 3, ActionCode(gym.spaces.Box(-1, 1, (2,))), 2, [0, 1])
    replay, generators = ReplayBuffer(2, 70, 3, 2, 2), list(map(np.random.default_rng, range(2)))
    updates = make_updates(learner, replay)
    for round_, settling in enumerate([False, False, False, True]):  # The buffer wraps around.
        replay.add(generators[0].random((2, 30, 11), np.float32), rescale=True)
        errors = updates.round(4, generators, 1 / (1 + round_), settling)
    return np.concatenate([errors, *(tensor.ravel() for tensor in learner.state())])


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_twins_on_a_device_learn_as_the_originals_do(device, variant):
    there = rounds_on(lambda *originals: DeviceUpdates(*originals, torch.device(device)), variant)
    assert there == pytest.approx(rounds_on(Updates, variant), abs=1e-4)


def test_an_update_never_reads_a_number_back_from_its_device(monkeypatch):
    """Or it could not be recorded as a graph. Tensors on `meta` hold no numbers, and mix with no others."""

    def fused_adam(*lists, lr, **_):  # PyTorch has no `meta` kernel for it.
        assert all(tensor.is_meta for tensor in sum(lists, [lr]))

    monkeypatch.setattr(torch, "_fused_adamw_", fused_adam)
    design, meta = Design(True, True, 0.1, False, False, 1, 0.9, 16, 8), torch.device("meta")
    learner = Learner(design, LONG, 3, ActionCode(gym.spaces.Box(-1, 1, (2,))), 2, [0, 1], device=meta)
    (replay := ReplayBuffer(2, 70, 3, 2, 2)).add(np.zeros((2, 30, 11), np.float32), rescale=True)
    generators, rows = list(map(np.random.default_rng, range(2))), torch.from_numpy(replay.rows).to(meta)
    batches = replay.batches(2, 8, 0.9, 2, generators, 2, rows)
    assert learner.learn(batches, learner.actor, torch.ones((), device=meta), False).is_meta


def test_a_missing_device_is_refused_before_any_work():
    for device, words in (("cuda:99", "Use --device cpu"), ("tpu", "Give cpu, cuda")):
        with pytest.raises(whyrl.InputError, match=words):
            whyrl.train(CLIFFWORLD, device=device)


@needs_gpu
@pytest.mark.parametrize("device", ["cuda", "cuda:0"])
def test_training_on_a_gpu_follows_that_on_the_processor(device):
    here, there = (whyrl.train(CLIFFWORLD, steps=400, episodes=1, device=own) for own in ("cpu", device))
    assert there.runs[0].curve.critic_error[0] == pytest.approx(here.runs[0].curve.critic_error[0], rel=0.05)


@needs_gpu
def test_a_run_on_a_gpu_resumes_to_the_same_weights(tmp_path, monkeypatch):
    asked = {"steps": 400, "episodes": 1, "seeds": [0, 1], "device": "cuda"}
    whole = whyrl.train(CLIFFWORLD, "drnr-td3", out=tmp_path / "whole", **asked)
    write = files.write_checkpoint

    def dying(folder, trainer, settings):
        write(folder, trainer, settings)
        if trainer.progress.period == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(files, "write_checkpoint", dying)
    with pytest.raises(KeyboardInterrupt):
        whyrl.train(CLIFFWORLD, "drnr-td3", out=tmp_path / "killed", **asked)
    monkeypatch.undo()
    assert whyrl.train(out=tmp_path / "killed", resume=True, device="cuda").runs == whole.runs
    assert len({(tmp_path / name / files.WEIGHTS_FILE).read_bytes() for name in ("whole", "killed")}) == 1


@needs_gpu
def test_critics_trained_on_a_gpu_reach_the_values_worked_by_hand(tmp_path):
    """The remainder also shows in mid-run, which replaces the networks on the device."""
    options = {"env_kwargs": {"bonus": 5}, "gamma": 0.9, "ensemble": 2, "device": "cuda"}
    whyrl.train(parted.Prefixed, "dr-ddpg", steps=2000, episodes=1, out=tmp_path, **options)
    result = whyrl.why(whyrl.load(tmp_path), state="2,1,1", instead_of=0)
    action = result.action.item()
    by_hand = {"pay": 3 * 0.81 * action, "effort": -(action**2), "remainder": 5 * 0.81 * action}
    assert result.critic == pytest.approx(by_hand, abs=0.5)
