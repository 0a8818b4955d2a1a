"""The updates of DDPG and TD3 with reward parts and an adversary, for several seeds at once."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from whyrl._core.robust.disturbance import ActionCode, Disturbance
from whyrl._core.robust.stack import Learning, Scratch, Stack
from whyrl._core.robust.tuning import Tuning
from whyrl._core.seeds import generator
from whyrl._core.why_records import Design


class Batch(NamedTuple):
    """Each is `[seeds, batch, entries]`."""

    seen: Tensor
    actions: Tensor
    rewards: Tensor
    discounts: Tensor  # Zero where the episode terminated. A time limit is not terminal.
    next_seen: Tensor
    smoothing: Tensor  # TD3's noise on the next action.
    own: Tensor | None = None  # The actions of an agent that is not the learner's actor.
    next_own: Tensor | None = None


class Learner:
    def __init__(
        self,
        design: Design,
        tuning: Tuning,
        features: int,
        code: ActionCode,
        parts: int,
        seeds: Sequence[int],
        stochastic: bool = True,
        device: torch.device | None = None,
    ) -> None:
        self.design = design
        self.parts = parts
        self._code = code
        self._seeds = len(seeds)
        self._huber_delta = None if stochastic else tuning.huber_delta
        self.tuning = tuning
        self._arguments = (design, tuning, features, code, parts, seeds, stochastic)
        self._disturbance = Disturbance(design.alpha, design.probabilistic)
        self._corners = torch.from_numpy(code.corners).to(device) if design.minimax else torch.zeros(0)
        self._critics_each = design.members * (1 if design.shared_critic else parts)

        def learning(name: str, inputs: int, outputs: int, each: int) -> Learning:
            sizes = (inputs, design.width, design.width, outputs)
            return Learning(Stack.drawn(sizes, each, [generator(seed, name) for seed in seeds], device))

        self.actor, self.adversary = (learning(name, features, code.width, 1) for name in ("actor", "adversary"))
        outputs = parts if design.shared_critic else 1
        self.critics = learning("critics", features + code.width, outputs, self._critics_each)
        self._for_players = Scratch()
        self._for_critics = Scratch()

    @property
    def networks(self) -> dict[str, Learning]:
        return {"actor": self.actor, "adversary": self.adversary, "critics": self.critics}

    @property
    def players(self) -> list[Learning]:
        return [self.actor, self.adversary] if self.design.alpha and not self.design.minimax else [self.actor]

    def twin_on(self, device: torch.device) -> "Learner":
        """Of the same shape, and untrained."""
        return Learner(*self._arguments, device)

    def state(self) -> list[Tensor]:
        return [tensor for network in self.networks.values() for tensor in network.state().values()]

    @torch.inference_mode()
    def learn(self, batches: Batch, player: Learning | None, lr_scale: float | Tensor, evaluating: bool) -> Tensor:
        """A critic update from each stacked batch, and one of `player` with it or, in TD3, with every second.

        `lr_scale` scales the learning rates. `evaluating` drops TD3's pessimism, which helps control but biases values.
        Returns each seed's last squared error.
        """
        design = self.design
        tuning = self.tuning
        torch.set_flush_denormal(True)  # Adam's moments of dead units decay into numbers that are slow to compute with.
        try:
            columns = (own for own in batches if own is not None)
            for i, batch in enumerate(itertools.starmap(Batch, zip(*columns, strict=True))):
                errors = self.critic_gradients(
                    batch, design.twins and not evaluating, self._huber_delta if evaluating else None
                )
                self.critics.step(lr_scale * tuning.critic_rate, tuning.tau)
                if player and (i % 2 or not design.twins):
                    self.player_gradients(batch, player)
                    rate = tuning.actor_rate if player is self.actor else tuning.adversary_rate
                    player.step(lr_scale * rate, tuning.tau * (1 + design.twins))
        finally:
            torch.set_flush_denormal(False)
        return errors.square().flatten(1).mean(1)

    def critic_gradients(self, batch: Batch, pessimistic: bool, huber_delta: float | None = None) -> Tensor:
        """Of each critic's squared error, or Huber's loss. Returns the errors, as `[seeds, members, parts, batch]`."""
        own = self._act(self.actor.target, batch.next_seen) if batch.next_own is None else batch.next_own
        outcomes = [(1.0, own)]
        if self.design.alpha:
            outcomes = self._disturbance.outcomes(own, self._next_adversary_action(batch.next_seen, own))
        targets = batch.rewards.mT[:, None]
        for probability, executed in outcomes:
            executed = (executed + batch.smoothing).clamp_(-1, 1) if pessimistic else executed
            onwards = self._values(self.critics.target, batch.next_seen, executed)[1]
            targets = targets.addcmul(
                lower_twin(onwards) if pessimistic else onwards, batch.discounts.mT[:, None], value=probability
            )
        trace, values = self._values(self.critics.stack, batch.seen, batch.actions)
        errors = values - targets
        clipped = errors.clamp(-huber_delta, huber_delta) if huber_delta else errors
        gradient = clipped.flatten(0, 1).mT if self.design.shared_critic else clipped.flatten(0, 2)[..., None]
        self.critics.stack.backward(trace, gradient * (2 / errors.shape[-1]), self._for_critics)
        return errors

    def player_gradients(self, batch: Batch, player: Learning) -> None:
        """The actor ascends the critics' mean total, and the adversary descends it."""
        is_actor = player is self.actor
        mixed = self.design.alpha and not self.design.probabilistic
        if self.design.minimax:
            against, secant = self._minimax_terms(batch)
        elif mixed:
            other = self.adversary if is_actor else self.actor
            against = self._act(other.stack, batch.seen) if batch.own is None else batch.own
        trace = player.stack.forward(batch.seen, self._for_players)
        executed = action = trace[-1].tanh()
        if mixed:
            [(_, executed)] = self._disturbance.outcomes(*((action, against) if is_actor else (against, action)))
        # The player's share in the action is a constant factor, which Adam ignores, so it is left out.
        critic_trace = self._values(self.critics.stack, batch.seen, executed)[0]
        rows = action.shape[1]
        slope = torch.full_like(critic_trace[-1], (-1 if is_actor else 1) / (rows * self.design.members))
        gradient = self.critics.stack.input_gradient(critic_trace, slope, action.shape[2], self._for_critics)
        gradient = gradient.unflatten(0, (self._seeds, -1)).sum(1)
        if self.design.minimax:
            gradient.sub_(secant, alpha=1 / rows)
        gradient.mul_(1 - action.square())
        penalty = self.tuning.actor_penalty if is_actor else self.tuning.adversary_penalty
        player.stack.backward(trace, gradient.add_(trace[-1], alpha=2 * penalty / rows), self._for_players)

    def _minimax_terms(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The worst corner for the actor's action, and the slope of the secant to a rival action that is better.

        A gradient finds only a local maximum, and none on a plateau. The rival is the action of another row.
        """
        own = self._act(self.actor.stack, batch.seen).clone()
        against, value = self._worst_corner(self.critics.stack, batch.seen, own)
        rival = batch.actions.roll(1, dims=1)
        gain = (self._worst_corner(self.critics.stack, batch.seen, rival)[1] - value).clamp_(min=0)
        step = rival - own
        return against, step * gain[..., None] / step.square().sum(2, keepdim=True).clamp_(min=1e-6)

    def _worst_corner(self, critics: Stack, seen: Tensor, own: Tensor) -> tuple[Tensor, Tensor]:
        """The adversary's answer to each of the agent's actions, and the value that it leaves."""
        count = len(self._corners)
        [(_, executed)] = self._disturbance.outcomes(own[:, None], self._corners[:, None])
        totals = self._values(critics, seen.repeat(1, count, 1), executed.flatten(1, 2))[1].sum(2).mean(1)
        values, worst = totals.unflatten(1, (count, -1)).min(1)
        return self._corners[worst], values

    def _next_adversary_action(self, seen: Tensor, own: Tensor) -> Tensor:
        """With Discrete actions the adversary needs no network: it takes the action of the lowest value."""
        if self.design.minimax:
            return self._worst_corner(self.critics.target, seen, own)[0]
        if not self._code.discrete:
            return self._act(self.adversary.target, seen)
        every = torch.eye(self._code.width)
        totals = [self._values(self.critics.target, seen, a.expand(*seen.shape[:2], -1))[1].sum((1, 2)) for a in every]
        return every[torch.stack(totals).argmin(0)]

    def _values(self, critics: Stack, seen: Tensor, actions: Tensor) -> tuple[list[Tensor], Tensor]:
        """The trace, and the values as `[seeds, members, parts, batch]`."""
        inputs = torch.cat([seen, actions], 2)[:, None].expand(-1, self._critics_each, -1, -1).flatten(0, 1)
        trace = critics.forward(inputs, self._for_critics)
        return trace, trace[-1].mT.reshape(self._seeds, self.design.members, self.parts, -1)

    def _act(self, player: Stack, seen: Tensor) -> Tensor:
        return player.forward(seen, self._for_players)[-1].tanh_()


def lower_twin(values: Tensor) -> Tensor:
    """Members come in pairs, and both get every part from the one with the lower total.

    A minimum for each part would add up to less than either twin's total.
    """
    pairs = values.unflatten(1, (-1, 2))
    totals = pairs.sum(3, keepdim=True)
    lower = torch.where(totals[:, :, :1] <= totals[:, :, 1:], pairs[:, :, :1], pairs[:, :, 1:])
    return lower.expand_as(pairs).flatten(1, 2)
