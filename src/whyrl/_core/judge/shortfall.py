"""Is the return lower than in training, and which way of loading the agent brings it back?"""

from collections.abc import Sequence

import numpy as np

from whyrl._core.agents.origin import Variant
from whyrl._core.errors import InputError, StartAgain
from whyrl._core.records import Remedy
from whyrl._core.rollout.manager import running
from whyrl._core.rollout.task import Task
from whyrl._core.schedule.budget import Limits
from whyrl._core.schedule.clock import Clock
from whyrl._core.stats import mean_interval

_FAR_SHORT = 0.4  # Of the recorded return's size, as is the next.
_SHORT = 0.1
_RARE_IN_TRAINING = 0.05
_FEWEST_EPISODES = 2  # One unlucky episode shows nothing,
_FEWEST_WITHOUT_SPREAD = 5  # and it takes more where only a mean was recorded.
_GOOD_QUANTILE = 0.8
_FIRST_LOOK = 3  # Episodes, after which a variant that cannot close the gap is dropped.
_SECOND_LOOK = 10  # From here on a variant can be accepted. Each later look doubles the episodes.
_RECOVERED = 0.6  # Of the gap.
_FAR_BETTER = 0.25  # Of the return's size, where none was recorded.


def falls_far_short(recorded: Sequence[float], returns: Sequence[float]) -> bool:
    """Whether even the good returns are far below the recorded mean, and lower than training's usually were."""
    fewest = _FEWEST_EPISODES if len(recorded) > 1 else _FEWEST_WITHOUT_SPREAD
    if not recorded or len(returns) < fewest:
        return False
    mean = np.mean(recorded)
    # A mean alone does not show whether it was made of rare successes, which the good returns would miss.
    if len(recorded) == 1 and mean_interval(np.array(returns)).high >= mean:
        return False
    good = np.quantile(returns, _GOOD_QUANTILE, method="higher")
    return bool(good < min(mean - _FAR_SHORT * abs(mean), np.quantile(recorded, _RARE_IN_TRAINING)))


def falls_short(recorded: Sequence[float], returns: Sequence[float], share: float = _SHORT) -> bool:
    """Whether the mean is significantly more than that share below the recorded one."""
    if not recorded or len(returns) < _FEWEST_EPISODES:
        return False
    mean = np.mean(recorded)
    return falls_far_short(recorded, returns) or bool(mean_interval(np.array(returns)).high < mean - share * abs(mean))


def is_unacceptable(recorded: Sequence[float], returns: Sequence[float], is_expected: bool) -> bool:
    """A return from training may owe something to an older simulator, so it is allowed more than an expected one."""
    return falls_short(recorded, returns, _SHORT if is_expected else _FAR_SHORT)


def try_variants(task: Task, seeds: list[int], returns: list[float], recorded: Sequence[float]) -> list[Remedy]:
    """On the same seeds, the best first. Without a proven shortfall, only the suspected ones are tried."""
    is_short = falls_short(recorded, returns)
    may_be_short = not recorded or np.mean(returns) < np.mean(recorded) - _SHORT * abs(np.mean(recorded))
    variants = [own for own in task.origin.setup.variants if is_short or (own.suspected and may_be_short)]
    own = np.array(returns)
    sought = _RECOVERED * (np.mean(recorded) - own.mean()) if recorded else _FAR_BETTER * abs(own.mean())
    tried = [_tried(task, variant, seeds, own, sought) for variant in variants if len(own) > 1]
    return sorted(filter(None, tried), key=lambda remedy: (not remedy.recovers, -remedy.mean_return))


def _tried(task: Task, variant: Variant, seeds: list[int], own: np.ndarray, sought: float) -> Remedy | None:
    """Plays until a gain of `sought` is shown or ruled out. None if the agent does not even run that way."""
    assert task.reload
    returns: list[float] = []
    try:
        other = task.reload(**{variant.argument: variant.value})
        # With a clock, the thorough self-check is left out: nothing is restored here.
        with running(other, seeds[0], Limits(clock=Clock()), workers=1) as manager:
            while len(returns) < len(own):
                look = max(_SECOND_LOOK, 2 * len(returns)) if returns else _FIRST_LOOK
                returns += [manager.play_reported(seed).return_ for seed in seeds[len(returns) : look]]
                gains = returns - own[: len(returns)]
                recovers = len(returns) >= min(_SECOND_LOOK, len(own)) and _is_recovery(gains, sought)
                # A few wins and losses often tie by luck, so the agent's own spread widens the interval.
                if recovers or mean_interval(gains, surprise=own.std()).high < sought:
                    break
    except (InputError, StartAgain):
        return None
    return Remedy(variant.cause, variant.argument, variant.value, float(np.mean(returns)), len(returns), recovers)


def _is_recovery(gains: np.ndarray, sought: float) -> bool:
    return bool(gains.mean() >= sought and (gains.min() > 0 or mean_interval(gains).low > 0))
