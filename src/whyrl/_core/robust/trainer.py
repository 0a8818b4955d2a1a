"""The training loop. It runs in periods, each with fresh episodes and random streams, so that it resumes exactly."""

import copy
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from whyrl._core.errors import InputError
from whyrl._core.robust.disturbance import ActionCode, Disturbance
from whyrl._core.robust.learner import Learner
from whyrl._core.robust.model import Model, RobustAgent
from whyrl._core.robust.replay_buffer import ReplayBuffer, standardized
from whyrl._core.robust.tuning import tuning_for
from whyrl._core.robust.updates import updater
from whyrl._core.rollout.dispatch import Job
from whyrl._core.rollout.interventions import Intervention
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.seeds import FIRST_PRIVATE_SEED, generator, private_episode_seeds
from whyrl._core.sim.parts import WHOLE
from whyrl._core.sim.stock_parts import Steps
from whyrl._core.why_records import Curve, Design

ROUND = 50  # Steps between updates, and updates of each player after them.
_CAPACITY = 1_000_000
_PUSHES = 4
_RANDOM_STRETCH = 1.25  # Of random actions, since the best and the worst ones often lie on the bounds.
_FINAL_LR_SCALE = 0.1
_LR_SCALE_SLOPE = 2.7  # So that it starts to fall after two thirds of learning.
# The spread of the noise on actions, and the share of wholly random ones: to learn, and to settle the critics.
_EXPLORATION = {False: (0.2, 0.02), True: (0.2, 0.3)}


@dataclass(frozen=True)
class Plan:
    """The first period plays at random. In the last `settling` ones, the critics catch up with the best actor."""

    periods: int
    settling: int
    steps: int  # A multiple of ROUND.
    validation_episodes: int

    def steps_before(self, period: int) -> int:
        return self.steps // ROUND * period // self.periods * ROUND

    def lr_scale(self, periods_done: float) -> float:
        """The learning rates' factor. It falls over the last third of learning, and again over settling."""
        learning = self.periods - self.settling
        if periods_done >= learning:
            return (self.periods - periods_done) / self.settling
        return min(1.0, _FINAL_LR_SCALE + _LR_SCALE_SLOPE * (1 - periods_done / learning))


@dataclass
class Progress:
    """All of a run's state that is not arrays."""

    curves: list[Curve]
    period: int = 0
    steps_used: int = 0
    parts: int = 0
    kept: list[int] = field(default_factory=list)  # Each seed's best period so far.
    names: list[str] = field(default_factory=list)  # Of the parts.
    outdated: int = 0  # So many validations were played under another time limit, and compare with no later one.


