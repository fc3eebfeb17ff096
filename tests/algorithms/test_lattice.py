"""Enumeration on the subset lattice, against brute force and MARCO."""

import math
from contextlib import suppress

import numpy as np
import pytest

from suffice._utils.bitsets import from_indices, list_members
from suffice.algorithms.enumeration import DualitySolver
from suffice.algorithms.lattice import MAX_LATTICE_FEATURES
from suffice.exceptions import Timeout
from tests.support.monotone_oracle import ALL_FEATURES, RandomMonotoneOracle


class ShrinkingOracle(RandomMonotoneOracle):
    """Shrinks a counterexample by only some of the features that it could, or not at all."""

    def __init__(self, seed, max_checks=math.inf):
        super().__init__(seed, max_checks)
        self._rng = np.random.default_rng(seed)

    def check_sufficiency(self, features):
        self._fixed = features
        return super().check_sufficiency(features)

    def shrink_counterexample(self, order):
        fixed = self._fixed
        for feature in order:
            if self._rng.random() < 0.8 and not self.is_sufficient(fixed | 1 << feature):
                fixed |= 1 << feature
        return ALL_FEATURES & ~fixed if self._rng.random() < 0.9 else None


def list_minimal_sets(oracle):
    solver, minimal_sets = DualitySolver(oracle, oracle.order, lambda: None), []
    with suppress(Timeout):
        for minimal_set in solver.enumerate_all_minimal_sets():
            minimal_sets.append(minimal_set)  # noqa: PERF402
    return minimal_sets


def list_by_brute_force(oracle):
    contrastive_sets = [
        (False, ALL_FEATURES & ~fixed)
        for fixed in range(ALL_FEATURES + 1)
        if not oracle.is_sufficient(fixed)
        and all(oracle.is_sufficient(fixed | 1 << i) for i in list_members(ALL_FEATURES & ~fixed))
    ]
    return sorted(contrastive_sets + [(True, features) for features in oracle.minimal_sets])


@pytest.mark.parametrize("seed", range(10))
def test_lattice_yields_only_minimal_sets_at_any_timeout_and_all_without_one(seed):
    expected = list_by_brute_force(RandomMonotoneOracle(seed))
    proofs = [item for item in list_minimal_sets(RandomMonotoneOracle(seed)) if item.is_sufficient]
    for oracle_type in (RandomMonotoneOracle, ShrinkingOracle):
        assert sorted(list_minimal_sets(oracle_type(seed))) == expected
        for max_checks in range(0, 60, 4):
            partial = list_minimal_sets(oracle_type(seed, max_checks))
            assert set(partial) <= set(expected)
            partial_proofs = [item for item in partial if item.is_sufficient]
            assert partial_proofs == proofs[: len(partial_proofs)]


@pytest.mark.parametrize("size", [0, 1, 5, 6, 7, MAX_LATTICE_FEATURES, MAX_LATTICE_FEATURES + 1])
def test_lattice_matches_marco_at_every_size(size):
    oracle = RandomMonotoneOracle(0)
    oracle.order = range(70, 70 + 3 * size, 3)
    for minimal_sets in ({0}, {from_indices(oracle.order)}, {1 << i for i in oracle.order} or {0}):
        oracle.minimal_sets = minimal_sets
        expected = DualitySolver(oracle, oracle.order, lambda: None).enumerate_minimal_sets()
        assert sorted(list_minimal_sets(oracle)) == sorted(expected)


def test_lattice_checks_the_deadline_even_if_the_oracle_does_not():
    def raise_timeout():
        raise Timeout

    oracle = RandomMonotoneOracle(0)
    with pytest.raises(Timeout):
        next(DualitySolver(oracle, oracle.order, raise_timeout).enumerate_all_minimal_sets())
