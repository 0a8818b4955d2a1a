"""Trains the catalog's board-game agents by self-play, in a quarter of an hour each at most.

python scripts/train_boards.py tic-tac-toe connect-four breakthrough

This is Gumbel AlphaZero (Danihelka et al., 2022) with a search of one move: the network values the positions after
a few sampled moves, and learns the policy that those values improve it to. `NAME-weak` is an early checkpoint.
"""

import argparse
from collections import deque
from pathlib import Path

import numpy as np
import pyspiel
import torch
from safetensors.torch import save_file

from whyrl._core.games.spiel.network import BoardNet

FOLDER = Path(__file__).parents[1] / "src/whyrl/_core/catalog/agents"
# OpenSpiel's name, rounds of self-play, and the round of the weak agent.
RECIPES = {
    "tic-tac-toe": ("tic_tac_toe", 120, 2),
    "connect-four": ("connect_four", 1200, 100),
    "breakthrough": ("breakthrough", 900, 150),
}
GAMES, TRIED, BATCH, UPDATES = 256, 7, 128, 5
VALUE_WEIGHT = 8.0  # Of a move's value against its logit.
LAMBDA, EXPLORATION = 0.7, 0.04


def boards_of(states, shape):
    boards = np.array([state.observation_tensor(0) for state in states], np.float32).reshape(-1, *shape)
    return torch.from_numpy(boards), torch.tensor([max(state.current_player(), 0) for state in states])


@torch.no_grad()
def search(network, states):
    """For each state: what the network saw, its improved policy, the move to play, and the first seat's value."""
    boards, seats = boards_of(states, network.shape)
    logits, values = network(boards, seats)
    legal = torch.zeros(logits.shape, dtype=torch.bool)
    for row, state in zip(legal.numpy(), states, strict=True):
        row[state.legal_actions()] = True
    logits = logits.masked_fill(~legal, -1e9)
    noisy = logits - torch.empty_like(logits).exponential_().log()
    tried = torch.zeros_like(legal).scatter_(1, noisy.topk(TRIED).indices, True) & legal
    rows, moves = tried.nonzero().T
    children = [states[row].child(move) for row, move in zip(rows.tolist(), moves.tolist(), strict=True)]
    after = -network(*boards_of(children, network.shape))[1]
    for i, child in enumerate(children):
        if child.is_terminal():
            after[i] = child.returns()[seats[rows[i]]]
    worth = values[:, None].repeat(1, logits.shape[1]).index_put_((rows, moves), after)
    policy = (logits + VALUE_WEIGHT * worth).softmax(dim=1)
    chosen = (noisy + VALUE_WEIGHT * worth).masked_fill(~tried, -1e9).argmax(dim=1)
    return boards, seats, legal, policy, chosen, (policy * worth).sum(dim=1) * (1 - 2 * seats)


def finished(turns, result):
    """Adds λ-returns, which stop at a move that was made only to explore."""
    for board, seat, legal, policy, value, explored in reversed(turns):
        result = value if explored else (1 - LAMBDA) * value + LAMBDA * result
        yield board, seat, legal, policy, torch.tensor(result * (1 - 2 * int(seat)))


def train(name):
    game_name, rounds, weak_round = RECIPES[name]
    game, rng = pyspiel.load_game(game_name), np.random.default_rng(0)
    torch.manual_seed(0)
    network = BoardNet(tuple(game.observation_tensor_shape()), game.num_distinct_actions())
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.02)
    states, turns = [game.new_initial_state() for _ in range(GAMES)], [[] for _ in range(GAMES)]
    replay, done = deque(maxlen=40_000), 0
    while done < rounds:
        *seen, chosen, values = search(network, states)
        for i, state in enumerate(states):
            explored = rng.random() < (0.5 if state.move_number() < 2 else EXPLORATION)
            turns[i].append((*(column[i] for column in seen), float(values[i]), explored))
            state.apply_action(rng.choice(state.legal_actions()) if explored else int(chosen[i]))
            if state.is_terminal():
                replay.extend(finished(turns[i], state.returns()[0]))
                states[i], turns[i] = game.new_initial_state(), []
        if len(replay) < 8 * BATCH:
            continue
        optimizer.param_groups[0]["lr"] = 2e-3 * min(1, 2.5 * (1 - done / rounds))
        for _ in range(UPDATES):
            rows = [replay[i] for i in rng.integers(len(replay), size=BATCH)]
            boards, seats, legal, policy, result = map(torch.stack, zip(*rows, strict=True))
            logits, value = network(boards, seats)
            loss = torch.nn.functional.cross_entropy(logits.masked_fill(~legal, -1e9), policy)
            optimizer.zero_grad()
            (loss + 2 * (value - result).square().mean()).backward()
            optimizer.step()
        if (done := done + 1) in (weak_round, rounds):
            save_file(network.state_dict(), FOLDER / f"{name}{'-weak' * (done < rounds)}.safetensors", {"format": "1"})
        if done % 50 == 0:
            print(name, done, f"policy {loss:.2f}, value {(value - result).square().mean():.2f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=RECIPES)
    torch.set_num_threads(1)
    for name in parser.parse_args().names:
        train(name)
