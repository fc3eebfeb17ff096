"""The searches for a probabilistic explanation, on errors that have no structure."""

import numpy as np
import pytest

from suffice._utils.bitsets import list_members
from suffice.algorithms.subset_selection.base import EvaluatedSet, Incumbent
from suffice.algorithms.subset_selection.greedy import (
    iterate_ascent,
    iterate_descent,
    iterate_swaps,
)
from suffice.algorithms.subset_selection.strategies import (
    remove_redundant_features,
    select_automatically,
)

FEATURES = range(8)
ALL_FEATURES = 2 ** len(FEATURES) - 1


class RandomErrorFunction:
    """An independent random error for every set."""

    has_lower_bounds = False
    step_count = 0

    def __init__(self, seed, steps_per_call=0):
        self.table = np.random.default_rng(seed).random(ALL_FEATURES + 1).tolist()
        self.steps_per_call = steps_per_call

    def evaluate_set(self, features):
        return self.table[features]

    def evaluate_neighbors(self, features, toggled, cutoff=1):
        return [self.table[features ^ 1 << feature] for feature in toggled]

    def estimate_steps(self, size, count):
        return self.steps_per_call


def is_swap_optimal(errors, features):
    neighbors = (
        features ^ 1 << removed ^ 1 << added
        for removed in list_members(features)
        for added in list_members(ALL_FEATURES & ~features)
    )
    return min(map(errors.evaluate_set, neighbors)) >= errors.evaluate_set(features)


@pytest.mark.parametrize("seed", range(10))
def test_swaps_end_at_local_optimum(seed):
    errors = RandomErrorFunction(seed)
    start = EvaluatedSet(0b1111, errors.evaluate_set(0b1111))
    steps = iterate_swaps(errors, FEATURES, start)
    visited = [step for step in steps if step.features.bit_count() == 4]
    assert all(step.error == errors.evaluate_set(step.features) for step in visited)
    assert is_swap_optimal(errors, [start, *visited][-1].features)


def test_automatic_selection_improves_on_both_greedy_methods():
    gains = []
    for seed in range(30):
        errors = RandomErrorFunction(seed, steps_per_call=3e6)  # too slow for the exact search
        best = Incumbent(errors, 4)
        select_automatically(errors, FEATURES, best)
        steps = [*iterate_ascent(errors, FEATURES), *iterate_descent(errors, FEATURES)]
        greedy_error = min(step.error for step in steps if step.features.bit_count() <= 4)
        gains.append(greedy_error - best.error)
    assert min(gains) == 0 < max(gains)


@pytest.mark.parametrize("seed", range(10))
def test_redundancy_removal_leaves_no_subset_that_meets_target(seed):
    errors = RandomErrorFunction(seed)
    errors.table[0], errors.table[ALL_FEATURES] = 1, 0
    best = Incumbent(errors, 8, target_error=0.05)
    best.consider_set(ALL_FEATURES, 0)
    remove_redundant_features(errors, FEATURES, best)
    subsets = [subset for subset in range(ALL_FEATURES + 1) if subset & best.features == subset]
    assert [subset for subset in subsets if errors.evaluate_set(subset) <= 0.05] == [best.features]