class Trainer:
    def __init__(
        self,
        manager: RolloutManager,
        design: Design,
        plan: Plan,
        seeds: Sequence[int],
        device: str = "cpu",
        capacity: int | None = None,
    ) -> None:
        task = manager.task
        world = manager.world
        self._manager = manager
        self._design = design
        self.plan = plan
        self._seeds = list(seeds)
        self._code = ActionCode(task.actions.space)
        self._sims = [
            world.alone(world.env_factory.changed({}, lambda env: None) if i else world.env_factory)
            for i in range(len(seeds))
        ]
        self._options = getattr(world.env_factory.first.unwrapped, "training_options", None)
        self._names = world.parts.names if design.by_part else [WHOLE]
        capacity = capacity or min(_CAPACITY, plan.steps)
        self._device = device
        self.replay = ReplayBuffer(len(seeds), capacity, task.layout.feature_count, self._code.width, len(self._names))
        # The remainder gets a critic only once it has shown.
        self.progress = Progress([Curve() for _ in seeds], parts=max(1, len(self._names) - 1), kept=[0] * len(seeds))
        self.progress.names = list(self._names)
        self.rebuild()

    def rebuild(self) -> None:
        """New networks, for as many parts as `progress` says."""
        features = self._manager.task.layout.feature_count
        self.learner = Learner(
            self._design,
            tuning_for(self._design.gamma),
            features,
            self._code,
            self.progress.parts,
            self._seeds,
            self._manager.world.draws,
        )
        self._best = {name: array.copy() for name, array in self._playing().items()}

    def state(self) -> dict[str, np.ndarray]:
        """Views, so that copying into them restores the run. The buffer's rows are apart."""
        learned = {
            f"{name}.{key}": tensor.numpy()
            for name, network in self.learner.networks.items()
            for key, tensor in network.state().items()
        }
        return learned | self.replay.state() | {f"best.{name}": array for name, array in self._best.items()}

    def periods(self) -> Iterator[None]:
        """Trains to the end of the plan, pausing after each period."""
        plan = self.plan
        progress = self.progress
        while progress.period < plan.periods:
            before = self._manager.budget.spent
            if progress.period == plan.periods - plan.settling:
                self._return_to_best()
            self._share_out_period()
            progress.period += 1
            progress.steps_used += self._manager.budget.spent - before
            yield

    def model(self, index: int) -> Model:
        return Model.of(self.learner, self.replay, index, self._manager.task.layout, self._code, self._names)

    def _share_out_period(self) -> None:
        """Each worker takes some of the seeds. A seed's numbers do not depend on which others train beside it."""
        manager = self._manager
        progress = self.progress
        count = len(self._seeds)
        if min(count, manager.workers.count) == 1 or not progress.period or self._device != "cpu":
            return self._period()
        groups = [slice(own[0], own[-1] + 1) for own in np.array_split(range(count), min(count, manager.workers.count))]
        steps = self.plan.steps // self.plan.periods + ROUND + self.plan.validation_episodes * manager.step_limit
        jobs = []
        before = manager.budget.spent
        for own in groups:
            seeds = self._seeds[own]
            so_far = replace(progress, curves=progress.curves[own], kept=progress.kept[own])
            make = partial(Trainer, manager, self._design, self.plan, seeds, capacity=self.replay.rows.shape[1])
            jobs.append(Job(partial(_one_period, make, so_far, dict(self._by_seed(own))), len(seeds) * steps))
        results = list(manager.workers.run(jobs))
        if any(later.parts != progress.parts for later, _ in results):
            # The remainder showed, which widens all seeds' critics at once. So these jobs count as lost.
            manager.world.step_counter.steps -= manager.budget.spent - before
            return self._period()
        for own, (later, arrays) in zip(groups, results, strict=True):
            progress.curves[own] = later.curves
            progress.kept[own] = later.kept
            for name, view in self._by_seed(own):
                view[...] = arrays[name]
        return None

    def _by_seed(self, own: slice) -> Iterator[tuple[str, np.ndarray]]:
        """Views of all that some seeds have learned. The buffer's rows come last, once their number is known."""
        for name, network in self.learner.networks.items():
            for key, tensor in network.by_seed(len(self._seeds)).items():
                yield f"{name}.{key}", (tensor[own] if tensor.ndim else tensor).numpy()
        yield from ((f"best.{name}", array[own]) for name, array in self._best.items())
        yield from ((name, array[own] if array.ndim else array) for name, array in self.replay.state().items())
        yield "rows", self.replay.filled[own]

    def _period(self) -> None:
        plan = self.plan
        period = self.progress.period
        design = self._design
        settling = period >= plan.periods - plan.settling
        rounds = (plan.steps_before(period + 1) - plan.steps_before(period)) // ROUND
        generators = [generator(seed, "training", period) for seed in self._seeds]
        for index, rng in enumerate(generators):
            self._start_episode(index, rng)
        errors = np.zeros(len(self._seeds))
        self._noise = np.zeros((len(self._seeds), self._code.width))
        updates = None
        for round_ in range(rounds):
            rows = np.stack([self._step(generators, period == 0, settling) for _ in range(ROUND)], axis=1)
            self.replay.add(rows, rescale=not settling)
            self._manager.budget.show((period + round_ / rounds) / plan.periods)
            if period:
                if not updates or updates.learner is not self.learner:  # A remainder brings a new one.
                    updates = updater(self.learner, self.replay, self._device)
                errors += updates.round(ROUND, generators, plan.lr_scale(period + round_ / rounds), settling)
        if not np.isfinite(errors).all():
            raise InputError(
                "Training diverged: the critics' values are not finite. Try a td3 --algo, or a lower --gamma."
            )
        if not period:
            self.replay.settle_unit(design.gamma)
            return
        for index, curve in enumerate(self.progress.curves):
            curve.steps.append(plan.steps_before(period + 1))
            curve.critic_error.append(
                float(self.replay.unit[index, 0, 0] * np.sqrt(errors[index] / rounds / len(self.learner.players)))
            )
            if not settling:
                self._validate(index, curve)

    def _step(self, generators: list[np.random.Generator], at_random: bool, settling: bool) -> np.ndarray:
        """One step of each seed's environment, as rows for the buffer."""
        layout = self._manager.task.layout
        design = self._design
        width = self._code.width
        features = layout.features(np.concatenate([sim.observations for sim in self._sims]))
        seen = standardized(features[:, None], self.replay.center, self.replay.spread)
        fresh = np.array([rng.standard_normal(width) for rng in generators])
        memory = self.learner.tuning.noise_memory
        self._noise = memory * self._noise + np.sqrt(1 - memory**2) * fresh
        coins, exploration_coins, *uniform = np.array([rng.random(2 + width) for rng in generators]).T
        spread, random_share = _EXPLORATION[settling]
        codes = np.tanh(self.learner.actor.stack.predict(seen)[:, 0]) + spread * self._noise
        if design.alpha and not design.minimax:  # The noise alone reaches all that a corner could.
            adversary_action = np.tanh(self.learner.adversary.stack.predict(seen)[:, 0])
            codes = Disturbance(design.alpha, design.probabilistic).executed(codes, adversary_action, coins)
        random_codes = _RANDOM_STRETCH * (2 * np.array(uniform) - 1)
        codes = np.where(at_random | (exploration_coins < random_share), random_codes, codes.T).T.clip(-1, 1)
        rows = []
        for index, (sim, action) in enumerate(zip(self._sims, self._code.decode(codes)[:, None], strict=True)):
            before = sim.observations
            outcome = sim.step(action)
            rewards = outcome.rewards
            if design.by_part:
                [row] = self._manager.world.parts(Steps(before, action, outcome, sim.observations))
                rewards = row[: len(self._names)]
                if rewards[self.learner.parts :].any():
                    self._add_remainder()
            after = layout.features(sim.observations)[0]
            rows.append(np.concatenate([features[index], codes[index], rewards, ~outcome.terminated, after]))
            if outcome.terminated[0] or outcome.truncated[0]:
                self._start_episode(index, generators[index])
        return np.array(rows, np.float32)

    def _start_episode(self, index: int, rng: np.random.Generator) -> None:
        self._sims[index].reset([FIRST_PRIVATE_SEED + int(rng.integers(FIRST_PRIVATE_SEED))], self._options)

    def _validate(self, index: int, curve: Curve) -> None:
        model = self.model(index)
        seeds = private_episode_seeds(0, "validation", self.plan.validation_episodes)
        disturbances = itertools.cycle(self._disturbances(model))
        played = [self._manager.play_alone(s, self._sims[index], RobustAgent(model), next(disturbances)) for s in seeds]
        if played:
            curve.returns.append(float(np.mean([episode.return_ for episode in played])))
        if not played or curve.returns[-1] >= max(curve.returns[self.progress.outdated :]):
            self.progress.kept[index] = len(curve.steps) - 1
            for name, array in self._playing().items():
                self._best[name][index] = array[index]

    def _disturbances(self, model: Model) -> list[Intervention | None]:
        """A checkpoint is judged by the run's own objective. Steady pushes expose one that relies on its adversary."""
        if not model.design.alpha:
            return [None]
        pushes = self._manager.task.actions.extremes(_PUSHES)[:, None]
        return [None, model.disturb, *(partial(model.disturb, adversary_action=push) for push in pushes)]

    def _playing(self) -> dict[str, np.ndarray]:
        """Views of what decides actions and values, with the seeds along the first axis."""
        weights = {
            f"{name}.{i}": tensor.unflatten(0, (len(self._seeds), -1)).numpy()
            for name, network in self.learner.networks.items()
            for i, tensor in enumerate(network.stack.tensors)
        }
        return weights | {"center": self.replay.center, "spread": self.replay.spread}

    def _return_to_best(self) -> None:
        for name, array in self._playing().items():
            array[:] = self._best[name]
        for network in self.learner.networks.values():
            network.catch_up()

    def _add_remainder(self) -> None:
        """Widen the critics by one part, keeping all that was learned."""
        playing = self._playing()
        best = self._best
        self.progress.parts += 1
        self.rebuild()
        for new, old in ((self._playing(), playing), (self._best, best)):
            for name, array in new.items():
                members = self._design.members if name.startswith("critics") else 1
                source, target = (a.reshape(len(a), members, -1, *a.shape[2:]) for a in (old[name], array))
                target[tuple(map(slice, source.shape))] = source
        for network in self.learner.networks.values():
            network.catch_up()


def _one_period(
    make: Callable[[], Trainer], progress: Progress, arrays: dict[str, np.ndarray]
) -> tuple[Progress, dict[str, np.ndarray]]:
    trainer = make()
    trainer.progress = copy.deepcopy(progress)
    trainer.rebuild()
    for name, view in trainer._by_seed(slice(None)):
        view[...] = arrays[name]
    trainer._period()
    return trainer.progress, dict(trainer._by_seed(slice(None)))
