"""Enumeration, minimum cost and relevance, on random monotone predicates."""

import math

import numpy as np
import pytest

from suffice._utils.bitsets import list_members
from suffice.algorithms.enumeration import DualitySolver
from tests.support.monotone_oracle import ALL_FEATURES, FEATURE_COUNT, RandomMonotoneOracle


def create_solver(oracle):
    return DualitySolver(oracle, oracle.order, lambda: None)


def select_sets(minimal_sets, is_sufficient):
    return sorted(item.features for item in minimal_sets if item.is_sufficient == is_sufficient)


@pytest.mark.parametrize("seed", range(20))
def test_enumeration_yields_every_minimal_set_once(seed):
    oracle = RandomMonotoneOracle(seed)
    contrastive_sets = [
        freed
        for freed in range(ALL_FEATURES + 1)
        if not oracle.is_sufficient(ALL_FEATURES & ~freed)
        and all(oracle.is_sufficient(ALL_FEATURES & ~freed | 1 << i) for i in list_members(freed))
    ]
    minimal_sets = list(create_solver(oracle).enumerate_minimal_sets())
    assert select_sets(minimal_sets, is_sufficient=True) == sorted(oracle.minimal_sets)
    assert select_sets(minimal_sets, is_sufficient=False) == contrastive_sets

    small_sets = create_solver(oracle).enumerate_minimal_sets(3)
    expected = sorted(features for features in oracle.minimal_sets if features.bit_count() <= 3)
    assert select_sets(small_sets, is_sufficient=True) == expected


@pytest.mark.parametrize("seed", range(20))
def test_minimum_cost_set_has_valid_lower_bound_at_any_timeout(seed):
    costs = dict(enumerate(np.random.default_rng(seed).integers(0, 9, FEATURE_COUNT).tolist()))

    def compute_cost(features):
        return sum(costs[feature] for feature in list_members(features))

    min_cost = min(map(compute_cost, RandomMonotoneOracle(seed).minimal_sets))
    for max_checks in [*range(0, 100, 7), math.inf]:
        oracle = RandomMonotoneOracle(seed, max_checks)
        best, lower_bound = create_solver(oracle).find_minimum_cost_set(costs)
        assert oracle.is_sufficient(best.features)
        assert best.undecided or best.features in oracle.minimal_sets
        assert lower_bound <= min_cost <= compute_cost(best.features)
    assert lower_bound == compute_cost(best.features)


@pytest.mark.parametrize("seed", range(20))
def test_relevance_matches_membership_in_minimal_sets(seed):
    for feature in range(FEATURE_COUNT):
        oracle = RandomMonotoneOracle(seed, set_count=3)
        fraction = np.mean([features >> feature & 1 for features in oracle.minimal_sets])
        expected = {0: "never", 1: "always"}.get(fraction, "sometimes")
        assert create_solver(oracle).decide_relevance(feature) == expected


def test_relevance_needs_few_checks_among_very_many_sets():
    oracle = RandomMonotoneOracle(0)
    oracle.is_sufficient = lambda features: features.bit_count() >= 20
    oracle.order = range(40)
    assert create_solver(oracle).decide_relevance(7) == "sometimes"
    assert oracle.check_count < 50
