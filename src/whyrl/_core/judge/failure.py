"""Settles a run's failure rule: checks the user's against real episodes, or infers one from how episodes end."""

import copy
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import gymnasium as gym
import numpy as np

from whyrl._core.errors import InputError, did_you_mean
from whyrl._core.failure import Condition, FailureRule, info_keys
from whyrl._core.records import Episode
from whyrl._core.rollout.interventions import Intervention, blind_always
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.rollout.task import Task
from whyrl._core.seeds import private_episode_seeds
from whyrl._core.sim.engines import engine_of
from whyrl._core.sim.patches import has_users_step
from whyrl._core.sim.traits import traits_of

_SUCCESS_KEYS = ("is_success", "success")
_CRASH_KEYS = ("crashed",)
_ALIVE_KEYS = ("reward_survive", "reward_alive")

_MOST_EXTRA_EPISODES = 12
_EXTRA_STEPS = 500  # No further episode is begun after so many steps.
_ENOUGH_OWN_EPISODES = 5
_ENOUGH_RANDOM_FALLS = 3

_USUAL_QUANTILE = 0.9  # Of the sizes of the rewards before the last step.
_OUTSIZED = 5  # A last reward this many times the usual size is a penalty or a bonus.
_PENALTY_SPREAD = 1.5  # Last rewards that differ by a larger factor are a score, not a penalty.
_GOOD_QUANTILE = 0.75
_FAR_BELOW = 0.5  # Of the way from a good return down to random play's.
_LOSS_MARGIN = 0.25  # Of the way from a loss up to a win, which keeps a draw out.


def resolve_rule(
    manager: RolloutManager,
    given: FailureRule | None,
    own: Sequence[Episode],
    random: Sequence[Episode] | None = None,
) -> FailureRule:
    """`own` are whole, unhindered episodes of the agent, at least one. Only a function needs their observations.

    Where they do not settle the rule, a few episodes of random actions are played, unless `random` holds some.
    That takes about 500 steps, or one episode if it is longer, and stops where the budget does.
    """
    env = manager.task.env_factory.first
    termination = engine_of(env).termination(env)
    if termination and has_users_step(env):  # It may have a cause of its own.
        termination = replace(termination, words="terminated")
    return replace(_resolved(manager, given, own, random), termination=termination)


def _resolved(
    manager: RolloutManager, given: FailureRule | None, own: Sequence[Episode], random: Sequence[Episode] | None
) -> FailureRule:
    more = iter(random) if random else _extra_episodes(manager, "random play", blind_always)
    if given:
        _require_keys(given, own, more)
        given.failed(own[0])  # A rule that raises should do so before the work.
        return given

    evidence = _Evidence(manager.task, own)
    rule = _inferred(manager, evidence, more)
    if len(own) < _ENOUGH_OWN_EPISODES and all(map(rule.failed, own)):  # Then nothing has shown what success is like.
        others = itertools.islice(_extra_episodes(manager, "successes", None), _ENOUGH_OWN_EPISODES - len(own))
        wider = _Evidence(manager.task, [*own, *others])
        wider.random = evidence.random
        rule = _inferred(manager, wider, more)
    return rule


def _inferred(manager: RolloutManager, evidence: "_Evidence", more: Iterator[Episode]) -> FailureRule:
    conditions = evidence.stated()
    while not conditions and (episode := next(more, None)):
        evidence.random.append(episode)
        conditions = evidence.stated()
    conditions = conditions or evidence.likely()
    return FailureRule(tuple(conditions)) if conditions else _far_below(manager, evidence)


def with_better_returns(rule: FailureRule, returns: Sequence[float]) -> FailureRule:
    """A default threshold follows the better agent: one that always fails shows no good return."""
    if rule.good_return is None or _good_return(returns) <= rule.good_return:
        return rule
    better = _threshold_rule(_good_return(returns), rule.random_return, rule.conditions[:-1])
    return replace(better, termination=rule.termination)


def task_for_rule(task: Task, given: FailureRule | None) -> Task:
    """The task on whose bulk episodes and branches the rule can be judged. Array lanes give no `info`.

    A default rule never needs this, since no environment with an array version gives the keys that it reads.
    """
    if not (given and given.needs_info and task.world.has_arrays):
        return task
    twin = copy.copy(task)
    twin.env_factory = task.env_factory.changed({}, lambda env: None)
    twin.env_factory.wrap(_KeepsInfo)
    twin.warnings = [
        *task.warnings,
        "The rule in --fail-when may read info, so the real environment ran instead of its faster vectorised version.",
    ]
    del twin.world
    return twin


