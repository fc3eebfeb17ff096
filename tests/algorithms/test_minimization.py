"""Deletion, progression and QuickXplain, on random monotone predicates."""

import pytest

from suffice._utils.bitsets import list_members
from suffice.algorithms.minimization import (
    minimize_by_deletion,
    minimize_by_progression,
    minimize_by_quickxplain,
)
from tests.support.monotone_oracle import ALL_FEATURES, RandomMonotoneOracle


@pytest.mark.parametrize(
    "minimize", [minimize_by_deletion, minimize_by_progression, minimize_by_quickxplain]
)
@pytest.mark.parametrize("seed", range(10))
def test_minimizer_keeps_sufficient_set_of_necessary_or_undecided_features(minimize, seed):
    for max_checks in range(30):
        oracle = RandomMonotoneOracle(seed, max_checks)
        kept, undecided = minimize(oracle, ALL_FEATURES, oracle.order)
        assert oracle.is_sufficient(kept)
        for feature in list_members(kept & ~undecided):
            assert not oracle.is_sufficient(kept & ~(1 << feature))
        assert undecided & kept == undecided
    expected = minimize_by_deletion(RandomMonotoneOracle(seed), ALL_FEATURES, oracle.order)
    assert (kept, undecided) == expected
    assert kept in oracle.minimal_sets


@pytest.mark.parametrize("minimize", [minimize_by_progression, minimize_by_quickxplain])
def test_minimizer_finds_one_necessary_feature_in_few_checks(minimize):
    oracle = RandomMonotoneOracle(0)
    oracle.minimal_sets = {1 << 700}
    assert minimize(oracle, 2**1000 - 1, range(1000)) == (1 << 700, 0)
    assert oracle.check_count < 30
