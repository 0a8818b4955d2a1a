"""The strategy `rescue`. In each period it counts the agent's failures, and learns in the way that suits their rate."""

import itertools

from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from whyrl._core.failure import FailureRule
from whyrl._core.retrain.evolution import InputEvolution, can_evolve
from whyrl._core.retrain.fine_tuner import Weights
from whyrl._core.retrain.harvest import Harvest, Situations, harvest
from whyrl._core.retrain.imitation import Imitation
from whyrl._core.retrain.rescues import RescueFinder
from whyrl._core.retrain.restart_env import TrainingPhase
from whyrl._core.retrain.tuning import TunedPolicy
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.schedule import phases
from whyrl._core.seeds import generator, private_episode_seeds

_RARE = 0.03  # Below this rate, a batch of episodes holds too few failures to compare policies by.
_REMEMBERED = 0.5  # Of a period's counts, in the next.
_FIRST_EPISODES = 8
_ENOUGH_FAILURES = 3  # To know that they are not rare.
# Of the states that one batch of episodes adds to the anchors. A run has some dozens of batches.
_MOST_ANCHORS = 4000
_ANCHOR_BYTES = 2**22
_GUESSED_SEARCH = 30  # The episodes' worth of steps that one failure's search takes, before any has been made.


class Rescuing:
    """Only the weights are in a checkpoint, so a resumed run goes on from its new failures."""

    def __init__(self, manager: RolloutManager, tuner: TunedPolicy, rule: FailureRule) -> None:
        self.agent = tuner.agent
        self._manager = manager.with_agent(tuner.agent)
        self._tuner = tuner
        self._rule = rule
        self._finder = RescueFinder(rule)
        self._imitation: Imitation | None = None
        self._evolution: InputEvolution | None = None
        # An off-policy algorithm uses each step many times, and so learns more from it.
        self._may_evolve = not isinstance(tuner.model, OffPolicyAlgorithm)
        self._failed_seeds: list[int] = []  # Whose rescues were imitated last.
        self._played = 0.0
        self._failed = 0.0
        self._searches = 1
        self._search_steps = _GUESSED_SEARCH * manager.typical_length

    def weights(self) -> Weights:
        return self._tuner.weights()

    def load(self, weights: Weights) -> None:
        self._tuner.load(weights)

    def learn(self, phase: TrainingPhase) -> None:
        budget = self._manager.budget
        before, after = phase.progress
        # Episodes that a limit cuts off are lost, so a period may run into the later ones, but not beyond them.
        with budget.at_most(budget.allowance * round((1 - before) / (after - before))):
            played = Harvest([], []) if self._evolution or self._imitation else self._count_failures(phase.purpose)
            rate = self._failure_rate
            self._played *= _REMEMBERED
            self._failed *= _REMEMBERED
            if rate < _RARE:
                self._evolution = None
                self._imitate_rescues(played, phase.purpose)
                return
            self._imitation = None  # Its anchors would undo what is learned now.
            self._evolution = self._evolution or self._begin_evolution(played, phase.purpose)
            if self._evolution:
                verdicts = self._evolution.learn(phase.purpose, before)
                self._note(len(verdicts), sum(verdicts))
                if self._evolution.is_futile:
                    self._evolution = None
                    self._may_evolve = False
                return
        self._tuner.learn(phase)

    @property
    def _failure_rate(self) -> float:
        return (self._failed + 0.5) / (self._played + 1)

    def _note(self, episodes: int, failures: int) -> None:
        self._played += episodes
        self._failed += failures

    def _harvest(self, count: int, purpose: str) -> Harvest:
        """Of new episodes."""
        manager = self._manager
        count = min(count, manager.most_held)
        played = harvest(manager, private_episode_seeds(manager.seed, purpose, count), self._rule, purpose)
        self._note(len(played.episodes), len(played.failures))
        return played

    def _count_failures(self, purpose: str) -> Harvest:
        """At first until their rate is roughly known. Between periods of fine-tuning, a few episodes must do."""
        manager = self._manager
        if self._played:
            return self._harvest(manager.episodes_within(manager.budget.share(phases.RECOUNTING_FAILURES)), purpose)
        found = Harvest([], [])
        with manager.budget.phase(phases.COUNTING_FAILURES):
            for batch in itertools.count():
                count = manager.episodes_within(manager.budget.allowance, high=_FIRST_EPISODES * 2**batch)
                played = self._harvest(count, f"{purpose} count {batch}")
                found = Harvest(found.failures + played.failures, found.successes + played.successes)
                is_known = len(found.failures) >= _ENOUGH_FAILURES or len(found.episodes) >= manager.most_held
                if is_known or manager.budget.allowance < manager.typical_length:
                    break
        return found

    def _begin_evolution(self, played: Harvest, purpose: str) -> InputEvolution | None:
        if self._may_evolve and len(played.episodes) < _FIRST_EPISODES:
            played = self._harvest(_FIRST_EPISODES, f"{purpose} inputs")
        self._may_evolve = self._may_evolve and bool(played.episodes) and can_evolve(self.agent, played)
        return InputEvolution(self._manager, self.agent, self._rule, played) if self._may_evolve else None

    def _imitate_rescues(self, played: Harvest, purpose: str) -> None:
        manager = self._manager
        budget = manager.budget
        rng = generator(manager.seed, purpose, "imitation")
        self._imitation = imitation = self._imitation or Imitation(self.agent, manager.task.actions)
        if self._failed_seeds and not played.episodes:  # Those that still fail are the quickest to find.
            played = harvest(manager, self._failed_seeds, self._rule, purpose)
        self._failed_seeds = []
        most_anchors = min(_MOST_ANCHORS, 1 + _ANCHOR_BYTES // manager.world.observation_bytes)
        has_learned = False
        for batch in itertools.count():
            if states := [snapshot for episode in played.successes for snapshot in episode.snapshots]:
                imitation.add_anchors(Situations.at([states[i] for i in rng.permutation(len(states))[:most_anchors]]))
            search_steps = self._search_steps / self._searches
            if failures := played.failures[: max(1, int(budget.allowance / search_steps))]:
                before = budget.spent
                rescues = self._finder.find(manager, failures, purpose)
                imitation.add_rescues(rescues)
                has_learned |= bool(rescues)
                self._searches += len(failures)
                self._search_steps += budget.spent - before
            self._failed_seeds += [episode.seed for episode in played.failures]
            # Half of what is left, so that the failures among them can still be searched.
            count = int(budget.allowance / 2 / (manager.typical_length + self._failure_rate * search_steps))
            if count < 2:
                break
            played = self._harvest(count, f"{purpose} harvest {batch}")
        if has_learned:
            imitation.fit(rng)
