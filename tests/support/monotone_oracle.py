"""A random monotone predicate whose minimal sets are known."""

import math

import numpy as np

from suffice.algorithms.oracle import Oracle

FEATURE_COUNT = 10
ALL_FEATURES = 2**FEATURE_COUNT - 1


class RandomMonotoneOracle(Oracle):
    """A set suffices if it contains one of `minimal_sets`.

    Parameters
    ----------
    seed
        The seed of `minimal_sets` and of `order`, a permutation of the features.
    max_checks
        Every later check is undecided.
    set_count
        The number of random sets, of which the minimal ones are kept.
    """

    def __init__(self, seed, max_checks=math.inf, set_count=7):
        rng = np.random.default_rng(seed)
        first, second = (rng.integers(0, ALL_FEATURES, set_count) for _ in range(2))
        sets = (first & second | 1 << seed % 3).tolist()
        self.minimal_sets = {
            features
            for features in sets
            if not any(other != features and other & features == other for other in sets)
        }
        self.order = rng.permutation(FEATURE_COUNT).tolist()
        self.max_checks = max_checks
        self.check_count = 0

    def is_sufficient(self, features):
        """Return the true verdict, without counting a check."""
        return any(subset & features == subset for subset in self.minimal_sets)

    def check_sufficiency(self, features):
        self.check_count += 1
        return self.is_sufficient(features) if self.check_count <= self.max_checks else None
