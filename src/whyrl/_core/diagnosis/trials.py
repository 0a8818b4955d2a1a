"""Tests overrides at one step: screens them, races the survivors, and confirms the winner afresh."""

import math
from collections.abc import Generator, Iterator, Sequence

import numpy as np
from scipy.special import bdtrc

from whyrl._core.diagnosis.outcomes import Outcomes, WholeEpisodeJudge, variation_in
from whyrl._core.diagnosis.overrides import Hold, nearby_actions
from whyrl._core.diagnosis.replay import Replay, replay
from whyrl._core.failure import FailureRule
from whyrl._core.records import Episode, Interval
from whyrl._core.rollout.defaults import default_budget
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.rollout.recording import Snapshot
from whyrl._core.schedule import phases
from whyrl._core.seeds import derive
from whyrl._core.stats import mean_interval, p_value

# Work that pauses after each batch of rollouts, and then says whether it found a rescue.
Work = Generator[None, None, bool]

LEAST_GAIN = 0.1  # In the share of successes.
_LEVEL = 0.002  # Of one look at a sign test. A failure's search takes several, at several overrides.
_KEPT_LEVEL = 0.01  # That a confirmed rescue must still meet, once it has all its samples.
_GAIN_LEVEL = 0.01  # Two-sided, so that ten failures give a false gain one time in 20.
_SAMPLES = (16, 256)  # The most of one override in a race, by what they cost.
_FIRST_CONFIRMATION = 12
_RACERS_PER_LENGTH = 2
_MOST_RACERS = 8
_LENGTH_COST = 0.02  # Of each doubling, in share of successes: of two that do about as well, the shorter wins.
_NUDGES = 3
_NUDGE = 0.05  # Of the range.
_BY_RETURN = 12  # The overrides that race for the largest gain.


