"""The decimal precision of a column."""

import numpy as np
import pytest

from suffice.space.precision import count_decimals


@pytest.mark.parametrize(
    ("numbers", "expected"),
    [
        ([0, 3, 1200], 0),
        ([0.1 + 0.2, 7], 1),
        ([-19.99, 1e6, np.inf], 2),
        (np.float32([0.29, 123.456]), 3),
        ([1 / 3], None),
        ([1e300], None),
    ],
)
def test_count_decimals_finds_fewest_that_suffice(numbers, expected):
    assert count_decimals(np.array(numbers, float)) == expected