class _KeepsInfo(gym.Wrapper):
    """No array version stands in for an environment under a wrapper that it does not know."""


class _Evidence:
    """What the agent's own episodes, and those of random actions, show of how the task ends and pays."""

    def __init__(self, task: Task, own: Sequence[Episode]) -> None:
        self.own = list(own)
        self.random: list[Episode] = []
        self._task = task
        self._own_rewards = np.concatenate([episode.rewards[:-1] for episode in own])

    def stated(self) -> list[Condition]:
        """What further episodes would not change."""
        return self._flags() or self._stakes() or self._penalty(fewest=2) or self._fall(_ENOUGH_RANDOM_FALLS)

    def likely(self) -> list[Condition]:
        """Once there are no further episodes."""
        return self._win_or_lose() or self._penalty(fewest=1) or self._fall(1) or self._goal()

    def unseen_penalty(self) -> list[Condition]:
        """For a task that can end early, though no episode so far has ended badly."""
        if not self._ends_early() or not self._rewards().any():
            return []
        limit = min(-_OUTSIZED * self._usual_reward(), 2 * self._rewards().min())
        ended_so = any(episode.terminated and episode.rewards[-1] < limit for episode in self._all())
        return [] if ended_so else [Condition("penalty", float(limit))]

    def _flags(self) -> list[Condition]:
        keys = {key for episode in self._all() for key, value in episode.info.items() if _is_flag(value)}
        crashes = [Condition("flag", name=key) for key in _CRASH_KEYS if key in keys]
        successes = [Condition("no-flag", name=key) for key in _SUCCESS_KEYS if key in keys]
        return crashes + successes[:1]

    def _stakes(self) -> list[Condition]:
        """Only declared ones. The few episodes of the self-check may not have shown the worst outcome."""
        stakes = traits_of(self._task.env_factory.first).stakes
        if not stakes:
            return []
        loss, win = stakes
        return [Condition("lost", loss + _LOSS_MARGIN * (win - loss))]

    def _win_or_lose(self) -> list[Condition]:
        """Only the last step pays, and always the same for a win and for a loss."""
        returns = {episode.return_ for episode in self._all()}
        wins = [value for value in returns if value > 0]
        losses = [value for value in returns if value < 0]
        if self._rewards().any() or len(wins) > 1 or len(losses) > 1:
            return []
        return [Condition("lost", losses[0] / 2)] if losses else [Condition("not-won")]

    def _penalty(self, fewest: int) -> list[Condition]:
        rewards = self._rewards()
        if not self._ends_early() or not rewards.any():
            return []
        outsized = _OUTSIZED * self._usual_reward()
        last = np.array([episode.rewards[-1] for episode in self._all() if episode.terminated])
        penalties = last[(last < -outsized) & ~np.isin(last, rewards)]
        if len(penalties) < fewest or penalties.min() < _PENALTY_SPREAD * penalties.max():
            return []
        penalty = float(np.median(penalties))
        conditions = [Condition("penalty", penalty / 2)]
        # Wandering about must not pass for success where it costs more than the penalty does.
        if _good_return([episode.return_ for episode in self.own]) > penalty or self._has_bonus():
            conditions.append(Condition("stalled", penalty))
        return conditions

    def _fall(self, fewest: int) -> list[Condition]:
        """Termination, in a task that pays for staying alive until its time is up."""
        is_timed = self._task.time_limit or not all(episode.terminated for episode in self._all())
        if not is_timed:
            return []
        fall = [Condition("fall", self._task.time_limit or 0)]
        alive_rewards = [episode.info.get(key) for episode in self.own for key in _ALIVE_KEYS]
        if any(isinstance(reward, int | float | np.number) for reward in alive_rewards):
            return fall if self._own_steps_pay() else []
        falls = [episode for episode in self.random if episode.terminated]
        if len(falls) < fewest or not self._own_steps_pay() or self._has_bonus() or self._has_own_horizon():
            return []
        pays_for_nothing = np.median([episode.rewards[0] for episode in self.random]) > 0
        lengths = [episode.length for episode in self._all()]
        returns = [episode.return_ for episode in self._all()]
        longer_is_better = np.cov(lengths, returns)[0, 1] > 0
        return fall if pays_for_nothing and longer_is_better else []

    def _goal(self) -> list[Condition]:
        """Steps cost or the end pays, and it takes skill to get there in time."""
        rewards = self._rewards()
        timeouts = [episode.return_ for episode in self._all() if not episode.terminated]
        finishes = [episode.return_ for episode in self.own if episode.terminated]
        if not timeouts or not len(rewards):
            return []
        if finishes:
            worth_ending = self._has_bonus() or rewards.max() <= 0
            by_skill = 2 * sum(episode.terminated for episode in self.random) <= len(self.random)
            is_goal = worth_ending and by_skill and np.median(finishes) > np.median(timeouts)
        else:
            is_goal = rewards.min() == rewards.max() < 0  # Then only an end can raise the return.
        if not is_goal:
            return []
        # Where only the goal pays, an episode that ends without a reward has ended somewhere else.
        unpaid = [Condition("at-most")] if self._has_bonus() and not rewards.any() else self.unseen_penalty()
        return [Condition("truncated"), *unpaid]

    def _all(self) -> list[Episode]:
        return self.own + self.random

    def _rewards(self) -> np.ndarray:
        """Of all steps but the last ones."""
        return np.concatenate([self._own_rewards, *(episode.rewards[:-1] for episode in self.random)])

    def _usual_reward(self) -> float:
        sizes = np.abs(self._rewards())
        return float(np.quantile(sizes, _USUAL_QUANTILE)) if len(sizes) else 0.0

    def _own_steps_pay(self) -> bool:
        return bool(len(self._own_rewards) and np.median(self._own_rewards) > 0)

    def _has_bonus(self) -> bool:
        outsized = _OUTSIZED * self._usual_reward()
        return any(episode.terminated and episode.rewards[-1] > outsized for episode in self._all())

    def _ends_early(self) -> bool:
        """Termination says nothing in a task that always takes the same number of steps."""
        episodes = self._all()
        return any(episode.terminated for episode in episodes) and len({episode.length for episode in episodes}) > 1

    def _has_own_horizon(self) -> bool:
        """Whether the task reports the end of its time as termination, before any time limit."""
        longest = max(episode.length for episode in self._all())
        at_longest = sum(episode.terminated and episode.length == longest for episode in self.own)
        return longest != self._task.time_limit and at_longest >= max(2, len(self.own) / 4)


