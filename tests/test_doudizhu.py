"""DouDizhu, held against DouZero's own environment and networks."""

import importlib.util
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch

import whyrl
from restoring import assert_restores_exactly
from whyrl._core.games.doudizhu.rules import SEATS, Deal, as_flags, counts, moves_seen

douzero = pytest.importorskip("douzero.env.env")
CARDS = np.array([*range(3, 15), 17, 20, 30])


def dealt(deal):
    env, hands = douzero.Env("wp"), [np.repeat(CARDS, counts(hand)).tolist() for hand in deal.hands]
    env._env.card_play_init(dict(zip(SEATS, hands, strict=True)) | {"three_landlord_cards": []})
    env.infoset = env._game_infoset
    return env, douzero.get_obs(env.infoset)


@pytest.mark.parametrize("seed", range(8))
def test_moves_observations_and_results_are_douzeros(seed):
    deal = Deal.shuffled(rng := np.random.default_rng(seed))
    env, theirs = dealt(deal)
    while deal.landlord_won is None:
        ours, moves = deal.observation(deal.mover), deal.legal_moves()
        assert theirs["position"] == SEATS[deal.mover]
        np.testing.assert_equal([ours["x"], ours["z"]], [theirs["x_no_action"], theirs["z"]])
        assert set(map(tuple, as_flags(moves))) == set(map(tuple, theirs["x_batch"][:, -54:]))
        assert moves_seen(ours["x"][None]) == [moves]
        move = moves[-1 if rng.random() < 0.3 else rng.integers(len(moves))]  # The last is often a bomb.
        deal, (theirs, reward, ended, _) = deal.after(move), env.step(np.repeat(CARDS, counts(move)).tolist())
    assert ended and (reward > 0) == deal.landlord_won


def test_douzeros_checkpoints_play_as_they_do_there(tmp_path):
    # By path, since importing its training package needs GitPython.
    models = runpy.run_path(Path(importlib.util.find_spec("douzero").origin).parent / "dmc/models.py")["model_dict"]
    torch.manual_seed(0)
    networks = {seat: models[seat]() for seat in SEATS}
    for seat, network in networks.items():
        torch.save(network.state_dict(), tmp_path / f"{seat}.ckpt")
    task = whyrl.load(tmp_path / "landlord.ckpt", opponent=tmp_path)
    game = task.env_factory.another()
    game.reset(seed=0)
    env, theirs = dealt(game.deal)
    for action in whyrl.check(task, episodes=1).episodes[0].actions:
        game.step(action)
    for move in game.deal.moves:
        best = networks[theirs["position"]](*(torch.from_numpy(theirs[key]) for key in ("z_batch", "x_batch")))
        assert theirs["legal_actions"][best["action"]] == np.repeat(CARDS, counts(move)).tolist()
        theirs = env.step(np.repeat(CARDS, counts(move)).tolist())[0]
    with pytest.raises(whyrl.InputError, match="not a checkpoint for the seat landlord"):
        whyrl.load(tmp_path / "landlord_up.ckpt")


def test_the_bundled_landlord_clearly_beats_random_play():
    """A random landlord wins a little over a third of its games against random farmers."""
    task = whyrl.load("doudizhu", opponent="random")
    assert whyrl.check(task, episodes=60).mean_return >= 0.8
    assert_restores_exactly(task, snapshots=50, most_each=8)


@pytest.mark.thorough
def test_it_is_explained_over_the_deals_that_it_cannot_tell_apart():
    task = whyrl.load("doudizhu")
    assert_restores_exactly(task, snapshots=50, most_each=8)
    result = whyrl.explain(task, "lazy", episodes=2, budget=1500)
    assert "hidden from the agent is resampled" in str(result)
    assert np.isfinite(result.explainer.importance(result.episodes[0].observations)).all()
    for episode in result.episodes:
        assert not episode.importance[episode.legal.sum(axis=1) == 1].any()  # A forced pass decides nothing.
        assert sum(turn.own for turn in episode.frames.turns) == episode.length
