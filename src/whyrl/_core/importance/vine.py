"""Trains a mask on advantages that paired branches measure: the vine of Schulman et al., 2015.

A state of the masked agent is branched, blinded and not, and the agent plays on alone. Summed over the blinded steps,
those advantages are exactly the gap in return, and they stay true as the mask changes. So every sample is kept, and
the mask is fitted to the point at which the paper's clipped updates would come to rest.
"""

import copy
import itertools
from collections.abc import Callable, Sequence

import numpy as np
import torch
from scipy.special import expit
from torch.nn import functional

from whyrl._core.importance.cost_model import Branched, CostModel, Labelled, fit
from whyrl._core.importance.mask_level import find_shift
from whyrl._core.importance.mask_objective import Curves, MaskSettings, best_logits
from whyrl._core.importance.return_gap import POOL, Reference, is_forced, masking
from whyrl._core.networks import Scorer
from whyrl._core.perturbation import Perturbation
from whyrl._core.records import EffectSettings
from whyrl._core.rollout.effects import Effects, sample_steps
from whyrl._core.rollout.interventions import StepBatch
from whyrl._core.rollout.manager import MOST_OBSERVATION_BYTES, RolloutManager
from whyrl._core.rollout.recording import Snapshot, Trajectory
from whyrl._core.rollout.shortcut import Shortened, own_value, shortened
from whyrl._core.rollout.task import Task
from whyrl._core.schedule import phases
from whyrl._core.schedule.budget import BudgetTooSmall
from whyrl._core.seeds import generator
from whyrl._core.stats import systematic_counts

_ROUNDS = (2, 6)
_FEWEST_SAMPLES_OF_A_ROUND = 100
_MOST_STATES = 16_000  # Of a round. Further samples repeat them.
_SAVED_PER_SAMPLE = 4
_SAMPLES_PER_UPDATE = 8  # In the last round's fits. The earlier ones only choose states, and get a third as many.
_MEMBERS = 3
_UPDATES = (150, 6000)
# A soft mask is easier to fit, and its logits rank the costly steps too. It is played at a lower temperature.
_BARRIER_PER_W = 0.3
_TEMPERATURE = 0.25
_WS = np.geomspace(1e-3, 1e3, 200)  # Those that are tried.
_SHIFTS = np.linspace(-8, 8, 161)
_LEVEL_BATCHES = 4  # Of a round's episodes.
_MOST_CRITIC_WEIGHT = 0.7  # GAE's λ of 0.3, which the forward form has in such games.


def played_logits(costs: np.ndarray, w: float) -> np.ndarray:
    return best_logits(w - costs, _BARRIER_PER_W * max(w, _WS[0])) / _TEMPERATURE


def _highest(tried: np.ndarray, loss_at: Callable[[float], float], allowed: float) -> float:
    """Among those that lose no more than is allowed. Otherwise 0."""
    return float(next((own for own in tried[::-1] if loss_at(own) <= allowed), 0.0))


def critic_weight(outcomes: np.ndarray, estimates: np.ndarray) -> float:
    """In a sample of the cost: by the slope of the measured costs on the critic's estimates of them."""
    return _MOST_CRITIC_WEIGHT * float(np.clip(outcomes @ estimates / (estimates @ estimates or 1.0), 0, 1))


def _one_step(task: Task, settings: EffectSettings) -> Shortened | None:
    """Any changed move leads to another game, whose outcome is mostly luck. A critic shows the cost at once."""
    if isinstance(settings, Shortened) or not task.settings.stakes or not (value := own_value(task)):
        return None
    span = settings.span
    return Shortened(settings.gamma, span, span, settings.exclude_own, value, perturb=settings.perturb)


