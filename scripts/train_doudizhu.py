"""Trains the catalog's three DouDizhu players by self-play, in about a quarter of an hour on one core.

The method is DouZero's Deep Monte-Carlo (Zha et al., 2021): each move's value is regressed on the game's result.
"""

from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file

from whyrl._core.games.doudizhu.networks import CardAgent, SmallNet
from whyrl._core.games.doudizhu.rules import Deal, as_flags

PATH = Path(__file__).parents[1] / "src/whyrl/_core/catalog/agents/doudizhu.safetensors"
ROUNDS, GAMES, BATCH, PASSES = 300, 256, 256, 2
EXPLORATION = 0.05


@torch.no_grad()
def self_play(players, rng):
    """For each seat, a row for each choice that it made: the state, the move, and its side's result."""
    deals, choices = [Deal.shuffled(rng) for _ in range(GAMES)], [[] for _ in players]
    while playing := [i for i, deal in enumerate(deals) if deal.landlord_won is None]:
        seat = deals[playing[0]].mover
        choosing = {i: deals[i].observation(seat)["x"] for i in playing if len(deals[i].legal_moves()) > 1}
        seen = {"x": np.array(list(choosing.values())), "z": np.zeros(0)}  # The small network ignores z.
        best = dict(zip(choosing, players[seat].values(seen).argmax(dim=1).tolist(), strict=True)) if choosing else {}
        for i in playing:
            moves = deals[i].legal_moves()
            move = moves[rng.integers(len(moves)) if rng.random() < EXPLORATION else best.get(i, 0)]
            choices[seat] += [(choosing[i], as_flags([move])[0], i)] if i in choosing else []
            deals[i] = deals[i].after(move)
    results = np.array([1 if deal.landlord_won else -1 for deal in deals])
    return [
        [
            torch.tensor(np.array(column)).float()
            for column in (states, moves, results[list(games)] * (-1 if seat else 1))
        ]
        for seat, (states, moves, games) in enumerate(zip(*own, strict=True) for own in choices)
    ]


def train():
    torch.manual_seed(0)
    rng, networks = np.random.default_rng(0), torch.nn.ModuleList(SmallNet(seat) for seat in range(3))
    optimizer, players = torch.optim.AdamW(networks.parameters(), weight_decay=0.05), list(map(CardAgent, networks))
    for number in range(ROUNDS):
        optimizer.param_groups[0]["lr"] = 1e-3 * min(1, 2 * (1 - number / ROUNDS))
        for network, (states, moves, results) in zip(networks, games := self_play(players, rng), strict=True):
            for rows in torch.cat([torch.randperm(len(states)) for _ in range(PASSES)]).split(BATCH):
                optimizer.zero_grad()
                (
                    network(states[rows], None, moves[rows], torch.arange(len(rows))) - results[rows]
                ).square().mean().backward()
                optimizer.step()
        if number % 20 == 19:
            print(f"round {number + 1}: the landlord's mean result is {games[0][2].mean():.2f}", flush=True)
            save_file(networks.state_dict(), PATH, {"format": "1"})


if __name__ == "__main__":
    torch.set_num_threads(1)
    train()
