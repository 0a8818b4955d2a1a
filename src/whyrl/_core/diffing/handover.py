"""Finds the disagreement that decided a broken episode, by handing control from the new agent to the old one.

The old agent's chance of success is measured along the new one's episode. Where it falls, either the new agent's
actions or luck has lowered it, and rollouts on fresh randomness tell which.
"""

import math
from collections.abc import Generator, Iterator
from functools import partial

import numpy as np

from whyrl._core.agents.agent import Agent
from whyrl._core.diagnosis.outcomes import Outcomes, WholeEpisodeJudge, add_jitter, variation_in
from whyrl._core.diagnosis.overrides import Hold
from whyrl._core.diagnosis.replay import Replay, replay
from whyrl._core.diagnosis.trials import LEAST_GAIN, succeeds_more_often
from whyrl._core.diff_records import Cause, Disagreement, Handover
from whyrl._core.failure import FailureRule
from whyrl._core.report import words
from whyrl._core.rollout.comparison import Arm, Comparison
from whyrl._core.rollout.interventions import Intervention, StepBatch
from whyrl._core.rollout.manager import RolloutManager, remembered, samples_actions
from whyrl._core.rollout.recording import Snapshot
from whyrl._core.rollout.worker import Measure
from whyrl._core.stats import share_change

_SCAN_SAMPLES = {False: 6, True: 24}  # At a step: in real environments, and on arrays.
_SCAN_STEPS = {False: 1, True: 7}  # That are tried at once between two known ones.
_HIGH = 0.75  # Of the old agent's chance at the first disagreement. The fall begins below this,
_LOW = 0.25  # and ends below this.
_EARLIER = (
    0,
    1,
    2,
    4,
)  # In a chaotic task a good handover may miss in the episode itself, where one just before works.
_CONFIRMATIONS = (16, 32, 64, 128)
_LEVEL = 0.002  # Of one look at a sign test.
_RERUNS = (32, 96)
_LUCK_MARGIN = 0.2  # To call it luck, a larger lead of the old agent in the share of successes must be ruled out.


