"""Sets of features as bitsets."""

import numpy as np

from suffice._utils.bitsets import SubsetIndex


def test_subset_index_matches_linear_scan():
    rng, index, sets = np.random.default_rng(0), SubsetIndex(), []
    outcomes = set()
    for _ in range(150):
        for query in (rng.integers(2**20, size=20) | rng.integers(2**20, size=20)).tolist():
            has_subset = index.has_subset_of(query)
            assert has_subset == any(subset & query == subset for subset in sets)
            outcomes.add(has_subset)
        sets.append(int(rng.integers(2**20) | rng.integers(2**20)))
        index.add(sets[-1])
    assert outcomes == {False, True}
