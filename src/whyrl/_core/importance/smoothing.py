"""Sharpens noisy estimates at many steps by what was measured at similar ones."""

import numpy as np
from scipy.optimize import nnls
from scipy.spatial import KDTree

from whyrl._core.stats import Means

_MOST_WEIGHT = 8  # Samples. A step that was measured often was picked for its extreme effect.
_IN_TIME = (1, 4)  # Measured steps on each side.
_IN_SPACE = (4, 32)  # The nearest observations.
_COMPONENTS = 8
_FEWEST_MEASURED = 8
_PRIOR_SAMPLES = 4
_GROUPS = 4


class Neighbours:
    """Steps in the order of play: which lie next to each other in time, and which have similar observations."""

    def __init__(self, owners: np.ndarray, twins: np.ndarray, features: np.ndarray | None) -> None:
        """`owners` numbers each step's episode, and `twins` its observation. Pictures have no `features`."""
        self._owners = owners
        self._twins = twins
        self._nearest = None if features is None else _nearest(features)

    def guess(self, values: np.ndarray, count: np.ndarray) -> np.ndarray:
        """Each step's value from the other steps alone. Each kind of neighbour counts as far as it proves right."""
        weights = np.minimum(count, _MOST_WEIGHT).astype(float)
        if not weights.any():
            return np.zeros(len(values))
        centre = np.average(values, weights=weights)
        masses = weights * (values - centre)
        guesses = [self._in_time(masses, weights, reach) for reach in _IN_TIME]
        guesses.append(self.among_twins(masses, weights))
        if self._nearest is not None:
            for rows in (self._nearest[:, :reach] for reach in _IN_SPACE):
                guesses.append(_ratio(masses[rows].sum(axis=1), weights[rows].sum(axis=1)))
        measured = weights > 0
        if measured.sum() < _FEWEST_MEASURED:
            return np.full(len(values), centre)
        table = np.column_stack(guesses)
        roots = np.sqrt(weights[measured])
        trust, _ = nnls(table[measured] * roots[:, None], (values - centre)[measured] * roots)
        return centre + table @ trust / max(1.0, trust.sum())

    def among_twins(self, masses: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The mean at the other steps with the very same observation, and 0 where there are none."""
        return _ratio(*(np.bincount(self._twins, own)[self._twins] - own for own in (masses, weights)))

    def _in_time(self, masses: np.ndarray, weights: np.ndarray, reach: int) -> np.ndarray:
        known = np.flatnonzero(weights)
        rows = np.arange(len(weights))
        first = np.maximum(np.searchsorted(known, rows) - reach, np.searchsorted(self._owners[known], self._owners))
        end = np.minimum(
            np.searchsorted(known, rows, "right") + reach, np.searchsorted(self._owners[known], self._owners, "right")
        )

        def around(own: np.ndarray) -> np.ndarray:
            sums = np.append(0, np.cumsum(own[known]))
            return sums[end] - sums[first] - own

        return _ratio(around(masses), around(weights))


def _ratio(masses: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.divide(masses, weights, out=np.zeros(len(masses)), where=weights > 0.5)


def _nearest(features: np.ndarray) -> np.ndarray | None:
    """`[steps, neighbours]`, the nearest first, in the leading components of the standardised observations."""
    spread = features.std(axis=0)
    count = min(max(_IN_SPACE), len(features) - 1)
    if count < 1 or not spread.any():
        return None
    scaled = (features - features.mean(axis=0))[:, spread > 0] / spread[spread > 0]
    _, directions = np.linalg.eigh(scaled.T @ scaled)
    places = scaled @ directions[:, -_COMPONENTS:]
    _, found = KDTree(places).query(places, count + 1)
    own_last = np.argsort(found == np.arange(len(found))[:, None], axis=1, kind="stable")
    return np.take_along_axis(found, own_last, axis=1)[:, :count]


def posterior(prior: np.ndarray, means: Means) -> tuple[np.ndarray, np.ndarray]:
    """Empirical Bayes: the mean and the standard deviation of each effect.

    How wrong the prior is, and how noisy a rollout, are estimated among steps of similar expected size.
    """
    estimate = prior.copy()
    doubt = np.abs(prior)
    for group in np.array_split(np.argsort(np.abs(prior), kind="stable"), _GROUPS):
        measured = group[means.count[group] > 0]
        if not len(measured):
            continue
        count = means.count[measured]
        miss = means.mean[measured] - prior[measured]
        deviations = means.squared_deviations[measured]
        weights = np.minimum(count, _MOST_WEIGHT)
        if (count > 1).any():
            typical_noise = np.average(deviations / np.maximum(count - 1, 1), weights=weights - 1)
        else:
            typical_noise = np.mean(miss**2) / 2
        noise = (deviations + _PRIOR_SAMPLES * typical_noise) / (count - 1 + _PRIOR_SAMPLES) / count
        prior_error = max(np.average(miss**2 - noise, weights=weights), 0.1 * noise.mean())
        noise = noise + miss**2 / count**3.0  # One wild sample shows a large variance rather than a large mean.
        # A step far from its prior is evidence that the prior cannot see what matters there.
        error = np.maximum(prior_error, miss**2 - 4 * noise)
        trust = np.divide(error, error + noise, out=np.ones(len(count)), where=noise > 0)
        estimate[measured] += trust * miss
        doubt[group] = np.sqrt(prior_error)
        doubt[measured] = np.sqrt(trust * noise + ((1 - trust) * miss / 2) ** 2)
    return estimate, doubt
