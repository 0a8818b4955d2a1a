"""The rows of speed.py that update networks, at Hopper's sizes. Times are milliseconds an update, sampling included."""

import copy
import time

import gymnasium as gym
import numpy as np
import torch
from speed_rollouts import medians
from stable_baselines3 import DDPG
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from whyrl._core.robust.disturbance import ActionCode
from whyrl._core.robust.learner import Learner
from whyrl._core.robust.replay_buffer import ReplayBuffer
from whyrl._core.robust.trainer import ROUND
from whyrl._core.robust.tuning import LONG
from whyrl._core.robust.updates import updater
from whyrl._core.why_records import Design

FEATURES, ACTIONS, PARTS, ROWS, ALPHA, GAMMA = 11, 3, 3, 50_000, 0.1, 0.99


def timed(work, updates, rounds=4):
    def milliseconds():
        start = time.perf_counter()
        for _ in range(rounds):
            work()
        return 1000 * (time.perf_counter() - start) / rounds / updates

    work()
    return milliseconds


def our_round(width, batch, seeds=1, device="cpu"):
    """2 × ROUND updates of the critics, each with one of the actor or of the adversary."""
    design = Design(
        by_part=True,
        twins=False,
        alpha=ALPHA,
        probabilistic=False,
        shared_critic=False,
        ensemble=1,
        gamma=GAMMA,
        width=width,
        batch=batch,
    )
    learner = Learner(design, LONG, FEATURES, ActionCode(gym.spaces.Box(-1, 1, (ACTIONS,))), PARTS, range(seeds))
    replay, generators = (
        ReplayBuffer(seeds, ROWS, FEATURES, ACTIONS, PARTS),
        list(map(np.random.default_rng, range(seeds))),
    )
    replay.add(generators[0].random(replay.rows.shape, np.float32), rescale=True)
    updates = updater(learner, replay, device)
    return lambda: updates.round(ROUND, generators, 1.0, False)


def plain_round(width, batch):
    """The same updates as a textbook writes them."""

    def learning(inputs, outputs, *last):
        layers = nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, outputs)
        network = nn.Sequential(*layers, *last)
        return network, copy.deepcopy(network), torch.optim.Adam(network.parameters(), 1e-3)

    def descend(loss, network, target, optimizer):
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        with torch.no_grad():
            for weights, trailing in zip(network.parameters(), target.parameters(), strict=True):
                trailing.lerp_(weights, 0.01)

    actor, adversary = (learning(FEATURES, ACTIONS, nn.Tanh()) for _ in range(2))
    critics, widths = [learning(FEATURES + ACTIONS, 1) for _ in range(PARTS)], [FEATURES, ACTIONS, PARTS, 1, FEATURES]
    rows = torch.rand(ROWS, sum(widths))

    def update(player):
        seen, actions, rewards, going, after = rows[torch.randint(ROWS, (batch,))].split(widths, dim=1)
        with torch.no_grad():
            onwards = torch.cat([after, (1 - ALPHA) * actor[1](after) + ALPHA * adversary[1](after)], dim=1)
        for part, critic in enumerate(critics):
            with torch.no_grad():
                target = rewards[:, [part]] + GAMMA * going * critic[1](onwards)
            descend(nn.functional.mse_loss(critic[0](torch.cat([seen, actions], dim=1)), target), *critic)
        with torch.no_grad():
            other = (adversary if player is actor else actor)[0](seen)
        share, sign = (1 - ALPHA, -1) if player is actor else (ALPHA, 1)
        inputs = torch.cat([seen, share * player[0](seen) + (1 - share) * other], dim=1)
        descend(sign * sum(critic[0](inputs) for critic in critics).mean(), *player)

    return lambda: [update(player) for player in (actor, adversary) for _ in range(ROUND)]


def sb3_round():
    model = DDPG("MlpPolicy", "Hopper-v5", learning_starts=10**6, policy_kwargs={"net_arch": [64, 64]}, device="cpu")
    model.learn(1000)
    return lambda: model.train(2 * ROUND, batch_size=64)


def products_of(work):
    """A function that makes the same matrix products, and nothing else."""
    operands = []

    class Noting(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, arguments=(), options=None):
            if operation.overloadpacket.__name__ in ("bmm", "baddbmm", "baddbmm_", "mm", "addmm"):
                operands.append([(tensor.shape, tensor.stride()) for tensor in arguments[-2:]])
            return operation(*arguments, **options or {})

    with Noting():
        work()
    made = {}
    for pair in operands:
        if str(pair) not in made:
            left, right = (torch.randn(shape.numel() * 4).as_strided(shape, stride) for shape, stride in pair)
            made[str(pair)] = left, right, left @ right
    products = [made[str(pair)] for pair in operands]

    def multiply():
        for left, right, out in products:
            torch.bmm(left, right, out=out)

    return multiply


def small_updates():
    return medians(
        ours=timed(our_round(64, 64), 2 * ROUND, 10),
        five_seeds=timed(our_round(64, 64, seeds=5), 5 * 2 * ROUND),
        plain=timed(plain_round(64, 64), 2 * ROUND),
        sb3=timed(sb3_round(), 2 * ROUND),
    )


def large_updates():
    work = our_round(256, 128)
    return medians(ours=timed(work, 2 * ROUND), products=timed(products_of(work), 2 * ROUND))
