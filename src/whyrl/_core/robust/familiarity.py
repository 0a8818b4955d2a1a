"""Whether a state is like those that a critic has learned from."""

import numpy as np

_BANK = 2048
_TRIED = 512
_MOST_BANK_NUMBERS = 2**19
_SMALLEST_BANK = 64
_COVERAGE = 0.99
_ROOM = 1.25  # Times the distance within which that share of the learned states have a neighbour.
_ROWS_PER_CHUNK = 2048


def remember(features: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, float]:
    """From standardised features: a bank of them, and how far from it a state may lie."""
    size = min(_BANK, max(_SMALLEST_BANK, _MOST_BANK_NUMBERS // features.shape[1]), -(-len(features) * 3 // 4))
    bank, tried = np.split(features[rng.permutation(len(features))[: size + _TRIED]], [size])
    return bank, _ROOM * float(np.quantile(distances(tried, bank), _COVERAGE)) if len(tried) else 0.0


def distances(features: np.ndarray, bank: np.ndarray) -> np.ndarray:
    """From each row to the nearest one in the bank."""
    from scipy.spatial.distance import cdist  # Slow to import.

    chunks = range(0, len(features), _ROWS_PER_CHUNK)
    return np.concatenate([cdist(features[i : i + _ROWS_PER_CHUNK], bank).min(axis=1) for i in chunks])