class Trials:
    """Three sets of rollouts are kept apart, so that those behind a reported share took no part in choosing it."""

    def __init__(
        self, manager: RolloutManager, episode: Episode, snapshots: dict[int, Snapshot], rule: FailureRule
    ) -> None:
        judge = WholeEpisodeJudge.of(rule, episode)
        self.screened = Outcomes(manager, snapshots, judge, "screen", as_it_happened=True)
        self.raced = Outcomes(manager, snapshots, judge, "race")
        self.confirmed = Outcomes(manager, snapshots, judge, "confirm", paired=True)
        self.better: Hold | None = None  # Confirmed, though it does not save the episode as it happened.
        self.gainful: Hold | None = None  # Confirmed to raise the return.
        affordable = phases.OVERRIDE_OF_DEFAULT * default_budget(manager.task) / manager.typical_length
        self.most_samples = int(np.clip(affordable, *_SAMPLES))
        self._manager = manager
        self._episode = episode
        self._rule = rule
        self._varies = variation_in(manager) != "none"
        self._rescues: dict[Hold, Replay] = {}
        self._finalists: set[Hold] = set()

    @property
    def is_exact(self) -> bool:
        """Whether one rollout tells all that there is to know."""
        return not (self._varies or self.raced.drew or self.confirmed.drew)

    @property
    def rescues(self) -> dict[Hold, Replay]:
        return {hold: played for hold, played in self._rescues.items() if self._beats_agent(hold, _KEPT_LEVEL)}

    def saved(self, hold: Hold) -> float:
        return float(self.confirmed.successes(hold).mean())

    def attempt(
        self, holds: Sequence[Hold], sought: float, least_saved: float = 0.0, screen: bool = True, again: bool = False
    ) -> Work:
        """Of one step's `holds`. It looks for a gain of `sought` over the agent, and a share of `least_saved`.

        Those that were screened before are left out, unless they are to race `again`. Such a race is between
        variants of a known rescue, and gives up on one less readily.
        """
        if screen:
            holds = [hold for hold in dict.fromkeys(holds) if again or not self.screened.count(hold)]
            if not holds:
                return False
            self.screened.sample(holds, 1)
            yield
            holds = self._best_screened(holds)
        return (yield from self._race(holds, sought, least_saved, errors=1 + again, halves=screen and not again))

    def attempt_in_turn(self, steps_holds: Sequence[Sequence[Hold]], sought: float) -> Work:
        """As `attempt` at each of several steps until one succeeds, with one batch to screen them all."""
        steps_holds = [[hold for hold in holds if not self.screened.count(hold)] for holds in steps_holds]
        if not any(steps_holds):
            return False
        self.screened.sample([hold for holds in steps_holds for hold in holds], 1)
        yield
        for holds in steps_holds:
            if (yield from self._race(self._best_screened(holds), sought, 0.0, errors=1, halves=True)):
                return True
        return False

    def _race(self, holds: Sequence[Hold], sought: float, least_saved: float, errors: int, halves: bool) -> Work:
        racers = [hold for hold in holds if hold not in self._finalists]
        samples = 1 if self.is_exact else 2
        while racers and samples <= self.most_samples:
            own = Hold.none(racers[0].step)
            self.raced.sample([own, *racers], samples)
            yield
            racers = [hold for hold in racers if self._may_reach(hold, sought, least_saved, errors)]
            racers.sort(key=lambda hold: _LENGTH_COST * math.log2(hold.length) - self.raced.share(hold)[0])
            if racers and self._is_ahead(racers[0]):
                if (yield from self._finish(racers.pop(0))):
                    return True
                continue
            racers = racers[: math.ceil(len(racers) / 2)] if halves else racers
            samples *= 2
        return False

    def seek_gain(self) -> Iterator[None]:
        """Of all that were screened, the override that raises the return most."""
        before = np.append(0, np.cumsum(self._episode.rewards))
        tried = sorted(self.screened.tried, key=lambda hold: -before[hold.step] - self.screened.returns(hold)[0])
        singles = [hold for hold in tried if hold.length == 1]
        racers = list(dict.fromkeys(tried[: _BY_RETURN // 2] + singles[: _BY_RETURN // 2]))
        samples = 1 if self.is_exact else max(2, self.most_samples // 8)
        while len(racers) > 1:
            self.raced.sample([*racers, *(Hold.none(hold.step) for hold in racers)], samples)
            yield
            racers.sort(
                key=lambda hold: self.raced.returns(Hold.none(hold.step)).mean() - self.raced.returns(hold).mean()
            )
            racers = racers[: len(racers) // 2]
            samples *= 1 if self.is_exact else 2
        for hold in (hold for hold in racers if hold not in self._rescues):
            self.confirmed.sample([hold], 2 if self.is_exact else self.most_samples)
            gain = self.gain(hold)
            if gain.mean > 0 and p_value(gain, self.confirmed.count(hold)) <= _GAIN_LEVEL:
                self.gainful = hold

    def gain(self, hold: Hold) -> Interval:
        """In return."""
        differences = self.confirmed.returns(hold) - self.confirmed.returns(hold, arm=1)
        if self.is_exact:
            return Interval(*[float(differences[0])] * 3)
        return mean_interval(differences, float(np.abs(differences).max()))

    def _best_screened(self, holds: Sequence[Hold]) -> list[Hold]:
        """Of those that succeeded, the highest returns of each length."""
        holds = [hold for hold in holds if self.screened.successes(hold)[0]]
        holds.sort(key=lambda hold: -self.screened.returns(hold)[0])
        lengths = sorted({hold.length for hold in holds})
        each = max(_RACERS_PER_LENGTH, _MOST_RACERS // max(len(lengths), 1) - 1)
        best = [hold for length in lengths for hold in [own for own in holds if own.length == length][:each]]
        return best[:_MOST_RACERS]

    def _lead(self, hold: Hold) -> tuple[float, float]:
        share, error = self.raced.share(hold)
        own, own_error = self.raced.share(Hold.none(hold.step))
        return share - own, math.hypot(error, own_error)

    def _may_reach(self, hold: Hold, sought: float, least_saved: float, errors: int) -> bool:
        """Within so many standard errors."""
        if self.is_exact:
            return bool(self.raced.successes(hold)[0] and not self.raced.successes(Hold.none(hold.step))[0])
        is_hopeless = self.screened.count(hold) and not self.raced.successes(hold).any() and sought > 2 * LEAST_GAIN
        lead, lead_error = self._lead(hold)
        share, error = self.raced.share(hold)
        return not is_hopeless and lead + errors * lead_error >= sought and share + errors * error >= least_saved

    def _is_ahead(self, hold: Hold) -> bool:
        lead, error = self._lead(hold)
        return self.is_exact or (self.raced.count(hold) > 2 and lead > 2 * error)

    def _finish(self, hold: Hold) -> Work:
        """In a chaotic task a good override may miss in the episode itself, where one very like it works."""
        key = derive(self._manager.seed, "nudge", self._episode.seed, hold.step)
        nudged = nearby_actions(self._manager.task.actions, hold.action, key, _NUDGES, _NUDGE)
        self._finalists.add(hold)
        for own in dict.fromkeys([hold, *(hold._replace(action=tuple(action.tolist())) for action in nudged)]):
            played = replay(self._manager, self._episode.seed, own, self._episode.actions[: own.step])
            yield
            if not self._rule.failed(played.episode):
                self._finalists.add(own)
                is_rescue = yield from self._confirm(own)
                self._rescues |= {own: played} if is_rescue else {}
                return is_rescue
        if not (self.better or self._rescues) and (yield from self._confirm(hold)):
            self.better = hold
        return False

    def _confirm(self, hold: Hold) -> Work:
        samples = 1 if self.is_exact else _FIRST_CONFIRMATION
        while samples <= 4 * self.most_samples:
            self.confirmed.sample([hold], samples)
            if self._beats_agent(hold, _LEVEL):
                return True
            leads = self.confirmed.successes(hold).astype(int) - self.confirmed.successes(hold, arm=1)
            if leads.mean() < LEAST_GAIN:
                return False
            yield
            samples *= 2
        return False

    def _beats_agent(self, hold: Hold, level: float) -> bool:
        saved, own = (self.confirmed.successes(hold, arm) for arm in (0, 1))
        return succeeds_more_often(saved, own, level, self.is_exact)


def succeeds_more_often(first: np.ndarray, second: np.ndarray, level: float, is_exact: bool) -> bool:
    """A sign test on the pairs whose outcomes differ."""
    wins = int((first & ~second).sum())
    losses = int((second & ~first).sum())
    if wins - losses < LEAST_GAIN * len(first):
        return False
    return is_exact or bool(bdtrc(wins - 1, wins + losses, 0.5) <= level)
