"""Do the chosen moments matter more than randomly chosen ones?"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from whyrl._core.judge.moments import Confirmed
from whyrl._core.records import MAX_EXPLAINED, Verdict
from whyrl._core.schedule.budget import rounded
from whyrl._core.seeds import generator

_RESAMPLES = 4000
_NEGLIGIBLE = 0.5  # Of the spread of effects across steps: the most that `not-better` leaves open.
_ROLLOUTS_TO_RULE_OUT = 300  # By the rule of three, what none of so many has shown happens in under 1% of rollouts.


class Contest(NamedTuple):
    """One episode: the effects at its moments, +1 or −1 for the way each was expected to differ, and random steps'."""

    moments: np.ndarray
    signs: np.ndarray
    controls: np.ndarray
    noise: np.ndarray  # The variance of each control's estimate, where more than one rollout shows it.
    rollouts: int  # At all its moments together.
    surprise: float  # How far off an outcome could lie that none of them has shown.

    def gain(self, effects: np.ndarray) -> np.ndarray:
        """`effects[..., i]` holds the moments' and then the controls'."""
        moments, controls = np.split(effects, [len(self.signs)], axis=-1)
        return (self.signs * (moments - controls.mean(axis=-1, keepdims=True))).mean(axis=-1)


def contest(confirmed: Confirmed, in_reward_units: bool) -> Contest | None:
    """A low score is a claim to be judged only where it is in reward units."""
    claims = [m for m in confirmed.moments if m.effect is not None and (m.tail == "top" or in_reward_units)]
    controls = confirmed.controls
    if not claims or controls is None or len(controls.mean) < 2:
        return None
    signs = np.array([1 if moment.tail == "top" else -1 for moment in claims])
    effects = np.array([moment.effect for moment in claims])
    noise = controls.variance[controls.count > 1]
    return Contest(effects, signs, controls.mean, noise, sum(moment.rollouts for moment in claims), confirmed.surprise)


def judge(contests: Sequence[Contest | None], seed: int, budget: int, asked: int = 0) -> Verdict:
    """The interval is the wider of two: from resampling whole episodes, and from choosing other steps at random.

    The first alone is too narrow for a few episodes. The second alone ignores how much episodes differ.
    `asked` is the number of episodes that were to be explained, of which a short run may have reached fewer.
    """
    held = [entry for entry in contests if entry]
    if not held:
        return Verdict(
            "inconclusive", suggested_budget=rounded(10 * budget), suggested_episodes=max(asked, len(contests))
        )
    rng = generator(seed, "verdict")
    pools = [np.concatenate([entry.moments, entry.controls]) for entry in held]
    gains = np.array([entry.gain(pool) for entry, pool in zip(held, pools, strict=True)])
    at_random = sum(
        entry.gain(rng.permuted(np.tile(pool, (_RESAMPLES, 1)), axis=1))
        for entry, pool in zip(held, pools, strict=True)
    )
    gain = float(gains.mean())
    tails = (0.025, 0.975)
    permuted_low, permuted_high = np.quantile(at_random / len(held), tails)
    resampled_low, resampled_high = np.quantile(rng.choice(gains, (_RESAMPLES, len(gains))).mean(axis=1), tails)
    low = float(min(resampled_low, gain - permuted_high))
    high = float(max(resampled_high, gain - permuted_low))
    random_effect = float(np.mean([entry.controls.mean() for entry in held]))
    spread = _spread(held)
    if low > 1e-9 * abs(gain):  # Not merely by rounding.
        return Verdict("better", gain, low, high, random_effect)
    # Both intervals know only the outcomes that were sampled. Where rewards are sparse, those may all be zero.
    rollouts = sum(entry.rollouts for entry in held)
    unseen = 3 * max(entry.surprise for entry in held) / rollouts
    low, high = min(low, gain - unseen), max(high, gain + unseen)
    steps_are_alike = rollouts >= _ROLLOUTS_TO_RULE_OUT and not any(np.ptp(pool) for pool in pools)
    if high <= _NEGLIGIBLE * spread or steps_are_alike:
        return Verdict("not-better", gain, low, high, random_effect)
    # The interval narrows with the root of the work, and must come to exclude zero or a notable gain.
    room = max(gain, _NEGLIGIBLE * spread - gain)
    factor = float(np.clip(2 * (max(gain - low, high - gain) / room) ** 2, 2, 100)) if room else 4.0
    episodes = int(np.clip(np.ceil(factor * len(contests)), asked, MAX_EXPLAINED))
    return Verdict("inconclusive", gain, low, high, random_effect, rounded(factor * budget), episodes)


def _spread(contests: Sequence[Contest]) -> float:
    """Of the true effects across steps. Counting the rollouts' noise would make a short run the quickest to reject."""
    observed = np.concatenate([entry.controls for entry in contests]).var()
    noise = np.concatenate([entry.noise for entry in contests])
    return float(np.sqrt(max(observed - noise.mean(), 0))) if len(noise) else 0.0