class Vine:
    def __init__(self, manager: RolloutManager, mask: Scorer, reference: Reference, settings: EffectSettings) -> None:
        self.samples = 0
        self._manager = manager
        self._mask = mask
        self._blank = copy.deepcopy(mask)
        self._reference = reference
        self._settings = shortened(manager.task, settings)
        self._one_step = _one_step(manager.task, self._settings)
        self._branched: list[Branched] = []
        self._squares = 0.0  # Of all sampled costs.
        self._length = manager.typical_length  # Of a masked episode.

    def train(self, asked: MaskSettings) -> Curves:
        budget = self._manager.budget
        expected = budget.allowance / sample_steps(self._manager, self._settings.horizon)
        rounds = int(np.clip(expected / _FEWEST_SAMPLES_OF_A_ROUND, *_ROUNDS))
        curves = Curves(budget.spent)
        # λ comes to rest above 1 only where blinding helps however much of it there is.
        sign = 1.0 if self._reference.beats_random_play or not asked.lambda_rate else -1.0
        w = asked.w or 0.0
        lam = 0.0
        for round_ in range(rounds):
            with budget.equal_part(rounds - round_):
                episodes = self._collect(round_, asked.tolerance if curves and asked.w is None else None)
            if episodes and self.samples:
                curves.add(budget.spent, episodes, self._reference.gap(episodes), w, lam)
                w, lam = self._update(episodes, sign, asked, is_last=round_ == rounds - 1)
        if not curves:
            raise BudgetTooSmall("to train a mask")
        return curves

    def _collect(self, round_: int, tolerance: float | None) -> list[Trajectory]:
        """Branches states of the masked agent. With a tolerance, its episodes also search for the mask's level.

        Returns those of the last level.
        """
        manager = self._manager
        world = manager.world
        most = min(manager.most_held, len(self._reference.seeds))
        count = int(np.clip(manager.budget.share(phases.MASK_EPISODES) / self._length, 1, most))
        samples = manager.budget.allowance / sample_steps(manager, self._settings.horizon)
        held = MOST_OBSERVATION_BYTES / world.observation_bytes / 2
        share = min(_SAVED_PER_SAMPLE * samples, _MOST_STATES, world.most_states, held) / (count * self._length)
        batches = 1 if tolerance is None else int(np.clip(count // 2, 1, _LEVEL_BATCHES))
        by_shift: dict[float, list[Trajectory]] = {}

        def save(batch: StepBatch) -> np.ndarray:
            return (batch.coin(f"save {round_}") < share) & ~is_forced(batch.legal, len(batch.lanes))

        def play(shift: float) -> list[Trajectory]:
            intervene = masking(self._mask, Perturbation.of(self._settings), shift)
            if played := manager.play(self._reference.next_seeds(count // batches), POOL, intervene, save):
                by_shift.setdefault(shift, []).extend(played)
            return played

        if tolerance is None:
            play(0.0)
        else:
            find_shift(self._mask, self._reference, tolerance, batches, play)
        episodes = list(itertools.chain.from_iterable(by_shift.values()))
        # Where none could be played, the mask has made them far longer.
        self._length = float(np.mean([episode.length for episode in episodes] or [manager.longest]))
        if snapshots := [snapshot for episode in episodes for snapshot in episode.snapshots]:
            self._keep(episodes, *self._branch(snapshots, self._allocate(episodes, round_), f"mask {round_}"))
        return next(reversed(by_shift.values()), [])

    def _branch(self, snapshots: list[Snapshot], counts: np.ndarray, purpose: str) -> tuple[Effects, np.ndarray]:
        """The branches, and the cost of blinding one step that each sample gives."""
        by_key = {}
        if self._one_step:  # The same purpose gives the same perturbed actions.
            short = Effects(self._manager, snapshots, self._one_step, purpose)
            short.sample_within(counts)
            by_key = dict(zip(short.keys.tolist(), short.differences, strict=True))
        effects = Effects(self._manager, snapshots, self._settings, purpose)
        effects.sample_within(counts)
        outcomes = effects.differences
        estimates = np.array([by_key.get(key, 0.0) for key in effects.keys.tolist()])
        weight = critic_weight(outcomes, estimates)
        return effects, (weight * estimates + (1 - weight) * outcomes) / self._settings.span

    def _allocate(self, episodes: Sequence[Trajectory], round_: int) -> np.ndarray:
        """How often to branch each saved state. Those near an episode's end are cheap, and so get more."""
        manager = self._manager
        ahead = np.array([episode.length - own.step for episode in episodes for own in episode.snapshots])
        steps = np.minimum(ahead, self._settings.horizon)
        weights = steps**-0.5
        rollout = np.average(steps, weights=weights) + (self._one_step.horizon if self._one_step else 0)
        sample = (1 + manager.is_stochastic) * rollout
        return systematic_counts(weights, manager.budget.allowance / sample, generator(manager.seed, "mask", round_))

    def _keep(self, episodes: Sequence[Trajectory], effects: Effects, costs: np.ndarray) -> None:
        self.samples += len(costs)
        self._squares += costs @ costs
        columns = np.ones_like(costs), costs, np.abs(costs)
        sums = np.array([np.bincount(effects.states, column, len(effects.snapshots)) for column in columns])
        ends = itertools.accumulate((len(episode.snapshots) for episode in episodes), initial=0)
        for episode, (first, last) in zip(episodes, itertools.pairwise(ends), strict=True):
            by_step = np.zeros((len(columns), episode.length))
            by_step[:, [snapshot.step for snapshot in episode.snapshots]] = sums[:, first:last]
            if len(steps := np.flatnonzero(by_step[0])):
                rows = np.arange(steps[-1] + 1) if self._mask.lstm else steps
                self._branched.append(Branched(episode.observations[rows], *by_step[:, rows]))

    def _update(
        self, episodes: Sequence[Trajectory], sign: float, asked: MaskSettings, is_last: bool
    ) -> tuple[float, float]:
        """Fits the mask anew. Returns its w and its λ."""
        updates = int(np.clip(self.samples / _SAMPLES_PER_UPDATE / (1 if is_last else 3), *_UPDATES))
        model = CostModel(self._blank, self._branched, updates, _MEMBERS if is_last else 1)
        seen = [episode.observations for episode in episodes] + [own.observations for own in self._branched]
        lengths = [len(own) for own in seen]
        costs = model.costs(np.concatenate(seen), lengths, sign)

        # The gap is predicted at the latest episodes' steps, which come first.
        steps = np.concatenate([np.arange(episode.length) for episode in episodes])
        counted = costs[: len(steps)] * ~np.concatenate([is_forced(e.legal, e.length) for e in episodes])
        weights = np.array([self._settings.gamma**steps, np.ones(len(steps))]) / self._reference.scale[:, None]

        spread = np.sqrt(self._squares / self.samples) or 1.0  # As in PPO, w weighs against normalised advantages.

        def loss_of(logits: np.ndarray) -> float:
            """The larger of the discounted one and the undiscounted one."""
            return (weights @ (expit(logits) * counted)).max() / len(episodes)

        def loss_at(w: float) -> float:
            return loss_of(played_logits(counted / spread, w))

        if asked.w is None:
            w = level = _highest(_WS, loss_at, asked.tolerance)
        else:  # While blinding helps, λ rises and the advantages count for less, which acts as a higher w does.
            w = asked.w
            level = max(w, _highest(_WS, loss_at, 0.0)) if asked.lambda_rate else w
        logits = played_logits(costs / spread, level)
        self._fit_mask(seen, np.split(logits, np.cumsum(lengths)[:-1]), model.start, updates)
        if asked.w is None:  # A regression pulls the few cheap steps towards the rest, so the mask would blind too few.
            fitted = self._mask.predict(np.concatenate(seen[: len(episodes)]), lengths[: len(episodes)])
            self._mask.rescale(1.0, _highest(_SHIFTS, lambda shift: loss_of(fitted + shift), asked.tolerance))
        return w, 1 - sign * (w / level if level else 1)

    def _fit_mask(self, seen: list[np.ndarray], logits: list[np.ndarray], start: Scorer, updates: int) -> None:
        def squared_error(outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
            return functional.mse_loss(outputs, targets, reduction="none")

        every = np.concatenate(logits)
        center = float(every.mean())
        spread = float(every.std()) or 1.0
        self._mask.load_state_dict(start.state_dict())
        self._mask.start_at(0.0)
        labelled = [Labelled(own, (z - center) / spread, np.ones(len(z))) for own, z in zip(seen, logits, strict=True)]
        fit(self._mask, labelled, squared_error, updates)
        self._mask.rescale(spread, center)