def _far_below(manager: RolloutManager, evidence: _Evidence) -> FailureRule:
    returns = [episode.return_ for episode in evidence.own]
    random_returns = [episode.return_ for episode in evidence.random]
    floor = float(np.mean(random_returns)) if random_returns else None
    if floor is not None and len(returns) < _ENOUGH_OWN_EPISODES:
        # A few episodes that stand no clearer of random play than it varies may all be failures.
        clear = max(random_returns) + np.ptp(random_returns)
        more = _extra_episodes(manager, "good returns", None)
        while len(returns) < _ENOUGH_OWN_EPISODES and max(returns) <= clear and (episode := next(more, None)):
            returns.append(episode.return_)
    return _threshold_rule(_good_return(returns), floor, evidence.unseen_penalty())


def _threshold_rule(good: float, floor: float | None, others: Sequence[Condition]) -> FailureRule:
    if floor is None:
        threshold = good - _FAR_BELOW * abs(good)
    elif good > floor:
        threshold = good - _FAR_BELOW * (good - floor)
    else:
        threshold = floor
    return FailureRule((*others, Condition("below", threshold)), good_return=good, random_return=floor)


def _good_return(returns: Sequence[float]) -> float:
    return float(np.quantile(returns, _GOOD_QUANTILE, method="higher"))


def _is_flag(value: object) -> bool:
    return isinstance(value, int | float | np.number | np.bool_) and value in (0, 1)


def _extra_episodes(manager: RolloutManager, purpose: str, intervene: Intervention | None) -> Iterator[Episode]:
    """Played only as they are asked for. Every run uses the same starts, which keeps the rule steady across seeds."""
    steps = 0
    for seed in private_episode_seeds(0, purpose, _MOST_EXTRA_EPISODES):
        played = manager.play([seed], purpose, intervene, observations=False)
        if not played:  # The budget ran out.
            return
        yield played[0]
        steps += played[0].length
        if steps >= _EXTRA_STEPS:
            return


def _require_keys(rule: FailureRule, own: Sequence[Episode], more: Iterator[Episode]) -> None:
    """A key that is given only on a failure may take random actions to appear."""
    seen = list(own)
    for key in (condition.name for condition in rule.conditions if condition.kind in ("flag", "no-flag")):
        while not any(key in episode.info for episode in seen):
            if not (episode := next(more, None)):
                known = {name for other in seen for name in other.info}
                raise InputError(
                    f"--fail-when names info.{key}, which no step gave.{did_you_mean(key, known)} {info_keys(seen)} "
                    "For a key that is rarely there, give a module:function that uses episode.info.get."
                )
            seen.append(episode)