class HandoverSearch:
    def __init__(
        self, manager: RolloutManager, new: Agent, rule: FailureRule, failure: Replay, steps: np.ndarray
    ) -> None:
        """`manager` has the old agent. `steps` are those of the failure at which the two disagree, at least one."""
        self.cause: Cause = "unchecked"
        self.disagreement: Disagreement | None = None
        self.rerun: Handover | None = None
        self._manager = manager
        self._new = new
        self._rule = rule
        self._failure = failure
        self._episode = failure.episode
        self._steps: list[int] = steps.tolist()
        self._judge = WholeEpisodeJudge.of(rule, failure.episode)
        self._snapshots: dict[int, Snapshot] = {}
        self._variation = variation_in(manager)
        self._new_samples = samples_actions(manager, new)

    def run(self) -> Iterator[None]:
        """It pauses after each batch of rollouts. If it is cut short, the cause stays "unchecked"."""
        first, last = yield from self._fall()
        for index in dict.fromkeys(max(0, first - back) for back in _EARLIER):
            step = self._steps[index]
            rescued = replay(self._manager, self._episode.seed, before=self._episode.actions[:step])
            yield
            if not self._rule.failed(rescued.episode):
                self.disagreement = yield from self._confirm(step, self._steps[last] + 1 - step, rescued)
                break
        if self.disagreement:
            self.cause = "disagreement"
            return
        for step in dict.fromkeys([self._steps[0], self._steps[first]]):
            is_even, rerun = yield from self._rerun(step)
            self.rerun = self.rerun if is_even and self.rerun else rerun
            if not is_even:
                self.cause = "unresolved"
                return
        self.cause = "luck"

    def _fall(self) -> Generator[None, None, tuple[int, int]]:
        """The first and the last of the disagreements over which the old agent's chance falls, by bisection."""
        scan = Outcomes(self._manager, self._snapshots, self._judge, "handover")
        on_arrays = self._manager.world.has_arrays
        chances = {len(self._steps): 0.0}  # After the last disagreement, the old agent would do as the new one did.
        wanted = [0]
        while True:
            holds = [Hold.none(self._steps[index]) for index in wanted]
            self._revisit([hold.step for hold in holds])
            scan.sample(holds, 1 if self._variation == "none" and not scan.drew else _SCAN_SAMPLES[on_arrays])
            chances |= {index: float(scan.successes(hold).mean()) for index, hold in zip(wanted, holds, strict=True)}
            yield
            top = max(chances[0], 0.5)
            known = sorted(chances)
            high = max((index for index in known if chances[index] >= _HIGH * top), default=0)
            low = min(index for index in known if index > high and chances[index] <= _LOW * top)
            ends = (high, known[known.index(high) + 1]), (known[known.index(low) - 1], low)
            between = np.concatenate([np.linspace(*own, _SCAN_STEPS[on_arrays] + 2) for own in ends])
            if not (wanted := sorted(set(between.astype(int).tolist()) - set(known))):
                return high, low - 1

    def _confirm(self, step: int, span: int, rescued: Replay) -> Generator[None, None, Disagreement | None]:
        # An agent that samples would draw another action, and it is this one that is on trial.
        comparison = self._comparison(step, span, self._episode.actions[step], "deciding")
        for count in self._counts(comparison, _CONFIRMATIONS):
            old, new = _successes(comparison, count)
            if succeeds_more_often(old, new, _LEVEL, self._is_exact(comparison)):
                return self._disagreement(Handover(step, float(old.mean()), float(new.mean()), count), span, rescued)
            if old.mean() - new.mean() < LEAST_GAIN / 2:
                break
            yield
        return None

    def _rerun(self, step: int) -> Generator[None, None, tuple[bool, Handover]]:
        """Whether the two were shown to do about equally well from this step to the end."""
        comparison = self._comparison(step, self._manager.longest, None, "rerun")
        is_even = False
        for count in self._counts(comparison, _RERUNS):
            old, new = _successes(comparison, count)
            yield
            wins, losses = int((old & ~new).sum()), int((new & ~old).sum())
            lead = share_change(new, old)
            is_even = wins - losses <= math.sqrt(wins + losses) and lead.high < _LUCK_MARGIN
            if is_even or lead.low > 0:
                break
        return is_even, Handover(step, float(old.mean()), float(new.mean()), len(old))

    def _counts(self, comparison: Comparison, counts: tuple[int, ...]) -> Iterator[int]:
        """One rollout is enough, unless it shows that something is random after all."""
        if self._is_exact(comparison):
            yield 1
        if not self._is_exact(comparison):
            yield from counts

    def _is_exact(self, comparison: Comparison) -> bool:
        return self._variation == "none" and not (self._new_samples or comparison.drew)

    def _comparison(self, step: int, span: int, action: np.ndarray | None, purpose: str) -> Comparison:
        """The old agent takes over at once in the first arm, and after `span` steps in the second."""
        for memory in remembered(self._new, self._episode, step):  # noqa: B007
            pass
        driving = partial(_driving, self._new.quick, memory, action, self._variation == "jitter")
        arms = [Arm(partial(driving, 0)), Arm(partial(driving, span))]
        measure = Measure(self._manager.longest, 1.0, succeeded=self._judge)
        self._revisit([step])
        return Comparison(self._manager, [self._snapshots[step]], arms, measure, purpose, reported=True)

    def _revisit(self, steps: list[int]) -> None:
        if missing := [step for step in steps if step not in self._snapshots]:
            self._snapshots.update(zip(missing, self._manager.revisit(self._episode, missing), strict=True))

    def _disagreement(self, odds: Handover, span: int, rescued: Replay) -> Disagreement:
        step = odds.step
        old, new = rescued.episode.actions[step], self._episode.actions[step]
        names = [words.action(self._manager.task.subject, own, self._failure.moves[step]) for own in (new, old)]
        return Disagreement(
            **vars(odds),
            span=span,
            observation=self._failure.playback.observations[step].copy(),
            old_action=np.array(old),
            new_action=np.array(new),
            description="the new agent plays {} where the old one plays {}".format(*names),
            return_=rescued.episode.return_,
        )


def _successes(comparison: Comparison, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Of each arm, once it has so many samples."""
    comparison.sample(count - int(comparison.count[0]))
    succeeded = comparison.returns[:, :, -1] > 0
    return succeeded[:, 0], succeeded[:, 1]


def _driving(
    agent: Agent,
    memory: np.ndarray,
    first_action: np.ndarray | None,
    jitter: bool,
    span: int,
    states: np.ndarray,
    repeats: np.ndarray,
) -> Intervention:
    """Another agent has control for the first `span` steps, while the rollout's own agent watches."""
    memories = np.repeat(memory, len(states), axis=0)
    lanes = np.arange(len(states))

    def intervene(batch: StepBatch) -> None:
        nonlocal memories, lanes
        if batch.step < span:
            memories = memories if len(lanes) == len(batch.lanes) else memories[np.isin(lanes, batch.lanes)]
            lanes = batch.lanes
            chosen, memories = agent.act(batch.observations, memories, batch.legal, batch.keys)
            actions = first_action if batch.step == 0 and first_action is not None else batch.action_set.checked(chosen)
            batch.replace(np.ones(len(lanes), bool), actions)
        if jitter:
            add_jitter(batch)

    return intervene
